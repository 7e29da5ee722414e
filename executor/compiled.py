"""What a backend makes of a graph."""

from collections.abc import Callable, Mapping
from typing import Any

from graphferry.ir.graph import Graph

Compiled = Callable[[dict[str, Any]], Mapping[str, Any]]  # from feeds to results, both by name
Compiler = Callable[[Graph, str], Compiled]  # is given a graph of its own, and a device
