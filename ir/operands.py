"""Checks a node's inputs and attributes against its schema, and lets plain Python stand for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array, DType
from graphferry.ir.errors import InvalidModel
from graphferry.ir.graph import Body
from graphferry.ir.registry import Op
from graphferry.ir.schemas import Schema
from graphferry.ir.types import TensorType, Type
from graphferry.ir.value import Value

_DTYPES_BY_NAME = {f"tensor({dtypes.onnx_name(dtype)})": dtype for dtype in dtypes.ALL}


def as_array(data: Any, dtype: DType | None = None) -> Array:
    """Python floats become float32 and ints int64, unless `dtype` says otherwise."""
    array = np.asarray(data, dtypes.STRING if _has_text(data) else None)
    if array.dtype.kind in "OSU":
        return dtypes.as_strings(array)
    if dtype is None and not isinstance(data, np.ndarray | np.generic) and array.dtype == dtypes.FLOAT64:
        dtype = dtypes.FLOAT32 if array.size else dtypes.INT64
    with np.errstate(all="ignore"):
        return array if dtype is None else array.astype(dtype, copy=False)


def _has_text(data: object) -> bool:
    """NumPy's own string dtypes drop trailing NUL characters."""
    return isinstance(data, str | bytes) or (isinstance(data, list | tuple) and bool(data) and _has_text(data[0]))


def literal_dtype(op: Op, index: int, operands: Sequence[Any]) -> DType | None:
    """The dtype that plain Python data takes as the op's input `index`."""
    values = [(at, x) for at, x in enumerate(operands) if isinstance(x, Value) and isinstance(x.type, TensorType)]
    if op.schema is not None:
        parameter = op.schema.input(index)
        for at, value in values:
            if parameter.variable is not None and op.schema.input(at).variable == parameter.variable:
                return value.dtype
        if len(parameter.allowed) == 1:
            return _DTYPES_BY_NAME.get(next(iter(parameter.allowed)))
    if isinstance(operands[index], float):
        return next((value.dtype for _, value in values if dtypes.is_float(value.dtype)), None)
    return None


def check_inputs(name: str, schema: Schema, inputs: Sequence[Value | None]) -> None:
    """Counts and matching dtypes. Which dtypes an op takes is left to whoever consumes the graph."""
    if not schema.fewest_inputs <= len(inputs) <= schema.most_inputs:
        raise InvalidModel(f"{name} cannot take {len(inputs)} inputs")
    bound: dict[str, DType] = {}
    for index, value in enumerate(inputs):
        parameter = schema.input(index)
        if value is None:
            if parameter.is_required:
                raise InvalidModel(f"{name} lacks its input {parameter.name}")
        elif parameter.variable is not None and isinstance(value.type, TensorType):
            first = bound.setdefault(parameter.variable, value.type.dtype)
            if first != value.type.dtype:
                raise InvalidModel(f"{name} needs inputs of one dtype, but gets {first} and {value.dtype}")


def complete_attrs(op: Op, given: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes in their one stored form, with the schema's defaults filled in."""
    attrs = {name: _stored(attr) for name, attr in given.items() if attr is not None}
    if op.schema is None:
        return attrs
    if strays := attrs.keys() - op.schema.attributes:
        raise InvalidModel(f"{op.name} has no attribute {min(strays)!r}")
    if missing := op.schema.required - attrs.keys():
        raise InvalidModel(f"{op.name} lacks its attribute {min(missing)!r}")
    return op.schema.defaults | attrs


def _stored(attr: object) -> Any:
    if type(attr) is int:  # by far the most common
        return attr
    if isinstance(attr, list | tuple | range) and not isinstance(attr, Body):
        return tuple(map(_stored, attr))
    if isinstance(attr, np.dtype | type):
        return dtypes.to_onnx(np.dtype(attr))
    if isinstance(attr, bool | np.bool_):
        return int(attr)
    return attr.item() if isinstance(attr, np.generic) else attr


def unranked_types(op: Op, inputs: Sequence[Value | None], count: int) -> list[Type] | None:
    """The outputs' dtypes as far as the schema tells them, with unknown ranks."""
    if op.schema is None:
        return None
    present = [(index, x) for index, x in enumerate(inputs) if x is not None and isinstance(x.type, TensorType)]
    bound = {op.schema.input(index).variable: value.dtype for index, value in present}
    types: list[Type] = []
    for parameter in map(op.schema.output, range(count)):
        dtype = bound.get(parameter.variable) if parameter.variable else None
        if dtype is None and len(parameter.allowed) == 1:
            dtype = _DTYPES_BY_NAME.get(next(iter(parameter.allowed)))
        if dtype is None:
            return None
        types.append(TensorType(dtype, None))
    return types
