"""Broadcasting, at ranks above what TensorFlow's kernels take."""

import functools
import itertools
from collections.abc import Sequence

from graphferry.ir.dims import Dim
from graphferry.ir.graph import Node
from graphferry.ir.types import broadcast_shapes
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.builder import Operand, TfBuilder
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import to_tf

MOST_SELECTED_AXES = 8
_MOST_RUNS = 5


def _fits_kernels(*shapes: Sequence[Dim] | None) -> bool:
    """Kernels merge neighbouring axes that broadcast alike, and take a limited number of such runs."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or max(map(len, known)) <= _MOST_RUNS:
        return True
    patterns: list[object] = []
    for sizes in itertools.zip_longest(*map(reversed, known), fillvalue=1):
        if others := set(sizes) - {1}:
            is_certain = len(others) == 1 and (isinstance(next(iter(others)), int) or 1 not in sizes)
            patterns.append([size == 1 for size in sizes] if is_certain else object())
    return len(list(itertools.groupby(patterns))) <= _MOST_RUNS


def _stretch(t: TfBuilder, x: Value, target: TfTensor, sizes: Sequence[Dim]) -> TfTensor:
    """Broadcast one axis at a time."""
    y = t.tensor(x)
    for _ in range(len(sizes) - x.rank):
        y = t.ExpandDims(y, 0)
    for axis, (size, wanted) in enumerate(zip((*[1] * (len(sizes) - x.rank), *x.shape), sizes, strict=True)):
        if size != wanted:
            positions = t.Range(0, t.GatherV2(target, axis, 0), 1)
            y = t.GatherV2(y, t.Minimum(positions, t.Sub(t.dim(y, axis), 1)), axis)
    return y


def aligned(t: TfBuilder, *inputs: Value) -> Sequence[Operand]:
    """The inputs of an elementwise op, broadcast beforehand if its kernel cannot do that."""
    return inputs if _fits_kernels(*(x.maybe_shape for x in inputs)) else stretched(t, *inputs)


def stretched(t: TfBuilder, *inputs: Value) -> list[TfTensor]:
    target = functools.reduce(t.BroadcastArgs, map(t.shape, inputs))
    sizes = broadcast_shapes(*(x.shape for x in inputs))
    return [_stretch(t, x, target, sizes) for x in inputs]


@to_tf("Expand")
def expand(t: TfBuilder, x: Value, shape: Value, *, node: Node) -> TfTensor:
    if x.maybe_shape == ():
        return t.Fill(t.flat(shape), x)
    sizes, static = node.output.maybe_shape, node.output.static_shape
    target = t.BroadcastArgs(t.shape(x), t.flat(shape)) if static is None else t.constant(static, shape.dtype)
    if sizes is None or _fits_kernels(x.maybe_shape, sizes):
        return t.BroadcastTo(x, target if static is None else list(static))
    return _stretch(t, x, target, sizes)
