"""A graph on its way to lower precision."""

import math
from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np

from graphferry.ir.graph import Graph
from graphferry.ir.precision.arithmetic import Arithmetic
from graphferry.ir.precision.calibration import Feed, Run
from graphferry.ir.precision.halves import Halves
from graphferry.ir.precision.integers import Integers
from graphferry.ir.precision.layers import Layer, find_layers, smallest
from graphferry.ir.precision.options import Precision
from graphferry.ir.precision.packed_weights import PackedWeights
from graphferry.ir.precision.ports import retype_ports
from graphferry.ir.precision.preparing import prepared
from graphferry.ir.precision.scheme import Scheme
from graphferry.ir.precision.sensitivity import LayerCost, find_spoilers, layer_costs

_PROBED = 6  # samples


class Reduction:
    """Studies the graph once. It can then be rounded with any choice of layers kept wide."""

    def __init__(
        self,
        source: Graph,
        precision: Precision,
        arithmetic: Arithmetic,
        samples: Collection[Feed],
        run: Run,
        *,
        optimize: bool,
    ) -> None:
        """`source` stays as it is. int8 is calibrated on `samples`, and float16 learns from them what fits."""
        self._precision, self._run, kind = precision, run, precision.kind
        graph = prepared(source, precision, arithmetic, may_optimize=optimize)
        self._layers = find_layers(graph)
        self._scheme: Scheme
        self.cheap_wide_layers: list[Layer] = []
        self._spared: list[Layer] = []
        if kind == "float16":
            self._scheme = Halves(graph, self._layers, arithmetic, samples, run)
            # Small filters, above all the first ones, cause most of the noise: they sum few terms, which nearly cancel.
            filters = [layer for layer in self._scheme.layers if layer.node.op == "Conv"]
            self.cheap_wide_layers = smallest(filters, self._scheme.layers)
        elif kind == "int8":
            self._scheme = Integers(graph, self._layers, arithmetic, samples, run, is_whole=precision.has_integer_ports)
            if not precision.has_integer_ports and (suspects := self._scheme.suspects(len(samples))):
                some = list(islice(samples, 0, None, math.ceil(len(samples) / _PROBED)))
                self.cheap_wide_layers, self._spared = find_spoilers(self._scheme, suspects, some, run)
                self._scheme.spare_activations(self._spared)
        else:
            self._scheme = PackedWeights(graph, self._layers, arithmetic, 4 if kind == "int4-weights" else 8)

    def costs(self, samples: Collection[Feed]) -> list[LayerCost]:
        return layer_costs(self._scheme, self._scheme.layers, samples, self._run)

    def applied(self, wide: Collection[Layer]) -> Graph:
        graph = self._scheme.applied(wide)
        if (dtype := self._precision.io_dtype) is not None:
            grids = self._scheme.port_grids() if isinstance(self._scheme, Integers) and dtype != "float16" else ()
            retype_ports(graph, np.dtype(dtype), grids)
        return graph

    def notes(self, wide: Collection[Layer]) -> Iterator[str]:
        """Where the result is not what the kind's name promises."""
        kind, rounded = self._precision.kind, self._scheme.layers
        if kept := sum(layer.is_rounded_already for layer in self._layers):
            yield f"The source has quantised {_counted(kept)} already. Those scales are kept."
        elif not rounded:
            yield f"No layer has weights that {kind} could shrink."
        if rounded and len(wide) == len(rounded):
            yield f"No layer could stay in {kind}."
        if spared := [repr(layer.name) for layer in self._spared if layer not in wide]:
            yield f"Rounded activations would spoil the outputs, so only the weights are int8 in {', '.join(spared)}."
        if isinstance(self._scheme, Integers) and (count := len(self._scheme.float_layers)):
            ops = ", ".join(sorted({layer.node.op for layer in self._scheme.float_layers}))
            yield f"{_counted(count)} ({ops}) got 8-bit weights only: no integer kernel serves there."


def _counted(layers: int) -> str:
    return f"{layers} layer{'s' * (layers != 1)}"
