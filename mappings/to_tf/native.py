"""An IR node that stands for one TensorFlow op, so that IR passes can work on what surrounds it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import DType
from graphferry.ir.registry import infer
from graphferry.ir.types import TensorType, tensor_type
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.builder import TfBuilder
from graphferry.mappings.to_tf.kernels import INDICES
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import to_tf

NATIVE_OP = "TensorFlowOp"


@dataclass(frozen=True)
class _Call:
    op: str
    attrs: tuple[tuple[str, Any], ...]
    result: TensorType


def native(
    b: Builder, op: str, inputs: Sequence[Any], dtype: DType, shape: Sequence[Dim | None], **attrs: Any
) -> Value:
    """The first output of `op`, which the caller says the type of."""
    settings = tuple((name, tuple(x) if isinstance(x, list) else x) for name, x in attrs.items())
    return b.emit(NATIVE_OP, inputs, {"call": _Call(op, settings, tensor_type(dtype, shape))})[0]


@infer(NATIVE_OP)
def declared_type(*_: Value, call: _Call) -> TensorType:
    return call.result


@to_tf(NATIVE_OP)
def as_it_is(t: TfBuilder, *inputs: Value, call: _Call) -> TfTensor:
    operands = [t.index(x) if x.dtype in INDICES and x.dtype != call.result.dtype else x for x in inputs]
    return t.cast(t.many(call.op, *operands, **dict(call.attrs))[0], call.result.dtype)
