"""An ONNX model in the onnx package's reference implementation, which has every op of every opset but is slow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphferry.executor.worker import wire


class ReferenceSession:
    def __init__(self, model: Path | bytes, folder: Path | None = None, patch: bytes = b"") -> None:
        """The arguments are those of `OnnxRuntimeSession`."""
        import onnx
        from onnx.reference import ReferenceEvaluator

        proto = onnx.ModelProto.FromString((model.read_bytes() if isinstance(model, Path) else model) + patch)
        if folder is not None:
            onnx.load_external_data_for_model(proto, str(folder))
        self._evaluator = ReferenceEvaluator(proto)
        self.runtime = f"ONNX's reference implementation {onnx.__version__}"
        weights = {tensor.name for tensor in proto.graph.initializer}
        self.inputs = [x.name for x in proto.graph.input if x.name not in weights]
        self.outputs = [x.name for x in proto.graph.output]

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        with np.errstate(all="ignore"):
            return list(map(_plain, self._evaluator.run(list(outputs), dict(feeds))))

    def tensors(self, feeds: Mapping[str, Any], names: Sequence[str], budget: int) -> dict[str, NDArray[Any]]:
        return wire.within(budget, zip(names, self.run(feeds, names)))


def _plain(result: Any) -> Any:
    """As ONNX Runtime gives it: a scalar as an array, and strings as objects."""
    if not isinstance(result, (np.ndarray, np.generic)):
        return result
    return np.asarray(result, object if result.dtype.kind == "U" else None)
