"""The order and the names that tf2onnx gives a model's inputs and outputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import click

from graphferry.detection import detect
from graphferry.format_table.tensorflow import SAVED_MODEL
from graphferry.formats.format import Source
from graphferry.formats.options import Reading
from graphferry.formats.tf.records import tensor_name
from graphferry.importer.tf.model import open_model
from graphferry.importer.tf.program import CALLS
from graphferry.importer.tf.signatures import choose_signature, read_signature
from graphferry.importing import imported, opened

_SIDES = ("inputs", "outputs")


class _SignatureSide(NamedTuple):
    keys: list[str]  # in graphferry's order
    graph_names: dict[str, str]  # by key, sorted as tf2onnx has them
    is_of_function: bool  # so that the graph names are tf2onnx's alone, and name no tensor of the file


def name_ports(
    source: str,
    options: dict[str, Any],
    *,
    rename_inputs: Sequence[str],
    rename_outputs: Sequence[str],
    ignore_default: Sequence[str],
    use_graph_names: bool,
) -> None:
    """Set `inputs`, `outputs` and `rename` in `options`."""
    found = detect(source)
    for side, ports in _signature(found, options).items():
        _follow_signature(options, side, ports, use_graph_names)
    if ignore_default:
        inputs = options["inputs"] or _ports(found, options)["inputs"]
        nodes = {name.removesuffix(":0") for name in inputs}
        options["inputs"] = inputs + [f"{node}:0" for node in ignore_default if node not in nodes]
    if not (rename_inputs or rename_outputs):
        return
    ports_by_side = _ports(found, options)
    for side, new in zip(_SIDES, (rename_inputs, rename_outputs), strict=True):
        old = ports_by_side[side]
        if side == "outputs" and found.format.is_traced and not options[side]:
            old.sort()
        if len(new) > len(old):
            raise click.UsageError(f"--rename-{side} needs {len(old)} names, for {', '.join(map(repr, old))}.")
        options["rename"].update(zip(old, new, strict=False))


def _follow_signature(options: dict[str, Any], side: str, ports: _SignatureSide, use_graph_names: bool) -> None:
    keys = {name: key for key, name in ports.graph_names.items() if ports.is_of_function}
    chosen = options[side] or []
    renamed = ports.graph_names if use_graph_names else {keys[name]: name for name in chosen if name in keys}
    options[side] = [keys.get(name, name) for name in chosen] or None
    options["rename"] = {key: x for key, x in renamed.items() if key in (options[side] or ports.keys)} | options[
        "rename"
    ]
    options["shapes"] = {keys.get(name, name): shape for name, shape in options["shapes"].items()}
    any_keys = {name: key for key, name in ports.graph_names.items()}
    options["channels_first"] = [any_keys.get(name, name) for name in options["channels_first"]]
    is_cut = side == "inputs" and options["outputs"]
    if not chosen and not is_cut and list(ports.graph_names) != ports.keys:
        options[side] = list(ports.graph_names)


def _signature(source: Source, options: dict[str, Any]) -> dict[str, _SignatureSide]:
    """Empty but for a SavedModel that has one."""
    if source.format is not SAVED_MODEL or click.get_current_context().params["all_signatures"]:
        return {}
    with opened(source, Reading()):
        model = open_model(source, options["tag"])
        if (name := choose_signature(model, options["signature"])) is None:
            return {}
        signature = read_signature(model, name)
    sides = {"inputs": signature.inputs, "outputs": signature.outputs}
    names = {side: {key: tensor_name(refs[key]) for key in sorted(refs)} for side, refs in sides.items()}
    call = next((model.graph.nodes.get(node) for node, _ in signature.outputs.values()), None)
    is_of_function = model.meta.HasField("object_graph_def") and call is not None and call.op in CALLS
    if is_of_function and call is not None:
        arguments = dict(zip(call.inputs, model.graph.function(call.attrs["f"].name).arguments, strict=False))
        names["inputs"] = {key: f"{arguments.get(signature.inputs[key], key)}:0" for key in names["inputs"]}
        names["outputs"] = {key: f"Identity{f'_{at}' * bool(at)}:0" for at, key in enumerate(names["outputs"])}
    return {side: _SignatureSide(list(refs), names[side], is_of_function) for side, refs in sides.items()}


def _ports(source: Source, options: dict[str, Any]) -> dict[str, list[str]]:
    with imported(source, Reading(**{x: options[x] for x in Reading._fields if x in options})) as (_, graph):
        return {side: [str(value.name) for value in getattr(graph, side)] for side in _SIDES}
