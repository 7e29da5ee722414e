"""Fourier transforms and windows. A last axis of 1 holds a real number, and one of 2 a complex one."""

import math
from collections.abc import Sequence

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import FLOAT32, FLOAT64, INT64, Array
from graphferry.ir.errors import ShapeMismatch
from graphferry.ir.registry import decomposition, infer, kernel
from graphferry.ir.types import TensorType, axis_in
from graphferry.ir.value import Value


def _signal_axis(axis: int, rank: int) -> int:
    if axis_in(axis, rank) == rank - 1:
        raise ShapeMismatch("DFT cannot run along the last axis, which holds the parts of each number")
    return axis % rank


def _scalar(b: Builder, x: Value, dtype: dtypes.DType = INT64) -> Value:
    return b.cast(x if x.maybe_shape == () else b.reshape(x, []), dtype)


@infer("DFT")
def dft_type(
    x: Value, length: Value | None = None, axis: Value | None = None, *, inverse: int, onesided: int
) -> TensorType:
    parts = 1 if inverse and onesided else 2
    axes = [-2] if axis is None else axis.ints()
    if axes is None:
        return x.typed([*(x.shape[:-1] if length is None and not onesided else [None] * (x.rank - 1)), parts])
    at = _signal_axis(axes[0], x.rank)
    size: Dim | None = 2 * (x.shape[at] - 1) if parts == 1 else x.shape[at]
    if length is not None:
        size = (length.sizes() or [None])[0]
    if size is not None and onesided and not inverse:
        size = size // 2 + 1
    return x.typed([*x.shape[:at], size, *x.shape[at + 1 : -1], parts])


@kernel("DFT", widens=True)
def dft(x: Array, length: Array | None = None, axis: Array | None = None, *, inverse: int, onesided: int) -> Array:
    at, count = _signal_axis(-2 if axis is None else axis.item(), x.ndim), None if length is None else length.item()
    if x.shape[-1] not in (1, 2):
        raise ValueError(f"the last axis must hold 1 or 2 parts of a number, not {x.shape[-1]}")
    signal = (np.ascontiguousarray(x).view(np.result_type(x, 1j)) if x.shape[-1] == 2 else x)[..., 0]
    if inverse and onesided:
        return np.fft.irfft(signal, count, at)[..., None]
    spectrum = (np.fft.ifft if inverse else np.fft.fft)(signal, count, at)
    if onesided:
        spectrum = spectrum.take(np.arange(spectrum.shape[at] // 2 + 1), at)
    return np.stack([spectrum.real, spectrum.imag], -1)


@decomposition("DFT")
def dft_by_matrices(
    b: Builder, x: Value, length: Value | None = None, axis: Value | None = None, *, inverse: int, onesided: int
) -> Value:
    at = _signal_axis(-2 if axis is None else axis.require_constant("the axis of DFT").item(), x.rank)
    size, is_to_real = b.dim(x, at), inverse and onesided
    count = _scalar(b, length) if length is not None else 2 * (size - 1) if is_to_real else size
    read = b.Min(size, count / 2 + 1 if is_to_real else count)
    sources, targets = b.Unsqueeze(b.arange(read), [1]), b.arange(count / 2 + 1 if onesided and not inverse else count)
    dtype = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    # Whole turns are taken off in integers, which keeps long transforms accurate.
    turns = b.cast(b.Mod(sources * targets, count), dtype) / b.cast(count, dtype)
    angles = (turns - b.Round(turns)) * (math.tau if inverse else -math.tau)
    cos, sin = b.Cos(angles), b.Sin(angles)
    if is_to_real:  # each bin stands for its mirror image too, but for the two that are their own
        copies = b.cast(b.Mod(2 * sources, count) > 0, dtype) + 1
        cos, sin = cos * copies, sin * copies
    signal = b.move_axis(b.narrow(b.cast(x, dtype), at, 0, read), at, -2)
    if x.shape[-1] == 1:
        real = b.Gather(signal, 0, axis=-1)
        parts = [real @ cos, real @ sin]
    else:
        pairs = signal if x.shape[-1] == 2 else b.Pad(signal, [0, 2 - b.dim(x, -1)], None, [-1])
        real, imaginary = b.Gather(pairs, 0, axis=-1), b.Gather(pairs, 1, axis=-1)
        parts = [real @ cos - imaginary @ sin, real @ sin + imaginary @ cos]
    result = b.move_axis(b.stack(parts[:1] if is_to_real else parts, -1), -2, at)
    return b.cast(result / b.cast(count, dtype) if inverse else result, x.dtype)


@decomposition("STFT")
def stft(
    b: Builder, signal: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int
) -> Value:
    if signal.maybe_shape is not None and signal.rank == 2:  # exporters leave out the axis of parts
        signal = b.Unsqueeze(signal, [2])
    total, step = b.dim(signal, 1), _scalar(b, step)
    length = b.dim(window, 0) if window is not None else total if length is None else _scalar(b, length)
    starts = b.arange(b.floor_divide(total - length, step) + 1) * step
    frames = b.Gather(signal, b.Unsqueeze(starts, [1]) + b.arange(length), axis=1)
    return b.DFT(frames if window is None else frames * b.Unsqueeze(window, [1]), onesided=onesided)


def _cosine_window(b: Builder, size: Value, coefficients: Sequence[float], periodic: int, dtype: int) -> Value:
    count = _scalar(b, size)
    angles = b.cast(b.arange(count), FLOAT64) * math.tau / b.cast(count if periodic else count - 1, FLOAT64)
    first, *rest = (b.Cos(angles * order) * factor for order, factor in enumerate(coefficients[1:], 1))
    return b.cast(sum(rest, first + coefficients[0]), dtypes.from_onnx(dtype))


@decomposition("HannWindow")
def hann_window(b: Builder, size: Value, *, periodic: int, output_datatype: int) -> Value:
    return _cosine_window(b, size, [0.5, -0.5], periodic, output_datatype)


@decomposition("HammingWindow")
def hamming_window(b: Builder, size: Value, *, alpha: float, beta: float, periodic: int, output_datatype: int) -> Value:
    return _cosine_window(b, size, [alpha, -beta], periodic, output_datatype)


@decomposition("BlackmanWindow")
def blackman_window(b: Builder, size: Value, *, periodic: int, output_datatype: int) -> Value:
    return _cosine_window(b, size, [0.42, -0.5, 0.08], periodic, output_datatype)


@decomposition("MelWeightMatrix")
def mel_weight_matrix(
    b: Builder, bands: Value, length: Value, rate: Value, lowest: Value, highest: Value, *, output_datatype: int
) -> Value:
    """A triangle for each band, with its corners on whole bins."""
    corners, length = _scalar(b, bands) + 2, _scalar(b, length)
    low, high = (b.Log(_scalar(b, hertz, FLOAT64) / 700 + 1) for hertz in (lowest, highest))  # mels, but for a factor
    mels = low + b.cast(b.arange(corners), FLOAT64) * ((high - low) / b.cast(corners, FLOAT64))
    edges = b.Floor(b.cast(length + 1, FLOAT64) * ((b.Exp(mels) - 1) * 700) / _scalar(b, rate, FLOAT64))
    bands_from = b.arange(corners - 2)
    left, peak, right = (b.Gather(edges, bands_from + offset) for offset in range(3))
    bins = b.Unsqueeze(b.cast(b.arange(length / 2 + 1), FLOAT64), [1])
    slopes = b.Where(bins < peak, (bins - left) / b.Max(peak - left, 1), (right - bins) / b.Max(right - peak, 1))
    return b.cast(b.Where(b.Equal(bins, peak), 1, b.Max(slopes, 0)), dtypes.from_onnx(output_datatype))
