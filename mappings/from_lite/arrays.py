"""Ops that move, pick and count elements."""

from collections.abc import Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT32, DType
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.from_lite.grids import gathered
from graphferry.mappings.from_lite.registry import Operands, as_tf, from_lite
from graphferry.mappings.from_tf.arrays.axes import scalar

_MOVED_AS_IN_TENSORFLOW = {
    "BATCH_TO_SPACE_ND": "BatchToSpaceND",
    "BROADCAST_TO": "BroadcastTo",
    "DYNAMIC_UPDATE_SLICE": "XlaDynamicUpdateSlice",
    "EXPAND_DIMS": "ExpandDims",
    "FILL": "Fill",
    "MATRIX_SET_DIAG": "MatrixSetDiag",
    "REVERSE_V2": "ReverseV2",
    "SELECT": "Select",
    "SELECT_V2": "SelectV2",
    "SLICE": "Slice",
    "SPACE_TO_BATCH_ND": "SpaceToBatchND",
    "TILE": "Tile",
    "TRANSPOSE": "Transpose",
}
# These take no notice of a zero point.
_STORED_AS_IN_TENSORFLOW = {
    "BROADCAST_ARGS": "BroadcastArgs",
    "MATRIX_DIAG": "MatrixDiag",
    "RANGE": "Range",
    "RANK": "Rank",
    "SPARSE_TO_DENSE": "SparseToDense",
    "WHERE": "Where",
    "ZEROS_LIKE": "ZerosLike",
}


@from_lite(*_MOVED_AS_IN_TENSORFLOW, takes=Operands.COPIES)
@from_lite(*_STORED_AS_IN_TENSORFLOW, takes=Operands.LEVELS)
def same_in_tensorflow(b: Builder, *inputs: Value, op: str) -> Value:
    return as_tf(b, _MOVED_AS_IN_TENSORFLOW.get(op) or _STORED_AS_IN_TENSORFLOW[op], *inputs)


@from_lite("DENSIFY", takes=Operands.LEVELS)
def densify(b: Builder, x: Value) -> Value:
    """A sparse constant is read as a dense one."""
    return x


@from_lite("SHAPE", takes=Operands.LEVELS)
def shape_of(b: Builder, x: Value, *, dtypes: Sequence[DType]) -> Value:
    return b.cast(b.Shape(x), dtypes[0])


@from_lite("RESHAPE", takes=Operands.COPIES)
def reshape(b: Builder, x: Value, shape: Value | None = None, *, new_shape: Ints = ()) -> Value:
    """The option counts unless the input is an int32 vector. Old converters wrote a scalar's shape there as [0]."""
    if shape is None or shape.dtype != INT32 or (shape.maybe_shape is not None and shape.rank != 1):
        shape = b.constant([] if tuple(new_shape) == (0,) else list(new_shape), INT32)
    return as_tf(b, "Reshape", x, shape)


@from_lite("SQUEEZE", takes=Operands.COPIES)
def squeeze(b: Builder, x: Value, *, squeeze_dims: Ints = ()) -> Value:
    return as_tf(b, "Squeeze", x, squeeze_dims=squeeze_dims)


@from_lite("CONCATENATION")
def concatenate(b: Builder, *inputs: Value, axis: int = 0) -> Value:
    if inputs[0].maybe_shape == ():
        return b.stack(inputs)
    return b.Concat(*inputs, axis=axis)


@from_lite("PACK", takes=Operands.COPIES)
def pack(b: Builder, *inputs: Value, axis: int = 0) -> Value:
    return as_tf(b, "Pack", list(inputs), axis=axis)


@from_lite("UNPACK", takes=Operands.COPIES)
def unpack(b: Builder, x: Value, *, dtypes: Sequence[DType], axis: int = 0) -> Any:
    return as_tf(b, "Unpack", x, num=len(dtypes), axis=axis)


@from_lite("SPLIT", "SPLIT_V", takes=Operands.COPIES)
def split(b: Builder, *inputs: Value, op: str, dtypes: Sequence[DType]) -> Any:
    return as_tf(b, "Split" if op == "SPLIT" else "SplitV", *inputs, num_split=len(dtypes))


@from_lite("STRIDED_SLICE", takes=Operands.COPIES)
def strided_slice(
    b: Builder, x: Value, begin: Value, end: Value, strides: Value, *, offset: bool = False, **options: Any
) -> Value:
    """With `offset`, `end` counts from `begin`."""
    masks = {f"{x}_mask": options.get(f"{x}_mask", 0) for x in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}
    return as_tf(b, "StridedSlice", x, begin, begin + end if offset else end, strides, **masks)


@from_lite("PAD", "PADV2")
def pad(b: Builder, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    return as_tf(b, "PadV2", x, paddings, fill and (fill if fill.maybe_shape == () else b.reshape(fill, [])))


@from_lite("MIRROR_PAD", takes=Operands.COPIES)
def mirror_pad(b: Builder, x: Value, paddings: Value, *, mode: str = "REFLECT") -> Value:
    return as_tf(b, "MirrorPad", x, paddings, mode=mode)


@from_lite("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", takes=Operands.COPIES)
def move_blocks(b: Builder, x: Value, *, op: str, block_size: int) -> Value:
    return as_tf(b, op.title().replace("_", ""), x, block_size=block_size, data_format="NHWC")


@from_lite("REVERSE_SEQUENCE", takes=Operands.COPIES)
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    return as_tf(b, "ReverseSequence", x, lengths, seq_dim=seq_dim, batch_dim=batch_dim)


@from_lite("GATHER", takes=Operands.COPIES)
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    def pick(table: Value) -> Value:
        return as_tf(b, "GatherV2", table, indices, b.constant(axis), batch_dims=batch_dims)

    return gathered(b, x, pick, is_by_rows=not axis and not batch_dims)


@from_lite("EMBEDDING_LOOKUP", takes=Operands.WEIGHTS)
def look_up_embeddings(b: Builder, indices: Value, table: Value) -> Value:
    return gather(b, table, indices)


@from_lite("GATHER_ND", takes=Operands.COPIES)
def gather_nd(b: Builder, x: Value, indices: Value) -> Value:
    return as_tf(b, "GatherNd", x, indices, bad_indices_policy="")


@from_lite("SCATTER_ND", takes=Operands.LEVELS)
def scatter_nd(b: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    return as_tf(b, "ScatterNd", indices, updates, shape, bad_indices_policy="")


@from_lite("ONE_HOT", takes=Operands.LEVELS)
def one_hot(b: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0) -> Value:
    on, off = (x if x.maybe_shape == () else b.reshape(x, []) for x in (on, off))
    return as_tf(b, "OneHot", indices, depth, on, off, axis=axis)


@from_lite("TOPK_V2", takes=Operands.COPIES)
def top_k(b: Builder, x: Value, k: Value, *, dtypes: Sequence[DType]) -> Any:
    return as_tf(b, "TopKV2", x, scalar(b, k), index_type=dtypes[1])


@from_lite("UNIQUE", takes=Operands.LEVELS)
def unique(b: Builder, x: Value, *, dtypes: Sequence[DType]) -> Any:
    return as_tf(b, "Unique", x, out_idx=dtypes[1])


@from_lite("BUCKETIZE")
def bucketize(b: Builder, x: Value, *, boundaries: Sequence[float]) -> Value:
    return as_tf(b, "Bucketize", x, boundaries=boundaries)
