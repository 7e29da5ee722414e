"""Rescales the channels of activations, so that each uses more of the one range that they must share.

The layer before a tensor divides each channel by a factor, and the layer after it multiplies it back.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, Array
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import permutation, scalar_of
from graphferry.ir.precision.calibration import Calibration
from graphferry.ir.precision.layers import Layer, channel_axis, redirect, set_input
from graphferry.ir.precision.placement import Kernel, is_clamp, is_float32
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

Channels = tuple[Value, int]  # a tensor, and its axis of channels

# How much of the imbalance goes. A dense layer's weights take it on, and unseen data needs room.
_STRENGTH_BEFORE_DENSE, _STRENGTH = 0.75, 0.85
_WEAKEST = 1 / 256  # a channel that stays below this share of the range may just have been idle
# The most that may remain of the noise, if it takes a further op; and if that op parts two integer kernels.
_WORTH_AN_OP, _WORTH_A_KERNEL = 0.5, 0.2


class Chain:
    """Tensors that must be rescaled alike, as the ops between them pass a factor on."""

    def __init__(self, first: Channels, layers: Mapping[Node, Layer], kernels: Mapping[Node, Kernel]) -> None:
        self.axes = dict([first])
        self._layers, self._kernels = layers, kernels
        self._inner: dict[Node, list[Channels]] = {}
        queue = [first]
        for x, axis in queue:
            for node in filter(None, (x.producer, *x.users)):
                links = None if node in self._inner else _links(node, x, axis, kernels)
                if links and all(self.axes.get(y, at) == at for y, at in links):
                    self._inner[node] = links
                    queue += [link for link in links if link[0] not in self.axes]
                    self.axes.update(links)

    def _is_absorbed(self, node: Node | None, x: Value) -> bool:
        """Whether `node` is a layer that gives or takes `x`, and can scale its channels."""
        is_end = node in self._layers and node is not None and (x is node.output or node.inputs.count(x) == 1)
        return is_end and node is not None and channel_axis(node, x) == self.axes[x]

    def _is_inside(self, node: Node | None, x: Value) -> bool:
        return node in self._inner and node is not None and (x, self.axes[x]) in self._inner[node]

    def _strangers(self, x: Value) -> list[Node]:
        """The users that need `x` as it was."""
        inside = (user for user in x.users if self._is_inside(user, x) or self._is_absorbed(user, x))
        return [user for user in x.users.keys() - set(inside) if not has_trait(user.op, Trait.IGNORES_ELEMENTS)]

    def _is_given(self, x: Value) -> bool:
        """Whether `x` will come rescaled."""
        return self._is_inside(x.producer, x) or self._is_absorbed(x.producer, x)

    def equalise(self, calibration: Calibration, *, may_add_ops: bool) -> None:
        """Change the graph, and `calibration` with it."""
        neighbours = [node for x in self.axes for node in (x.producer, *x.users) if node is not None]
        factors = self._factors(calibration)
        if factors is None or any(node.op in ("QuantizeLinear", "DequantizeLinear") for node in neighbours):
            return
        strangers = {x: self._strangers(x) for x in self.axes}
        beyond = [node for x in self.axes for node in (strangers[x] if self._is_given(x) else [x.producer])]
        worth = _WORTH_A_KERNEL if any(node in self._kernels for node in beyond) else _WORTH_AN_OP
        if beyond and not (may_add_ops and np.square(factors).mean() <= worth):
            return
        for node, links in self._inner.items():
            for slot in _addends(node):
                _scale_input(node, slot, 1 / _along(factors, *links[-1]))
        for x, axis in self.axes.items():
            for node in [each for each in (x.producer, *x.users) if each and self._is_absorbed(each, x)]:
                _absorb(self._layers[node], x, factors, calibration)
            self._rescale(x, _along(factors, x, axis), strangers[x], calibration)

    def _factors(self, calibration: Calibration) -> Array | None:
        """At most 1, and 1 for a channel that reaches a clamp: that then acts as it did."""
        spreads = [calibration.spreads[x] for x in self.axes if x in calibration.spreads]
        if not (spreads := [spread for spread in spreads if spread.peak]):
            return None
        spans = [max(spread.high.max(), 0) - min(spread.low.min(), 0) for spread in spreads]
        shares = [
            np.maximum(x.high / max(x.high.max(), span / 16), -x.low / max(-x.low.min(), span / 16))
            for x, span in zip(spreads, spans, strict=True)
        ]
        share = np.max(shares, axis=0)
        readers = [self._layers[node] for x in self.axes for node in x.users if self._is_absorbed(node, x)]
        is_dense = any(layer.groups < len(share) for layer in readers)
        share = np.where(share > 0, np.maximum(share, _WEAKEST), 1)
        return np.asarray(share ** (_STRENGTH_BEFORE_DENSE if is_dense else _STRENGTH), FLOAT32)

    def _rescale(self, x: Value, factors: Array, strangers: list[Node], calibration: Calibration) -> None:
        assert x.graph is not None
        b, others, is_given = Builder(x.graph), [user for user in x.users if user not in strangers], self._is_given(x)
        b.origin = x.producer and x.producer.origin
        old, new = None, x
        if not is_given:
            old, new = x, b.Mul(x, 1 / factors)
            redirect(others, x, new)
        elif strangers:
            old = b.Mul(x, factors)
            old.origin = x.origin
            redirect(strangers, x, old)
        new.origin = None  # it no longer equals a tensor of the source
        if (spread := calibration.spreads.get(x)) is not None:
            calibration.spreads.update({old or x: spread} | {new: spread.divided(factors.ravel())})


def find_chains(layers: Iterable[Layer], kernels: Mapping[Node, Kernel]) -> list[Chain]:
    """One for the input and the result of each of `layers` that runs on integers, less those that are the same."""
    by_node = {x.node: x for x in layers if x.is_product and len(x.nodes) == 1 and not x.is_rounded_already}
    by_node = {node: x for node, x in by_node.items() if node.input(0).maybe_shape and _has_own_constants(node)}
    chains: list[Chain] = []
    taken: set[Value] = set()
    for node in (each for each in by_node if each in kernels):
        for x in (node.input(0), *kernels[node].results):
            axis = channel_axis(node, x)
            if x not in taken and x.maybe_shape and isinstance(x.shape[axis], int) and x.shape[axis] != 1:
                chain = Chain((x, axis), by_node, kernels)
                if taken.isdisjoint(chain.axes):
                    chains.append(chain)
                    taken.update(chain.axes)
    return chains


def _has_own_constants(node: Node) -> bool:
    bias = node.optional_input(2)
    return node.input(1).only_user is node and (bias is None or (bias.is_literal and bias.rank == 1))


def _links(node: Node, x: Value, axis: int, kernels: Mapping[Node, Kernel]) -> list[Channels] | None:
    """The inputs and the result of `node` that a factor on the channels of `x` passes between; the result last."""
    if len(node.outputs) != 1 or node.subgraphs or not node.inputs or node.op == "Return":
        return None
    y, first = node.output, node.input(0)
    if not is_float32(y) or any(each.maybe_shape is None for each in (y, *filter(None, node.inputs))):
        return None
    if node.op in ("Add", "Sub", "Mul", "Div"):
        return _arithmetic_links(node, x, y.rank - x.rank + axis, node in kernels)
    if node.op == "Clip" and not any(y in kernel.results for kernel in kernels.values()):
        return None  # only a calibrated result shows which channels reach the bound
    if x is not first and x is not y:
        return None
    if x is y:
        axes = (at for at in range(first.rank) if _axis_after(node, at) == axis)
        return next(([(first, at), (y, axis)] for at in axes), None)
    after = _axis_after(node, axis)
    return None if after is None else [(x, axis), (y, after)]


def _arithmetic_links(node: Node, x: Value, axis: int, is_integer: bool) -> list[Channels] | None:
    y = node.output
    varying = [each for each in map(node.input, (0, 1)) if not each.is_literal]
    if node.op in ("Mul", "Div"):  # one operand carries the factor: not a gate, which is smaller or comes later
        carriers = varying if node.op == "Mul" else [each for each in varying[:1] if each is node.input(0)]
        carriers = [each for each in carriers if each.shape == y.shape and node.inputs.count(each) == 1]
        varying = sorted(carriers, key=lambda each: bool(each.producer and each.producer.inputs[0] in carriers))[:1]
    elif len(varying) == 2 and not is_integer:
        return None
    if any(_would_grow(node.input(slot), axis - y.rank) for slot in _addends(node)):
        return None
    links = [(each, axis - y.rank + each.rank) for each in (*varying, y)]
    is_full = all(at >= 0 and each.shape[at] == y.shape[axis] and each.tensor is None for each, at in links)
    return links if varying and is_full and (x is y or x in varying) else None


def _would_grow(addend: Value, axis: int) -> bool:
    """Whether it varies along other axes than the channels', which `axis` counts from the end, and not along that."""
    return any(size != 1 for size in addend.shape) and (addend.rank < -axis or addend.shape[axis] == 1)


def _axis_after(node: Node, axis: int) -> int | None:
    """Where an axis of the first input is in the result, if a factor for each of its elements passes through."""
    x, y = node.input(0), node.output
    if node.op == "Transpose":
        return permutation(node).index(axis)
    if has_trait(node.op, Trait.RESHAPES):
        tails = [(y.shape[at], dims.product(y.shape[at + 1 :])) for at in range(y.rank)]
        tail = (x.shape[axis], dims.product(x.shape[axis + 1 :]))
        return tails.index(tail) if tail in tails else None
    if not _is_homogeneous(node) or x.rank != y.rank or x.shape[axis] != y.shape[axis]:
        return None
    return axis if axis == 1 or "kernel_shape" not in node.attrs else None


def _is_homogeneous(node: Node) -> bool:
    if node.op == "Pad":
        is_growing = min(node.input(1).ints() or [-1]) >= 0
        return is_growing and (node.optional_input(2) is None or scalar_of(node.input(2)) == 0)
    return has_trait(node.op, Trait.HOMOGENEOUS) or (is_clamp(node) and not scalar_of(node.optional_input(1)))


def _addends(node: Node) -> Iterator[int]:
    return (slot for slot in range(2) if node.op in ("Add", "Sub") and node.input(slot).is_literal)


def _along(factors: Array, x: Value, axis: int) -> Array:
    return factors.reshape(-1, *[1] * (x.rank - 1 - axis))


def _scale_input(node: Node, slot: int, factors: Array) -> None:
    old = node.input(slot)
    set_input(node, slot, Builder(node.graph).constant(old.require_constant("a weight") * factors, name=old.name))


def _absorb(layer: Layer, x: Value, factors: Array, calibration: Calibration) -> None:
    node, rank = layer.node, len(layer.shape)
    if x is node.output:
        _scale_input(node, 1, _along(1 / factors, layer.weight, layer.axis))
        if node.optional_input(2):
            _scale_input(node, 2, 1 / factors)
        return
    if node.op == "Conv":
        by_filter = np.repeat(factors.reshape(layer.groups, -1), layer.shape[0] // layer.groups, axis=0)
        _scale_input(node, 1, by_filter.reshape(*by_filter.shape, *[1] * (rank - 2)))
    else:
        _scale_input(node, 1, _along(factors, layer.weight, 1 - layer.axis))
    if layer in calibration.moments:
        calibration.moments[layer] = calibration.moments[layer].divided(factors)
