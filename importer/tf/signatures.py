"""The signatures of a SavedModel."""

import re
from dataclasses import dataclass

from graphferry.formats.format import Source
from graphferry.formats.tf.records import NodeDef, Ref, parse_ref
from graphferry.formats.tf.schemas import Message
from graphferry.formats.tf.tensors import Shape, read_shape
from graphferry.importer.tf.model import Model, meta_graphs
from graphferry.importer.tf.program import CALLS
from graphferry.ir.errors import BadArgument, Error, suggest

DEFAULT = "serving_default"


@dataclass(frozen=True, slots=True)
class Signature:
    inputs: dict[str, Ref]
    outputs: dict[str, Ref]
    shapes: dict[Ref, Shape | None]


def list_signatures(source: Source) -> dict[str, list[str]]:
    """The names of the signatures under each tag, the default first. Empty for a format that has none."""
    try:
        return {tag: _names(meta) for tag, meta in meta_graphs(source).items()}
    except Error as error:
        error.locate(file=source.path)
        raise


def choose_signature(model: Model, name: str | None) -> str | None:
    """None if the model has none."""
    names = _names(model.meta)
    if name is not None and name not in names:
        raise BadArgument(f"the model has no signature {name!r}", remedy=suggest(name, names))
    if name is None and len(names) > 1 and names[0] != DEFAULT:
        listed = ", ".join(map(repr, names))
        raise BadArgument("the model has several signatures, and no default", remedy=f"Choose a signature: {listed}.")
    return name or next(iter(names), None)


def read_signature(model: Model, name: str) -> Signature:
    """Its inputs and outputs are unordered maps in the file, so their order is read off the graph."""
    proto = model.meta.signature_def[name]
    shapes: dict[Ref, Shape | None] = {}
    inputs, outputs = _tensors(proto.inputs, shapes), _tensors(proto.outputs, shapes)
    producers = {node for node, _ in outputs.values()}
    call = model.graph.nodes.get(producers.pop()) if len(producers) == 1 else None
    order = list(model.graph.nodes)
    if call is not None and call.op in CALLS:
        if "signature_wrapper" in call.attrs["f"].name:
            order = _declared_order(model, call, inputs) or order
        else:
            outputs = dict(sorted(outputs.items(), key=lambda item: item[1]))
    rank = {node: position for position, node in enumerate(order)}
    return Signature(dict(sorted(inputs.items(), key=lambda item: rank.get(item[1][0], 0))), outputs, shapes)


def _names(meta: Message) -> list[str]:
    names = [name for name in meta.signature_def if not name.startswith("__saved_model_")]
    return sorted(names, key=lambda name: (name != DEFAULT, name))


def _natural(key: str) -> list[tuple[int, str]]:
    """Sorts output_2 before output_10."""
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(re.split(r"(\d+)", key))]


def _tensors(infos: Message, shapes: dict[Ref, Shape | None]) -> dict[str, Ref]:
    """A sparse or ragged tensor is given as its parts."""
    refs = {}
    for key in sorted(infos, key=_natural):
        info = infos[key]
        if info.HasField("coo_sparse"):
            for part in ("indices", "values", "dense_shape"):
                refs[f"{key}_{part}"] = parse_ref(getattr(info.coo_sparse, f"{part}_tensor_name"))
            continue
        parts = {f"{key}_{index}": part for index, part in enumerate(info.composite_tensor.components)}
        for name, part in (parts or {key: info}).items():
            refs[name] = parse_ref(part.name)
            shapes[refs[name]] = read_shape(part.tensor_shape) if part.HasField("tensor_shape") else None
    return refs


def _declared_order(model: Model, call: NodeDef, inputs: dict[str, Ref]) -> list[str]:
    """The placeholders as the author's function takes them. TF2 wraps that in one that takes them sorted by name."""
    wrapper = model.graph.function(call.attrs["f"].name)
    given = {argument: name for argument, (name, _) in zip(wrapper.arguments, call.inputs, strict=False)}
    for inner in wrapper.nodes.values():
        order = [given[name] for name, _ in inner.inputs if name in given] if inner.op in CALLS else []
        if {name for name, _ in inputs.values()} <= set(order):
            return order
    return []
