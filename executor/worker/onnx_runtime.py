"""An ONNX model in ONNX Runtime."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphferry.executor.devices import CPU, NoSuchDevice, choose_with_helper, is_cpu, labelled
from graphferry.executor.worker import wire
from graphferry.executor.worker.folders import inside
from graphferry.ir.errors import Unsupported

_EXTENSIONS_DOMAIN = "ai.onnx.contrib"
# ONNX Runtime cannot take or give these as NumPy arrays.
_NARROW_TENSOR = re.compile(r"tensor\((bfloat16|float[468]|u?int[24]\))", re.IGNORECASE)
_PACKED = re.compile(r"(?:float|u?int)([246])(?:_|$)")  # several elements to a byte
_DTYPE_NAMES = (  # by ONNX's codes
    "- float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64 complex64 complex128 "
    "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn float8_e8m0fnu "
    "uint2 int2 float6_e2m3fn float6_e3m2fn"
)
_DTYPES = _DTYPE_NAMES.split()


class OnnxRuntimeSession:
    def __init__(
        self,
        model: Path | bytes,
        device: str = CPU,
        folder: Path | None = None,
        patch: bytes = b"",
        is_exact: bool = False,
    ) -> None:
        """`folder` holds the external data of a model that is given as bytes. `patch` is a ModelProto to merge into it.

        Unless `is_exact`, sums of products of uint8 and int8 saturate at 16 bits on an x86 CPU that lacks VNNI.
        """
        import onnxruntime

        if patch and isinstance(model, Path):
            folder, model = model.parent, model.read_bytes()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if is_exact:
            options.add_session_config_entry("session.x64quantprecision", "1")
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the other side needs the cores
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, others need the cores
        if folder is not None:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        provider, is_helped = choose_with_helper(device, onnxruntime.get_available_providers(), "ONNX Runtime")
        if not is_cpu(provider) and not is_helped:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        providers = [(provider, {"use_tf32": "0"} if provider == "CUDAExecutionProvider" else {})]
        content = model + patch if isinstance(model, bytes) else str(model)
        open_session = partial(onnxruntime.InferenceSession, content, options, providers, enable_fallback=False)
        with inside(folder):  # where releases without that entry look for external data
            try:
                self._session = open_session()
            except Exception as error:
                if _EXTENSIONS_DOMAIN not in str(error):
                    raise
                options.register_custom_ops_library(_extensions_library())
                self._session = open_session()
        if provider not in self._session.get_providers():  # it only warns when a driver is missing
            raise NoSuchDevice(f"ONNX Runtime cannot start {provider}", remedy="Install its drivers, or use the CPU.")
        self.runtime = labelled(f"ONNX Runtime {onnxruntime.__version__}", provider, is_helped)
        self.inputs = [info.name for info in self._session.get_inputs()]
        self.outputs = [info.name for info in self._session.get_outputs()]
        infos = (*self._session.get_inputs(), *self._session.get_outputs())
        self._narrow = {info.name for info in infos if _NARROW_TENSOR.match(info.type)}

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        if self._narrow.isdisjoint([*feeds, *outputs]):
            return list(self._session.run(list(outputs), dict(feeds)))
        values = {name: _to_ort_value(feed) for name, feed in feeds.items()}
        return list(map(_from_ort_value, self._session.run_with_ort_values(list(outputs), values)))

    def tensors(self, feeds: Mapping[str, Any], names: Sequence[str], budget: int) -> dict[str, NDArray[Any]]:
        return wire.within(budget, zip(names, self.run(feeds, names)))


def _extensions_library() -> str:
    from unittest import mock

    try:
        with mock.patch.dict(os.environ):  # the import would put all later subprocesses on pure-Python protobuf
            import onnxruntime_extensions
    except ImportError:
        remedy = "Install it: pip install 'graphferry[extensions]'."
        raise Unsupported("running this file needs onnxruntime-extensions", remedy=remedy) from None
    return str(onnxruntime_extensions.get_library_path())


def _to_ort_value(array: NDArray[Any]) -> Any:
    import onnxruntime

    name, content = wire.name_of(array.dtype), np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if packed := _PACKED.match(name):
        content = np.packbits(np.unpackbits(content[:, None], 1, int(packed[1]), "little"), bitorder="little")
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(array.shape), _DTYPES.index(name))
    ctypes.memmove(value.data_ptr(), content.tobytes(), content.size)
    return value


def _from_ort_value(value: Any) -> NDArray[Any]:
    if not _NARROW_TENSOR.match(value.data_type()):
        return np.array(value.numpy())
    name, count = _DTYPES[value.element_type()], int(np.prod(value.shape()))
    dtype, packed = wire.dtype_named(name), _PACKED.match(name)
    bits = int(packed[1]) if packed else 8 * dtype.itemsize
    content = np.frombuffer(bytearray(ctypes.string_at(value.data_ptr(), (count * bits + 7) // 8)), np.uint8)
    if packed:
        content = np.packbits(np.unpackbits(content, None, count * bits, "little").reshape(count, bits), 1, "little")
    return content.view(dtype).reshape(value.shape())
