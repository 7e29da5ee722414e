"""What a list of tensors declares about its elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import INT64, DType
from graphferry.ir.value import RankUnknown, Value
from graphferry.mappings.from_tf.arrays.shapes import zero

Size = int | Value | None  # a Value is an int64 scalar, which may turn out negative for "unknown"
PartialShape = tuple[Size, ...] | None


@dataclass(frozen=True, slots=True)
class Elements:
    dtype: DType
    shape: PartialShape

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(size, int) for size in self.shape)

    @property
    def may_be_complete(self) -> bool:
        """Without this, TensorFlow cannot make up an element."""
        return self.shape is not None and None not in self.shape

    def told(self, b: Builder, hint: PartialShape) -> Elements:
        """These, with what `hint` adds."""
        if hint is None or (self.shape is not None and len(hint) != len(self.shape)):
            return self
        pairs = zip(self.shape or hint, hint, strict=True)
        return replace(self, shape=tuple(_more_telling(b, own, other) for own, other in pairs))

    def zeros(self, b: Builder, *leading: Value | int) -> Value:
        """Zeros in this shape, behind `leading` dims. What is unknown counts as 0."""
        sizes = [b.Max(x, 0) if isinstance(x, Value) and not _is_size(x) else x or 0 for x in self.shape or ()]
        return zeros(b, [*leading, *sizes], self.dtype)

    def conform(self, b: Builder, x: Value, *, leading: int) -> Value:
        """Give `x` this shape behind its `leading` dims: inference may not see it, and an empty stack lacks it."""
        if self.shape is None:
            return x
        wanted = (None,) * leading + self.shape
        known = x.maybe_shape
        if known is not None and (len(known) != len(wanted) or all(map(_adds_nothing, wanted, known))):
            return x
        # An empty stack of elements of unknown rank has one axis only.
        actual = b.Shape(x) if known is not None else b.vector([b.Shape(x), *[0] * len(wanted)])
        return b.reshape(x, [_or_actual(b, size, actual, axis) for axis, size in enumerate(wanted)])


def partial_shape(b: Builder, shape: Value) -> PartialShape:
    """Read an `element_shape` input, in which -1 stands for an unknown size or rank."""
    if shape.rank == 0:
        return None
    if shape.static_shape is None:
        raise RankUnknown("the rank of a list's elements must be known", remedy="Give the model's inputs their shapes.")
    sizes = [b.cast(b.Gather(shape, axis), INT64) for axis in range(shape.static_shape[0])]
    constants = map(constant_of, sizes)
    return tuple(x if n is None else n if n >= 0 else None for x, n in zip(sizes, constants, strict=True))


def zeros(b: Builder, shape: Value | Sequence[Value | int], dtype: DType) -> Value:
    return b.Expand(zero(b, dtype), b.sizes(shape))


def constant_of(scalar: Value) -> int | None:
    return next(iter(scalar.ints() or ()), None)


def dim_of(scalar: Value) -> Dim | None:
    """What is known of an integer scalar, such that equal dims mean equal numbers."""
    elements = scalar.elements()
    return None if elements is None or elements.size != 1 else elements.flat[0]


def are_equal(a: Value, c: Value) -> bool:
    return a is c or (dim_of(a) is not None and dim_of(a) == dim_of(c))


def _is_size(size: Value) -> bool:
    return (dim := dim_of(size)) is not None and dims.is_nonnegative(dim)


def _more_telling(b: Builder, own: Size, other: Size) -> Size:
    if isinstance(own, int) or other is None or own is other:
        return own
    if own is None or isinstance(other, int) or _is_size(other):
        return other
    return own if _is_size(own) else b.Max(own, other)


def _adds_nothing(size: Size, dim: Dim) -> bool:
    return size is None or isinstance(dim, int) or (isinstance(size, Value) and dim_of(size) == dim)


def _or_actual(b: Builder, size: Size, actual: Value, axis: int) -> Value | int:
    if size is None:
        return b.Gather(actual, axis)
    return size if isinstance(size, int) or _is_size(size) else b.Where(size < 0, b.Gather(actual, axis), size)
