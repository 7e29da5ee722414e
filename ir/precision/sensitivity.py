"""What each layer costs: the noise in the outputs when it alone is rounded."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, Array
from graphferry.ir.precision.calibration import Feed, Run
from graphferry.ir.precision.layers import Layer, Use, editable, redirect, set_input, smallest
from graphferry.ir.precision.noise import Tally
from graphferry.ir.precision.placement import is_float32
from graphferry.ir.precision.scheme import Rounder, Scheme
from graphferry.ir.progress import tracked
from graphferry.ir.types import symbols_in
from graphferry.ir.value import Value
from graphferry.ir.weights import with_weights_as_inputs

_SWITCHES = "rounded layers"
_SMALL_SPOILS, _LARGE_SPOILS = 30, 20  # dB
_MOST_SPOILERS = 6  # of each size


class LayerCost(NamedTuple):
    layer: Layer
    noise: float  # over the signal's power, in the output where that is greatest


class Switchboard:
    """One graph in which the rounding of each of some layers can be turned on. Their weights are fed."""

    def __init__(self, scheme: Scheme, layers: Sequence[Layer], run: Run) -> None:
        self._layers, self._run = list(layers), run
        self._simulations = [scheme.simulation(layer) for layer in layers]
        graph, twins = editable(scheme.graph)
        self._names: dict[Use, str] = {}
        self._exact: dict[str, Array] = {}
        with Builder(graph) as b:
            switches = b.input(_SWITCHES, BOOL, [len(layers)])
            for index, simulation in enumerate(self._simulations):
                for node, slot in simulation.constants:
                    name = self._names[node, slot] = f"{_SWITCHES} {len(self._names)}"
                    self._exact[name] = np.ascontiguousarray(node.input(slot).require_constant("a weight"))
                    set_input(twins[node], slot, b.constant(self._exact[name], name=name))
                for (node, slot), rounder in simulation.inputs.items():
                    set_input(twins[node], slot, _switched(b, switches, index, twins[node].input(slot), rounder))
                for result, rounder in simulation.results.items():
                    assert result.producer is not None
                    y = twins[result.producer].output
                    redirect(list(y.users), y, _switched(b, switches, index, y, rounder))
        self._graph = with_weights_as_inputs(graph, list(self._exact))

    def outputs(self, samples: Collection[Feed], rounded: Collection[Layer]) -> list[Mapping[str, Any]]:
        fed = self._exact | {_SWITCHES: np.array([layer in rounded for layer in self._layers], BOOL)}
        for layer, simulation in zip(self._layers, self._simulations, strict=True):
            if layer in rounded:
                fed |= {self._names[use]: np.asarray(make(), FLOAT32) for use, make in simulation.constants.items()}
        return [self._run(self._graph, fed | dict(feed)) for feed in samples]


def _switched(b: Builder, switches: Value, index: int, x: Value, rounder: Rounder) -> Value:
    return b.if_(b.Gather(switches, index), lambda: [rounder(b, x)], lambda: [b.Identity(x)])[0]


def layer_costs(scheme: Scheme, layers: Sequence[Layer], samples: Collection[Feed], run: Run) -> list[LayerCost]:
    if not layers:
        return []
    board = Switchboard(scheme, layers, run)
    exact = board.outputs(samples, ())
    return [LayerCost(x, _noise(exact, board.outputs(samples, [x]))) for x in tracked("Weighing layers", layers)]


class Spoilers(NamedTuple):
    """The few layers that would each spoil the outputs alone."""

    small: list[Layer]  # keeping them wide costs next to no size
    large: list[Layer]


def find_spoilers(scheme: Scheme, suspects: Collection[Layer], samples: Collection[Feed], run: Run) -> Spoilers:
    # Where the data decides a shape, as of a list of detections, any noise at all may change the order.
    given = set().union(*(symbols_in(x.type) for x in scheme.graph.inputs))
    steady = [str(y.name) for y in scheme.graph.outputs if is_float32(y) and symbols_in(y.type) <= given]
    if not suspects or not steady:
        return Spoilers([], [])
    by_size = sorted(suspects, key=lambda layer: layer.size)
    count = len(smallest(suspects, scheme.layers))
    board = Switchboard(scheme, by_size, run)
    exact = [{name: results[name] for name in steady} for results in board.outputs(samples, ())]

    def worse_than(decibels: float, layers: list[Layer]) -> list[Layer]:
        costs, groups = {}, [layers] if layers else []
        for group in groups:  # halving clears most of them in a few runs
            if (noise := _noise(exact, board.outputs(samples, group))) > 10 ** (-decibels / 10):
                if len(group) == 1:
                    costs[group[0]] = noise
                else:
                    groups += [group[: len(group) // 2], group[len(group) // 2 :]]
        return sorted(costs, key=costs.__getitem__, reverse=True)[:_MOST_SPOILERS]

    return Spoilers(worse_than(_SMALL_SPOILS, by_size[:count]), worse_than(_LARGE_SPOILS, by_size[count:]))


def _noise(exact: Sequence[Mapping[str, Any]], found: Sequence[Mapping[str, Any]]) -> float:
    tallies = {name: Tally() for name in exact[0]}
    for wanted, got in zip(exact, found, strict=True):
        for name, tally in tallies.items():
            tally.add(wanted[name], got[name])
    return max(tally.ratio() for tally in tallies.values())
