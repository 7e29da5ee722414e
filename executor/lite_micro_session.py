"""A TensorFlow Lite file in TensorFlow Lite Micro, as the package tflite-micro builds it for this machine."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from graphferry.executor.worker import wire
from graphferry.formats.lite.names import distinct_names

TITLE = "TensorFlow Lite Micro"
_ARENA = 1 << 28  # bytes, more than any microcontroller has; only those that are used are touched


@contextmanager
def _log() -> Iterator[IO[str]]:
    """The runtime prints what it has to say."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield log
        except RuntimeError as error:
            log.seek(0)
            raise RuntimeError(log.read() or error) from None
        finally:
            os.dup2(saved, 2)
            os.close(saved)


class LiteMicroSession:
    """It runs the first subgraph, and knows no signatures: graphferry gives tensors the signature's names."""

    def __init__(self, model: Path) -> None:
        import tflite_micro

        self.runtime, self._content = f"{TITLE} {tflite_micro.__version__}", model.read_bytes()
        graph = tflite_micro.runtime.convert_bytearray_to_object(self._content).subgraphs[0]
        names = distinct_names([(tensor.name or b"").decode(errors="surrogateescape") for tensor in graph.tensors])
        self.inputs, self.outputs = ([names[index] for index in side] for side in (graph.inputs, graph.outputs))
        self._made = {names[index]: int(index) for op in graph.operators for index in op.outputs}
        self._interpreter = self._load("kAllocationRecording")

    def _load(self, config: str) -> Any:
        from tflite_micro import runtime

        with _log():
            return runtime.Interpreter.from_bytes(self._content, None, _ARENA, runtime.InterpreterConfig[config])

    def _invoke(self, interpreter: Any, feeds: Mapping[str, Any]) -> None:
        with _log():
            for index, name in enumerate(self.inputs):
                interpreter.set_input(feeds[name], index)
            if interpreter.reset() or interpreter.invoke():
                raise RuntimeError("an op failed")

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        self._invoke(self._interpreter, feeds)
        return [self._interpreter.get_output(self.outputs.index(name)) for name in outputs]

    def tensors(self, feeds: Mapping[str, Any], names: Sequence[str], budget: int) -> dict[str, Any]:
        self._invoke(keeping := self._load("kPreserveAllTensors"), feeds)
        found = (name for name in names if name in self._made)
        return wire.within(budget, ((x, keeping.GetTensor(self._made[x], 0)["tensor_data"].copy()) for x in found))

    def arena(self) -> int:
        """The bytes of it that the model needs."""
        with _log() as log:
            self._interpreter.print_allocations()
            log.seek(0)
            return int(re.findall(r"allocation total (\d+)", log.read())[0])
