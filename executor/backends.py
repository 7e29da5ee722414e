"""The backends by name, and the kernels that plug-ins give them."""

import importlib.util
from dataclasses import dataclass

from graphferry.executor.compiled import Compiled, Compiler
from graphferry.ir.errors import BadArgument
from graphferry.ir.graph import Graph
from graphferry.ir.registry import OPS, Op

NUMPY = "numpy"


@dataclass(frozen=True)
class RegisteredBackend:
    name: str
    compile: Compiler
    module: str | None = None  # that must be installed


def _runtime(name: str) -> RegisteredBackend:
    def compile(graph: Graph, device: str) -> Compiled:
        from graphferry.executor.runtimes import COMPILERS

        return COMPILERS[name](graph, device)

    return RegisteredBackend(name, compile, name)


BUILT_IN = {name: _runtime(name) for name in ("onnxruntime", "openvino", "tensorflow")}
BACKENDS = dict(BUILT_IN)
KERNELS: dict[str, dict[str, Op]] = {}  # by backend, then by op


def find_backend(name: str) -> RegisteredBackend | None:
    """None for NumPy, which runs the IR itself."""
    OPS.loaded()  # and with it what plug-ins register
    if name == NUMPY:
        return None
    backend = BACKENDS.get(name)
    if backend is not None and _is_installed(backend):
        return backend
    choices = ", ".join(map(repr, [NUMPY, *(x.name for x in BACKENDS.values() if _is_installed(x))]))
    if backend is None:
        raise BadArgument(f"there is no backend {name!r}", remedy=f"Choose from: {choices}.")
    remedy = f"Install it: pip install 'graphferry[{name}]'. Or choose from: {choices}."
    raise BadArgument(f"the backend {name!r} is not installed", remedy=remedy)


def _is_installed(backend: RegisteredBackend) -> bool:
    return backend.module is None or importlib.util.find_spec(backend.module) is not None
