"""What each kind of precision offers, once it has studied a graph."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, Protocol

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import Array
from graphferry.ir.graph import Graph
from graphferry.ir.precision.layers import Layer, Use
from graphferry.ir.value import Value

Rounder = Callable[[Builder, Value], Value]


class Simulation(NamedTuple):
    """What rounding does to one layer, said in floats."""

    constants: Mapping[Use, Callable[[], Array]]
    inputs: Mapping[Use, Rounder] = {}
    results: Mapping[Value, Rounder] = {}


class Scheme(Protocol):
    graph: Graph  # in full precision
    layers: list[Layer]  # that it rounds

    def applied(self, wide: Collection[Layer]) -> Graph:
        """A graph in which all layers but those are rounded."""

    def simulation(self, layer: Layer) -> Simulation: ...
