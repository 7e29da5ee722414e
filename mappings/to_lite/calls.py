"""One use of a builtin op, and the IR node that stands for one where no IR op means the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import INT32, Array, DType
from graphferry.ir.graph import Node
from graphferry.ir.ops.control_flow.if_and_loop import outer_symbols
from graphferry.ir.registry import infer
from graphferry.ir.types import TensorType, Type, restrict, tensor_type
from graphferry.ir.value import Value

BUILTIN_OP = "LiteOp"
SAME = "SAME"  # in the place of an op: the result is the input's own tensor
LARGEST_INT32 = 2**31 - 1


class Scaling(NamedTuple):
    """What integers stand for: one scale and zero point, or one for each index of `axis`, or a scale for each block."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int = 0
    block_scales: Value | None = None


class Scaled(NamedTuple):
    """Integers as an operand of a quantised kernel."""

    levels: Value
    scaling: Scaling


Operand: TypeAlias = Value | Scaled | Array | None


@dataclass(frozen=True, slots=True)
class BuiltinCall:
    """Its results are the outputs of the node that it is selected for."""

    op: str
    inputs: Sequence[Operand]
    options: Mapping[str, Any] = field(default_factory=dict)  # a Graph stands for the index of a subgraph
    scaling: Scaling | None = None  # of its results


def call(op: str, *inputs: Operand, **options: Any) -> BuiltinCall:
    return BuiltinCall(op, inputs, options)


def ints(numbers: Any) -> Array:
    """Sizes, axes or bounds, as kernels take them."""
    return np.array(np.maximum(np.minimum(np.array(numbers, np.int64), LARGEST_INT32), -LARGEST_INT32), INT32)


@dataclass(frozen=True, slots=True)
class _Builtin:
    op: str
    options: tuple[tuple[str, Any], ...]
    types: tuple[TensorType, ...]
    draw: object = None  # keeps two random ops apart


def builtins(b: Builder, op: str, inputs: Sequence[Any], types: Sequence[TensorType], **options: Any) -> list[Value]:
    """Add a builtin op, whose results the caller says the types of."""
    described = _Builtin(op, tuple(options.items()), tuple(types), object() if "seed" in options else None)
    return b.emit(BUILTIN_OP, inputs, {"builtin": described}, len(types))


def builtin(
    b: Builder, op: str, inputs: Sequence[Any], dtype: DType, shape: Sequence[Dim | None] | None, **options: Any
) -> Value:
    return builtins(b, op, inputs, [tensor_type(dtype, shape)], **options)[0]


def builtin_like(b: Builder, op: str, inputs: Sequence[Any], like: Value, **options: Any) -> Value:
    return builtin(b, op, inputs, like.dtype, like.maybe_shape, **options)


@infer(BUILTIN_OP)
def declared_types(*inputs: Value | None, builtin: _Builtin) -> list[Type]:
    """A size that its inputs do not tell is a new one each time, as in each turn of a loop that is unrolled."""
    known = outer_symbols(inputs)
    return [type if type.static_shape is not None else restrict(type, known) for type in builtin.types]


def name_of(node: Node) -> str:
    """The builtin op that `node` stands for, or else its IR op."""
    return str(node.attrs["builtin"].op) if node.op == BUILTIN_OP else node.op


def made_by(x: Value, *ops: str) -> Node | None:
    return x.producer if x.producer is not None and name_of(x.producer) in ops else None


def int32(b: Builder, *parts: Value | int) -> Value:
    """A vector such as a shape, as kernels take it."""
    return b.cast(b.vector(parts), INT32)
