"""Recovers a dilated convolution or pool from the plain one that TensorFlow puts between SpaceToBatch and back."""

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import keeps_shape, permutation, sole_producer
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.value import Value

DILATION_FUSION = Rules("recover dilation")
_WINDOWED = ("Conv", "MaxPool")
_BETWEEN = (*_WINDOWED, "Add", "Mul", "Squeeze", "Transpose", "Unsqueeze")

Axes = list[int | None]  # for each axis of a value, the axis of SpaceToBatch's output that it is; None for a new one


@DILATION_FUSION.rule("BatchToSpace")
def recover_dilation(b: Builder, node: Node) -> Replacement:
    chain: list[Node] = []
    while link := sole_producer(chain[0].input(0) if chain else node.input(0), *_BETWEEN):
        chain.insert(0, link)
    start = sole_producer(chain[0].input(0), "SpaceToBatch") if chain else None
    blocks = node.input(1).ints()
    if start is None or blocks is None or start.input(1).ints() != blocks:
        return None
    if sum(link.op in _WINDOWED for link in chain) != 1:
        return None
    # What is cropped afterwards need not be padded in the first place.
    y = b.Pad(start.input(0), start.input(2) - node.input(2), None, list(range(1, len(blocks) + 1)))
    axes: Axes = list(range(y.rank))
    rates: dict[int | None, int] = dict(enumerate(blocks, 1))
    for link in chain:
        if link.op in _WINDOWED:
            if not _is_plain(link) or axes[0] != 0 or axes[1] in rates:
                return None
            dilations = [rates.get(axis, 1) for axis in axes[2:]]
            y = b.emit(link.op, [y, *link.inputs[1:]], link.attrs | {"dilations": dilations})[0]
        elif (moved := _axes_after(link, axes, len(blocks))) is not None:
            y, axes = b.repeat(link, [y, *link.inputs[1:]])[0], moved
        else:
            return None
    return y if axes[: len(blocks) + 1] == list(range(len(blocks) + 1)) else None


def _is_plain(node: Node) -> bool:
    attrs = node.attrs
    is_dense = set(attrs.get("strides", ())) | set(attrs.get("dilations", ())) <= {1}
    return (
        is_dense
        and attrs["auto_pad"] in ("NOTSET", "VALID")
        and not any(attrs.get("pads", ()))
        and len(node.outputs) == 1
    )


def _axes_after(node: Node, axes: Axes, count: int) -> Axes | None:
    """None if the node depends on how the blocks lie, on the batch axis or the `count` after it."""
    if node.op == "Transpose":
        return [axes[axis] for axis in permutation(node)]
    other = node.optional_input(1)
    if other is None or other.tensor is None:
        return None
    if node.op in ("Add", "Mul"):
        varying = [axis for axis, size in zip(axes[::-1], other.tensor.shape[::-1], strict=False) if size != 1]
        return axes if keeps_shape(node, node.input(0)) and _are_inert(varying, count) else None
    return _resized(node, axes, other, count)


def _resized(node: Node, axes: Axes, chosen: Value, count: int) -> Axes | None:
    named = {axis % max(len(axes), node.output.rank) for axis in chosen.ints() or ()}
    if node.op == "Squeeze":
        kept = [axis for at, axis in enumerate(axes) if at not in named]
        return kept if named and _are_inert([axes[at] for at in named], count) else None
    old = iter(axes)
    return [None if at in named else next(old) for at in range(node.output.rank)]


def _are_inert(axes: Axes, count: int) -> bool:
    return all(axis is None or axis > count for axis in axes)
