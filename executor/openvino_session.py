"""An ONNX file in OpenVINO."""

import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnx

from graphferry.executor.devices import CPU, choose_with_helper, labelled
from graphferry.executor.openvino_limits import REMEDY, exceeds_int32
from graphferry.executor.worker import wire
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import Unsupported

_TELEMETRY = "openvino_telemetry"
# By default it computes in bfloat16 or float16 where the hardware has them, and quantises activations.
_AS_WRITTEN = {"EXECUTION_MODE_HINT": "ACCURACY"}
_importing = threading.Lock()


def import_openvino() -> ModuleType:
    """Importing OpenVINO reports to Intel, unless its telemetry package is missing: it then takes a stub."""
    with _importing:
        real = sys.modules.pop(_TELEMETRY, None)
        sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
        try:
            import openvino
        finally:
            del sys.modules[_TELEMETRY]
            if real is not None:
                sys.modules[_TELEMETRY] = real
    return openvino


class OpenVinoSession:
    def __init__(self, model: Path, device: str = CPU, is_strict: bool = False) -> None:
        """`is_strict` refuses what OpenVINO would compute in a narrower type, and has TopK order ties as ONNX does."""
        openvino = import_openvino()
        self._core, self._is_strict = openvino.Core(), is_strict
        chosen, is_helped = choose_with_helper(device, self._core.available_devices, "OpenVINO")
        self._device = f"HETERO:{chosen},CPU" if is_helped and chosen != "CPU" else chosen
        self.runtime = labelled(f"OpenVINO {openvino.__version__.partition('-')[0]}", chosen, is_helped)
        self.inputs, self.outputs = _interface(model)
        self._model = self._core.read_model(model)
        if is_strict and any(map(_widens_integers, self._model.get_ops())):
            raise Unsupported("its integers need float64, which OpenVINO computes in float32", remedy=REMEDY)
        if any(_has_type(ports, "string", "bf16") for ports in (self._model.inputs, self._model.outputs)):
            raise Unsupported("OpenVINO cannot take or give strings or bfloat16", remedy=REMEDY)
        for op in self._model.get_ops() if is_strict else ():
            if op.get_type_name() == "TopK" and op.get_attributes()["sort"] == "value":
                op.set_attribute("stable", True)
        self._request = self._new_request()
        self._running = threading.Lock()  # its bindings can deadlock when threads use a request each

    def _new_request(self) -> Any:
        return self._core.compile_model(self._model, self._device, _AS_WRITTEN).create_infer_request()

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        if self._is_strict and any(map(exceeds_int32, feeds.values())):
            raise Unsupported("an input exceeds 32 bits, in which OpenVINO computes integers", remedy=REMEDY)
        with self._running:
            try:
                results = self._request.infer(self._ordered(feeds))
            except RuntimeError:
                self._request = self._new_request()  # the old one would fail on good inputs too
                raise
        return [results[self.outputs.index(name)] for name in outputs]

    def tensors(self, feeds: Mapping[str, Any], names: Sequence[str], budget: int) -> dict[str, Array]:
        """Those of the inner tensors `names` that OpenVINO has."""
        model = self._model.clone()
        known = {name for op in model.get_ops() for port in op.outputs() for name in port.get_names()}
        present = [name for name in names if name in known]
        model.add_outputs(present)
        results = self._core.compile_model(model, self._device, _AS_WRITTEN)(self._ordered(feeds), share_inputs=False)
        return wire.within(budget, ((name, results[name]) for name in present))

    def _ordered(self, feeds: Mapping[str, Any]) -> list[Array]:
        return [np.asarray(feeds[name], order="C") for name in self.inputs]


def _interface(model: Path) -> tuple[list[str], list[str]]:
    """OpenVINO keeps the order of inputs and outputs, but not all their names."""
    graph = onnx.ModelProto.FromString(model.read_bytes()).graph
    weights = {tensor.name for tensor in graph.initializer}
    return [x.name for x in graph.input if x.name not in weights], [x.name for x in graph.output]


def _widens_integers(op: Any) -> bool:
    """ONNX files compute some integer ops in float64, which holds them exactly."""
    return (
        op.get_type_name() == "Convert"
        and _has_type(op.outputs(), "f64")
        and _has_type(op.inputs(), "i32", "u32", "i64", "u64")
    )


def _has_type(ports: Sequence[Any], *names: str) -> bool:
    return any(port.get_element_type().get_type_name() in names for port in ports)
