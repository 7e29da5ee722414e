"""Guards for the nodes that ONNX Runtime runs, and gets wrong. Each holds back where the fault cannot show."""

import functools

import numpy as np

from graphferry.ir import dims, dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, INT64, STRING
from graphferry.ir.graph import Node
from graphferry.ir.ops.math.reductions import reduced_axes
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.exact_integers import power_by_squaring, product_along
from graphferry.mappings.onnx_versions.downgrades import reduce_axis_by_axis

GUARDS = Rules("guard against ONNX Runtime's faults")
_FARTHEST_LOOK = 8  # nodes


def _bits(x: Value, reach: int = _FARTHEST_LOOK) -> int | None:
    """How wide the integers are that `x` was made from; 0 for sizes. None if it may hold fractions or NaN."""
    node = x.producer
    if x.symbolic is not None and all(map(dims.is_from_sizes, x.symbolic.flat)):
        return 0
    if node is not None and node.op in ("Shape", "Size"):
        return 0
    own = 8 * x.dtype.itemsize if x.dtype.kind in "biu" else None
    if node is None or not reach or not (node.op == "Cast" or has_trait(node.op, Trait.REARRANGES)):
        return own
    return min((bits for bits in (own, _bits(node.input(0), reach - 1)) if bits is not None), default=None)


@GUARDS.rule("ReduceMax", "ReduceMin")
def keep_nan(b: Builder, node: Node) -> Replacement:
    """They skip NaN. The sum of magnitudes does not, and otherwise bounds the result."""
    if _bits(node.input(0)) is not None:
        return None
    (bound,) = b.emit("ReduceL1", node.inputs, node.attrs)
    return b.Min(node.output, bound) if node.op == "ReduceMax" else b.Max(node.output, -bound)


@GUARDS.rule("ReduceMean")
def mean_of_nothing(b: Builder, node: Node) -> Replacement:
    """It is NaN, not 0."""
    x = node.input(0)
    if not dtypes.is_float(x.dtype):
        return None
    if x.maybe_shape is not None:
        axes = reduced_axes(x, node.optional_input(1), node.attrs["noop_with_empty_axes"])
        if all(dims.is_nonnegative(x.shape[axis] - 1) for axis in (range(x.rank) if axes is None else axes)):
            return None
    return node.output / b.cast(b.cast(b.Size(x), BOOL), x.dtype)


@GUARDS.rule("ReduceSum")
def exact_sum(b: Builder, node: Node) -> Replacement:
    """Integers are added as float64, which rounds past 2**53, and the sum saturates rather than wraps."""
    x, *axes = node.input(0), *node.inputs[1:]
    if not dtypes.is_integer(x.dtype) or (_bits(x) or 0) <= 4 * x.dtype.itemsize:
        return None

    def total(part: Value) -> Value:
        return b.ReduceSum(part, *axes, **node.attrs)

    if x.dtype != INT64:
        return b.cast(total(b.cast(x, INT64)), x.dtype)
    high = x / 2**32
    return total(high) * 2**32 + total(x - high * 2**32)


@GUARDS.rule("ReduceProd")
def exact_product(b: Builder, node: Node) -> Replacement:
    """As for sums."""
    x = node.input(0)
    if not dtypes.is_integer(x.dtype) or _bits(x) == 0:
        return None
    axes = reduced_axes(x, node.optional_input(1), node.attrs["noop_with_empty_axes"])
    if axes is None:
        return reduce_axis_by_axis(b, node, functools.partial(product_along, b))
    y = functools.reduce(functools.partial(product_along, b), axes, x)
    return y if node.attrs["keepdims"] or not axes else b.Squeeze(y, axes)


@GUARDS.rule("Pow")
def exact_power(b: Builder, node: Node) -> Replacement:
    """As for sums."""
    base, exponent = node.input(0), node.input(1)
    return power_by_squaring(b, base, exponent) if base.dtype.kind == exponent.dtype.kind == "i" else None


@GUARDS.rule("Gather")
def gather_whole_rows_of_strings(b: Builder, node: Node) -> Replacement:
    """Of each slice, only the first string is copied."""
    x, axis = node.input(0), node.attrs["axis"]
    if x.dtype != STRING or axis == -1 or (x.maybe_shape and all(size == 1 for size in x.shape[axis:][1:])):
        return None
    positions = b.reshape(b.arange(b.Size(x)), b.Shape(x))
    return b.Gather(b.Reshape(x, [-1]), b.Gather(positions, node.input(1), axis=axis))


@GUARDS.rule("ScatterND")
def scatter_in_order(b: Builder, node: Node) -> Replacement:
    """Threads race for a repeated index. ScatterElements gives each element to one thread."""
    x, indices, updates = map(node.input, range(3))
    if _are_distinct(indices):
        return None
    if None not in (x.maybe_shape, indices.maybe_shape) and indices.shape[1:] == (1,):
        rows = b.Reshape(indices, [-1] + [1] * (x.rank - 1))
        return b.ScatterElements(x, b.Expand(rows, b.Shape(updates)) if x.rank > 1 else rows, updates, **node.attrs)
    shape, depth = b.Shape(x), b.dim(indices, -1)
    indexed = b.narrow(shape, 0, 0, depth)
    height, width = b.ReduceProd(indexed), b.ReduceProd(b.narrow(shape, 0, depth))
    count = b.ReduceProd(b.narrow(b.Shape(indices), 0, 0, -1))
    # A leading axis of size 1 admits tuples of no index.
    numbers = b.reshape(b.arange(b.Squeeze(height, [0])), [1, indexed])
    rows = b.GatherND(numbers, b.Concat(b.full([count, 1], 0, INT64), b.reshape(indices, [count, depth]), axis=1))
    spread = b.Expand(b.reshape(rows, [count, 1]), [count, width])
    table = b.ScatterElements(b.reshape(x, [height, width]), spread, b.reshape(updates, [count, width]), **node.attrs)
    return b.reshape(table, shape)


def _are_distinct(indices: Value) -> bool:
    if indices.produced_by("NonMaxSuppression"):
        return True
    if indices.maybe_shape is not None and dims.product(indices.shape[:-1]) in (0, 1):
        return True
    known = indices.constant()
    if known is None or not known.size or (known < 0).any():
        return False
    tuples = known.reshape(-1, known.shape[-1])
    return len(np.unique(tuples, axis=0)) == len(tuples)


@GUARDS.rule("Unique")
def unique_with_nan(b: Builder, node: Node) -> Replacement:
    """NaN counts as equal to any number that it is compared with, so each element gets a key that is never NaN."""
    x = node.input(0)
    if not dtypes.is_float(x.dtype) or _bits(x) is not None or "axis" in node.attrs:
        return None
    flat = b.Reshape(x, [-1])
    is_nan = b.IsNaN(flat)
    _, _, ranks = b.many("Unique", b.Where(is_nan, 0, flat), outputs=3)
    keys = b.Where(is_nan, b.Size(flat), ranks)
    _, first, *others = b.many("Unique", keys, sorted=node.attrs["sorted"], outputs=max(len(node.outputs), 2))
    return [b.Gather(flat, first), first, *others][: len(node.outputs)]


@GUARDS.rule("Loop")
def stack_strings_by_position(b: Builder, node: Node) -> Replacement:
    """It loses the strings that it stacks. So they are collected in a sequence, and their positions are stacked."""
    body, count = node.arguments()["body"], len(node.operands[2:])
    texts = [at for at in range(count, len(node.outputs)) if node.outputs[at].dtype == STRING]
    if not texts:
        return None

    def step(turn: Value, condition: Value, *state: Value) -> list[Value]:
        again, *results = b.inline(body, [turn, condition, *state[len(texts) :]])
        pools = [b.SequenceInsert(pool, b.Reshape(results[at], [-1])) for pool, at in zip(state, texts, strict=False)]
        for at in texts:
            size = b.Size(results[at])
            results[at] = b.reshape(b.arange(size) + turn * size, b.Shape(results[at]))
        return [again, *pools, *results]

    empty = [b.SequenceConstruct(b.constant([], STRING)) for _ in texts]
    finals = b.loop(node.inputs[0], node.optional_input(1), [*empty, *map(node.input, range(2, 2 + count))], step)
    results = finals[len(texts) :]
    for pool, at in zip(finals, texts, strict=False):
        results[at] = b.Gather(b.ConcatFromSequence(pool, axis=0), results[at])
    return results
