"""Runs a graph once exactly, and several times with each op's result moved as far as rounding could move it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from graphferry.executor.numpy_backend import call_of, with_kernels
from graphferry.ir.deadline import OutOfTime
from graphferry.ir.dtypes import FLOAT64, Array
from graphferry.ir.errors import Error, ExecutionFailed
from graphferry.ir.evaluation import FAULTS
from graphferry.ir.graph import Graph, Node, Origin
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value
from graphferry.verification import dataflow
from graphferry.verification.judging.rounding import (
    Call,
    Liberties,
    jittered,
    narrowed,
    noise_key,
    radius,
    shaken,
    unit_of,
    value_key,
)

# A value in the exact run, then in each noisy one. It stands alone if no noise has reached it.
Runs = list[Any]

# Ops of sources that leave the order of equal scores open. All others take the first of equals.
_UNORDERED = (
    "CombinedNonMaxSuppression",
    "CTCBeamSearchDecoder",
    "TFLite_Detection_PostProcess",
    "NON_MAX_SUPPRESSION_V4",
    "NON_MAX_SUPPRESSION_V5",
)
_SCORES = {"CtcBeamSearch": 0, "NonMaxSuppression": 1, "TopK": 0}
_SPARE_STEPS = 200
_HALF_STEP = 0.75  # the noise is at least half of this, and at most all of it


def rounds_input(node: Node) -> bool:
    """Whether its runtime rounds the float input of this layer to 8 bits."""
    return bool(node.metadata and node.metadata.get("rounds_input"))


def leaves_order_open(node: Node) -> bool:
    return node.op in _SCORES and node.origin is not None and node.origin.op in _UNORDERED


class Lanes:
    """A graph as ops with kernels. Weights are read when a node needs them."""

    def __init__(self, graph: Graph, liberties: Liberties | None = None) -> None:
        self.graph = with_kernels(graph)
        self.nodes = self.graph.nodes
        self.liberties = liberties or Liberties()
        self._quantisers = {node.origin for node in graph.walk() if dataflow.quantises(node)}
        self._hybrid = {node.origin for node in graph.walk() if rounds_input(node)}
        self._narrow: dict[Origin | None, float] = {
            node.origin: unit_of(x.dtype)
            for node in graph.walk()
            for x in node.outputs
            if x.origin and dataflow.is_float_tensor(x) and x.dtype.itemsize == 2 and node.origin
            if not node.subgraphs and "Cast" not in node.origin.op
        }
        self._seeds = {node: seed for seed, node in enumerate(self.graph.walk(), 1)}
        self._calls: dict[Node, Call] = {}
        self._inner_run: int | None = None  # the noisy run that a subgraph is in
        self._inner_steps = 0  # nodes that have run in subgraphs. A noisy run counts up to 0

    @cached_property
    def varying(self) -> set[Value]:
        """The values that depend on the elements of the inputs."""
        return dataflow.downstream(self.graph, self.graph.inputs) | self.random

    @cached_property
    def random(self) -> set[Value]:
        return dataflow.random_values(self.graph)

    @cached_property
    def requantised(self) -> set[Value]:
        quantised = [x for x in self.graph.inputs if x.maybe_shape is not None and x.dtype.itemsize <= 2]
        return dataflow.downstream(self.graph, quantised if self._quantisers else (), self.is_quantiser)

    def is_quantiser(self, node: Node) -> bool:
        return node.op in ("Round", "Floor") and node.origin in self._quantisers

    def call(self, node: Node) -> Call:
        if node not in self._calls:
            self._calls[node] = call_of(node, self._shake_inner)
        return self._calls[node]

    def exactly(self, node: Node, inputs: Sequence[Any]) -> list[Any]:
        try:
            return self.call(node)(*inputs)
        except (*FAULTS, MemoryError) as fault:
            raise ExecutionFailed(f"{node.op} failed: {fault}", node=str(node)) from fault

    def step(self, node: Node, inputs: Sequence[Runs], count: int) -> list[Runs]:
        """Each output of `node`, in the exact run and in `count` noisy ones."""
        given = [runs[0] for runs in inputs]
        self._inner_steps = 0
        exact = self.exactly(node, given)
        steps = self._inner_steps
        # What is computed from sizes and constants alone must fall on the right side of an edge.
        if not count or (node.outputs[0] not in self.varying and dataflow.decides(node)):
            return [[x] for x in exact]
        is_moved = bool(node.subgraphs) or self._is_free(node) or any(len(runs) > 1 for runs in inputs)
        moved = [
            self._noisily(node, [runs[run + 1] if len(runs) > 1 else runs[0] for runs in inputs], run, steps) or exact
            for run in range(count if is_moved else 0)
        ]
        outputs = []
        for index, result in enumerate(exact):
            runs = [results[index] for results in moved]
            if (reach := self._radius(node, given, result)) is not None and reach.any():
                key, seed = noise_key(node, given, result), self._seeds[node]
                runs = [
                    shaken(x, reach, key, seed, run) if x.shape == result.shape else x
                    for run, x in enumerate(runs or [result] * count)
                ]
            outputs.append([result, *runs])
        return outputs

    def _radius(self, node: Node, inputs: Sequence[Any], result: Any) -> Array | None:
        is_hybrid = self.liberties.rounds_inputs or node.origin in self._hybrid
        liberties = self.liberties._replace(rounds_inputs=is_hybrid, narrow_unit=self._narrow.get(node.origin, 0))
        return radius(node, self.call(node), inputs, result, liberties)

    def _noisily(self, node: Node, inputs: list[Any], run: int, steps: int) -> list[Any] | None:
        """None if the noise has made the inputs invalid. `steps` is the number of inner nodes that ran without it."""
        self._inner_run, self._inner_steps = run, -2 * steps - _SPARE_STEPS
        try:
            return self.exactly(node, self._freed(node, inputs, run) if self._is_free(node) else inputs)
        except OutOfTime:
            raise
        except Error:
            return None
        finally:
            self._inner_run = None

    def _is_free(self, node: Node) -> bool:
        """Whether the op has a choice, even on exact inputs."""
        if self.is_quantiser(node):
            return self.liberties.has_fixed_point and node.outputs[0] in self.varying
        if has_trait(node.op, Trait.RECURRENT) or self._is_narrowed(node):
            return True
        return leaves_order_open(node)

    def _is_narrowed(self, node: Node) -> bool:
        """Whether it may be given float32 in the place of float64."""
        doubles = (x for x in node.inputs if x is not None and dataflow.is_float_tensor(x) and x.dtype == FLOAT64)
        return self.liberties.narrows_doubles and not node.subgraphs and any(doubles)

    def _freed(self, node: Node, inputs: Sequence[Any], run: int) -> list[Any]:
        if has_trait(node.op, Trait.RECURRENT):  # what its sums lose in rounding shows as if its operands had moved
            return [jittered(x, self._seeds[node], run) for x in inputs]
        if self._is_narrowed(node):
            return [narrowed(x, 0, run) for x in inputs]  # with one seed, as equal numbers stay equal
        index = _SCORES.get(node.op, 0)
        x = inputs[index]
        if node.op in _SCORES:
            reach, key = (
                4 * np.spacing(np.where(np.isfinite(x), np.abs(x), 0).clip(1)),
                np.arange(x.size, dtype=np.uint32).reshape(x.shape),
            )
        else:  # where floats are first quantised, only a half may go either way
            reach, key = _HALF_STEP if node.input(0) in self.requantised else 1e-3, value_key(x)
        return [*inputs[:index], shaken(x, reach, key, self._seeds[node], run), *inputs[index + 1 :]]

    def _shake_inner(self, node: Node, inputs: Sequence[Any], results: Any) -> None:
        self._inner_steps += 1
        # The noise stops in the end, or a loop that waits for convergence would never be done.
        if (run := self._inner_run) is None or self._inner_steps > 0 or node.outputs[0] not in self.varying:
            return
        if self._is_free(node):
            results[:] = self.exactly(node, self._freed(node, inputs, run))
        for index, result in enumerate(results if not node.subgraphs else ()):
            if (reach := self._radius(node, inputs, result)) is not None:
                results[index] = shaken(result, reach, noise_key(node, inputs, result), self._seeds[node], run)

    def evaluate(self, goals: Sequence[Value], known: dict[Value, Any]) -> list[Any]:
        """`goals`, computed exactly from the values that are `known`."""
        memory, needed = dict(known), dataflow.upstream(goals, known)
        with np.errstate(all="ignore"):
            for node in filter(needed.__contains__, self.nodes):
                results = self.exactly(node, [read(memory, x) for x in node.inputs])
                memory.update((x, result) for x, result in zip(node.outputs, results, strict=True) if x not in known)
        return [read(memory, goal) for goal in goals]


def read(memory: dict[Value, Any], value: Value | None) -> Any:
    return None if value is None else memory[value] if value in memory else value.constant()
