"""Boxes that are valid, and that overlap by every degree."""

from collections.abc import Callable

import numpy as np

from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import Array
from graphferry.ir.graph import Node


def boxes_for(user: Node, shape: tuple[int, ...], rng: np.random.Generator, size_of: Callable[[Dim], int]) -> Array:
    """`user` suppresses boxes, or pools an image over them. `shape` ends in 4."""
    count = int(np.prod(shape[:-1]))
    sides = rng.uniform(0.1, 0.3, (count, 2)) * min(1, 10 / max(count, 1) ** 0.5)
    centres = rng.uniform(0.2, 0.8, (count, 2))
    # Every second box is the one before it, moved along one axis by a part of its side.
    pairs, overlaps = count // 2, rng.permutation(np.linspace(0.03, 0.97, count // 2)) + rng.normal(0, 1e-3, count // 2)
    sides[1::2], centres[1::2] = sides[: 2 * pairs : 2], centres[: 2 * pairs : 2]
    centres[1::2, 0] += sides[1::2, 0] * (1 - overlaps) / (1 + overlaps)
    if user.attrs.get("center_point_box"):
        return np.concatenate([centres, sides], 1).reshape(shape)
    corners = np.concatenate([centres - sides / 2, centres + sides / 2], 1)
    if user.op == "RoiAlign" and (image := user.input(0).maybe_shape):
        corners *= np.tile([size_of(image[3]), size_of(image[2])], 2) / user.attrs["spatial_scale"]
    return corners.reshape(shape)
