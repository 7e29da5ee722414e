"""Element types. They are NumPy dtypes; strings are object arrays of `str`.

Bytes that are not UTF-8 live in a `str` as surrogate escapes, so they survive a round trip.
"""

from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

from graphferry.ir.errors import Unsupported

Array = NDArray[Any]
DType = np.dtype[Any]

BOOL = np.dtype(np.bool_)
INT8, INT16, INT32, INT64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
UINT8, UINT16, UINT32, UINT64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(f"f{size}") for size in (2, 4, 8))
COMPLEX64, COMPLEX128 = np.dtype("c8"), np.dtype("c16")
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
STRING = np.dtype(object)

_BY_ONNX_CODE = {code: onnx.helper.tensor_dtype_to_np_dtype(code) for code in onnx.helper.get_all_tensor_dtypes()}
_ONNX_CODES = {dtype: code for code, dtype in _BY_ONNX_CODE.items()}
ALL = tuple(_ONNX_CODES)
_FLOATS = frozenset(dtype for dtype in _ONNX_CODES if "float" in dtype.name)
_INTEGERS = frozenset(dtype for dtype in _ONNX_CODES if "int" in dtype.name)


def is_float(dtype: DType) -> bool:
    """Unlike `dtype.kind`, this knows bfloat16 and the narrower floats."""
    return dtype in _FLOATS


def is_integer(dtype: DType) -> bool:
    return dtype in _INTEGERS


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def lowest(dtype: DType) -> float:
    """The identity of a maximum."""
    return -np.inf if is_float(dtype) else False if dtype == BOOL else int(ml_dtypes.iinfo(dtype).min)


def highest(dtype: DType) -> float:
    """The identity of a minimum."""
    return np.inf if is_float(dtype) else True if dtype == BOOL else int(ml_dtypes.iinfo(dtype).max)


def name_of(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


def from_onnx(code: int) -> DType:
    if code not in _BY_ONNX_CODE:
        raise Unsupported(f"{code} is not an ONNX element type that graphferry knows")
    return _BY_ONNX_CODE[code]


def to_onnx(dtype: DType) -> int:
    return _ONNX_CODES[dtype]


def onnx_name(dtype: DType) -> str:
    """The spelling in ONNX's type constraints, such as `float` or `int64`."""
    return str(onnx.TensorProto.DataType.Name(_ONNX_CODES[dtype])).lower()


def decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def as_strings(array: Array) -> Array:
    """An array of bytes or text, of any NumPy kind, as an object array of `str`."""
    words = [decode(word) if isinstance(word, bytes) else word for word in array.ravel().tolist()]
    return np.array(words, STRING).reshape(array.shape)
