"""Variables, of the resource kind and of TF1's reference kind."""

from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, DType
from graphferry.ir.errors import ShapeMismatch
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.state.resources import Variable, node_name


@from_tf("VarHandleOp", "VariableV2", "Variable", "TemporaryVariable")
def variable(b: Builder, *, op: str, dtype: DType, shape: tuple[int | None, ...] | None, **attrs: Any) -> Variable:
    if op == "Variable" and shape == ():  # it cannot tell a scalar from an unknown shape
        shape = None
    return Variable(attrs.get("shared_name") or node_name(b), dtype, shape, is_ref=op != "VarHandleOp")


@from_tf("ReadVariableOp", "DestroyTemporaryVariable")
def read(b: Builder, variable: Variable) -> Value:
    return variable.value


@from_tf("VarIsInitializedOp", "IsVariableInitialized")
def is_initialized(b: Builder, variable: Variable) -> Value:
    return b.constant(variable.content is not None, BOOL)


@from_tf("VariableShape")
def variable_shape(b: Builder, variable: Variable, *, out_type: DType) -> Value:
    return b.cast(b.Shape(variable.value), out_type)


@from_tf("AssignVariableOp", "Assign")
def assign(b: Builder, variable: Variable, value: Value, *, validate_shape: bool) -> Variable:
    declared, found = variable.shape, value.static_shape
    if (validate_shape or not variable.is_ref) and declared is not None and found is not None:
        fits = len(declared) == len(found) and all(a in (None, c) for a, c in zip(declared, found, strict=True))
        if not fits and (validate_shape or variable.content is None):
            raise ShapeMismatch(f"the variable {variable.name!r} has the shape {list(declared)}, not {list(found)}")
    variable.value = value
    return variable


@from_tf("AssignAddVariableOp", "AssignAdd", "AssignSubVariableOp", "AssignSub")
def accumulate(b: Builder, variable: Variable, change: Value, *, op: str) -> Variable:
    variable.value = variable.value + change if op.startswith("AssignAdd") else variable.value - change
    return variable


@from_tf("CountUpTo", "ResourceCountUpTo", limits="reaching the limit is not an error")
def count_up(b: Builder, variable: Variable) -> Value:
    before = variable.value
    variable.value = before + 1
    return before
