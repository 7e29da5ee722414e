"""Constants, and the ops that hand on what they are given."""

from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import DType, is_float
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.ops.gradient_parts import carries_gradient
from graphferry.ir.tensors import Repeated, Tensor
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.state.resources import node_name

_MOST_SPELLED_OUT = 1 << 16  # elements of a constant that repeats one value


@from_tf("Const")
def const(b: Builder, *, value: Tensor, dtype: DType) -> Value:
    if value.dtype != dtype:
        raise InvalidModel(f"its value is {value.dtype}, but its type is {dtype}")
    if isinstance(value, Repeated) and value.size > _MOST_SPELLED_OUT:  # the target is to stay as small as the source
        return b.Expand(b.constant(value.element), list(value.shape))
    return b.constant(value, name=node_name(b) if is_float(dtype) else None)


@from_tf("Placeholder")
def unfed_placeholder(b: Builder, **_: Any) -> Value:
    """The model's inputs never get here."""
    raise InvalidModel("nothing can feed this placeholder, as it is inside a function or an initialiser")


@from_tf(
    "Identity",
    "RefIdentity",
    "Snapshot",
    "DeepCopy",
    "GuaranteeConst",
    "PlaceholderWithDefault",
    "DebugGradientIdentity",
    "DebugIdentity",
    "DebugIdentityV2",
    "Print",
)
def identity(b: Builder, x: Any, *_: Any, **attrs: Any) -> list[Any]:
    return [x]


@from_tf("StopGradient", "PreventGradient", ignores=["message"])
def stop_gradient(b: Builder, x: Any, *, op: str) -> list[Any]:
    return b.emit(op, [x]) if isinstance(x, Value) and carries_gradient(x) else [x]


@from_tf("CheckNumerics", "CheckNumericsV2", limits="NaN and infinity pass without an error")
def check_numerics(b: Builder, x: Value) -> Value:
    return x


@from_tf("IdentityN")
def identity_n(b: Builder, inputs: list[Any]) -> list[Any]:
    return inputs


@from_tf("EnsureShape", limits="dynamic dims are not checked at run time")
def ensure_shape(b: Builder, x: Value, *, shape: tuple[int | None, ...] | None) -> Value:
    known = x.maybe_shape
    if shape is None:
        return x
    if known is not None and not b.is_conditional:
        pairs = zip(known, shape, strict=False)
        if len(known) != len(shape) or any(isinstance(a, int) and c is not None and a != c for a, c in pairs):
            raise ShapeMismatch(f"{x.type} does not have the shape {list(shape)}")
    checked = b.Identity(x)  # a value of its own, since `x` may have another shape where this node does not run
    checked.refine(shape)
    return checked


@from_tf(
    "NoOp", "Assert", "PrintV2", "ControlTrigger", limits="dropped: assertions are not checked, nothing is printed"
)
def no_result(b: Builder, *_: Any, **attrs: Any) -> None:
    """Only the control inputs of these matter, and the importer has followed them."""
