"""The integer weights and bias of one product."""

import math
from typing import NamedTuple

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT8, UINT8, Array
from graphferry.ir.graph import Node
from graphferry.ir.precision.calibration import Moments, in_blocks
from graphferry.ir.precision.grids import dequantized
from graphferry.ir.precision.layers import Layer, set_input
from graphferry.ir.precision.rounding import compensated, nearest, row_scales, within_pair_limit

_LARGEST_BIAS = 2**30  # which leaves the sum of products the other half of 32 bits
_DAMPING = 0.01


class IntegerWeights(NamedTuple):
    levels: Array  # [rows, columns]
    scales: Array  # [rows]
    correction: Array  # for the bias: what rounding takes from the mean of each channel


def round_layer(
    layer: Layer, moments: Moments | None, input_scale: float, bias: Array | None, *, limits_pairs: bool
) -> IntegerWeights:
    matrix = layer.matrix()
    taps = math.prod(layer.shape[2:]) if limits_pairs else None
    scales = row_scales(matrix, taps)
    if bias is not None:
        scales = np.maximum(scales, np.abs(bias) / (input_scale * _LARGEST_BIAS)).astype(FLOAT32)
    steps = matrix / scales[:, None]
    if moments is None or not np.isfinite(moments.second).all():
        levels = nearest(steps)
    else:
        levels = compensated(steps, _damped(moments, input_scale, is_centred=bias is not None))
    if taps is not None:
        levels = within_pair_limit(levels, taps)
    if moments is None or bias is None:
        return IntegerWeights(levels, scales, np.zeros_like(scales))
    errors = np.subtract(steps, levels, out=steps).reshape(layer.groups, -1, matrix.shape[1])
    return IntegerWeights(levels, scales, (errors @ moments.mean[..., None].astype(FLOAT32)).ravel() * scales)


def unsaturated(b: Builder, layer: Layer, nodes: list[Node]) -> None:
    """Gives `nodes` the source's quantised weights as unsigned bytes, if signed ones would exceed the pair limit."""
    source = layer.weight.producer
    assert source is not None
    levels, zero = source.input(0).require_constant("a weight"), source.optional_input(2)
    rows = np.moveaxis(levels, layer.axis, 0).reshape(levels.shape[layer.axis], -1)
    if levels.dtype != INT8 or np.array_equal(rows, within_pair_limit(rows, math.prod(layer.shape[2:]))):
        return
    scale = source.input(1).require_constant("a scale")
    zeros = np.zeros(scale.shape, INT8) if zero is None else zero.require_constant("a zero point")
    shifted, zeros = (np.asarray(x.astype(np.int16) + 128, UINT8) for x in (levels, zeros))
    weight = dequantized(b, b.constant(shifted, name=source.input(0).name), scale, zeros, axis=layer.axis)
    for node in nodes:
        set_input(node, 1, weight)


def _damped(moments: Moments, input_scale: float, *, is_centred: bool) -> Array:
    """The fewer patches there were, the less their correlations are trusted."""
    second, width = moments.second.astype(float), moments.second.shape[-1]
    powers = np.diagonal(second, axis1=2, axis2=3).copy()
    if is_centred:  # the bias makes up for the mean
        mean = in_blocks(moments.mean, width)
        second -= mean[..., None] * mean[..., None, :]
    variances = np.diagonal(second, axis1=2, axis2=3).clip(0)
    doubt = _DAMPING + width / moments.patches / 4
    floor = input_scale**2 / 12 + 1e-4 * powers  # the input's own rounding, and that of the sums in float32
    second[..., range(width), range(width)] += doubt * (variances + variances.mean(-1, keepdims=True)) / 2 + floor
    return second
