"""Matrix products, convolutions and batch normalisation."""

import string
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, INT32
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.broadcasts import along, arranged
from graphferry.mappings.from_stablehlo.idioms import is_same_padding
from graphferry.mappings.from_stablehlo.registry import Result, from_stablehlo
from graphferry.mappings.from_stablehlo.shapes import padded


def _factors(b: Builder, result: Result, *operands: Value) -> list[Value]:
    """In the wider of their own dtype and the result's."""
    dtype = max(result.dtype, *(x.dtype for x in operands), key=lambda each: each.itemsize)
    return [b.cast(x, INT32 if dtype == BOOL else dtype) for x in operands]


@from_stablehlo("dot")
def dot(b: Builder, x: Value, y: Value, *, result: Result) -> Value:
    return b.cast(b.MatMul(*_factors(b, result, x, y)), result.dtype)


@from_stablehlo("dot_general")
def dot_general(b: Builder, x: Value, y: Value, *, dot_dimension_numbers: Mapping[str, Ints], result: Result) -> Value:
    x, y = _factors(b, result, x, y)
    left, right = list(string.ascii_letters[: x.rank]), list(string.ascii_letters[x.rank : x.rank + y.rank])
    batch, inner = (
        [left[axis] for axis in dot_dimension_numbers[f"lhs_{kind}_dimensions"]] for kind in ("batching", "contracting")
    )
    shared = [*dot_dimension_numbers["rhs_batching_dimensions"], *dot_dimension_numbers["rhs_contracting_dimensions"]]
    for axis, label in zip(shared, batch + inner, strict=True):
        right[axis] = label
    rows, columns = ([label for label in side if label not in batch + inner] for side in (left, right))
    is_plain = len(inner) == len(columns) == 1 and (len(rows) == 1 or not batch)
    if is_plain and left[: len(batch)] == batch == right[: len(batch)]:
        z = arranged(b, x, left, batch + rows + inner) @ arranged(b, y, right, batch + inner + columns)
    elif not left or not right:
        z = x * y
    else:
        z = b.Einsum(x, y, equation=f"{''.join(left)},{''.join(right)}->{''.join(batch + rows + columns)}")
    return b.cast(z, result.dtype)


@from_stablehlo("convolution", "dynamic_conv")
def convolution(
    b: Builder,
    x: Value,
    w: Value,
    pads: Value | None = None,
    *,
    dimension_numbers: Mapping[str, Any],
    feature_group_count: int,
    batch_group_count: int,
    result: Result,
    window_strides: Ints = (),
    padding: Tensor | None = None,
    lhs_dilation: Ints = (),
    rhs_dilation: Ints = (),
    window_reversal: Sequence[bool] = (),
) -> Value:
    def layout(side: str, first: str, second: str) -> list[int]:
        pair = [dimension_numbers[f"{side}_{name}_dimension"] for name in (first, second)]
        return [*pair, *dimension_numbers[f"{side}_spatial_dimensions"]]

    x, w = _factors(b, result, x, w)
    x = arranged(b, x, range(x.rank), layout("input", "batch", "feature"))
    w = arranged(b, w, range(w.rank), layout("kernel", "output_feature", "input_feature"))
    w = b.flip(w, [2 + axis for axis, is_reversed in enumerate(window_reversal) if is_reversed])
    if batch_group_count > 1:  # each group of the batch becomes a group of features
        x = b.Concat(*b.many("Split", x, axis=0, num_outputs=batch_group_count, outputs=batch_group_count), axis=1)
    count, groups = x.rank - 2, feature_group_count * batch_group_count
    if count:
        pads = pads or b.constant(padding or np.zeros((count, 2), int))
        steps = [list(each) or [1] * count for each in (window_strides, lhs_dilation, rhs_dilation)]
        y = _convolve(b, x, w, b.Gather(pads, 0, axis=1), b.Gather(pads, 1, axis=1), groups, *steps)
    else:
        y = b.Squeeze(b.Conv(b.Unsqueeze(x, [2]), b.Unsqueeze(w, [2]), group=groups), [2])
    return b.cast(arranged(b, y, layout("output", "batch", "feature"), range(y.rank)), result.dtype)


def _convolve(
    b: Builder, x: Value, w: Value, low: Value, high: Value, groups: int, strides: Ints, gaps: Ints, dilations: Ints
) -> Value:
    pads, kernel, zero = b.vector([low, high]).ints(), w.static_shape, b.constant(0, x.dtype)
    if set(gaps) == {1} and pads is not None and min(pads) >= 0:
        return b.Conv(x, w, strides=strides, pads=pads, dilations=dilations, group=groups)
    amounts = b.vector([low, high]).sizes() or ()
    if {*gaps, *dilations} == {1} and kernel and is_same_padding(x.shape[2:], kernel[2:], strides, amounts):
        return b.Conv(x, w, strides=strides, auto_pad="SAME_UPPER", group=groups)
    if set(gaps) != {1} and set(strides) == {1} and pads is not None and kernel is not None and min(pads) >= 0:
        crops = np.tile((np.array(kernel[2:]) - 1) * dilations, 2) - pads
        extra = np.clip(-crops[len(gaps) :], 0, np.array(gaps) - 1)
        crops[len(gaps) :] += extra
        grouped = b.move_axis(b.reshape(w, [groups, kernel[0] // groups, *kernel[1:]]), 1, 2)
        turned = b.flip(b.reshape(grouped, [-1, kernel[0] // groups, *kernel[2:]]), range(2, w.rank))
        attrs: dict[str, Any] = {"pads": np.maximum(crops, 0).tolist(), "output_padding": extra.tolist()}
        y = b.ConvTranspose(x, turned, strides=gaps, dilations=dilations, group=groups, **attrs)
        return padded(b, y, zero, *(b.vector([0, 0, *side]) for side in np.maximum(-crops, 0).reshape(2, -1).tolist()))
    x = padded(b, x, zero, b.vector([0, 0, low]), b.vector([0, 0, high]), b.vector([0, 0, *(gap - 1 for gap in gaps)]))
    return b.Conv(x, w, strides=strides, dilations=dilations, group=groups)


@from_stablehlo("batch_norm_inference")
def batch_norm(b: Builder, x: Value, *vectors: Value, epsilon: float, feature_index: int) -> Value:
    scale, offset, mean, variance = (along(b, each, feature_index, x.rank) for each in vectors)
    return (x - mean) * (scale / b.Sqrt(variance + epsilon)) + offset


def _mean(b: Builder, x: Value, feature_index: int) -> Value:
    others = b.vector([axis for axis in range(x.rank) if axis != feature_index])
    return b.ReduceMean(x, others, keepdims=0, noop_with_empty_axes=1)


@from_stablehlo("batch_norm_training")
def train_batch_norm(b: Builder, x: Value, *vectors: Value, epsilon: float, feature_index: int) -> list[Value]:
    mean = _mean(b, x, feature_index)
    centered = x - along(b, mean, feature_index, x.rank)
    variance = _mean(b, centered * centered, feature_index)
    return [batch_norm(b, x, *vectors, mean, variance, epsilon=epsilon, feature_index=feature_index), mean, variance]


@from_stablehlo("batch_norm_grad")
def batch_norm_gradient(
    b: Builder, x: Value, scale: Value, mean: Value, variance: Value, dy: Value, *, epsilon: float, feature_index: int
) -> list[Value]:
    def each(vector: Value) -> Value:
        return along(b, vector, feature_index, x.rank)

    deviation = b.Sqrt(variance + epsilon)
    normal = (x - each(mean)) / each(deviation)
    slope, shift = _mean(b, dy * normal, feature_index), _mean(b, dy, feature_index)
    count = b.cast(b.Size(x) / b.dim(x, feature_index), x.dtype)
    return [each(scale / deviation) * (dy - each(shift) - normal * each(slope)), slope * count, shift * count]
