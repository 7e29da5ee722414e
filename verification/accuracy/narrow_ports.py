"""Lets a model whose inputs and outputs are quantised, or halves, be run on the source's floats."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from graphferry.ir.dtypes import FLOAT16, FLOAT32, highest, is_float, lowest
from graphferry.ir.graph import Graph
from graphferry.ir.passes.rewriter import recount_users
from graphferry.ir.precision.ports import scale_of_port
from graphferry.ir.types import TensorType
from graphferry.verification.accuracy.figures import NarrowPort
from graphferry.verification.running.binding import BoundTarget
from graphferry.verification.running.ports import Interface
from graphferry.verification.running.runners import Runner
from graphferry.verification.sampling.samples import Feeds

_SIGMAS = 8  # that a generated input's range spans


def narrow_ports_of(graph: Graph) -> list[NarrowPort]:
    recount_users(graph)
    ports = []
    for port, value in zip((*graph.inputs, *graph.outputs), (*graph.inputs, *graph.results), strict=True):
        if isinstance(value.type, TensorType) and ((grid := scale_of_port(value)) or value.dtype == FLOAT16):
            ports.append(NarrowPort(str(port.name), value.dtype.name, *(grid or ())))
    return ports


class FloatPorts:
    """A bound target, with the ports that are narrower than the source's converted on the way."""

    def __init__(self, bound: BoundTarget, ports: Collection[NarrowPort], source: Interface) -> None:
        self.bound, self.runtime = bound, bound.runtime
        by_name = {port.name: port for port in ports}

        def narrowed(side: Sequence[Any], names: Mapping[str, str]) -> dict[str, NarrowPort]:
            pairs = ((x, by_name.get(names.get(x.name, ""))) for x in side if x.type.startswith(("float", "bfloat")))
            return {x.name: port for x, port in pairs if port and not x.type.startswith(port.dtype)}

        fed = bound.feeds_for({port.name: port.name for port in source.inputs})
        self._inputs = narrowed(source.inputs, {own: theirs for theirs, own in fed.items()})
        self._outputs = narrowed(source.outputs, bound.outputs)

    @property
    def ports(self) -> list[NarrowPort]:
        return [*self._inputs.values(), *self._outputs.values()]

    @property
    def runner(self) -> Runner:
        return self.bound.runner

    def narrowed(self, feeds: Mapping[str, Any]) -> Feeds:
        return {name: _stored(x, self._inputs[name]) if name in self._inputs else x for name, x in feeds.items()}

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        results = zip(outputs, self.bound.run(self.narrowed(feeds), outputs), strict=True)
        return [_meant(y, self._outputs[name]) if name in self._outputs else y for name, y in results]

    def within_range(self, feeds: Feeds, rng: np.random.Generator) -> Feeds:
        """Generated feeds, drawn anew where a port's scale tells what values it expects."""
        drawn = {}
        for name, port in self._inputs.items():
            if port.scale is not None:
                low, high = lowest(np.dtype(port.dtype)), highest(np.dtype(port.dtype))
                levels = rng.normal((low + high) / 2, (high - low) / _SIGMAS, feeds[name].shape)
                drawn[name] = _meant(np.rint(levels).clip(low, high), port).astype(feeds[name].dtype)
        return feeds | drawn


def _stored(x: np.ndarray, port: NarrowPort) -> np.ndarray:
    dtype = np.dtype(port.dtype)
    if not is_float(dtype):
        x = np.clip(np.rint(x / np.float32(port.scale or 1)) + (port.zero_point or 0), lowest(dtype), highest(dtype))
    return np.asarray(x).astype(dtype)


def _meant(y: np.ndarray, port: NarrowPort) -> np.ndarray:
    return np.asarray((y.astype(FLOAT32) - (port.zero_point or 0)) * np.float32(port.scale or 1))
