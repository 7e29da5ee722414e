"""Weights of 8 or 4 bits under float activations. This needs no data."""

import math
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT16, FLOAT32, UINT8, Array
from graphferry.ir.graph import Graph, Node
from graphferry.ir.precision.arithmetic import Arithmetic
from graphferry.ir.precision.grids import dequantized
from graphferry.ir.precision.halves import store_halves
from graphferry.ir.precision.layers import Layer, editable, redirect, set_input, smallest
from graphferry.ir.precision.rounding import NIBBLE, TOP, compensated, nearest, nibble_scales, row_scales, usual_moments
from graphferry.ir.precision.scheme import Simulation
from graphferry.ir.progress import tracked
from graphferry.ir.value import Value

BLOCK = 32
_INT4 = np.dtype(ml_dtypes.int4)


class PackedMatrix(NamedTuple):
    levels: Array  # [rows, columns]
    scales: Array  # [rows, blocks]
    bits: int

    def matrix(self) -> Array:
        return (self.levels.reshape(*self.scales.shape, -1) * self.scales[..., None]).reshape(self.levels.shape)


class PackedWeights:
    def __init__(self, graph: Graph, layers: Iterable[Layer], arithmetic: Arithmetic, bits: int) -> None:
        self.graph, self._arithmetic = graph, arithmetic
        self.layers = [layer for layer in layers if not layer.is_rounded_already]
        self._bits = dict.fromkeys(self.layers, bits) | dict.fromkeys(smallest(self.layers, self.layers), 8)
        self._packed = cache(self._pack)

    def applied(self, wide: Collection[Layer]) -> Graph:
        graph, twins = editable(self.graph)
        self.store(twins, wide)
        return graph

    def simulation(self, layer: Layer) -> Simulation:
        uses = [(node, layer.slot) for node in layer.nodes]
        return Simulation(dict.fromkeys(uses, lambda: layer.shaped(self._packed(layer).matrix())))

    def store(self, twins: Mapping[Node, Node], wide: Collection[Layer]) -> None:
        """Round the weights of `twins`, which are the nodes of a copy of the graph. Wide ones get 16 bits."""
        store_halves([twins[node] for layer in wide for node in layer.nodes])
        for layer in tracked("Rounding weights", [x for x in self.layers if x not in wide], lambda x: x.size):
            packed, stored = self._packed(layer), None
            twins[self.graph.sink].graph.metadata["dynamic_range"] = True  # a kernel may round its input as it runs
            weights: dict[Graph, Value] = {}
            for node in (twins[each] for each in layer.nodes):
                with Builder(node.graph) as b:
                    stored = stored or b.constant(_stored_form(layer, packed), name=layer.weight.name)
                    if layer.is_table:
                        rows = _looked_up(b, stored, packed, node.input(1), layer.shape)
                        rows.type, rows.origin = node.output.type, node.output.origin
                        redirect(list(node.output.users), node.output, rows)
                    else:
                        weights[node.graph] = weights.get(node.graph) or self._unpacked(b, layer, stored, packed)
                        set_input(node, layer.slot, weights[node.graph])

    def _pack(self, layer: Layer) -> PackedMatrix:
        matrix = layer.matrix()
        rows, columns = matrix.shape
        if self._bits[layer] == 8 or columns < BLOCK or (layer.is_table and columns % 2):
            bits, bounds, scales = 8, (-TOP, TOP), row_scales(matrix)
        else:
            takes_blocks = layer.is_table or self._is_cast(layer) or (layer.is_product and layer.node.op == "MatMul")
            blocks = matrix.reshape(-1, BLOCK) if takes_blocks and not columns % BLOCK else matrix
            bits, bounds, scales = 4, NIBBLE, nibble_scales(blocks)
        steps = (matrix.reshape(len(scales), -1) / scales[:, None]).reshape(matrix.shape)
        if layer.node.op == "Conv":
            levels = compensated(steps, usual_moments(columns, math.prod(layer.shape[2:]), BLOCK), bounds)
        else:
            levels = nearest(steps, bounds)
        return PackedMatrix(levels, scales.reshape(rows, -1), bits)

    def _is_cast(self, layer: Layer) -> bool:
        """Kernels for packed weights do not find them from within a subgraph."""
        is_read = all(node.graph is self.graph and self._arithmetic.reads_integer_weights(node) for node in layer.nodes)
        return self._arithmetic.folds_casts and not is_read

    def _unpacked(self, b: Builder, layer: Layer, stored: Value, packed: PackedMatrix) -> Value:
        rows, blocks = packed.scales.shape
        if not self._is_cast(layer):
            if blocks == 1:
                return dequantized(b, stored, packed.scales[:, 0], np.zeros(rows, stored.dtype), axis=layer.axis)
            return dequantized(b, stored, np.ascontiguousarray(packed.scales.T), None, axis=0, block_size=BLOCK)
        levels = b.move_axis(b.cast(stored, FLOAT32), layer.axis, 0)
        scaled = b.reshape(levels, [rows, blocks, -1]) * b.cast(_stored_scales(b, packed), FLOAT32)
        return b.move_axis(b.reshape(scaled, b.Shape(levels)), 0, layer.axis)


def _stored_form(layer: Layer, packed: PackedMatrix) -> Array:
    if packed.bits == 8:
        return layer.shaped(packed.levels)
    if not layer.is_table:
        return layer.shaped(packed.levels).astype(_INT4)
    low, high = np.split((packed.levels + 8).astype(UINT8), 2, axis=1)  # runtimes gather only whole bytes
    return np.asarray(low + 16 * high)


def _stored_scales(b: Builder, packed: PackedMatrix) -> Value:
    scales = packed.scales[..., None]
    with np.errstate(over="ignore"):
        halves = scales.astype(FLOAT16)
    return b.constant(halves if np.array_equal(halves, scales) else scales)


def _looked_up(b: Builder, table: Value, packed: PackedMatrix, indices: Value, shape: tuple[int, ...]) -> Value:
    """Only the rows that are read are unpacked."""
    if packed.bits == 8:
        scales = packed.scales.reshape(-1, *[1] * (len(shape) - 1))
        return b.cast(b.Gather(table, indices), FLOAT32) * b.Gather(scales, indices)
    flat, blocks = b.Reshape(indices, [-1]), packed.scales.shape[1]
    both = b.cast(b.Gather(table, flat), FLOAT32)
    high = b.Floor(both * (1 / 16))
    levels = b.Reshape(b.Concat(both - high * 16, high, axis=1) - 8, [0, blocks, packed.levels.shape[1] // blocks])
    rows = levels * b.cast(b.Gather(_stored_scales(b, packed), flat), FLOAT32)
    return b.reshape(rows, [b.Shape(indices), *shape[1:]])
