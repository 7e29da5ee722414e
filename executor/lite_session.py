"""A TensorFlow Lite file in LiteRT, or in TensorFlow's older copy of it. Either is imported only when needed."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphferry.executor.devices import CPU, choose
from graphferry.executor.worker import wire
from graphferry.formats.lite.names import default_first, distinct_names, in_order

_DETECTION = "TFLite_Detection_PostProcess"
LITERT = "ai_edge_litert"
# For each package, the name of its runtime, and where it keeps the interpreter and the tools for flatbuffers.
_PACKAGES = {
    LITERT: ("LiteRT", "ai_edge_litert.interpreter", "ai_edge_litert.tools.flatbuffer_utils"),
    "tensorflow": ("TensorFlow Lite", "tensorflow.lite.python.interpreter", "tensorflow.lite.tools.flatbuffer_utils"),
}


class LiteSession:
    """Runs as an app does by default: on XNNPACK, and on the builtin kernels for what that leaves.

    A name is a key of the signature, or in a file without one a tensor's name.
    """

    def __init__(
        self,
        model: Path | bytes,
        device: str | None = None,
        signature: str | None = None,
        package: str = LITERT,
        *,
        keeps_tensors: bool = False,
        uses_xnnpack: bool = True,
    ) -> None:
        """With `keeps_tensors`, every tensor can still be read after a run."""
        self.package, title = package, _PACKAGES[package][0]
        choose(device or CPU, [CPU], title)
        self.runtime = f"{title} {importlib.import_module(package).__version__}"
        self.model, self.keeps_tensors, self.uses_xnnpack = model, keeps_tensors, uses_xnnpack
        self._load()
        # Past its last detection this op writes nothing. So its results get memory of their own, which starts as zeros.
        nodes = (node for node in range(self.native.NumNodes()) if self.native.NodeName(node) == _DETECTION)
        self._unfilled = [index for node in nodes for index in self.native.NodeOutputs(node).tolist()]
        if self._unfilled and not keeps_tensors:
            self.keeps_tensors = True
            self._load()
        native, signatures = self.native, self.native.GetSignatureDefs()
        self.signature = signature or next(iter(default_first(signatures)), None)
        self.subgraph = 0 if self.signature is None else native.GetSubgraphIndexFromSignature(self.signature)
        count = native.NumTensors(self.subgraph)
        names = distinct_names([native.TensorName(index, self.subgraph) for index in range(count)])
        self.tensors = {name: index for index, name in enumerate(names)}
        sides = {"inputs": native.InputIndices().tolist(), "outputs": native.OutputIndices().tolist()}
        self.feeds, self.fetches = (
            {names[index]: index for index in order}
            if self.signature is None
            else in_order(signatures[self.signature][side], () if self.subgraph else order)
            for side, order in sides.items()
        )
        self.inputs, self.outputs = list(self.feeds), list(self.fetches)

    @property
    def tools(self) -> Any:
        return importlib.import_module(_PACKAGES[self.package][2])

    def _load(self) -> None:
        module = importlib.import_module(_PACKAGES[self.package][1])
        kernels = module.OpResolverType["AUTO" if self.uses_xnnpack else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that keeping tensors takes memory
            self._interpreter = module.Interpreter(
                **{"model_content" if isinstance(self.model, bytes) else "model_path": self.model},
                experimental_op_resolver_type=kernels,
                experimental_preserve_all_tensors=self.keeps_tensors,
            )
        # The public methods reach only the first subgraph, and a signature's runner cannot pass an empty tensor.
        self.native, self._is_fresh = self._interpreter._interpreter, True

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        self.invoke(feeds)
        return [self.read(self.fetches[name]) for name in outputs]

    def invoke(self, feeds: Mapping[str, Any]) -> None:
        """As the model's first call: variables, and the state of fused recurrent ops, would last into the next."""
        if not self._is_fresh:
            self._load()
        self._is_fresh = False
        arrays = {self.feeds[name]: np.asarray(feed) for name, feed in feeds.items()}
        for index, array in arrays.items():
            self.native.ResizeInputTensor(index, np.array(array.shape, np.int32), False, self.subgraph)
        self.native.AllocateTensors(self.subgraph)
        for index, array in arrays.items():
            if array.dtype == object:
                self.native.SetTensor(index, wire.encoded(array), self.subgraph)
            elif array.size:
                self.native.SetTensor(index, array, self.subgraph)
        for index in () if self.subgraph else self._unfilled:
            self.native.SetTensor(index, np.zeros(self.native.TensorSize(index, 0), np.float32), 0)
        self.native.Invoke(self.subgraph)

    def read(self, index: int) -> NDArray[Any]:
        shape = self.native.TensorSize(index, self.subgraph)
        if shape.all():
            array = np.asarray(self.native.GetTensor(index, self.subgraph))
        else:
            array = np.empty(shape, self.native.TensorType(index, self.subgraph))
        return wire.strings(array.ravel().tolist(), array.shape) if array.dtype.kind in "OS" else array
