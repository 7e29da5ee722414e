"""An IR node that stands for one TensorFlow op, so that IR passes can work on what surrounds it."""

from collections.abc import Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import DType
from graphferry.ir.graph import Node
from graphferry.ir.registry import infer
from graphferry.ir.types import TensorType, tensor_type
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.builder import TfBuilder
from graphferry.mappings.to_tf.kernels import INDICES
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import to_tf

NATIVE_OP = "TensorFlowOp"


def native(
    b: Builder, op: str, inputs: Sequence[Any], dtype: DType, shape: Sequence[Dim | None], **attrs: Any
) -> Value:
    """The first output of `op`, which the caller says the type of."""
    return b.emit(NATIVE_OP, inputs, {"kind": op, "result": tensor_type(dtype, shape), **attrs})[0]


@infer(NATIVE_OP)
def declared_type(*_: Value, result: TensorType) -> TensorType:
    return result


@to_tf(NATIVE_OP)
def as_it_is(t: TfBuilder, *inputs: Value, kind: str, result: TensorType, node: Node, **attrs: Any) -> TfTensor:
    operands = [t.index(x) if x.dtype in INDICES and x.dtype != result.dtype else x for x in inputs]
    return t.cast(t.many(kind, *operands, **attrs)[0], result.dtype)
