"""The types of values: tensors, and the containers that ONNX has."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from graphferry.ir import dims
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import DType, name_of
from graphferry.ir.errors import InvalidModel, ShapeMismatch

Shape = tuple[Dim, ...]
Ints = Sequence[int]


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: Shape | None  # None when even the rank is unknown

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(dim for dim in self.shape or () if isinstance(dim, int))
        return sizes if self.shape is not None and len(sizes) == len(self.shape) else None

    def __str__(self) -> str:
        return name_of(self.dtype) + _spell(self.shape)


@dataclass(frozen=True, slots=True)
class SequenceType:
    """A list of tensors. A None in `shape` is a dim that may differ between them."""

    dtype: DType
    shape: tuple[Dim | None, ...] | None = None
    length: Dim | None = None

    def element(self) -> TensorType:
        return tensor_type(self.dtype, self.shape)

    def __str__(self) -> str:
        return f"sequence<{name_of(self.dtype)}{_spell(self.shape)}>"


@dataclass(frozen=True, slots=True)
class OptionalType:
    content: Type

    def __str__(self) -> str:
        return f"optional<{self.content}>"


@dataclass(frozen=True, slots=True)
class MapType:
    """A dict as ai.onnx.ml uses them; with `is_list`, a sequence of such dicts."""

    key: DType
    item: DType
    is_list: bool = False

    def __str__(self) -> str:
        text = f"map<{name_of(self.key)}, {name_of(self.item)}>"
        return f"sequence<{text}>" if self.is_list else text


Type: TypeAlias = TensorType | SequenceType | OptionalType | MapType


def tensor_type(dtype: DType, shape: Iterable[Dim | str | None] | None) -> TensorType:
    """A tensor type in which each str is a named dim and each None a new unknown one."""
    if shape is None:
        return TensorType(dtype, None)
    return TensorType(dtype, tuple(dim if type(dim) is int else _as_dim(dim) for dim in shape))


def _as_dim(dim: Dim | str | None) -> Dim:
    if dim is None:
        return dims.unknown()
    return dims.named(dim) if isinstance(dim, str) else dim if isinstance(dim, dims.Sym) else int(dim)


def axis_in(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise ShapeMismatch(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            result[axis] = dims.broadcast(result[axis], dim)
    return tuple(result)


def join(a: Type, b: Type, varying: set[Dim] | None = None) -> Type:
    """A type that holds for values of either type. `varying` collects the dims made for that, and keeps them."""
    varying = set() if varying is None else varying
    if isinstance(a, OptionalType) or isinstance(b, OptionalType):
        contents = [x.content if isinstance(x, OptionalType) else x for x in (a, b)]
        return OptionalType(join(contents[0], contents[1], varying))
    if isinstance(a, TensorType) and isinstance(b, TensorType) and a.dtype == b.dtype:
        if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return TensorType(a.dtype, None)
        shape = tuple(x if x == y or x in varying else dims.unknown() for x, y in zip(a.shape, b.shape, strict=True))
        varying.update(set(shape) - set(a.shape))
        return TensorType(a.dtype, shape)
    if isinstance(a, SequenceType) and isinstance(b, SequenceType) and a.dtype == b.dtype:
        return SequenceType(a.dtype, _element_shape(a, b), a.length if a.length == b.length else None)
    if a != b:
        raise InvalidModel(f"a value is {a} on one path and {b} on another")
    return a


def _element_shape(a: SequenceType, b: SequenceType) -> tuple[Dim | None, ...] | None:
    if a.length == 0 or b.length == 0:  # an empty sequence says nothing about elements
        return b.shape if a.length == 0 else a.shape
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return None
    return tuple(x if x == y else None for x, y in zip(a.shape, b.shape, strict=True))


def symbols_in(type: Type) -> set[str]:
    if isinstance(type, OptionalType):
        return symbols_in(type.content)
    shape = () if isinstance(type, MapType) else type.shape or ()
    return {name for dim in shape if dim is not None for name in dims.symbols(dim)}


def restrict(type: Type, known: set[str]) -> Type:
    """Forget the dims that use symbols outside `known`, such as those that mean something inside one loop turn."""

    def kept(dim: Dim | None) -> Dim | None:
        return dim if dim is not None and dims.symbols(dim) <= known else None

    if isinstance(type, OptionalType):
        return OptionalType(restrict(type.content, known))
    if isinstance(type, MapType):
        return type
    shape = None if type.shape is None else tuple(map(kept, type.shape))
    if isinstance(type, SequenceType):
        return replace(type, shape=shape, length=kept(type.length))
    return tensor_type(type.dtype, shape)


def spelt(type: Type) -> str:
    """Dims that are computed, or have no name of the model's own, show as `?`."""
    if not isinstance(type, TensorType) or type.shape is None:
        return str(type)
    plain = [dim if isinstance(dim, int) or (dim.atom and not dims.is_anonymous(dim)) else "?" for dim in type.shape]
    return f"{name_of(type.dtype)}[{', '.join(map(str, plain))}]"


def _spell(shape: Sequence[Dim | None] | None) -> str:
    return "[...]" if shape is None else f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"
