"""TensorFlow's element types as NumPy dtypes."""

import ml_dtypes
import numpy as np

from graphferry.formats.tf.schemas import enum_names
from graphferry.ir import dtypes
from graphferry.ir.dtypes import DType
from graphferry.ir.errors import Unsupported

# These two occur in attributes only: no tensor of the IR has them.
RESOURCE = np.dtype([("resource", object)])
VARIANT = np.dtype([("variant", object)])

_REFERENCE = 100  # DT_FLOAT_REF is DT_FLOAT plus this
_RESPELLED = {
    "float": dtypes.FLOAT32,
    "double": dtypes.FLOAT64,
    "half": dtypes.FLOAT16,
    "string": dtypes.STRING,
    "resource": RESOURCE,
    "variant": VARIANT,
}
_NAMES = {code: name[3:].lower() for code, name in enum_names("DataType").items() if 0 < code < _REFERENCE}
_BY_CODE: dict[int, DType] = {
    code: np.dtype(_RESPELLED.get(name, getattr(ml_dtypes, name, name.removeprefix("q"))))
    for code, name in _NAMES.items()
}
_CODES = {dtype: code for code, dtype in _BY_CODE.items() if not _NAMES[code].startswith("q")}


def from_tf(code: int) -> DType:
    """A reference type reads as its base type, and a quantised one as the integers that store it."""
    dtype = _BY_CODE.get(code - _REFERENCE if code > _REFERENCE else code)
    if dtype is None:
        raise Unsupported(f"{code} is not a TensorFlow element type that graphferry knows")
    return dtype


def to_tf(dtype: DType) -> int:
    if dtype not in _CODES:
        raise Unsupported(f"TensorFlow has no element type {dtypes.name_of(dtype)}")
    return _CODES[dtype]
