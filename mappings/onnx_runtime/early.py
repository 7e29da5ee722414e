"""Ops that ONNX Runtime ran before ONNX adopted them, and experimental ones that ONNX has dropped."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.ir.builder import END, Builder
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.onnx_runtime.registry import runtime_op
from graphferry.mappings.onnx_versions.upgrades import grid_sample


@runtime_op("LayerNormalization", "ThresholdedRelu", domain="")
@runtime_op("GatherND", "QuantizeLinear", "DequantizeLinear", "Trilu")
def adopted(b: Builder, *inputs: Value | None, op: str, outputs: int, **attrs: Any) -> list[Value]:
    return b.emit(op, inputs, attrs, outputs)


@runtime_op("GridSample")
def early_grid_sample(
    b: Builder, x: Value, grid: Value, *, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    return grid_sample(b, x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


@runtime_op("DynamicSlice", domain="")
def dynamic_slice(b: Builder, x: Value, starts: Value, ends: Value, axes: Value | None = None) -> Value:
    return b.Slice(x, starts, ends, axes)


@runtime_op("Affine", domain="")
def affine(b: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


@runtime_op("Scale", domain="")
def scaled(b: Builder, x: Value, *, scale: float = 1.0) -> Value:
    return x * scale


@runtime_op("ImageScaler", domain="")
def image_scaler(b: Builder, x: Value, *, bias: Sequence[float], scale: float = 1.0) -> Value:
    return x * scale + np.reshape(bias, (-1, 1, 1))


@runtime_op("ScaledTanh", domain="")
def scaled_tanh(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return b.Tanh(x * beta) * alpha


@runtime_op("ParametricSoftplus", domain="")
def parametric_softplus(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return b.Softplus(x * beta) * alpha


@runtime_op("Crop", domain="")
def crop(b: Builder, x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    """`scale` is the height and width of the result."""
    left, top, right, bottom = border
    ends = [top + scale[0], left + scale[1]] if scale else [-bottom or END, -right or END]
    return b.Slice(x, [top, left], ends, [2, 3])
