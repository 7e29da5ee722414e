"""Rounds a matrix of weights to integers, a scale for each row or block."""

import numpy as np

from graphferry.ir.dtypes import FLOAT16, FLOAT32, INT8, Array

TOP = 127
NIBBLE = (-8, 7)
_PAIR_LIMIT = 128  # 255 times this is the most that fits 16 bits
_NIBBLE_DIVISORS = (7, 7.5, 8, 8.5, 9.25, 10)
_CACHED_ELEMENTS = 1 << 16


def row_scales(matrix: Array, taps: int | None = None) -> Array:
    """With `taps`, the rows are for a kernel that adds neighbouring products in 16 bits: see `_pairs`."""
    peaks = np.maximum(matrix.max(1), -matrix.min(1))
    if taps is not None and matrix.shape[1] > 1:
        sums = np.add(*_pairs(_by_tap(matrix, taps)))
        peaks = np.maximum(peaks, np.maximum(sums.max(1), -sums.min(1)))
    return np.where(peaks > 1e-30, peaks, peaks.max() if peaks.max() > 1e-30 else 1).astype(FLOAT32) / TOP


def nearest(steps: Array, bounds: tuple[int, int] = (-TOP, TOP)) -> Array:
    return np.rint(steps).clip(*bounds).astype(INT8)


def _by_tap(matrix: Array, taps: int) -> Array:
    """The columns in the order in which kernels with channels last meet them."""
    return matrix.reshape(len(matrix), -1, taps).swapaxes(1, 2).reshape(matrix.shape)


def _pairs(matrix: Array) -> tuple[Array, Array]:
    """x86 without VNNI multiplies bytes two by two, and their sum saturates.

    The usual cure is 7 bits for all. But it is rare for two large weights to meet, so bounding their sum costs less.
    """
    return matrix[:, :-1:2], matrix[:, 1::2]


def within_pair_limit(levels: Array, taps: int) -> Array:
    """`row_scales` leaves room, but rounding may have used a little more."""
    ordered = _by_tap(levels, taps).astype(np.int16)
    first, second = _pairs(ordered)
    sums = first + second
    first -= sums - sums.clip(-_PAIR_LIMIT, _PAIR_LIMIT)
    return ordered.astype(INT8).reshape(len(levels), taps, -1).swapaxes(1, 2).reshape(levels.shape)


def compensated(steps: Array, moments: Array, bounds: tuple[int, int] = (-TOP, TOP)) -> Array:
    """Rounds column by column, so that later columns make up for the error of earlier ones on correlated inputs.

    `moments` is `[groups, blocks, width, width]`: the inputs' second moments, within blocks of columns.
    This is Babai's nearest plane, as in GPTQ.
    """
    groups, blocks, width, _ = moments.shape
    rows, columns = steps.shape
    padded = np.pad(steps, [(0, 0), (0, blocks * width - columns)]) if blocks * width > columns else steps
    stacked = padded.reshape(groups, -1, blocks, width).transpose(0, 2, 3, 1).reshape(groups * blocks, width, -1)
    moments = moments.reshape(-1, width, width)
    each = np.arange(len(moments))[:, None]
    order = np.argsort(np.diagonal(moments, axis1=1, axis2=2))  # the strongest inputs are rounded first, from the end
    factor = np.linalg.cholesky(moments[each[..., None], order[..., None], order[:, None]])
    feedback = (factor / np.diagonal(factor, axis1=1, axis2=2)[:, None]).swapaxes(1, 2).astype(FLOAT32, order="C")
    errors = stacked[each, order]
    levels = np.empty(errors.shape, INT8)
    for at in reversed(range(width)):
        wanted = errors[:, at] + (feedback[:, at, None, at + 1 :] @ errors[:, at + 1 :])[:, 0]
        levels[:, at] = np.rint(wanted, out=wanted).clip(*bounds, out=wanted)
        errors[:, at] -= wanted
    levels[each, order] = levels.copy()
    return levels.reshape(groups, blocks, width, -1).transpose(0, 3, 1, 2).reshape(rows, -1)[:, :columns]


def usual_moments(columns: int, taps: int, width: int) -> Array:
    """For `compensated`, without data: a filter's inputs have a mean, and neighbouring pixels are alike."""
    channels = np.arange(-(-columns // width) * width).reshape(1, -1, width) // taps
    is_real = channels < columns // taps
    shared = 0.5 + 2 * (channels[..., None] == channels[..., None, :]) * (taps > 1)
    return np.asarray(np.eye(width) + shared * (is_real[..., None] & is_real[..., None, :]))


def nibble_scales(blocks: Array) -> Array:
    """For levels from -8 to 7: each row's scale of least error, which float16 holds exactly."""
    step = _CACHED_ELEMENTS // blocks.shape[1] + 1
    return np.concatenate([_best_scales(blocks[at : at + step]) for at in range(0, len(blocks), step)])


def _best_scales(blocks: Array) -> Array:
    peaks = np.abs(blocks).max(1)
    exact = np.where(peaks > 1e-30, peaks, 1) / np.array(_NIBBLE_DIVISORS, FLOAT32)[:, None]
    limits = np.finfo(FLOAT16)
    is_half = (exact > limits.smallest_normal) & (exact < limits.max)
    scales = np.where(is_half, exact.clip(0, limits.max).astype(FLOAT16), exact)
    misses = (np.rint(blocks / each[:, None]).clip(*NIBBLE) * each[:, None] - blocks for each in scales)
    best = np.argmin([np.einsum("ij,ij->i", miss, miss) for miss in misses], axis=0)
    return np.asarray(scales[best, np.arange(len(blocks))], FLOAT32)
