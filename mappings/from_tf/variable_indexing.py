"""Read and write parts of variables, with the mappers that do so for tensors."""

from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf, map_as
from graphferry.mappings.from_tf.resources import Variable

_KINDS = ("Update", "Add", "Sub", "Min", "Max")


@from_tf("ResourceGather", ignores=["validate_indices"])
def gather(b: Builder, variable: Variable, indices: Value, *, batch_dims: int) -> Value:
    batch_dims += indices.rank if batch_dims < 0 else 0
    return map_as(b, "GatherV2", variable.value, indices, b.constant(batch_dims, INT64), batch_dims=batch_dims)


@from_tf("ResourceGatherNd")
def gather_nd(b: Builder, variable: Variable, indices: Value) -> Value:
    return map_as(b, "GatherNd", variable.value, indices, bad_indices_policy="")


@from_tf(*(f"{prefix}ScatterNd{kind}" for prefix in ("", "Resource") for kind in _KINDS))
def scatter_nd(
    b: Builder, variable: Variable, indices: Value, updates: Value, *, op: str, bad_indices_policy: str
) -> Variable:
    tensor_op = "TensorScatter" + op.partition("ScatterNd")[2]
    variable.value = map_as(b, tensor_op, variable.value, indices, updates, bad_indices_policy=bad_indices_policy)
    return variable


@from_tf(*(f"{prefix}Scatter{kind}" for prefix in ("", "Resource") for kind in (*_KINDS, "Mul", "Div")))
def scatter_rows(b: Builder, variable: Variable, indices: Value, updates: Value, *, op: str) -> Variable:
    x, kind = variable.value, op.partition("Scatter")[2]
    rows = b.reshape(b.cast(indices, INT64), [-1, 1])
    shape = b.vector([b.Size(indices), b.Shape(x, start=1)])
    updates = b.reshape(b.Expand(updates, [b.Shape(indices), b.Shape(x, start=1)]), shape)  # it may be one scalar
    if kind == "Mul":
        variable.value = b.ScatterND(x, rows, updates, reduction="mul")
    elif kind == "Div":
        variable.value = x / b.ScatterND(b.full_like(x, 1), rows, updates, reduction="mul")
    else:
        variable.value = map_as(b, f"TensorScatter{kind}", x, rows, updates, bad_indices_policy="")
    return variable


@from_tf("StridedSliceAssign", "ResourceStridedSliceAssign")
def assign_slice(b: Builder, variable: Variable, *operands: Value, **attrs: Any) -> Variable:
    masks = {name: mask for name, mask in attrs.items() if name.endswith("_mask")}
    variable.value = map_as(b, "TensorStridedSliceUpdate", variable.value, *operands, **masks)
    return variable
