"""ONNX has no complex numbers, so they cross its boundary with a last axis of 2."""

import numpy as np

from graphferry.ir.dtypes import Array


def to_pairs(array: Array) -> Array:
    return np.stack([array.real, array.imag], -1)


def from_pairs(pairs: Array) -> Array:
    return np.ascontiguousarray(pairs).view(f"c{2 * pairs.itemsize}")[..., 0]
