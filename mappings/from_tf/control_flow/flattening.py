"""How what is not a tensor, such as a list or an optional, gets out of a branch or from one loop turn to the next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import DType
from graphferry.ir.errors import Unsupported
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.control_flow.list_elements import Elements, Size, zeros
from graphferry.mappings.from_tf.control_flow.list_forms import Pooled, TensorList, blank
from graphferry.mappings.from_tf.state.resources import Variable


@dataclass(frozen=True, eq=False)
class Maybe:
    """An optional. `values` is None if it is sure to be empty."""

    is_present: Value
    values: Sequence[Any] | None


@dataclass(frozen=True)
class Lost:
    """Stands for what cannot be expressed. Gradient code leaves much of that behind unused, so only a use fails."""

    reason: str

    def refusal(self) -> Unsupported:
        return Unsupported(self.reason)


@dataclass(frozen=True)
class VariantList(Lost):
    """A new list of variants. It is of use only if ragged tensors are put in it."""

    size: Value


@dataclass(frozen=True, eq=False)
class RaggedList:
    """A list of ragged tensors: one list for each of their pieces."""

    columns: Sequence[TensorList]


@dataclass(frozen=True)
class Flattener:
    """Takes an object apart into values, and makes its like from other values. This one is for a tensor."""

    def parts(self, b: Builder, x: Any) -> list[Value]:
        return [x]

    def rebuild(self, parts: Iterator[Value]) -> Any:
        return next(parts)


@dataclass(frozen=True)
class _Always(Flattener):
    same: object

    def parts(self, b: Builder, x: Any) -> list[Value]:
        return []

    def rebuild(self, parts: Iterator[Value]) -> Any:
        return self.same


@dataclass(frozen=True)
class _List(Flattener):
    elements: Elements
    differing: tuple[int, ...]  # the axes of the declared shape that are carried too
    has_gaps: bool

    def parts(self, b: Builder, x: TensorList) -> list[Value]:
        pooled, shape = x.pooled(b), x.elements.shape or ()
        sizes = [-1 if shape[axis] is None else shape[axis] for axis in self.differing]
        return [pooled.pool, pooled.slots, *(x if isinstance(x, Value) else b.constant(x) for x in sizes)]

    def rebuild(self, parts: Iterator[Value]) -> Pooled:
        pool, slots, declared = next(parts), next(parts), self.elements.shape
        shape = declared and tuple(next(parts) if axis in self.differing else x for axis, x in enumerate(declared))
        return Pooled(Elements(self.elements.dtype, shape), self.has_gaps, pool, slots)


@dataclass(frozen=True)
class _Ragged(Flattener):
    columns: tuple[_List, ...]

    def parts(self, b: Builder, x: RaggedList | VariantList) -> list[Value]:
        lists = x.columns if isinstance(x, RaggedList) else [blank(each.elements, x.size) for each in self.columns]
        return [part for layout, column in zip(self.columns, lists, strict=True) for part in layout.parts(b, column)]

    def rebuild(self, parts: Iterator[Value]) -> RaggedList:
        return RaggedList([layout.rebuild(parts) for layout in self.columns])


@dataclass(frozen=True)
class _Optional(Flattener):
    stand_ins: tuple[tuple[DType, tuple[int, ...]], ...]  # for the values of an empty one

    def parts(self, b: Builder, x: Maybe) -> list[Value]:
        return [x.is_present, *(x.values or (zeros(b, shape, dtype) for dtype, shape in self.stand_ins))]

    def rebuild(self, parts: Iterator[Value]) -> Maybe:
        return Maybe(next(parts), [next(parts) for _ in self.stand_ins] or None)


def layout_for(alternatives: Sequence[Any]) -> Flattener:
    """One layout that fits all of `alternatives`."""
    first = alternatives[0]
    if all(isinstance(x, Value) for x in alternatives):
        return Flattener()
    if all(x is first for x in alternatives):
        return _Always(first)
    if all(isinstance(x, TensorList) for x in alternatives):
        return _list_layout(alternatives)
    if all(isinstance(x, Maybe) for x in alternatives):
        return _optional_layout([x.values for x in alternatives if x.values is not None])
    ragged = [x.columns for x in alternatives if isinstance(x, RaggedList)]
    if ragged and all(isinstance(x, RaggedList | VariantList) for x in alternatives):
        return _Ragged(tuple(replace(_list_layout(lists), has_gaps=True) for lists in zip(*ragged, strict=True)))
    lost = [x for x in alternatives if isinstance(x, Lost)]
    return _Always(lost[0] if lost else Lost("which handle or list this is depends on the path that the model takes"))


def as_read(x: Any) -> Any:
    """A TF1 variable that leaves a branch or a turn does so as its value."""
    return x.value if isinstance(x, Variable) and x.is_ref else x


def _list_layout(lists: Sequence[TensorList]) -> _List:
    shapes = [x.elements.shape for x in lists if x.elements.shape is not None]
    dtype, has_gaps = lists[0].elements.dtype, any(x.has_gaps for x in lists)
    if len(shapes) < len(lists) or len({*map(len, shapes)}) > 1:
        return _List(Elements(dtype, None), (), has_gaps)
    columns: list[set[Size]] = [set(sizes) for sizes in zip(*shapes, strict=True)]
    differing = tuple(axis for axis, sizes in enumerate(columns) if len(sizes) > 1)
    return _List(Elements(dtype, tuple(None if len(x) > 1 else x.pop() for x in columns)), differing, has_gaps)


def _optional_layout(contents: Sequence[Sequence[Any]]) -> Flattener:
    if not all(isinstance(x, Value) for values in contents for x in values):
        return _Always(Lost("an optional that leaves a branch can hold only tensors"))
    if len({tuple(x.dtype for x in values) for values in contents}) > 1:
        return _Always(Lost("an optional holds other types on one path than on another"))
    values = contents[0] if contents else ()
    shapes = [tuple(dim if isinstance(dim, int) else 0 for dim in x.maybe_shape or ()) for x in values]
    return _Optional(tuple(zip([x.dtype for x in values], shapes, strict=True)))
