"""Recovers means, Softmax and AveragePool from the sums that JAX, and models written by hand, spell them with."""

import math

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, is_float
from graphferry.ir.graph import Node
from graphferry.ir.ops.math.reductions import reduced_axes
from graphferry.ir.passes.matching import keeps_shape, permutation, scalar_of, sole_producer
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.registry import producer_with
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

REDUCTION_FUSIONS = Rules("recover reductions")
_LARGEST_COUNTS = 1 << 20  # elements of a pool's divisor


def _axes(node: Node) -> list[int]:
    return sorted(reduced_axes(node.input(0), node.optional_input(1), node.attrs["noop_with_empty_axes"]) or ())


@REDUCTION_FUSIONS.rule(Trait.RESHAPES)
def keep_reduced_axes(b: Builder, node: Node) -> Replacement:
    reduction = node.input(0).produced_by("ReduceMax", "ReduceMean", "ReduceSum")
    if reduction is None or reduction.attrs["keepdims"] or not (axes := _axes(reduction)):
        return None
    x = reduction.input(0)
    is_kept = node.output.shape == tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return b.emit(reduction.op, [x, axes])[0] if is_kept and reduction.output.only_user else None


def _count(value: Value) -> object:
    """The dim or the number that a float scalar is."""
    if value.maybe_shape != ():
        return None
    cast = value.produced_by("Cast")
    return (cast.input(0).sizes() or [None])[0] if cast else scalar_of(value)


@REDUCTION_FUSIONS.rule("Div")
def recover_mean(b: Builder, node: Node) -> Replacement:
    total = sole_producer(node.input(0), "ReduceSum")
    if total is None or node.output.dtype not in (FLOAT32, FLOAT64) or not (axes := _axes(total)):
        return None
    count = dims.product(total.input(0).shape[axis] for axis in axes)
    is_mean = count != 0 and count == _count(node.input(1))
    return b.ReduceMean(total.input(0), axes, **total.attrs) if is_mean else None


def _summed(total: Value) -> tuple[Value, int] | None:
    """What `total` sums along one axis, if it broadcasts back along that."""
    node = total.produced_by("ReduceSum")
    axes = _axes(node) if node else []
    return (node.input(0), axes[0]) if node and len(axes) == 1 and (node.attrs["keepdims"] or axes == [0]) else None


def _rearranged_from(x: Value) -> Value:
    while node := producer_with(x, Trait.RESHAPES) or x.produced_by("Transpose", "StopGradient"):
        x = node.input(0)
    return x


def _logits(shifted: Value, axis: int) -> Value | None:
    """x, of x - max(x). Without that shift the formula overflows, and the op does not."""
    node = shifted.produced_by("Sub")
    peak = node and _rearranged_from(node.input(1)).produced_by("ReduceMax")
    if node is None or peak is None or not is_float(shifted.dtype) or not keeps_shape(node, node.input(0)):
        return None
    x, shift = node.input(0), node.input(1)
    is_level = (1,) * (x.rank - shift.rank) + shift.shape == (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return x if is_level and _rearranged_from(peak.input(0)) is _rearranged_from(x) else None


@REDUCTION_FUSIONS.rule("Div")
def recover_softmax(b: Builder, node: Node) -> Replacement:
    powers, axis = _summed(node.input(1)) or (None, 0)
    exp = powers.produced_by("Exp") if powers is node.input(0) else None
    x = exp and _logits(exp.input(0), axis)
    return x and b.Softmax(x, axis=axis - x.rank)


@REDUCTION_FUSIONS.rule("Sub")
def recover_log_softmax(b: Builder, node: Node) -> Replacement:
    log = node.input(1).produced_by("Log")
    powers, axis = (log and _summed(log.input(0))) or (None, 0)
    exp = powers and powers.produced_by("Exp")
    x = _logits(node.input(0), axis) if exp and exp.input(0) is node.input(0) else None
    return x and b.LogSoftmax(x, axis=axis - x.rank)


@REDUCTION_FUSIONS.rule("Div")
def recover_average_pool(b: Builder, node: Node) -> Replacement:
    """A window's sum is its average times its size. It is divided by that size, or by its count of real elements."""
    total = sole_producer(node.input(0), "Mul")
    found = total and _pool_under(total)
    if total is None or found is None or not keeps_shape(node, total.output):
        return None
    pool, transpose = found
    if scalar_of(node.input(1)) == scalar_of(total.input(1)):
        return total.input(0)
    ones = b.full([1, 1, b.Shape(pool.input(0), start=2)], 1, node.output.dtype)
    if not _counts_elements(b, node.input(1), pool, transpose, ones):
        return None
    y = b.emit(pool.op, pool.inputs, pool.attrs | {"count_include_pad": 0})[0]
    return b.repeat(transpose, [y]) if transpose else y


def _pool_under(total: Node) -> tuple[Node, Node | None] | None:
    """The pool whose windows `total` is the sums of, and the transpose between the two."""
    transpose = total.input(0).produced_by("Transpose")
    pool = (transpose or total).input(0).produced_by("AveragePool")
    if pool is None or not pool.attrs["count_include_pad"] or pool.attrs["ceil_mode"]:
        return None
    return (pool, transpose) if scalar_of(total.input(1)) == math.prod(pool.attrs["kernel_shape"]) else None


def _counts_elements(b: Builder, divisor: Value, pool: Node, transpose: Node | None, ones: Value) -> bool:
    perm = permutation(transpose) if transpose else list(range(ones.rank))
    if divisor.tensor is not None and ones.tensor is not None and divisor.tensor.size <= _LARGEST_COUNTS:
        counts = b.AveragePool(ones, **pool.attrs).require_constant("a pool of ones").transpose(perm)
        return bool(np.allclose(divisor.tensor.numpy(), counts * math.prod(pool.attrs["kernel_shape"]), rtol=1e-6))
    total = divisor.produced_by("Mul")
    twin, turned = (total and _pool_under(total)) or (None, None)
    if twin is None or twin.attrs != pool.attrs or (turned and turned.attrs) != (transpose and transpose.attrs):
        return False
    fill = _rearranged_from(twin.input(0)).produced_by("Expand")
    return fill is not None and scalar_of(fill.input(0)) == 1 and twin.input(0).shape[2:] == ones.shape[2:]
