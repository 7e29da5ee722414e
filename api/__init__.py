"""Convert TensorFlow and ONNX models, and prove each conversion numerically.

The names in `__all__` are the public API. The subpackages are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphferry.conversion import convert, verify
    from graphferry.executor import run
    from graphferry.exporter import export_graph
    from graphferry.importer import import_graph
    from graphferry.ir.errors import Error
    from graphferry.ir.graph import Graph
    from graphferry.ir.passes.differentiate import grad
    from graphferry.verification.report import Mismatch, Report

__version__ = "0.1.0"
__all__ = ["Error", "Graph", "Mismatch", "Report", "convert", "export_graph", "grad", "import_graph", "run", "verify"]

# Loaded on first use, so that `import graphferry` and `--help` stay instant.
_HOMES = {
    "Error": "ir.errors",
    "Graph": "ir.graph",
    "Mismatch": "verification.report",
    "Report": "verification.report",
    "convert": "conversion",
    "export_graph": "exporter",
    "grad": "ir.passes.differentiate",
    "import_graph": "importer",
    "run": "executor",
    "verify": "conversion",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphferry' has no attribute {name!r}")
    return getattr(importlib.import_module(f"graphferry.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
