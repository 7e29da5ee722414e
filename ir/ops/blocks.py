"""Ops that move blocks of an image."""

from graphferry.ir.builder import Builder
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.ops.windows import Size, quotient, size_of
from graphferry.ir.registry import decomposition, infer
from graphferry.ir.types import Type
from graphferry.ir.value import Value


def _divided(size: Size, divisor: int) -> Size:
    if isinstance(size, int) and size % divisor:
        raise ShapeMismatch(f"a size of {size} is not a multiple of {divisor}")
    return quotient(size, divisor)


def _image_shape(x: Value, blocksize: int, mode: str) -> tuple[Size, ...]:
    if blocksize < 1 or mode not in ("DCR", "CRD"):
        raise InvalidModel(f"blocksize must be positive and mode DCR or CRD, but they are {blocksize} and {mode!r}")
    if x.rank != 4:
        raise ShapeMismatch(f"the input needs rank 4, but has {x.rank}")
    return x.shape


@infer("DepthToSpace")
def depth_to_space_type(x: Value, *, blocksize: int, mode: str) -> Type:
    batch, channels, height, width = _image_shape(x, blocksize, mode)
    return x.typed([batch, _divided(channels, blocksize**2), height * blocksize, width * blocksize])


@decomposition("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, blocksize: int, mode: str) -> Value:
    batch, channels, height, width = (size_of(b, x, axis) for axis in range(4))
    depth = _divided(channels, blocksize**2)
    parts = [blocksize, blocksize, depth] if mode == "DCR" else [depth, blocksize, blocksize]
    perm = [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3]
    moved = b.Transpose(b.reshape(x, [batch, *parts, height, width]), perm=perm)
    return b.reshape(moved, [batch, depth, height * blocksize, width * blocksize])


@infer("SpaceToDepth")
def space_to_depth_type(x: Value, *, blocksize: int, mode: str) -> Type:
    batch, channels, height, width = _image_shape(x, blocksize, mode)
    return x.typed([batch, channels * blocksize**2, _divided(height, blocksize), _divided(width, blocksize)])


@decomposition("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, blocksize: int, mode: str) -> Value:
    batch, channels = size_of(b, x, 0), size_of(b, x, 1)
    rows, columns = (_divided(size_of(b, x, axis), blocksize) for axis in (2, 3))
    perm = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    moved = b.Transpose(b.reshape(x, [batch, channels, rows, blocksize, columns, blocksize]), perm=perm)
    return b.reshape(moved, [batch, channels * blocksize**2, rows, columns])
