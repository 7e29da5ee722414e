"""What the record of a tensor says of its values: their dtype, their content and their grid."""

import math

import ml_dtypes
import numpy as np

from graphferry.formats.lite.flatbuffer import damaged
from graphferry.formats.lite.records import DTYPES, OMITTED, LiteSubgraph, LiteTensor
from graphferry.formats.lite.schema import FlatTable
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT8, UINT8, Array, DType, is_float, is_integer
from graphferry.ir.errors import Unsupported
from graphferry.ir.tensors import Tensor
from graphferry.ir.value import Value
from graphferry.mappings.from_lite.grids import LiteGrid


def dtype_of(tensor: LiteTensor) -> DType:
    if tensor.type not in DTYPES:
        raise Unsupported(f"{tensor.name!r} is a handle or a list, not a tensor")
    return DTYPES[tensor.type]


def declared_shape(tensor: LiteTensor) -> list[int | None] | None:
    signature = tensor.shape_signature
    sizes = signature if signature is not None and len(signature) == len(tensor.shape) else tensor.shape
    return [None if size < 0 else size for size in sizes] if tensor.has_rank else None


def constant_of(b: Builder, tensor: LiteTensor, name: str) -> Value | None:
    if tensor.content is None:
        is_empty = 0 in tensor.shape and tensor.type in DTYPES and math.prod(filter(None, tensor.shape)) < 1 << 31
        return b.constant(np.empty(tensor.shape, DTYPES[tensor.type])) if is_empty else None
    is_weight = is_float(tensor.content.dtype) or (
        tensor.quantization is not None and tensor.content.dtype.itemsize < 4
    )
    return b.constant(tensor.content, name=name if is_weight else None)


def grid_of(graph: LiteSubgraph, tensor: LiteTensor) -> LiteGrid | None:
    quantization, dtype = tensor.quantization, DTYPES.get(tensor.type)
    if quantization is None or dtype is None or not (is_integer(dtype) or (is_float(dtype) and dtype.itemsize == 1)):
        return None
    if quantization.details is not None:
        return _blockwise(graph, tensor, quantization.details)
    scale, zero_point = quantization.scale, quantization.zero_point
    if len(scale) > 1:
        return LiteGrid(scale, _as_levels(zero_point, tensor), quantization.axis)
    return LiteGrid(scale.reshape(()), _as_levels(zero_point.reshape(()), tensor)) if scale[0] else None


def _as_levels(zero_point: Array, tensor: LiteTensor) -> Array:
    dtype = dtype_of(tensor)
    limits = ml_dtypes.iinfo(dtype) if is_integer(dtype) else ml_dtypes.finfo(dtype)
    if zero_point.min() < limits.min or zero_point.max() > limits.max:
        raise Unsupported(f"the zero point of the tensor {tensor.name!r} is no {dtype.name}")
    return zero_point.astype(dtype)


def _blockwise(graph: LiteSubgraph, tensor: LiteTensor, details: FlatTable) -> LiteGrid:
    """Blocks run along the last axis. Their scales and zero points are other tensors."""
    fields = details.fields
    if details.type != "BlockwiseQuantization" or fields["block_shape"] or not tensor.shape:
        remedy = "Export the model with a scale for each tensor, each channel, or each block of the last axis."
        raise Unsupported(f"the tensor {tensor.name!r} has a {details.type} of a kind that is not read", remedy=remedy)
    block = fields["block_size"]
    shape = (*tensor.shape[:-1], -(-tensor.shape[-1] // max(block, 1)))

    def parameter(index: int) -> Array:
        content = graph.tensors[index].content if 0 <= index < len(graph.tensors) else None
        if content is None or content.size != math.prod(shape) or content.dtype.kind in "Oc" or block < 1:
            raise damaged(f"the scales and zero points of the tensor {tensor.name!r} do not fit its blocks")
        return content.numpy().reshape(shape)

    scale = parameter(fields["scales"]).astype(FLOAT32)
    zero_point = np.zeros(shape, np.int8) if fields["zero_points"] == OMITTED else parameter(fields["zero_points"])
    return LiteGrid(scale, _as_levels(zero_point.astype(np.int64), tensor), len(shape) - 1, block)


def as_signed(b: Builder, levels: Value, grid: LiteGrid) -> tuple[Value, LiteGrid]:
    """The first converter declared the int8 weights of a hybrid op as uint8."""
    stored = levels.tensor
    if stored is None or stored.dtype != UINT8 or grid.zero_point.any():
        return levels, grid
    signed = b.constant(Tensor(INT8, stored.shape, lambda: stored.numpy().view(INT8)), name=levels.name)
    return signed, LiteGrid(grid.scale, grid.zero_point.astype(INT8), grid.axis, grid.block_size)


def bias_grid(x: LiteGrid, weights: LiteGrid, dtype: DType) -> LiteGrid:
    """A kernel adds the bias to its sums as it is, whatever scale the file gives it."""
    scale = np.asarray(x.scale * weights.scale, FLOAT32)
    return LiteGrid(scale, np.zeros(scale.shape, dtype))
