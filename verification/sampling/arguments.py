"""Valid values for an input that is an op's argument, and not its data."""

from collections.abc import Callable

import numpy as np

from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import Array
from graphferry.ir.graph import Node

OPERANDS = {"Pad": (1,), "Reshape": (1,), "Resize": (1, 2, 3), "Slice": (1, 2, 3, 4), "Split": (1,)}


def argument_for(
    node: Node, index: int, shape: tuple[int, ...], rng: np.random.Generator, size_of: Callable[[Dim], int]
) -> Array | None:
    """For that operand of `node`, if the shapes tell what suits."""
    sizes = np.array([size_of(dim) for dim in node.input(0).maybe_shape or ()], int)
    if not sizes.size or len(shape) != 1 or not shape[0]:
        return None
    if node.op == "Reshape":
        kept = rng.permutation(sizes)
        return np.array([*kept[: shape[0] - 1], kept[shape[0] - 1 :].prod(), *[1] * shape[0]][: shape[0]])
    if node.op == "Slice":
        return _slice_argument(index, shape[0], sizes, rng)
    if node.op == "Split":
        return rng.multinomial(sizes[node.attrs["axis"]], np.full(shape, 1 / shape[0]))
    if node.op == "Pad":  # a reflection needs more elements than it adds
        return rng.integers(0, np.tile(sizes, 2).clip(1, 4)) if shape == (2 * sizes.size,) else None
    axes = np.array(node.attrs.get("axes") or range(sizes.size)) % sizes.size
    is_spatial = axes >= sizes.size - 2  # runtimes resize neither the batch nor the channels
    if shape != (axes.size * (2 if index == 1 else 1),):
        return None
    if index == 1:
        margins = rng.uniform(-0.1, 0.4, (2, axes.size)) * is_spatial
        return np.concatenate([margins[0], 1 - margins[1]])
    scales = np.where(is_spatial, rng.uniform(1.6, 2.6, shape), 1)
    return scales if index == 2 else np.ceil(scales * sizes[axes])


def _slice_argument(index: int, count: int, sizes: Array, rng: np.random.Generator) -> Array:
    """Starts, ends, axes or steps that leave something. Some count from the end."""
    shortest, is_from_end = max(sizes.min(), 1), rng.random(count) < 0.3
    if index == 1:
        return rng.integers(0, (shortest + 1) // 2, count)
    if index == 2:
        return np.where(
            is_from_end & (shortest > 2), -1, rng.integers((shortest + 1) // 2, sizes.max(initial=1) + 2, count)
        )
    return (
        np.resize(rng.permutation(sizes.size), count) - sizes.size * is_from_end
        if index == 3
        else rng.integers(1, 3, count)
    )
