"""Weights that are quantised in blocks, with several elements to a byte. They stay quantised, and on disk."""

import math

import ml_dtypes
import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT8, INT64, UINT8, Array, DType
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import axis_in
from graphferry.ir.value import Value
from graphferry.mappings.onnx_runtime.fusions import plus
from graphferry.mappings.onnx_runtime.registry import runtime_op

_INT8_INPUT = 4  # an accuracy_level
_UINT4 = np.dtype(ml_dtypes.uint4)


def _unpacked(b: Builder, packed: Value, bits: int, shape: tuple[int, ...], dtype: DType, *, flip: bool) -> Value:
    """Each row is packed by itself, low bits first, and may be padded. `flip` transposes the result."""
    tensor, rows = packed.tensor, math.prod(shape[:-1])
    if tensor is None or not packed.is_literal:
        raise Unsupported("packed weights must be constants", remedy="Export the model with its weights in it.")
    if bits not in (2, 4, 8):
        raise Unsupported(f"weights of {bits} bits are not supported")
    if tensor.dtype != UINT8 or min(shape) < 1 or tensor.size % rows or tensor.size // rows * 8 < shape[-1] * bits:
        raise InvalidModel(f"{packed.type} cannot hold {list(shape)} weights of {bits} bits")

    def load() -> Array:
        fields = tensor.numpy().reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=UINT8) & (2**bits - 1)
        elements = fields.reshape(rows, -1)[:, : shape[-1]].reshape(shape)
        return (elements.T if flip else elements).astype(dtype, order="C")

    return b.constant(Tensor(dtype, shape[::-1] if flip else shape, load))


@runtime_op("MatMulNBits", weight_prepacked=0)
def matmul_n_bits(
    b: Builder,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    if accuracy_level > 1:
        b.note("MatMulNBits lets ONNX Runtime round its input (accuracy_level); other runtimes keep its precision.")
    count, dtype = -(-K // block_size), UINT8 if bits == 8 else _UINT4
    # ONNX Runtime fuses a DequantizeLinear of [K, N] with its MatMul, and then rounds the input to 8 bits.
    # So the weights get that layout only where the source asks for such rounding.
    flip = accuracy_level == _INT8_INPUT
    axis, grid = (0, (count, N)) if flip else (1, (N, count))

    def by_block(parameter: Value) -> Value:
        rows = b.Reshape(parameter, [N, count])
        return b.Transpose(rows) if flip else rows

    levels, scales = _unpacked(b, packed, bits, (N, K), dtype, flip=flip), by_block(scales)
    if zeros is None:
        zeros = b.constant(Tensor(dtype, grid, lambda: np.full(grid, 2 ** (bits - 1), dtype)))
    else:
        zeros = _unpacked(b, zeros, bits, (N, count), dtype, flip=flip) if zeros.dtype == UINT8 else by_block(zeros)
    if groups is None and zeros.dtype == dtype:
        weights = b.DequantizeLinear(levels, scales, zeros, axis=axis, block_size=block_size)
    else:
        blocks = b.arange(K) / block_size if groups is None else b.narrow(groups, 0, 0, K)
        offsets, steps = (b.Gather(b.cast(each, x.dtype), blocks, axis=axis) for each in (zeros, scales))
        weights = (b.DequantizeLinear(levels, b.constant(1, x.dtype)) - offsets) * steps
    if flip:
        return plus(x @ weights, bias)
    product = b.Gemm(b.Flatten(x, axis=-1), weights, bias, transB=1)
    return b.reshape(product, [b.Shape(x, end=-1), N])


@runtime_op("GatherBlockQuantized")
def gather_block_quantized(
    b: Builder,
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Gather takes no 4-bit tensors, so the table has a byte for each element. An index out of range gives zeros."""
    shape, scale_shape = table.static_shape, scales.static_shape
    gathered, blocked = axis_in(gather_axis, table.rank), axis_in(quantize_axis, table.rank)
    if shape is None or scale_shape is None or not dtypes.is_integer(table.dtype) or gathered == blocked:
        raise Unsupported("only a constant table of integers, with blocks across the gathered axis, is supported")
    if table.dtype == UINT8:
        table = _unpacked(b, table, bits, (*shape[:-1], shape[-1] * 8 // bits), UINT8, flip=False)
        zeros = zeros and _unpacked(b, zeros, bits, scale_shape, UINT8, flip=False)
        zeros = zeros or b.full(scale_shape, 2 ** (bits - 1), UINT8)
    else:
        table, zeros = b.cast(table, INT8), zeros and b.cast(zeros, INT8)
    size, indices = shape[gathered], b.cast(indices, INT64)
    is_inside = (indices >= -size) & (indices < size)
    safe = b.Where(is_inside, indices, 0)
    levels, steps = (b.Gather(x, safe, axis=gathered) for x in (table, scales))
    offsets = zeros and b.Gather(zeros, safe, axis=gathered)
    trailing = list(range(gathered + 1 - len(shape), 0))
    steps = b.Where(b.Unsqueeze(is_inside, trailing) if trailing else is_inside, steps, 0)
    axis = blocked if blocked < gathered else blocked - len(shape)
    return b.DequantizeLinear(levels, steps, offsets, axis=axis, block_size=block_size)
