"""A graph model is a frozen GraphDef in JSON. It is saved with its weights, and the names that TensorFlow.js uses."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import json_format

from graphferry.formats.tf.dtypes import to_tf
from graphferry.formats.tf.graph_def import GraphDef
from graphferry.formats.tf.records import parse_ref, tensor_name
from graphferry.formats.tf.schemas import VERSIONS, Message, message_class
from graphferry.formats.tfjs.artifacts import Artifacts, as_invalid_json
from graphferry.importer.tf.effects import TABLE_INITIALIZER
from graphferry.importer.tf.endpoints import infer_outputs
from graphferry.importer.tf.signatures import DEFAULT
from graphferry.importer.tf.store import INIT_SIGNATURE
from graphferry.importer.tfjs.graph_nodes import cast_node, normalized, redirected, restate
from graphferry.ir.dtypes import INT32, INT64, Array
from graphferry.ir.errors import InvalidModel

_INIT = "initializer"


class TensorNames(NamedTuple):
    """By what TensorFlow.js calls each input and output, its tensor in the file."""

    inputs: dict[str, str]
    outputs: dict[str, str]


def save_graph_model(artifacts: Artifacts, folder: Path) -> TensorNames:
    content, weights = artifacts.content, artifacts.weights()
    saved = message_class("SavedModel")()
    meta = saved.meta_graphs.add(meta_info_def={"tags": ["serve"]})
    with as_invalid_json(artifacts.path):
        graph = _parsed(content["modelTopology"], weights, meta.graph_def)
        signature = (content.get("userDefinedMetadata") or {}).get("signature") or content.get("signature") or {}
        names = _names(graph, signature)
        if (content.get("modelInitializer") or {}).get("node"):
            _add_initializer(graph, content, signature, weights)
            meta.signature_def[INIT_SIGNATURE].outputs[INIT_SIGNATURE].name = _INIT
        for key, tensor in names.inputs.items():
            meta.signature_def[DEFAULT].inputs[key].name = _narrow_input(graph, tensor)
        records = GraphDef(graph, None)
        for key, tensor in names.outputs.items():
            meta.signature_def[DEFAULT].outputs[key].name = _narrow_output(graph, records, tensor)
    folder.mkdir()
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    return names


def _parsed(topology: Mapping[str, Any], weights: Mapping[str, Array], graph: Message) -> Message:
    try:
        json_format.ParseDict(normalized(topology), graph, ignore_unknown_fields=True)
    except json_format.ParseError as error:
        raise ValueError(error) from None
    graph.versions.producer = VERSIONS["graph_def"]  # TensorFlow.js reads every version alike
    restate(graph.node, weights)
    for function in graph.library.function:
        restated = restate(function.node_def, weights, is_function=True)
        function.ret.update({key: redirected(text, restated) for key, text in function.ret.items()})
    return graph


def _names(graph: Message, signature: Mapping[str, Any]) -> TensorNames:
    """Without a signature, the placeholders and the nodes that nothing uses go by their own names."""
    known = {node.name for node in graph.node}

    def listed(side: str) -> dict[str, str]:
        entries = {key: x for key, x in (signature.get(side) or {}).items() if x.get("resourceId") is None}
        refs = {key: parse_ref(entry["name"]) for key, entry in entries.items()}
        return {key: tensor_name(ref) for key, ref in refs.items() if ref[0] in known}

    placeholders = {node.name: f"{node.name}:0" for node in graph.node if node.op.startswith("Placeholder")}
    outputs = listed("outputs") or {
        name: f"{name}:0" for name, index in infer_outputs(GraphDef(graph, None), set()) if not index
    }
    return TensorNames(listed("inputs") if signature.get("inputs") else placeholders, outputs)


def _add_initializer(
    graph: Message, content: Mapping[str, Any], signature: Mapping[str, Any], weights: Mapping[str, Array]
) -> None:
    """A second graph fills the tables. The two share one by its node's name, or by a number in their signatures."""
    setup = _parsed(content["modelInitializer"], weights, message_class("GraphDef")())
    for node in (*graph.node, *setup.node):
        if node.op in ("HashTable", "HashTableV2"):
            node.attr["shared_name"].s = node.name.encode()
    for node in setup.node:
        node.name = f"{_INIT}/{node.name}"
        node.input[:] = [f"{'^' * (text[:1] == '^')}{_INIT}/{text.removeprefix('^')}" for text in node.input]
    graph.node.extend(setup.node)
    graph.node.add(name=_INIT, op="NoOp", input=[f"^{x.name}" for x in setup.node if TABLE_INITIALIZER.match(x.op)])
    nodes = {node.name: node for node in graph.node}
    outputs = ((content.get("initializerSignature") or {}).get("outputs") or {}).values()
    tables = {entry.get("resourceId"): f"{_INIT}/{parse_ref(entry['name'])[0]}" for entry in outputs}
    for entry in (signature.get("inputs") or {}).values():
        if entry.get("resourceId") is not None:
            table, name = nodes[tables[entry["resourceId"]]], parse_ref(entry["name"])[0]
            for _ in nodes:  # no chain is longer
                table = nodes[parse_ref(table.input[0])[0]] if table.op == "Identity" else table
            nodes[name].CopyFrom(table)
            nodes[name].name = name


def _narrow_input(graph: Message, tensor: str) -> str:
    node = next(node for node in graph.node if node.name == parse_ref(tensor)[0])
    if node.op != "Placeholder" or node.attr["dtype"].type != to_tf(INT64):
        return tensor
    narrow = graph.node.add()
    narrow.CopyFrom(node)
    narrow.name, narrow.attr["dtype"].type = f"{node.name}/int32", to_tf(INT32)
    node.CopyFrom(cast_node(node.name, narrow.name, narrows=False))
    return f"{narrow.name}:0"


def _narrow_output(graph: Message, records: GraphDef, tensor: str) -> str:
    name, index = parse_ref(tensor)
    definition = records.op_def(records.nodes[name].op)
    found = (
        [dtype for arg in definition.outputs for dtype in arg.dtypes(records.nodes[name].attrs)] if definition else []
    )
    if definition and index >= len(found):
        raise InvalidModel(f"its signature names {tensor!r}, which does not exist")
    if not definition or found[index] != INT64:
        return tensor
    graph.node.append(cast_node(f"{name}/int32_{len(graph.node)}", tensor, narrows=True))
    return f"{graph.node[-1].name}:0"
