"""How a transpose of its first input passes through each op that names axes.

A rule is given the node, the value before the transpose and the permutation. Axis `a` of the node's input is
axis `perm[a]` of that value.
"""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Node
from graphferry.ir.ops.arrays.shapes import count_of
from graphferry.ir.ops.math.reductions import REDUCTIONS, reduced_axes
from graphferry.ir.passes.rewriter import Replacement
from graphferry.ir.value import Value

AxisRule = Callable[[Builder, Node, Value, list[int]], Replacement]
F = TypeVar("F", bound=AxisRule)
MOVES_AXES: dict[str, AxisRule] = {}


def moves_axes(*ops: str) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        MOVES_AXES.update(dict.fromkeys(ops, function))
        return function

    return decorate


def inverse(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def _restored(b: Builder, y: Value, perm: Sequence[int], removed: Collection[int] = ()) -> Value:
    """Transpose by `perm`, less the axes of the untransposed value that the op removed."""
    kept = [axis for axis in perm if axis not in removed]
    return y if kept == sorted(kept) else b.Transpose(y, perm=inverse(inverse(kept)))


def _moved(axes: Value | None, perm: Sequence[int]) -> list[int] | None:
    chosen = None if axes is None else axes.ints()
    return None if chosen is None else [perm[axis] for axis in chosen]


@moves_axes("Shape")
def through_shape(b: Builder, node: Node, x: Value, perm: list[int]) -> Replacement:
    axes = perm[node.attrs["start"] : node.attrs.get("end")]
    return b.Shape(x, start=axes[0], end=axes[0] + 1) if len(axes) == 1 else b.Gather(b.Shape(x), axes)


@moves_axes("Size")
def through_size(b: Builder, node: Node, x: Value, perm: list[int]) -> Replacement:
    return b.Size(x)


@moves_axes(*REDUCTIONS)
def through_reduction(b: Builder, node: Node, x: Value, perm: list[int]) -> Replacement:
    reduced = reduced_axes(node.input(0), node.optional_input(1), node.attrs["noop_with_empty_axes"])
    if not reduced:
        return None
    axes = sorted(perm[axis] for axis in reduced)
    return _restored(b, b.repeat(node, [x, b.constant(axes)])[0], perm, () if node.attrs["keepdims"] else axes)


@moves_axes("ArgMax", "ArgMin")
def through_arg(b: Builder, node: Node, x: Value, perm: list[int]) -> Replacement:
    axis = perm[node.attrs["axis"]]
    y = b.emit(node.op, [x], node.attrs | {"axis": axis})[0]
    return _restored(b, y, perm, () if node.attrs["keepdims"] else [axis])


@moves_axes("Split", "QuantizeLinear", "DequantizeLinear")
def through_op_with_axis(b: Builder, node: Node, x: Value, perm: list[int]) -> Replacement:
    is_per_tensor = node.op != "Split" and node.input(1).shape in ((), (1,))
    if node.attrs.get("block_size"):
        return None
    attrs = node.attrs if is_per_tensor else node.attrs | {"axis": perm[node.attrs["axis"]]}
    if sum(bool(output.users) for output in node.outputs) > 1 and not _all_reach_transposes(node):
        return None  # one transpose would become many
    return [_restored(b, y, perm) for y in b.emit(node.op, [x, *node.inputs[1:]], attrs, len(node.outputs))]


def _all_reach_transposes(node: Node) -> bool:
    """A split of images is usually followed by convolutions or a concatenation, which absorb the transposes."""
    return node.output.rank >= 4 or all(y.op == "Transpose" for output in node.outputs for y in output.users)


@moves_axes("Slice")
def through_slice(b: Builder, node: Node, x: Value, perm: list[int]) -> Replacement:
    given, count = node.optional_input(3), count_of(node.input(1))
    axes = _moved(given, perm) if given is not None else None if count is None else perm[:count]
    if axes is None:
        return None
    return _restored(b, b.Slice(x, node.input(1), node.input(2), axes, node.optional_input(4)), perm)


@moves_axes("Pad")
def through_pad(b: Builder, node: Node, x: Value, perm: list[int]) -> Replacement:
    pads, fill, given = node.input(1), node.optional_input(2), node.optional_input(3)
    if given is None:
        order = [half + axis for half in (0, len(perm)) for axis in inverse(perm)]
        return _restored(b, b.Pad(x, b.Gather(pads, order), fill, **node.attrs), perm)
    axes = _moved(given, perm)
    return None if axes is None else _restored(b, b.Pad(x, pads, fill, axes, **node.attrs), perm)


@moves_axes("Tile")
def through_tile(b: Builder, node: Node, x: Value, perm: list[int]) -> Replacement:
    return _restored(b, b.Tile(x, b.Gather(node.input(1), inverse(perm))), perm)


@moves_axes("Gather")
def through_gather(b: Builder, node: Node, x: Value, perm: list[int]) -> Replacement:
    indices, axis = node.input(1), perm[node.attrs["axis"]]
    if indices.rank > 1 or (indices.rank == 0 and node.input(0).only_user is None):
        return None  # an unrolled sequence takes every step of one transpose
    return _restored(b, b.Gather(x, indices, axis=axis), perm, () if indices.rank else [axis])


@moves_axes("Squeeze")
def through_squeeze(b: Builder, node: Node, x: Value, perm: list[int]) -> Replacement:
    axes = _moved(node.optional_input(1), perm)
    return _restored(b, b.Squeeze(x, axes), perm, axes) if axes else None


@moves_axes("Unsqueeze")
def through_unsqueeze(b: Builder, node: Node, x: Value, perm: list[int]) -> Replacement:
    chosen = node.input(1).ints()
    if chosen is None or len(chosen) != 1:
        return None
    axis = chosen[0] % node.output.rank
    # Put the new axis where a transpose that follows wants it, so that the two cancel.
    user = node.output.only_user
    wanted = user.attrs.get("perm") if user is not None and user.op == "Transpose" else None
    position = list(wanted).index(axis) if wanted else axis
    widened = [each + (each >= position) for each in perm]
    widened.insert(axis, position)
    return _restored(b, b.Unsqueeze(x, [position]), widened)
