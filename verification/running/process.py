"""A session in a subprocess."""

import os
import pickle
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from operator import methodcaller
from types import ModuleType
from typing import Any, Self, TypeVar

from graphferry.formats.format import Loader
from graphferry.ir.errors import Error, Unsupported

T = TypeVar("T")

TIMEOUT = 300.0  # seconds for a runtime to load a model, or to run it once
_NAMES = {"tensorflow": "TensorFlow", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
_LONGEST_MESSAGE = 500
_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
_MISSING_KERNEL = re.compile("support|implement|OpKernel", re.IGNORECASE)
_PYTHON_STACK = re.compile("^Graph execution error:.*?(?=Node: )")


class Rejected(Error):
    """A runtime answered with an error."""


class RuntimeLost(Error):
    """A runtime crashed or hung."""


class RuntimeProcess:
    """Starts importing its framework at once, while the caller goes on working."""

    def __init__(self, framework: str, timeout: float | None = None) -> None:
        self.framework = framework
        self.runtime = _NAMES.get(framework, framework)
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self._timeout = timeout or TIMEOUT
        self._opening: Future[Any] | None = None
        self._may_add_onednn = framework == "tensorflow" and _ONEDNN not in os.environ
        self._start({})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def _start(self, settings: dict[str, str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "graphferry.verification.running.worker", self.framework],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | settings,
        )
        self._thread = ThreadPoolExecutor(1)

    def _stop(self) -> None:
        self._process.kill()
        self._thread.shutdown(cancel_futures=True)
        self._process.communicate()

    def open(self, loader: Loader) -> None:
        """Start loading a model. `wait` tells how that went."""
        self._loader = loader
        self._opening = self._thread.submit(self._exchange, (True, loader.open, ()))

    @property
    def probe(self) -> ModuleType:
        if self._loader.probe is None:
            raise Unsupported(f"{self.runtime} shows no inner tensors")
        return self._loader.probe

    def wait(self) -> None:
        assert self._opening is not None
        try:
            self.runtime, self.inputs, self.outputs = self._answer(self._opening)
        except Rejected as rejection:
            self._reopen_with_onednn(rejection)

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        return list(self.ask(methodcaller("run", dict(feeds), list(outputs))))

    def ask(self, function: Callable[..., T], *arguments: Any) -> T:
        """`function(session, *arguments)`, called where the session lives."""
        try:
            return self._answer(self._thread.submit(self._exchange, (False, function, arguments)))
        except Rejected as rejection:
            self._reopen_with_onednn(rejection)
        return self.ask(function, *arguments)

    def _reopen_with_onednn(self, rejection: Rejected) -> None:
        """TensorFlow's plain CPU kernels lack channels first, and many groups and dilations; else raise `rejection`.

        oneDNN is not on from the start: with AVX2 alone, it can convolve a batch of one 150 times more slowly.
        """
        if not self._may_add_onednn or not _MISSING_KERNEL.search(rejection.cause):
            raise rejection
        self._may_add_onednn = False
        self._stop()
        self._start({_ONEDNN: "1"})
        self.open(self._loader)
        self.wait()

    def _exchange(self, request: object) -> Any:
        assert self._process.stdin is not None and self._process.stdout is not None
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def _answer(self, exchange: Future[Any]) -> Any:
        try:
            succeeded, answer = exchange.result(self._timeout)
        except TimeoutError:
            self._process.kill()
            remedy = "If the model is that slow, raise --timeout."
            raise RuntimeLost(f"{self.runtime} hung: no answer in {self._timeout:g} s", remedy=remedy) from None
        except (EOFError, OSError, pickle.UnpicklingError):
            code = self._process.wait()
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise RuntimeLost(f"{self.runtime} crashed ({cause})") from None
        if succeeded:
            return answer
        if isinstance(answer, Error):
            raise answer
        raise Rejected(_PYTHON_STACK.sub("", " ".join(answer.split()))[:_LONGEST_MESSAGE])
