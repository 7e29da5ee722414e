"""Read and write parts of variables, with the mappers that do so for tensors."""

from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays import gathers
from graphferry.mappings.from_tf.arrays.scatters import scatter_into, scatter_rows
from graphferry.mappings.from_tf.arrays.slices import update_slice
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.state.resources import Variable

_KINDS = ("Update", "Add", "Sub", "Min", "Max")
_REDUCTIONS = {"Update": "none", "Add": "add", "Sub": "add", "Min": "min", "Max": "max", "Mul": "mul"}


@from_tf("ResourceGather", ignores=["validate_indices"])
def gather(b: Builder, variable: Variable, indices: Value, *, batch_dims: int) -> Value:
    batch_dims += indices.rank if batch_dims < 0 else 0
    return gathers.gather(b, variable.value, indices, b.constant(batch_dims, INT64), batch_dims=batch_dims)


@from_tf("ResourceGatherNd")
def gather_nd(b: Builder, variable: Variable, indices: Value) -> Value:
    return gathers.gather_nd(b, variable.value, indices, bad_indices_policy="")


@from_tf(*(f"{prefix}ScatterNd{kind}" for prefix in ("", "Resource") for kind in _KINDS))
def scatter_nd(
    b: Builder, variable: Variable, indices: Value, updates: Value, *, op: str, bad_indices_policy: str
) -> Variable:
    tensor_op = "TensorScatter" + op.partition("ScatterNd")[2]
    variable.value = scatter_into(
        b, variable.value, indices, updates, op=tensor_op, bad_indices_policy=bad_indices_policy
    )
    return variable


@from_tf(*(f"{prefix}Scatter{kind}" for prefix in ("", "Resource") for kind in (*_KINDS, "Mul", "Div")))
def update_rows(b: Builder, variable: Variable, rows: Value, updates: Value, *, op: str) -> Variable:
    x, kind = variable.value, op.partition("Scatter")[2]
    updates = b.Expand(updates, [b.Shape(rows), b.Shape(x, start=1)])  # it may be one scalar
    if kind == "Div":
        variable.value = x / scatter_rows(b, b.full_like(x, 1), rows, updates, "mul")
    else:
        variable.value = scatter_rows(b, x, rows, 0 - updates if kind == "Sub" else updates, _REDUCTIONS[kind])
    return variable


@from_tf("StridedSliceAssign", "ResourceStridedSliceAssign")
def assign_slice(b: Builder, variable: Variable, *operands: Value, **attrs: Any) -> Variable:
    variable.value = update_slice(b, variable.value, *operands, **attrs)
    return variable
