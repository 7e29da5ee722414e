"""TensorFlow's C API, from the library in its wheel: that loads far faster than the Python package."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphferry.executor.worker import wire

_STRING, _STRING_BYTES = 7, 24  # a TF_TString
_DTYPE_NAMES = (  # by TensorFlow's codes; a quantised type is the integers that store it
    "- float32 float64 int32 uint8 int16 int8 object complex64 int64 bool int8 uint8 int32 bfloat16 int16 uint16 "
    "uint16 complex128 float16 - - uint32 uint64 float8_e5m2 float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz "
    "float8_e5m2fnuz int4 uint4 int2 uint2 float4_e2m1fn"
)
_DTYPES = dict(enumerate(_DTYPE_NAMES.split()))
_CODES = {name: code for code, name in reversed(_DTYPES.items())} | {"uint16": 17}
_P = c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "TF_Version": (c_char_p,),
    "TF_NewStatus": (_P,),
    "TF_GetCode": (c_int, _P),
    "TF_Message": (c_char_p, _P),
    "TF_DeleteStatus": (None, _P),
    "TF_NewSessionOptions": (_P,),
    "TF_SetConfig": (None, _P, c_char_p, c_size_t, _P),
    "TF_NewDeprecatedSession": (_P, _P, _P),
    "TF_ExtendGraph": (None, _P, c_char_p, c_size_t, _P),
    "TF_Run": (None, _P, _P, _P, _P, c_int, _P, _P, c_int, _P, c_int, _P, _P),
    "TF_AllocateTensor": (_P, c_int, _P, c_int, c_size_t),
    "TF_DeleteTensor": (None, _P),
    "TF_TensorType": (c_int, _P),
    "TF_NumDims": (c_int, _P),
    "TF_Dim": (c_int64, _P, c_int),
    "TF_TensorData": (_P, _P),
    "TF_StringInit": (None, _P),
    "TF_StringCopy": (None, _P, c_char_p, c_size_t),
    "TF_StringGetDataPointer": (_P, _P),
    "TF_StringGetSize": (c_size_t, _P),
    "TF_StringDealloc": (None, _P),
}


@cache
def library() -> ctypes.CDLL | None:
    """None where the wheel has no such library, or it cannot stand alone."""
    spec = importlib.util.find_spec("tensorflow")
    if sys.platform != "linux" or spec is None or spec.origin is None:
        return None
    path = Path(spec.origin).with_name("libtensorflow_cc.so.2")
    try:
        ctypes.CDLL(None).dlopen(os.fsencode(path), os.RTLD_LAZY)  # ctypes would bind every symbol, which takes longer
        loaded = ctypes.CDLL(str(path))
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError):
        return None
    return loaded


class CEngine:
    """A session of the kind that TensorFlow Serving has: it takes tensors by name, and infers no shapes on loading."""

    def __init__(self, tf: ctypes.CDLL, config: bytes) -> None:
        self._tf = tf
        self.runtime = f"TensorFlow {tf.TF_Version().decode()}"
        options = tf.TF_NewSessionOptions()
        with self._status() as status:
            tf.TF_SetConfig(options, config, len(config), status)
        with self._status() as status:
            self._session = tf.TF_NewDeprecatedSession(options, status)

    def extend(self, graph: bytes) -> None:
        with self._status() as status:
            self._tf.TF_ExtendGraph(self._session, graph, len(graph), status)

    def run(
        self, feeds: Mapping[str, NDArray[Any]], codes: Mapping[str, int], fetches: Sequence[str], ops: Sequence[str]
    ) -> list[NDArray[Any] | None]:
        with ExitStack() as stack:
            fed = [self._tensor(stack, array, codes.get(name)) for name, array in feeds.items()]
            results = (_P * len(fetches))()
            given = _names(list(feeds)), (_P * len(fed))(*fed), len(fed)
            wanted = _names(fetches), results, len(fetches), _names(ops), len(ops)
            with self._status() as status:
                self._tf.TF_Run(self._session, None, *given, *wanted, None, status)
            return list(map(self._taken, results))

    @contextmanager
    def _status(self) -> Iterator[int]:
        status = self._tf.TF_NewStatus()
        yield status
        code, message = self._tf.TF_GetCode(status), self._tf.TF_Message(status)
        self._tf.TF_DeleteStatus(status)
        if code:
            raise RuntimeError(message.decode(errors="replace"))

    def _tensor(self, stack: ExitStack, array: NDArray[Any], code: int | None) -> int:
        """`code` is the type that the graph takes there, if that is known: it may be a quantised one."""
        tf, name = self._tf, wire.name_of(array.dtype)
        code = code if code and _DTYPES.get(code) == name else _CODES[name]
        size = array.size * _STRING_BYTES if code == _STRING else array.nbytes
        tensor: int = tf.TF_AllocateTensor(code, (c_int64 * array.ndim)(*array.shape), array.ndim, size)
        stack.callback(tf.TF_DeleteTensor, tensor)
        data = tf.TF_TensorData(tensor)
        if code == _STRING:
            for index, word in enumerate(wire.encoded(array).flat):
                tf.TF_StringInit(at := data + index * _STRING_BYTES)
                tf.TF_StringCopy(at, word, len(word))
                stack.callback(tf.TF_StringDealloc, at)
        elif size:
            dense = np.ascontiguousarray(array)
            ctypes.memmove(data, dense.ctypes.data, size)
        return tensor

    def _taken(self, tensor: int | None) -> NDArray[Any] | None:
        """None for a handle or a list."""
        tf = self._tf
        if tensor is None:
            return None
        name, data = _DTYPES.get(tf.TF_TensorType(tensor), "-"), tf.TF_TensorData(tensor)
        shape = [tf.TF_Dim(tensor, axis) for axis in range(tf.TF_NumDims(tensor))]
        array = None if name == "-" else np.empty(shape, wire.dtype_named(name))
        if array is not None and name == "object":
            places = (data + index * _STRING_BYTES for index in range(array.size))
            words = (ctypes.string_at(tf.TF_StringGetDataPointer(at), tf.TF_StringGetSize(at)) for at in places)
            array = wire.strings(words, shape)
        elif array is not None and array.size:
            ctypes.memmove(array.ctypes.data, data, array.nbytes)
        tf.TF_DeleteTensor(tensor)
        return array


def _names(names: Sequence[str]) -> ctypes.Array[c_char_p]:
    return (c_char_p * len(names))(*(name.encode() for name in names))
