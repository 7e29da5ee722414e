"""A TensorFlow Lite file on LiteRT's GPU accelerator."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphferry.formats.lite.names import default_first

TITLE = "LiteRT GPU"
NO_GPU = "LiteRT finds no GPU here"


class LiteGpuSession:
    """Every op must run there. It computes in float32, where an app by default lets it use float16."""

    def __init__(self, model: Path, signature: str | None = None, vulkan: Path | None = None) -> None:
        """`vulkan` is the loader of a software driver, which the process's environment names."""
        import ai_edge_litert
        from ai_edge_litert.compiled_model import CompiledModel
        from ai_edge_litert.options import GpuOptions, HardwareAccelerator, Options

        if vulkan is not None:
            ctypes.CDLL(str(vulkan))  # the accelerator then finds it by its name
        self.runtime = f"{TITLE} {ai_edge_litert.__version__}" + " on a software driver" * (vulkan is not None)
        options = Options(hardware_accelerators=HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=True))
        try:
            self._compiled = CompiledModel.from_file(str(model), options=options)
        except RuntimeError:
            try:  # its message does not tell whether the model or the machine is at fault
                CompiledModel.from_buffer(_simplest_model(), options=options)
            except RuntimeError:
                raise RuntimeError(NO_GPU) from None
            raise RuntimeError("the accelerator does not take all of its ops") from None
        if not self._compiled.is_fully_accelerated():
            raise RuntimeError("the accelerator leaves some of its ops to the CPU")
        self._key = signature or default_first(self._compiled.get_signature_list())[0]
        self._inputs = self._compiled.get_input_tensor_details(self._key)
        self._outputs = self._compiled.get_output_tensor_details(self._key)
        self.inputs, self.outputs = list(self._inputs), list(self._outputs)

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        given = {name: self._compiled.create_input_buffer_by_name(self._key, name) for name in self._inputs}
        made = {name: self._compiled.create_output_buffer_by_name(self._key, name) for name in self._outputs}
        for name, port in self._inputs.items():
            if list(np.shape(feeds[name])) != list(port["shape"]):
                raise ValueError(f"{name!r} has the shape {list(port['shape'])}, not {list(np.shape(feeds[name]))}")
            given[name].write(np.ascontiguousarray(feeds[name], port["dtype"]))
        self._compiled.run_by_name(self._key, given, made)
        ports = [(made[name], self._outputs[name]) for name in outputs]
        return [y.read(int(np.prod(x["shape"])), np.dtype(x["dtype"]).type).reshape(x["shape"]) for y, x in ports]


def _simplest_model() -> bytes:
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools.flatbuffer_utils import convert_object_to_bytearray

    tensors, code = [schema.TensorT([1, 4], name=name) for name in "xy"], schema.BuiltinOperator.RELU
    graph = schema.SubGraphT(tensors, [0], [1], [schema.OperatorT(0, [0], [1])])
    model = schema.ModelT(3, [schema.OperatorCodeT(code, None, 1, code)], [graph], buffers=[schema.BufferT()])
    return bytes(convert_object_to_bytearray(model))
