"""A value in a graph, and what is known about it before the graph runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from graphferry.ir import dims
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import Array, DType
from graphferry.ir.errors import BadArgument, InvalidModel, Unsupported
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import SequenceType, Shape, TensorType, Type, tensor_type

if TYPE_CHECKING:
    from graphferry.ir.graph import Graph, Node

MOST_SYMBOLIC_ELEMENTS = 64


class Emits(Protocol):
    def emit(self, name: str, inputs: Sequence[Any], /) -> list[Value]: ...


active_builder: ContextVar[Emits] = ContextVar("active_builder")


class RankUnknown(Unsupported):
    """Raised by `Value.shape`. Type inference recovers from it; for a mapper it is a refusal."""

    value: Value | None = None  # whose rank was asked for


def _builder() -> Emits:
    if (builder := active_builder.get(None)) is None:
        raise BadArgument("an operator on a Value needs a builder", remedy="Use it inside `with Builder() as b:`.")
    return builder


def _operator(op: str, *, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        return _builder().emit(op, (other, self) if reflected else (self, other))[0]

    return apply


class Value:
    """A graph input, a constant, or the output of a node.

    Operators emit the ONNX op of the same meaning through the active builder, so `/` truncates integers.
    `==` is identity: use `b.Equal`.
    """

    __slots__ = ("graph", "name", "origin", "producer", "symbolic", "tensor", "type", "users")
    __array_ufunc__ = None  # makes `array * value` call __rmul__

    def __init__(
        self, type: Type, graph: Graph | None, *, producer: Node | None = None, name: str | None = None
    ) -> None:
        self.type = type
        self.graph = graph  # None for a constant, which any graph may use
        self.producer = producer
        self.name = name  # of an input, an output or a weight
        self.origin: str | None = None  # the source model's name for the tensor that equals this one
        self.users: dict[Node, None] = {}
        self.tensor: Tensor | None = None  # the content, if it depends on no input
        self.symbolic: Array | None = None  # the content as an object array of dims, for shape arithmetic

    def copy(self, graph: Graph | None, producer: Node | None) -> Value:
        twin = Value(self.type, graph, producer=producer, name=self.name)
        twin.origin, twin.tensor, twin.symbolic = self.origin, self.tensor, self.symbolic
        return twin

    @property
    def dtype(self) -> DType:
        if not isinstance(self.type, TensorType | SequenceType):
            raise InvalidModel(f"expected a tensor, but got {self.type}")
        return self.type.dtype

    @property
    def maybe_shape(self) -> Shape | None:
        """The shape, or None when the rank is unknown."""
        return self.type.shape if isinstance(self.type, TensorType) else None

    @property
    def shape(self) -> Shape:
        shape = self.maybe_shape
        if shape is None:
            refusal = RankUnknown(
                f"the rank of {self._label()} must be known",
                remedy="Give the model's inputs their shapes: --shape NAME=DIMS, or shapes= in Python.",
            )
            refusal.value = self
            raise refusal
        return shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        return self.type.static_shape if isinstance(self.type, TensorType) else None

    def typed(self, shape: Iterable[Dim | None] | None) -> TensorType:
        """This value's dtype with another shape."""
        return tensor_type(self.dtype, shape)

    def refine(self, shape: Sequence[Dim | None] | None) -> None:
        """Take in what the source guarantees about the shape and inference could not tell."""
        known = self.maybe_shape
        if shape is None or not isinstance(self.type, TensorType) or (known is not None and len(known) != len(shape)):
            return
        pairs = zip(shape if known is None else known, shape, strict=True)
        self.type = self.typed(new if isinstance(new, int) and not isinstance(old, int) else old for old, new in pairs)

    @property
    def is_literal(self) -> bool:
        """Whether this is a stored constant rather than something computed."""
        return self.graph is None

    def constant(self) -> Array | None:
        """The content, if it depends on no input. It is read or computed now."""
        return None if self.tensor is None else self.tensor.numpy()

    def require_constant(self, what: str) -> Array:
        content = self.constant()
        if content is None:
            raise Unsupported(f"{what} must be a constant", remedy="Export the model with that value fixed.")
        return content

    def ints(self) -> list[int] | None:
        """The elements, flattened, if they are constant."""
        content = self.constant()
        return None if content is None else [int(element) for element in content.ravel().tolist()]

    def elements(self) -> Array | None:
        """The elements of a small integer tensor as an object array of dims; unknown ones get symbols."""
        if self.symbolic is None:
            shape = self.static_shape
            if shape is None or self.dtype.kind not in "iu" or dims.product(shape) not in _SMALL_COUNTS:
                return None
            if self.tensor is not None:
                return self.tensor.numpy().astype(object)
            self.symbolic = np.empty(shape, object)
            self.symbolic.flat[:] = [dims.unknown(is_size=False) for _ in range(self.symbolic.size)]
        return self.symbolic

    def sizes(self) -> list[Dim | None] | None:
        """The elements, flattened; None for each that is neither a constant nor computed from sizes."""
        elements = self.elements()
        return None if elements is None else [x if dims.is_from_sizes(x) else None for x in elements.flat]

    def produced_by(self, *ops: str) -> Node | None:
        return self.producer if self.producer is not None and self.producer.op in ops else None

    @property
    def only_user(self) -> Node | None:
        return next(iter(self.users)) if len(self.users) == 1 else None

    if TYPE_CHECKING:  # so that `x and x.name` is typed as it behaves

        def __bool__(self) -> Literal[True]: ...

    def _label(self) -> str:
        return repr(self.name or self.origin) if self.name or self.origin else "an input"

    def __repr__(self) -> str:
        return f"<Value {self.name or self.origin or ''}: {self.type}>"

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    __and__, __rand__ = _operator("And"), _operator("And", reflected=True)
    __or__, __ror__ = _operator("Or"), _operator("Or", reflected=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")

    def __neg__(self) -> Value:
        return _builder().emit("Neg", (self,))[0]

    def __invert__(self) -> Value:
        return _builder().emit("Not", (self,))[0]


_SMALL_COUNTS = frozenset(range(MOST_SYMBOLIC_ELEMENTS + 1))
