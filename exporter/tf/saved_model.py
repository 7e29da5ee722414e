"""Write a SavedModel: the model as a function of its inputs and variables, and the ways to call it."""

import dataclasses
import keyword
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from graphferry.exporter.tf.library import Library
from graphferry.exporter.tf.names import NodeNames, valid_name
from graphferry.exporter.tf.translation import Translation
from graphferry.formats.format import Written
from graphferry.formats.options import Writing
from graphferry.formats.tf.attributes import FunctionRef
from graphferry.formats.tf.dtypes import RESOURCE
from graphferry.formats.tf.object_graph_writer import SIGNATURE, Endpoint, ObjectGraph, SavedVariable, Spec
from graphferry.formats.tf.records import NodeDef, Ref
from graphferry.formats.tf.saved_model_writer import SAVER, write_saved_model
from graphferry.ir.graph import Graph
from graphferry.mappings.to_tf.program import PARAMETER, TfFunction, TfNode, TfTensor

_CALL = "StatefulPartitionedCall"


def write_folder(graph: Graph, folder: Path, writing: Writing) -> Written:
    translation = Translation(graph, writing)
    inputs, outputs = translation.inputs, translation.outputs
    names, library = NodeNames(_CALL), Library()
    placeholders = [names.take(f"{SIGNATURE}_{spec.name}") for spec in inputs]
    variables = _lift_variables(translation, names)
    main = library.add(translation.main)

    def by_key(name: str, keys: Sequence[str], results: Any) -> Endpoint:
        """Python passes and returns the items of a dict sorted by key."""
        order = sorted(range(len(keys)), key=keys.__getitem__)
        returned = sorted(outputs, key=lambda spec: spec.name) if isinstance(results, dict) else outputs
        wrapper = _wrapper(name, translation.main, main, order, [outputs.index(spec) for spec in returned])
        return Endpoint(library.add(wrapper).name, {keys[index]: inputs[index] for index in order}, results)

    serve = [Endpoint(main.name, _one_or_list(inputs), _one_or_list(outputs))]
    if inputs:
        serve.append(by_key("serve_by_name", [spec.name for spec in inputs], _one_or_list(outputs)))
    keywords = _keywords(inputs, translation.notes)
    signature = by_key("signature_wrapper", list(keywords), {spec.name: spec for spec in outputs})
    objects = ObjectGraph(variables, serve, signature, [keywords[key] for key in signature.arguments])

    nodes = [
        NodeDef(name, "Placeholder", (), {"dtype": x.dtype, "shape": x.shape})
        for name, x in zip(placeholders, inputs, strict=True)
    ]
    for name, tensor, _ in variables:
        nodes.append(
            NodeDef(name, "VarHandleOp", (), {"dtype": tensor.dtype, "shape": tensor.shape, "shared_name": name})
        )
    attrs = _call_attrs(translation.main, main) | {"_output_shapes": [spec.shape for spec in outputs]}
    nodes.append(NodeDef(_CALL, _CALL, [(node.name, 0) for node in nodes], attrs))
    fed: Mapping[Spec, Ref] = {spec: (name, 0) for spec, name in zip(inputs, placeholders, strict=True)}
    fetched = {spec: (_CALL, position) for position, spec in enumerate(outputs)}
    write_saved_model(folder, nodes, list(library.functions.values()), (fed, fetched), variables, objects)
    return Written(translation.notes)


def _one_or_list(specs: list[Spec]) -> Spec | list[Spec]:
    return specs[0] if len(specs) == 1 else specs


def _lift_variables(translation: Translation, names: NodeNames) -> list[SavedVariable]:
    """Turn each weight into a read of a new parameter."""
    main, variables = translation.main, []
    for node in main.nodes():
        if node in translation.weights:
            tensor = node.attrs["value"]
            name = names.take(re.sub(f"^{SAVER}/", f"{SAVER}_", valid_name(node.name)))
            variables.append(SavedVariable(name, tensor, translation.weights[node]))
            handle = TfTensor(TfNode(PARAMETER, (), {"handle": (tensor.dtype, tensor.shape)}, [RESOURCE], name, main))
            main.parameters.append(handle)
            node.op, node.inputs, node.attrs = "ReadVariableOp", [handle], {"dtype": tensor.dtype}
    return variables


def _call_attrs(callee: TfFunction, ref: FunctionRef) -> dict[str, Any]:
    return {"Tin": [x.dtype for x in callee.parameters], "Tout": [x.dtype for x in callee.results], "f": ref}


def _wrapper(name: str, callee: TfFunction, ref: FunctionRef, order: list[int], returned: list[int]) -> TfFunction:
    """A function that takes the inputs of `callee` in another `order`, and gives the `returned` results."""
    wrapper = TfFunction(name)
    arguments = [TfTensor(dataclasses.replace(x.node, function=wrapper)) for x in callee.parameters]
    wrapper.parameters = [*(arguments[index] for index in order), *arguments[len(order) :]]
    wrapper.shapes = {new: callee.shapes.get(old) for new, old in zip(arguments, callee.parameters, strict=True)}
    attrs = _call_attrs(callee, ref) | {"_output_shapes": [x.node.attrs["_output_shapes"][0] for x in callee.results]}
    call = TfNode(_CALL, arguments, attrs, attrs["Tout"], _CALL, wrapper)
    wrapper.results = [TfTensor(call, position) for position in returned]
    return wrapper


def _keywords(inputs: Sequence[Spec], notes: list[str]) -> dict[str, str]:
    """For each input, the identifier that Python declares it as, and the keyword that a caller may use for it.

    TensorFlow respells a caller's keywords as identifiers, so that is the input's own name unless two then collide.
    """
    respelt = ["".join(char if char.isalnum() else "_" for char in spec.name) for spec in inputs]
    respelt = [name if name[:1].isalpha() else f"arg_{name}" for name in respelt]
    owners = {name: spec for name, spec in zip(respelt, inputs, strict=True) if name == spec.name}
    taken, keywords = NodeNames(*respelt), {}
    for name, spec in zip(respelt, inputs, strict=True):
        is_owner = owners.setdefault(name, spec) is spec
        is_valid = is_owner and name.isidentifier() and not keyword.iskeyword(name)
        key = name if is_valid else taken.take(name)
        keywords[key] = spec.name if is_owner else key
        if not is_owner:
            notes.append(f"in Python, the signature takes the input {spec.name!r} by the keyword {key!r}")
    return keywords
