"""TensorFlow through its Python package: on any platform and device, and with the ops that other packages add."""

from __future__ import annotations

import contextlib
import importlib
import os
import runpy
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphferry.executor.devices import choose_with_helper, is_cpu, labelled
from graphferry.executor.worker import wire

_OP_PACKAGES = ("tensorflow_text",)  # others, such as TensorFlow IO, touch files, and so must be named


def import_tensorflow() -> ModuleType:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow

    return tensorflow


def import_op_packages(plugins: Sequence[str]) -> None:
    """`plugins` are modules or Python files. If none has the op, loading the graph says so."""
    import_tensorflow()
    for name in (*_OP_PACKAGES, *plugins):
        with contextlib.suppress(Exception):
            names = runpy.run_path(name) if os.path.isfile(name) else vars(importlib.import_module(name))
            names.get("register_all", lambda: None)()  # TensorFlow Addons loads its ops only then


class PythonEngine:
    def __init__(self, config: bytes = b"", device: str | None = None) -> None:
        """Without a `device`, TensorFlow places each op where it likes."""
        tensorflow = import_tensorflow()
        self.tf = tf = tensorflow.compat.v1
        self.runtime, self._place = f"TensorFlow {tensorflow.__version__}", None
        settings = tf.ConfigProto.FromString(config)
        settings.allow_soft_placement = True
        if device is not None:
            offered = [x.name.removeprefix("/physical_device:") for x in tensorflow.config.list_physical_devices()]
            chosen, is_helped = choose_with_helper(device, offered, "TensorFlow")
            self.runtime, self._place = labelled(self.runtime, chosen, is_helped), f"/device:{chosen}"
            if is_cpu(chosen):
                settings.device_count["GPU"] = 0
            else:
                settings.allow_soft_placement = is_helped
                tensorflow.config.experimental.enable_tensor_float_32_execution(False)
        self.session = tf.Session(graph=tf.Graph(), config=settings)

    def building(self) -> contextlib.ExitStack:
        """A block in which new ops go into the session's graph, on its device."""
        stack = contextlib.ExitStack()
        stack.enter_context(self.session.graph.as_default())
        stack.enter_context(self.tf.device(self._place))
        return stack

    def extend(self, graph: bytes) -> None:
        """An import cannot name nodes that are there already, so each gets a stand-in that is mapped to it."""
        added, present = self.tf.GraphDef.FromString(graph), self.session.graph
        own, mapped = {node.name for node in added.node}, {}
        for node in list(added.node):
            for index, text in enumerate(node.input):
                if text.lstrip("^").partition(":")[0] in own:
                    continue
                is_control = text.startswith("^")
                found = present.as_graph_element(text[1:] if is_control else text)
                name = f"{node.name}/outside_{index}"
                stand_in = added.node.add(name=name, op="NoOp" if is_control else "Placeholder")
                node.input[index] = "^" * is_control + name
                if is_control:
                    with self.building(), self.tf.control_dependencies([found]):
                        mapped[f"^{name}"] = self.tf.constant(0)
                else:
                    mapped[f"{name}:0"] = tensor = found if ":" in text else found.outputs[0]
                    stand_in.attr["dtype"].type = tensor.dtype.base_dtype.as_datatype_enum
        with self.building():
            self.tf.import_graph_def(added, mapped, name="")

    def run(
        self, feeds: Mapping[str, NDArray[Any]], codes: Mapping[str, int], fetches: Sequence[str], ops: Sequence[str]
    ) -> list[NDArray[Any] | None]:
        graph = self.session.graph
        shown = {name: name for name in fetches if graph.get_tensor_by_name(name).dtype.is_numpy_compatible}
        fed = {name: _as_fed(array) for name, array in feeds.items()}
        results, _ = self.session.run([shown, list(map(graph.get_operation_by_name, ops))], fed)
        return [_as_text(results[name]) if name in shown else None for name in fetches]


def _as_fed(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.names:  # it arrived before TensorFlow had loaded ml_dtypes
        return array.view(wire.name_of(array.dtype))
    return wire.encoded(array) if array.dtype == object else array


def _as_text(result: object) -> NDArray[Any]:
    array = np.array(result, object) if isinstance(result, bytes) else np.asarray(result)
    return wire.strings(array.ravel().tolist(), array.shape) if array.dtype.kind in "OS" else array
