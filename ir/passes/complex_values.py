"""Lowers complex values to real ones, for a target that computes on none.

Each op on complex values gives way to ops on their parts, between Real and Imag before and Complex after. Where those
meet, they cancel.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, is_complex
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Body, Graph, Node
from graphferry.ir.ops.math.complex_numbers import as_pairs, from_pairs, part_dtype
from graphferry.ir.passes.complex_arithmetic import ARITHMETIC, parts
from graphferry.ir.passes.complex_transforms import accurate_transform
from graphferry.ir.passes.rewriter import Replacement, Rules, recount_users, rewrite
from graphferry.ir.registry import definition
from graphferry.ir.traits import Trait
from graphferry.ir.types import SequenceType, TensorType
from graphferry.ir.value import Value

_STRUCTURE = Rules("complex structure")
rule = _STRUCTURE.rule


def lower_complex(graph: Graph) -> None:
    """Rewrite `graph` in place. A complex input or output gets a last axis of 2, for its parts."""
    if not any(map(_has_complex, graph.walk())) and not _any_complex([*graph.inputs, *graph.results]):
        return
    _lower_boundary(graph)
    rewrite(graph, "complex numbers", _lower)
    rewrite(graph, "Fourier transforms", accurate_transform)
    for node in graph.walk():
        if _has_complex(node) and node.op not in ("Real", "Imag", "Complex"):
            raise Unsupported(f"{node.op} on complex numbers has no real form", node=str(node), file=graph.source)


def _is_complex(x: Value | None) -> bool:
    return x is not None and isinstance(x.type, TensorType | SequenceType) and is_complex(x.dtype)


def _any_complex(values: Iterable[Value | None]) -> bool:
    return any(map(_is_complex, values))


def _has_complex(node: Node) -> bool:
    return _any_complex((*node.inputs, *node.outputs))


def _lower_boundary(graph: Graph) -> None:
    recount_users(graph)
    with Builder(graph) as b:
        for x in (x for x in (*graph.inputs, *graph.outputs) if _is_complex(x)):
            b.note(f"{x.name!r} is complex: it has a last axis of 2 more, for the real and the imaginary part.")
        for index, old in enumerate(graph.inputs):
            if _is_complex(old):
                shape = None if old.maybe_shape is None else (*old.shape, 2)
                pairs = graph.inputs[index] = Value(TensorType(part_dtype(old.dtype), shape), graph, name=old.name)
                new = from_pairs(b, pairs)
                for user in old.users:
                    user.inputs = [new if x is old else x for x in user.inputs]
        for index, (result, output) in enumerate(zip(graph.results, graph.outputs, strict=True)):
            if _is_complex(result):
                pairs = graph.sink.inputs[index] = as_pairs(b, result)
                output.type = pairs.type


def _lower(b: Builder, node: Node) -> Replacement:
    if not _has_complex(node) or node.op == "Complex":
        return None
    replacement = ARITHMETIC(b, node) or _STRUCTURE(b, node)
    if replacement is None and definition(node.op).decompose is not None:
        return b.decompose(node.op, node.operands, node.arguments(), len(node.outputs))
    return replacement


@rule("Real", "Imag")
def take_part(b: Builder, node: Node) -> Value | None:
    x = node.input(0)
    if x.is_literal:
        return None if node.output.tensor is None else b.constant(node.output.tensor)
    if (joined := x.produced_by("Complex")) is None:
        return None
    part, other = joined.input(node.op == "Imag"), joined.input(node.op == "Real")
    is_whole = part.maybe_shape is not None and part.maybe_shape == x.maybe_shape
    return part if is_whole or isinstance(part.type, SequenceType) else b.Expand(part, b.Shape(other))


@rule(Trait.MOVES_DATA | Trait.ADDITIVE)
def part_by_part(b: Builder, node: Node) -> Replacement:
    if node.attrs.get("reduction") not in (None, "none", "add"):
        return None
    real, imaginary = (
        b.repeat(node, [b.emit(part, [x])[0] if _is_complex(x) else x for x in node.inputs])
        for part in ("Real", "Imag")
    )
    return list(map(b.Complex, real, imaginary))


@rule("Shape", "Size", "SequenceLength")
def measure(b: Builder, node: Node) -> Replacement:
    return b.repeat(node, [b.Real(node.input(0))])


@rule("SequenceEmpty")
def empty_sequence(b: Builder, node: Node) -> Value:
    part = b.SequenceEmpty(dtype=part_dtype(node.output.dtype))
    assert isinstance(node.output.type, SequenceType)
    part.type = replace(node.output.type, dtype=part.dtype)
    return b.Complex(part, part)


@rule("Cast")
def cast(b: Builder, node: Node) -> Value:
    x, target = node.input(0), dtypes.from_onnx(node.attrs["to"])
    if not is_complex(target):
        return ~b.Equal(x, 0) if target == BOOL else b.cast(b.Real(x), target)
    if is_complex(x.dtype):
        return b.Complex(*(b.cast(part, part_dtype(target)) for part in parts(b, x)))
    real = b.cast(x, part_dtype(target))
    return b.Complex(real, b.full_like(real, 0))


def _split(b: Builder, values: Iterable[Value]) -> list[Value]:
    return [part for x in values for part in (parts(b, x) if _is_complex(x) else [x])]


def _joined(b: Builder, flat: Sequence[Value], like: Sequence[Value]) -> list[Value]:
    """The inverse of `_split` for values of the kinds in `like`."""
    rest = iter(flat)
    return [b.Complex(next(rest), next(rest)) if _is_complex(x) else next(rest) for x in like]


def _on_parts(b: Builder, body: Body) -> Callable[..., list[Value]]:
    """A subgraph that takes, captures and returns parts."""
    captured = _split(b, body.captured)

    def trace(*arguments: Value) -> list[Value]:
        inner = Body(body.graph, _joined(b, captured, body.captured))
        return _split(b, b.inline(inner, _joined(b, arguments, body.graph.inputs)))

    return trace


@rule("If")
def branch(b: Builder, node: Node) -> Replacement:
    then, otherwise = (_on_parts(b, node.arguments()[name]) for name in ("then_branch", "else_branch"))
    return _joined(b, b.if_(node.input(0), then, otherwise), node.outputs)


@rule("Loop")
def loop(b: Builder, node: Node) -> Replacement:
    state = _split(b, (x for x in node.operands[2:] if x is not None))
    step = _on_parts(b, node.arguments()["body"])
    return _joined(b, b.loop(node.optional_input(0), node.optional_input(1), state, step), node.outputs)
