"""Which subgraph is read, between which tensors, and under which names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from graphferry.formats.lite.names import default_first, in_order
from graphferry.formats.lite.records import LiteModel, LiteOperator
from graphferry.formats.options import Reading, Shapes
from graphferry.importer.lite.program import LiteProgram
from graphferry.importer.lite.tensors import declared_shape, dtype_of
from graphferry.ir.dtypes import DType
from graphferry.ir.errors import BadArgument, InvalidModel, suggest

Spec = tuple[DType, list[int | str] | None]


@dataclass(frozen=True)
class LiteBoundary:
    signature: str | None
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]
    operators: list[LiteOperator]


def choose_signature(model: LiteModel, name: str | None) -> str | None:
    keys = default_first(signature.key for signature in model.signatures)
    if name is not None and name not in keys:
        raise BadArgument(f"there is no signature {name!r}", remedy=suggest(name, keys))
    return next(iter(keys), None) if name is None else name


def own_ports(program: LiteProgram, signature: str | None) -> tuple[int, dict[str, int], dict[str, int]]:
    """A signature's subgraph, inputs and outputs. Without one, the first subgraph's tensors go by their own names."""
    for each in program.model.signatures:
        if each.key == signature:
            graph = program.model.subgraphs[each.subgraph]
            return each.subgraph, in_order(each.inputs, graph.inputs), in_order(each.outputs, graph.outputs)
    graph, names = program.model.subgraphs[0], program.names(0)
    return 0, {names[index]: index for index in graph.inputs}, {names[index]: index for index in graph.outputs}


def find_boundary(program: LiteProgram, reading: Reading) -> LiteBoundary:
    """`inputs` and `outputs` may name any tensors of the subgraph. Inputs of the model that are still needed stay."""
    if reading.tag is not None:
        raise BadArgument("a TensorFlow Lite model has no tags")
    signature = choose_signature(program.model, reading.signature)
    subgraph, inputs, outputs = own_ports(program, signature)
    tensors = {name: index for index, name in enumerate(program.names(subgraph))}
    fed = _looked_up(reading.inputs or (), tensors | outputs | inputs)
    if reading.outputs:
        outputs = _looked_up(reading.outputs, tensors | inputs | outputs)
    if not outputs:
        raise InvalidModel("the graph has no outputs")
    graph = program.model.subgraphs[subgraph]
    state = [index for index, tensor in enumerate(graph.tensors) if tensor.is_variable and reading.state]
    operators = program.needed(subgraph, {*inputs.values(), *fed.values()}, [*outputs.values(), *state])
    if reading.inputs or reading.outputs:
        used = {*outputs.values(), *(index for operator in operators for index in operator.inputs)} - {*fed.values()}
        inputs = fed | {name: index for name, index in inputs.items() if index in used}
    return LiteBoundary(signature, subgraph, inputs, outputs, operators)


def _looked_up(names: Iterable[str], known: dict[str, int]) -> dict[str, int]:
    for name in names:
        if name not in known:
            raise BadArgument(f"there is no tensor {name!r}", remedy=suggest(name, known))
    return {name: known[name] for name in names}


def input_specs(program: LiteProgram, boundary: LiteBoundary, shapes: Shapes) -> tuple[dict[str, Spec], bool]:
    """Also whether they keep to the file's fixed sizes. `shapes` may change those, as LiteRT lets an app do."""
    for name in shapes.keys() - boundary.inputs.keys():
        raise BadArgument(f"a shape is given for {name!r}, which is no input", remedy=suggest(name, boundary.inputs))
    specs: dict[str, Spec] = {}
    taken, is_as_declared = {dim for shape in shapes.values() for dim in shape if isinstance(dim, str)}, True
    for name, index in boundary.inputs.items():
        tensor = program.model.subgraphs[boundary.subgraph].tensors[index]
        declared = declared_shape(tensor)
        dims = _pinned(name, declared, shapes[name]) if name in shapes else declared
        if declared is not None and dims is not None:
            is_as_declared &= len(dims) == len(declared) and all(
                x in (None, y) for x, y in zip(declared, dims, strict=True)
            )
        stem = re.sub(r"\W", "_", name.removesuffix(":0"))
        named = [_fresh(f"{stem}_dim{axis}", taken) if dim is None else dim for axis, dim in enumerate(dims or ())]
        specs[name] = dtype_of(tensor), None if dims is None else named
    return specs, is_as_declared


def _pinned(name: str, declared: list[int | None] | None, given: Sequence[int | str | None]) -> list[int | str | None]:
    """None and -1 keep a dim as it is. A scalar may be given any shape, as old files wrote one for an unknown shape."""
    if isinstance(given, str) or (declared and len(declared) != len(given)):
        raise BadArgument(f"the input {name!r} has {len(declared or ())} dims, which the shape {given!r} does not fit")
    pairs = zip(declared or [None] * len(given), given, strict=True)
    return [new if isinstance(new, str) else old if new is None or new < 0 else int(new) for old, new in pairs]


def _fresh(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name
