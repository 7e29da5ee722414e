"""Computes an op on fewer axes, for kernels that take only so many. Neighbouring axes that fare alike become one."""

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Node
from graphferry.ir.ops.math.reductions import reduced_axes
from graphferry.ir.ops.nn.windows import Size, sizes_of
from graphferry.ir.passes.matching import permutation
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.passes.simplify import merge_reshapes
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.math.matrices import batches_merged

FEWER_AXES = Rules("merge axes")
FEWER_AXES.rule(Trait.RESHAPES)(merge_reshapes)
_FEWEST = 4  # axes that every runtime takes


def _product(sizes: Sequence[Size]) -> Size:
    return functools.reduce(operator.mul, sizes, 1)


def _runs(labels: Sequence[Hashable]) -> list[list[int]]:
    """The axes in groups of neighbours with one label. Those without a label have size 1, and are left out."""
    axes = [axis for axis, label in enumerate(labels) if label is not None]
    return [list(run) for _, run in itertools.groupby(axes, labels.__getitem__)]


def _merged(b: Builder, x: Value, runs: Sequence[Sequence[int]], rank: int) -> Value:
    sizes = [*[1] * (rank - x.rank), *sizes_of(b, x)]
    return b.reshape(x, [_product([sizes[axis] for axis in run]) for run in runs])


def _three_axes(b: Builder, x: Value, axis: int) -> Value:
    return _merged(b, x, [range(axis), [axis], range(axis + 1, x.rank)], x.rank)


def _along(b: Builder, x: Value, axis: int, apply: Callable[[Value], Value]) -> Value:
    """`apply` works on the middle one of three axes."""
    sizes, y = sizes_of(b, x), apply(_three_axes(b, x, axis))
    return b.reshape(y, [*sizes[:axis], *sizes_of(b, y)[1:-1], *sizes[axis + 1 :]])


def _broadcast_sizes(b: Builder, node: Node, inputs: Sequence[Value]) -> list[Size] | None:
    """None unless it is plain which operands broadcast along each axis."""
    shape, sizes = node.output.shape, []
    for axis in range(-len(shape), 0):
        having = [x for x in inputs if x.rank >= -axis and x.shape[axis] != 1]
        if any(x.shape[axis] != shape[axis] for x in having):
            return None
        sizes.append(sizes_of(b, having[0])[axis] if having else 1)
    return sizes


@FEWER_AXES.rule(Trait.ELEMENTWISE)
def elementwise(b: Builder, node: Node) -> Replacement:
    inputs, rank = [x for x in node.inputs if x is not None], node.output.rank
    if (sizes := _broadcast_sizes(b, node, inputs)) is None:
        return None
    spans = [tuple(x.rank >= -axis and x.shape[axis] != 1 for x in inputs) for axis in range(-rank, 0)]
    runs = _runs([span if any(span) else None for span in spans])
    if len(runs) > _FEWEST:
        flat = [x and (b.Reshape(b.Expand(x, b.vector(sizes)), [-1]) if x.rank else x) for x in node.inputs]
    else:
        flat = [x and (_merged(b, x, runs, rank) if x.rank else x) for x in node.inputs]
    return b.reshape(b.repeat(node, flat)[0], sizes)


@FEWER_AXES.rule("Expand", "Tile")
def repeat_each_axis(b: Builder, node: Node) -> Replacement:
    x, shape = node.input(0), node.output.static_shape
    if shape is None or x.static_shape is None:
        return None
    sizes = [*[1] * (len(shape) - x.rank), *x.static_shape]
    x = b.reshape(x, sizes)
    for axis, size in enumerate(shape):
        if sizes[axis] != size:
            x = _along(b, x, axis, functools.partial(_tiled, b, size // sizes[axis]))
    return x


def _tiled(b: Builder, times: int, x: Value) -> Value:
    return b.Tile(x, [1, times, 1])


@FEWER_AXES.rule("Transpose")
def transpose_in_steps(b: Builder, node: Node) -> Replacement:
    x, sizes = node.input(0), sizes_of(b, node.input(0))
    kept = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    wanted = [kept.index(axis) for axis in permutation(node) if axis in kept]
    # Axes that stay neighbours move as one.
    runs = [[kept[wanted[at]] for at in run] for run in _runs([axis - at for at, axis in enumerate(wanted)])]
    order = sorted(runs)
    if len(runs) <= _FEWEST:
        y = b.Transpose(_merged(b, x, order, x.rank), perm=[order.index(run) for run in runs]) if runs else x
    else:
        y = x
        for place, run in enumerate(runs):
            if (at := order.index(run)) != place:
                blocks = (order[:place], order[place:at], [run], order[at + 1 :])
                y = b.reshape(y, [_product([sizes[axis] for each in block for axis in each]) for block in blocks])
                y = b.Transpose(y, perm=[0, 2, 1, 3])
                order.insert(place, order.pop(at))
    return b.reshape(y, [sizes[axis] for axis in permutation(node)])


@FEWER_AXES.rule("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
def reduce_each_run(b: Builder, node: Node) -> Replacement:
    x = node.input(0)
    axes = reduced_axes(x, node.optional_input(1), node.attrs["noop_with_empty_axes"])
    if not axes:
        return None
    sizes, y = sizes_of(b, x), x
    for run in _runs([axis in axes for axis in range(x.rank)]):
        if run[0] in axes:
            y = b.reshape(y, list(map(_product, (sizes[: run[0]], sizes[run[0] : run[-1] + 1], sizes[run[-1] + 1 :]))))
            y = b.many(node.op, y, [1])[0]
            sizes[run[0] : run[-1] + 1] = [1] * len(run)
    return b.reshape(y, [size for axis, size in enumerate(sizes) if node.attrs["keepdims"] or axis not in axes])


@FEWER_AXES.rule("Concat")
def concat(b: Builder, node: Node) -> Replacement:
    axis, sizes = node.attrs["axis"] % node.output.rank, sizes_of(b, node.input(0))
    y = b.Concat(*(_three_axes(b, x, axis) for x in node.inputs if x is not None), axis=1)
    return b.reshape(y, [*sizes[:axis], sizes_of(b, y)[1], *sizes[axis + 1 :]])


@FEWER_AXES.rule("Split")
def split(b: Builder, node: Node) -> Replacement:
    x = node.input(0)
    axis, sizes = node.attrs["axis"] % x.rank, sizes_of(b, x)
    parts = b.emit("Split", [_three_axes(b, x, axis), *node.inputs[1:]], node.attrs | {"axis": 1}, len(node.outputs))
    return [b.reshape(y, [*sizes[:axis], sizes_of(b, y)[1], *sizes[axis + 1 :]]) for y in parts]


@FEWER_AXES.rule("Gather")
def gather(b: Builder, node: Node) -> Replacement:
    x, indices = node.input(0), node.input(1)
    axis, sizes = node.attrs["axis"] % x.rank, sizes_of(b, x)
    y = b.Gather(_three_axes(b, x, axis), b.Reshape(indices, [-1]), axis=1)
    return b.reshape(y, [*sizes[:axis], *sizes_of(b, indices), *sizes[axis + 1 :]])


@FEWER_AXES.rule("Slice")
def slice_each_axis(b: Builder, node: Node) -> Replacement:
    x, given = node.input(0), node.optional_input(3)
    axes = given.ints() if given else range((node.input(1).static_shape or [0])[0])
    for index, axis in enumerate(axes or ()):
        x = _along(b, x, axis % x.rank, functools.partial(_sliced, b, node, index))
    return x if axes else None


def _sliced(b: Builder, node: Node, index: int, x: Value) -> Value:
    start, end = (b.Gather(node.input(at), [index]) for at in (1, 2))
    steps = node.optional_input(4)
    return b.Slice(x, start, end, [1], steps and b.Gather(steps, [index]))


@FEWER_AXES.rule("Pad")
def pad_each_axis(b: Builder, node: Node) -> Replacement:
    x, amounts = node.input(0), node.input(1).ints()
    if amounts is None or node.optional_input(3):
        return None
    for axis, (before, after) in enumerate(zip(amounts, amounts[x.rank :], strict=False)):
        if before or after:
            x = _along(b, x, axis, functools.partial(_padded, b, node, before, after))
    return x


def _padded(b: Builder, node: Node, before: int, after: int, x: Value) -> Value:
    return b.Pad(x, [0, before, 0, 0, after, 0], node.optional_input(2), **node.attrs)


@FEWER_AXES.rule("Softmax", "LogSoftmax")
def softmax(b: Builder, node: Node) -> Replacement:
    x = node.input(0)
    axis = node.attrs["axis"] % x.rank
    if axis < x.rank - 1:
        return None
    return b.reshape(b.many(node.op, _merged(b, x, [range(axis), [axis]], x.rank), axis=-1)[0], sizes_of(b, x))


@FEWER_AXES.rule("ArgMax", "ArgMin")
def arg_extreme(b: Builder, node: Node) -> Replacement:
    x, attrs = node.input(0), node.attrs | {"axis": 1}
    return _along(b, x, node.attrs["axis"] % x.rank, lambda y: b.emit(node.op, [y], attrs)[0])


@FEWER_AXES.rule("CumSum")
def running_sum(b: Builder, node: Node) -> Replacement:
    x, axis = node.input(0), node.input(1).ints()
    return _along(b, x, axis[0] % x.rank, lambda y: b.CumSum(y, 1, **node.attrs)) if axis else None


@FEWER_AXES.rule("MatMul")
def product(b: Builder, node: Node) -> Replacement:
    x, y = node.input(0), node.input(1)
    if min(x.rank, y.rank) < 2:
        return None
    if y.rank > 2:
        return batches_merged(b, x, y)
    rows = _merged(b, x, [range(x.rank - 1), [x.rank - 1]], x.rank)
    return b.reshape(rows @ y, [*sizes_of(b, x)[:-1], sizes_of(b, y)[1]])


def has_too_many_axes(node: Node, most: int) -> bool:
    return any(x is not None and len(x.maybe_shape or ()) > most for x in (*node.operands, *node.outputs))
