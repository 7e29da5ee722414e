"""int8 weights and activations, as QuantizeLinear and DequantizeLinear around the ops that have integer kernels."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT8, INT32, Array
from graphferry.ir.graph import Graph, Node
from graphferry.ir.precision.arithmetic import Arithmetic
from graphferry.ir.precision.calibration import Feed, Run, calibrate
from graphferry.ir.precision.equalisation import find_chains
from graphferry.ir.precision.grids import ByteGrid, best_grid, dequantized
from graphferry.ir.precision.integer_layers import IntegerWeights, round_layer, unsaturated
from graphferry.ir.precision.layers import Layer, Use, bias_of, editable, is_stored, redirect, set_input, stored_scales
from graphferry.ir.precision.packed_weights import PackedWeights
from graphferry.ir.precision.placement import LARGEST_ORDINARY, Kernel, is_float32, place, result_of, shares_scale
from graphferry.ir.precision.saturation import without_flat_ends
from graphferry.ir.precision.scheme import Simulation
from graphferry.ir.progress import tracked
from graphferry.ir.value import Value

_QUICK = 4e6  # rounded elements in one run
_COARSE = 100 / 12  # in squared steps: a variance that is less than 20 dB above the noise of rounding


class Integers:
    def __init__(
        self,
        graph: Graph,
        layers: Sequence[Layer],
        arithmetic: Arithmetic,
        samples: Collection[Feed],
        run: Run,
        *,
        is_whole: bool,
    ) -> None:
        """`graph` is equalised in place. With `is_whole`, all runs on integers that can, and the ports get grids."""
        self.graph, self._arithmetic, self._is_whole = graph, arithmetic, is_whole
        self._products = [layer for layer in layers if self._can_be_integer(layer)]
        self._others = PackedWeights(graph, [x for x in layers if x not in self._products], arithmetic, 8)
        self.layers = [layer for layer in layers if not layer.is_rounded_already]
        self.float_layers = [layer for layer in self._others.layers if not layer.is_table]
        self._shunned: set[Value] = set()
        self._study(layers, samples, run)
        self._kernels = self._placed(())
        self._grids = self._chosen_grids()
        self._weights = cache(self._round)

    def _can_be_integer(self, layer: Layer) -> bool:
        return layer.is_product and all(
            node.graph is self.graph
            and not is_stored(node.input(0))
            and node.input(0).maybe_shape is not None
            and (node.optional_input(2) is None or bias_of(node) is not None)
            and self._arithmetic.has_integer_kernel(node)
            for node in layer.nodes
        )

    def _placed(self, wide: Collection[Layer]) -> dict[Node, Kernel]:
        nodes = [node for layer in self._products if layer not in wide for node in layer.nodes]
        is_whole = self._is_whole and not wide  # with a float layer in it, nothing is gained by rounding the rest
        return place(self.graph, nodes, self._arithmetic, is_whole=is_whole, shunned=self._shunned)

    def _rounded_values(self, kernels: Mapping[Node, Kernel]) -> list[Value]:
        values = [x for node, kernel in kernels.items() for x in (*map(node.input, kernel.slots), *kernel.results)]
        ports = [x for x in (*self.graph.inputs, *self.graph.results) if self._is_whole and is_float32(x)]
        return [x for x in dict.fromkeys([*values, *ports]) if x.tensor is None]

    def _study(self, layers: Sequence[Layer], samples: Collection[Feed], run: Run) -> None:
        own = [x for x in self._products if len(x.nodes) == 1 and not x.is_rounded_already]
        for layer in own:
            if layer.node.op != "MatMul" and layer.node.optional_input(2) is None:  # so that it can be corrected
                set_input(layer.node, 2, Builder().constant(np.zeros(layer.shape[layer.axis], FLOAT32)))
        kernels = self._placed(())
        chains = find_chains([layer for layer in layers if layer.node.graph is self.graph], kernels)
        axes = {x: axis for chain in chains for x, axis in chain.axes.items()}
        watched = {x: axes.get(x) for x in self._rounded_values(kernels)}
        self._seen = calibrate(self.graph, watched, [x for x in own if x.node.op != "ConvTranspose"], samples, run)
        self._seen.spreads.update({x: without_flat_ends(x, spread) for x, spread in self._seen.spreads.items()})
        needed = {x for layer in self._products for node in layer.nodes for x in (node.input(0), result_of(node))}
        self._shunned = {x for x in watched.keys() - needed if self._is_mask(x)}
        for chain in chains:
            chain.equalise(self._seen, may_add_ops=not self._is_whole)
        values = (x for node in self.graph.nodes for x in node.outputs)
        self._shunned.update(x for x in values if x not in self._seen.spreads and x.tensor is None)

    def _is_mask(self, x: Value) -> bool:
        spread = self._seen.spreads[x]
        return -float(spread.low.min()) > LARGEST_ORDINARY * max(float(spread.high.max()) / 100, 1)

    def _chosen_grids(self) -> dict[Value, ByteGrid]:
        """Values that a kernel passes on unchanged form a group, whose grid suits those that enter it."""
        groups = {x: [x] for x in self._rounded_values(self._kernels)}
        passed: set[Value] = set()
        for node, kernel in self._kernels.items():
            if shares_scale(node, self._arithmetic) and not self._undoes_clamp(node, kernel):
                passed.update(kernel.results)
                for x in (each for each in (*map(node.input, kernel.slots), *kernel.results) if each in groups):
                    if groups[x] is not (merged := groups[kernel.results[0]]):
                        merged += groups[x]
                        groups.update(dict.fromkeys(groups[x], merged))
        grids: dict[Value, ByteGrid] = {}
        for x, group in groups.items():
            if x not in grids:
                entries = [each for each in group if each not in passed]
                grids.update(dict.fromkeys(group, self._allowed(self._grid_for(group, entries or group))))
        return grids | {x: kept for x in groups if (kept := _kept_grid(x))}

    def _allowed(self, grid: ByteGrid) -> ByteGrid:
        return grid.centred() if self._arithmetic.is_symmetric else grid

    def _undoes_clamp(self, node: Node, kernel: Kernel) -> bool:
        """Whether one grid for all its inputs would give negative levels to one that a Relu has cut them from."""
        inputs = [x for x in map(node.input, kernel.slots) if x.tensor is None]
        signs = {bool(self._seen.spreads[x].low.min() < 0) for x in inputs}
        return len(signs) > 1 and self._arithmetic.clamps_by_range

    def _grid_for(self, group: list[Value], entries: list[Value]) -> ByteGrid:
        if len(entries) == 1:
            if kept := next(filter(None, map(_kept_grid, group)), None):
                return kept
            producer = entries[0].producer
            if producer is not None and producer in self._kernels and producer.op in self._arithmetic.fixed_ranges:
                return ByteGrid.over(*self._arithmetic.fixed_ranges[producer.op])
        is_joined = any(x.producer and len(self._kernels[x.producer].slots) > 1 for x in set(group) - set(entries))
        return best_grid([self._seen.spreads[x] for x in (group if is_joined else entries)])

    def suspects(self, samples: int) -> list[Layer]:
        """The layers worth trying one by one: all, if the model is quick to run; else those with coarse grids."""
        spreads, layers = self._seen.spreads, [x for x in self._products if not x.is_rounded_already]
        if sum(spreads[x].rows.size / spreads[x].share for x in self._grids) <= _QUICK * samples:
            return layers
        coarse = {x for x, grid in self._grids.items() if spreads[x].rows.var(0).mean() < grid.scale**2 * _COARSE}
        return [x for x in layers if not coarse.isdisjoint([x.node.input(0), *self._kernels[x.node].results])]

    def spare_activations(self, layers: Collection[Layer]) -> None:
        """From now on, only the weights of these are rounded."""
        self._products = [layer for layer in self._products if layer not in layers]
        self._others = PackedWeights(self.graph, [*self._others.layers, *layers], self._arithmetic, 8)
        self._kernels = self._placed(())

    def port_grids(self) -> list[ByteGrid | None]:
        """For the inputs, then the outputs."""
        return [self._grids.get(x) for x in (*self.graph.inputs, *self.graph.results)]

    def _round(self, layer: Layer) -> IntegerWeights:
        biases = [np.abs(bias[1]) for node in layer.nodes if (bias := _float_bias(node))]
        return round_layer(
            layer,
            self._seen.moments.get(layer),
            min(self._grids[node.input(0)].scale for node in layer.nodes),
            np.max(biases, axis=0) if biases else None,
            limits_pairs=self._arithmetic.sums_pairs_in_16_bits(layer.node),
        )

    def simulation(self, layer: Layer) -> Simulation:
        if layer not in self._products:
            return self._others.simulation(layer)
        levels, scales, correction = self._weights(layer)
        constants = dict.fromkeys([(x, 1) for x in layer.nodes], lambda: layer.shaped(levels * scales[:, None]))
        if len(layer.nodes) == 1 and (bias := _float_bias(layer.node)):
            constants[bias[0]] = lambda: bias[1] + correction
        inputs = {(node, 0): self._grids[node.input(0)].simulated for node in layer.nodes}
        results = {y: self._grids[y].simulated for node in layer.nodes for y in self._kernels[node].results}
        return Simulation(constants, inputs, results)

    def applied(self, wide: Collection[Layer]) -> Graph:
        graph, twins = editable(self.graph)
        kernels = self._placed(wide) if wide else self._kernels
        values = dict(zip(self.graph.inputs, graph.inputs, strict=True))
        for node in self.graph.nodes:
            values.update(zip(node.outputs, twins[node].outputs, strict=True))
        b, dtype = Builder(graph), self._arithmetic.activations
        for layer in tracked("Rounding weights", [x for x in self._products if x not in wide], lambda x: x.size):
            self._store(b, layer, twins)
        for x, users in self._readers(kernels):
            rounded = self._grids[x].dequantized(b, self._grids[x].quantized(b, values[x], dtype))
            redirect([twins[user] for user in users], values[x], rounded)
        for node, kernel in kernels.items():
            for slot in (at for at in kernel.slots if node.input(at).tensor is not None):
                content = node.input(slot).require_constant("an operand")
                is_shared = shares_scale(node, self._arithmetic)
                grid = self._grids[kernel.results[0]] if is_shared else ByteGrid.over(content.min(), content.max())
                grid = self._allowed(grid)
                set_input(twins[node], slot, grid.dequantized(b, grid.quantized(b, node.input(slot), dtype)))
        self._others.store(twins, wide)
        return graph

    def _readers(self, kernels: Mapping[Node, Kernel]) -> Iterator[tuple[Value, list[Node]]]:
        """Each value to round, with the users that get it rounded. Float ops read a float op's result as it is."""
        results = {y for kernel in kernels.values() for y in kernel.results}
        for x in self._rounded_values(kernels):
            users = [user for user in x.users if (x in results and user.op != "QuantizeLinear") or user in kernels]
            if users and not (x.produced_by("DequantizeLinear") and _kept_grid(x)):
                yield x, users

    def _store(self, b: Builder, layer: Layer, twins: Mapping[Node, Node]) -> None:
        scales, correction = stored_scales(layer), np.zeros(1, FLOAT32)
        if scales is None:
            levels, scales, correction = self._weights(layer)
            stored = b.constant(layer.shaped(levels), name=layer.weight.name)
            weight = dequantized(b, stored, scales, np.zeros(len(scales), INT8), axis=layer.axis)
            for node in layer.nodes:
                set_input(twins[node], 1, weight)
        elif self._arithmetic.sums_pairs_in_16_bits(layer.node):
            unsaturated(b, layer, [twins[node] for node in layer.nodes])
        for node in layer.nodes:
            if found := _float_bias(node):
                (user, slot), bias = found
                if self._arithmetic.is_symmetric:
                    set_input(twins[user], slot, b.constant(bias + correction, FLOAT32))
                    continue
                steps = (scales * np.float32(self._grids[node.input(0)].scale)).astype(FLOAT32)
                stored = b.constant(_bias_levels(bias + correction, steps), name="bias")
                set_input(twins[user], slot, dequantized(b, stored, steps, None, axis=0))


def _float_bias(node: Node) -> tuple[Use, Array] | None:
    use = bias_of(node)
    bias = use and use[0].input(use[1]).constant()
    return None if use is None or bias is None else (use, bias)


def _bias_levels(bias: Array, steps: Array) -> Array:
    return np.rint(bias.astype(float) / steps).clip(-(2**31) + 1, 2**31 - 1).astype(INT32)


def _kept_grid(x: Value) -> ByteGrid | None:
    """The one that the source gives `x`."""
    node = x.produced_by("DequantizeLinear") or next((user for user in x.users if user.op == "QuantizeLinear"), None)
    return node and ByteGrid.of(node)
