"""Convert TensorFlow and ONNX models, and prove each conversion numerically.

The public API is `__all__`, here and in the modules `backend`, `plugins` and `testing`; docs/api.md is its reference.
All other modules are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphferry.building import Builder
    from graphferry.conversion import convert, verify
    from graphferry.executor import run
    from graphferry.exporting import export_graph
    from graphferry.importing import import_graph
    from graphferry.ir.errors import Error
    from graphferry.ir.graph import Graph, Node
    from graphferry.ir.passes.differentiate import grad
    from graphferry.ir.value import Value
    from graphferry.verification.reporting.report import Mismatch, Report

__version__ = "0.1.0"
__all__ = [
    "Builder",
    "Error",
    "Graph",
    "Mismatch",
    "Node",
    "Report",
    "Value",
    "convert",
    "export_graph",
    "grad",
    "import_graph",
    "run",
    "verify",
]

# Loaded on first use, so that `import graphferry` and `--help` stay instant.
_HOMES = {
    "Builder": "building",
    "Error": "ir.errors",
    "Graph": "ir.graph",
    "Mismatch": "verification.reporting.report",
    "Node": "ir.graph",
    "Report": "verification.reporting.report",
    "Value": "ir.value",
    "convert": "conversion",
    "export_graph": "exporting",
    "grad": "ir.passes.differentiate",
    "import_graph": "importing",
    "run": "executor",
    "verify": "conversion",
}
_MODULES = ("backend", "plugins", "testing")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"graphferry.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'graphferry' has no attribute {name!r}")
    return getattr(importlib.import_module(f"graphferry.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]
