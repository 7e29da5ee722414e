"""QuantizeLinear and DequantizeLinear, where their scales can stand in a tensor's description."""

import ml_dtypes
import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, UINT8, Array
from graphferry.ir.graph import Node
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import SAME, BuiltinCall, Scaled, Scaling, call
from graphferry.mappings.to_lite.registry import restatement, to_lite

INT4, UINT4 = np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4)


def scaling_of(node: Node) -> Scaling | None:
    """Of a QuantizeLinear or a DequantizeLinear of float32, if it is constant and not by blocks."""
    scale, zero = node.input(1).constant(), node.optional_input(2)
    real = node.input(0) if node.op == "QuantizeLinear" else node.output
    if scale is None or (zero is not None and zero.tensor is None) or node.attrs["block_size"] or real.dtype != FLOAT32:
        return None
    scales = scale.astype(FLOAT32).ravel()
    if (
        not scales.size
        or not (np.isfinite(scales) & (scales > 1e-37)).all()
        or (scales.size > 1 and not real.maybe_shape)
    ):
        return None
    zeros = np.broadcast_to(
        0 if zero is None else zero.require_constant("a zero point").astype(INT32).ravel(), scales.shape
    )
    return Scaling(
        tuple(scales.tolist()), tuple(zeros.tolist()), node.attrs["axis"] % real.rank if scales.size > 1 else 0
    )


def levels_of(x: object) -> Scaled | None:
    """The integers that a float is read from."""
    source = x.produced_by("DequantizeLinear") if isinstance(x, Value) else None
    scaling = source and scaling_of(source)
    return Scaled(source.input(0), scaling) if source and scaling else None


def activations_of(x: object) -> Scaled | None:
    """As integer kernels take them: int8, with one scale."""
    found = levels_of(x)
    return found if found and found.levels.dtype == INT8 and len(found.scaling.scale) == 1 else None


def real_values(stored: Scaled) -> Array:
    levels, (scale, zero_point, axis, _) = stored.levels.require_constant("a weight"), stored.scaling
    shape = [-1 if at == axis else 1 for at in range(levels.ndim)]
    return (levels.astype(FLOAT64) - np.reshape(zero_point, shape)) * np.reshape(scale, shape)


def dequantized(b: Builder, levels: Value, scaling: Scaling) -> Value:
    return b.DequantizeLinear(levels, np.float32(scaling.scale[0]), b.constant(scaling.zero_point[0], levels.dtype))


def quantized(b: Builder, x: Value, scaling: Scaling, dtype: np.dtype = INT8) -> Value:
    return b.QuantizeLinear(x, np.float32(scaling.scale[0]), b.constant(scaling.zero_point[0], dtype))


def rounded(b: Builder, x: Value, scaling: Scaling) -> Value:
    return dequantized(b, quantized(b, x, scaling), scaling)


@to_lite("QuantizeLinear")
def quantize(x: Value, *_: Value | None, node: Node) -> BuiltinCall | None:
    scaling = scaling_of(node)
    is_wide = node.output.dtype == INT16 and scaling is not None and scaling.zero_point == (0,)
    is_taken = scaling is not None and len(scaling.scale) == 1 and (node.output.dtype in (INT8, UINT8) or is_wide)
    return BuiltinCall("QUANTIZE", [x], scaling=scaling) if is_taken else None


@to_lite("DequantizeLinear")
def dequantize(x: Value, *_: Value | None, node: Node) -> BuiltinCall | None:
    found = levels_of(node.output)
    if found is None:
        return None
    if x.dtype == FLOAT16:
        return call("DEQUANTIZE", x) if found.scaling[:2] == ((1,), (0,)) else None
    if x.dtype == INT32 and x.tensor is not None:  # a bias, unless its layer takes it as it is
        return call(SAME, real_values(found).astype(FLOAT32))
    if x.dtype == INT16 and (any(found.scaling.zero_point) or len(found.scaling.scale) > 1):
        return None
    is_taken = x.dtype in (INT8, UINT8, INT16) or (x.dtype == INT4 and x.is_literal)
    return call("DEQUANTIZE", found) if is_taken and (x.is_literal or len(found.scaling.scale) == 1) else None


@restatement("DequantizeLinear")
def dequantize_blocks(
    b: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int, block_size: int, node: Node
) -> Value | None:
    """The weights and their zero points stay narrow, and a block's scale is broadcast."""
    shape = x.static_shape
    if not block_size or shape is None or shape[axis] % block_size or not x.is_literal or x.dtype not in (INT4, INT8):
        return None
    axis %= len(shape)
    blocks = b.Reshape(x, [*shape[:axis], -1, block_size, *shape[axis + 1 :]])
    steps = b.DequantizeLinear(b.constant(blocks.tensor, name=x.name), b.constant(1.0))
    if zero is not None and (zero.tensor is None or zero.require_constant("a zero point").astype(INT8).any()):
        offsets = b.Unsqueeze(zero, [axis + 1])
        steps = steps - b.DequantizeLinear(
            offsets if offsets.tensor is None else b.constant(offsets.tensor), b.constant(1.0)
        )
    return b.cast(b.Reshape(steps * b.Unsqueeze(b.cast(scale, FLOAT32), [axis + 1]), shape), node.output.dtype)
