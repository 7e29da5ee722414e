"""The two sides of a verification: a model in its framework's runtime, or failing that in our executor."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from graphferry.executor import execute
from graphferry.executor.backends import NUMPY, find_backend
from graphferry.executor.devices import CPU, NoSuchDevice, labelled
from graphferry.formats.format import Format
from graphferry.ir.deadline import OutOfTime, time_limit
from graphferry.ir.errors import Error, Unsupported
from graphferry.ir.graph import Graph
from graphferry.verification.running.process import NAMES, TIMEOUT, Rejected

_EXTRAS = {"ai_edge_litert": "litert"}  # where the name is not the module's


class Runner(Protocol):
    runtime: str

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]: ...


class ExecutorRunner:
    """It shares the importer and the kernels with the conversion, so it can find a fault but not rule one out."""

    def __init__(self, graph: Graph, timeout: float | None = None, backend: str = NUMPY, device: str = CPU) -> None:
        self._graph, self._timeout = graph, timeout or TIMEOUT
        self.backend, self.device = backend, device
        self.runtime = labelled("graphferry's executor" if backend == NUMPY else f"the backend {backend!r}", device)
        self.inputs = [str(value.name) for value in graph.inputs]
        self.outputs = [str(value.name) for value in graph.outputs]

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        try:
            with time_limit(self._timeout):
                results = execute(self._graph, feeds, may_optimize=False, backend=self.backend, device=self.device)
        except (OutOfTime, NoSuchDevice):
            raise
        except Error as error:
            if self.backend != NUMPY and isinstance(error, Unsupported):  # which says nothing about the model
                raise
            raise Rejected(error.cause, node=error.node) from error
        return [results[name] for name in outputs]


def framework_for(format: Format, backend: str | None = None) -> str | None:
    """The first installed module that runs `format`; or `backend`, if that loads such a file itself."""
    if backend is not None:
        find_backend(backend)
        return backend if backend in format.runtimes else None
    return next(filter(importlib.util.find_spec, format.runtimes), None)


def missing_runtime(format: Format, flag: str) -> tuple[str, str]:
    """The name of what runs `format`, and how to get it. `flag` names another interpreter for that side."""
    module = format.runtimes[0]
    remedy = f"install graphferry's extra [{_EXTRAS.get(module, module)}], or give {flag} a Python that has it"
    return NAMES.get(module, module), remedy
