"""StableHLO spells out every broadcast. Each is put off until an op needs it, which an elementwise one does not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graphferry.ir.builder import Builder
from graphferry.ir.value import Value


@dataclass(frozen=True, eq=False)
class Broadcast:
    compact: Value  # broadcasts to `shape` by NumPy's rule
    shape: Value  # an int64 vector

    @property
    def rank(self) -> int:
        return (self.shape.static_shape or (0,))[0]


Operand: TypeAlias = Value | Broadcast


def compact(x: Operand) -> Value:
    return x.compact if isinstance(x, Broadcast) else x


def deferred(x: Value, shape: Value) -> Operand:
    return x if list(x.shape) == shape.sizes() else Broadcast(x, shape)


def spread(b: Builder, x: Operand) -> Value:
    if not isinstance(x, Broadcast):
        return x
    added = x.rank - x.compact.rank
    if added and x.shape.sizes() == [*[1] * added, *x.compact.shape]:
        return b.Unsqueeze(x.compact, list(range(added)))
    return b.Expand(x.compact, x.shape)


def compactly(b: Builder, function: Callable[..., Value], operands: Sequence[Operand], rank: int) -> Operand:
    """An elementwise `function` of operands that have one shape of this rank, but for some scalars."""
    result = function(*map(compact, operands))
    whole = next((x for x in operands if isinstance(x, Value) and x.rank == rank), None)
    if rank == 0 or (whole is not None and result.shape == whole.shape):
        return result
    shapes = (x.shape for x in operands if isinstance(x, Broadcast))
    if whole is None:
        return deferred(result, next(shapes))
    is_whole = result.rank == rank and all(x != 1 or y == 1 for x, y in zip(result.shape, whole.shape, strict=True))
    return result if is_whole and result.tensor is None else deferred(result, b.Shape(whole))


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """`vector`, shaped to broadcast along one axis of a tensor of this rank."""
    return vector if axis == rank - 1 else b.Unsqueeze(vector, list(range(1, rank - axis)))


def arranged(b: Builder, x: Value, labels: Sequence[object], order: Sequence[object]) -> Value:
    """`x`, whose axes have these labels, with them in `order`."""
    perm = [labels.index(label) for label in order]
    return x if perm == sorted(perm) else b.Transpose(x, perm=perm)
