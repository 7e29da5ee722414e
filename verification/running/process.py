"""A session in a subprocess."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from graphferry.executor.devices import NoSuchDevice
from graphferry.executor.worker import wire
from graphferry.formats.interpreter import GIVE_AN_INTERPRETER
from graphferry.formats.runtime import Feeds, Loader, Opener, Probe
from graphferry.formats.runtime import Rejected as Rejected
from graphferry.formats.runtime import RuntimeLost as RuntimeLost
from graphferry.ir.errors import BadArgument, Unsupported

TIMEOUT = 300.0  # seconds for a runtime to load a model, or to run it once
NAMES = {"tensorflow": "TensorFlow", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "ai_edge_litert": "LiteRT"}
_LONGEST_MESSAGE = 500
_PYTHON_STACK = re.compile("^Graph execution error:.*?(?=Node: )")
_SERVE = Path(wire.__file__).with_name("serve.py")
_MOST_OTHER_SESSIONS = 3  # each may hold all the weights once more
_PIPE_BYTES = 1 << 20


class RuntimeProcess:
    """Starts loading its framework at once, while the caller goes on working."""

    def __init__(self, framework: str, timeout: float | None = None, python: Path | None = None) -> None:
        """`python` is the interpreter that has the framework, if that is not graphferry's own."""
        self.framework = framework
        self.runtime = NAMES.get(framework, framework)
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self._timeout, self._python = timeout or TIMEOUT, python
        self._opening: Future[Any] | None = None
        try:
            self._start({})
        except OSError as fault:
            raise BadArgument(f"cannot be run: {fault.strerror}", remedy=GIVE_AN_INTERPRETER, file=python) from None
        if python is not None:
            self._check_interpreter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def _start(self, environment: Mapping[str, str]) -> None:
        self._environment, self._is_lost = environment, False
        self._process = subprocess.Popen(
            [self._python or sys.executable, _SERVE, self.framework],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **environment},
            pipesize=_PIPE_BYTES,
        )
        self._thread = ThreadPoolExecutor(1)
        self._greeting = self._thread.submit(wire.receive, self._process.stdout)
        self._others: dict[Opener, int] = {}  # the one that was used last comes last

    def _check_interpreter(self) -> None:
        try:
            version, modules = self._greeting.result(self._timeout)
        except (EOFError, KeyError, TimeoutError, TypeError, ValueError):
            cause = "this does not start as a Python, from 3.9, that has NumPy"
        else:
            if self.framework in modules or self.framework not in NAMES:
                return
            cause = f"this Python {version} has no {self.runtime}"
        self._stop()
        raise BadArgument(cause, remedy=f"{GIVE_AN_INTERPRETER} It needs NumPy and {self.runtime}.", file=self._python)

    def _stop(self) -> None:
        self._process.kill()
        self._thread.shutdown(cancel_futures=True)
        self._process.communicate()

    def open(self, loader: Loader) -> None:
        """Start loading a model. `wait` tells how that went."""
        if loader.environment != self._environment or self._is_lost:
            self._stop()
            self._start(loader.environment)
        self._loader, self._probe = loader, loader.probe and loader.probe(self)
        self._opening = self._thread.submit(self._exchange, _opening(0, loader.open))

    def wait(self) -> None:
        assert self._opening is not None
        try:
            self.runtime, self.inputs, self.outputs = self._answer(self._opening)
        except Rejected as rejection:
            self._retry(rejection)

    @property
    def probe(self) -> Probe:
        self._revive()
        if self._probe is None:
            raise Unsupported(f"{self.runtime} shows no inner tensors")
        return self._probe

    def run(self, feeds: Feeds, outputs: Sequence[str]) -> list[Any]:
        try:
            results = list(self.call("run", self._loader.encode(feeds) if self._loader.encode else feeds, outputs))
        except Rejected as rejection:
            self._retry(rejection)
            return self.run(feeds, outputs)
        return results if self._loader.arrange is None else self._loader.arrange(feeds, outputs, results)

    def call(self, method: str | Callable[..., object], *arguments: object, on: Opener | None = None) -> Any:
        """As `Host` describes it."""
        self._revive()
        number = 0 if on is None else self._number_of(on)
        return self._ask("call", number, method if isinstance(method, str) else _named(method), arguments)

    def _revive(self) -> None:
        """A crash costs only the request that caused it."""
        if self._is_lost:
            self.open(self._loader)
            self.wait()

    def _number_of(self, opener: Opener) -> int:
        if (number := self._others.pop(opener, None)) is None:
            if len(self._others) == _MOST_OTHER_SESSIONS:
                del self._others[next(iter(self._others))]
            number = min({*range(1, _MOST_OTHER_SESSIONS + 1)} - {*self._others.values()})
            self._ask(*_opening(number, opener))
        self._others[opener] = number
        return number

    def _retry(self, rejection: Rejected) -> None:
        """Load the model in the next way that its loader knows; else raise `rejection`."""
        loader = self._loader.retry and self._loader.retry(rejection.cause)
        if not loader:
            raise rejection
        self._is_lost = True
        self.open(loader)
        self.wait()

    def _ask(self, *request: object) -> Any:
        return self._answer(self._thread.submit(self._exchange, request))

    def _exchange(self, request: Sequence[object]) -> Any:
        assert self._process.stdin is not None
        wire.send(self._process.stdin, request)
        return wire.receive(self._process.stdout)

    def _answer(self, exchange: Future[Any]) -> Any:
        try:
            outcome, answer, *remedy = exchange.result(self._timeout)
        except TimeoutError:
            self._is_lost = True
            self._process.kill()
            advice = "If the model is that slow, raise --timeout."
            raise RuntimeLost(f"{self.runtime} hung: no answer in {self._timeout:g} s", remedy=advice) from None
        except (EOFError, OSError):
            self._is_lost = True
            code = self._process.wait()
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise RuntimeLost(f"{self.runtime} crashed ({cause})") from None
        if outcome == "ok":
            return answer
        if outcome == "no device":
            raise NoSuchDevice(answer, remedy=remedy[0])
        raise Rejected(_PYTHON_STACK.sub("", " ".join(answer.split()))[:_LONGEST_MESSAGE])


def _opening(number: int, opener: Opener) -> tuple[object, ...]:
    return "open", number, _named(opener.func), opener.args, opener.keywords


def _named(function: Callable[..., object]) -> str:
    return f"{function.__module__}:{function.__name__}"
