"""Complex numbers, Fourier transforms, and the features of audio."""

import math
from collections.abc import Sequence

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, INT64, is_complex
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.math.complex_numbers import as_pairs, from_pairs
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import scalar
from graphferry.mappings.from_tf.math.elementwise import conjugate
from graphferry.mappings.from_tf.registry import from_tf

_RANKS = {"": 1, "2D": 2, "3D": 3}
_KINDS = ("FFT", "IFFT", "RFFT", "IRFFT")
_QUIETEST_BAND = 1e-12


@from_tf("Complex", "Real", "Imag", "ComplexAbs")
def same_name(b: Builder, *inputs: Value, op: str) -> Value:
    return b.emit(op, inputs)[0]


@from_tf("Conj")
def conj(b: Builder, x: Value) -> Value:
    return conjugate(b, x)


@from_tf("Angle")
def angle(b: Builder, x: Value) -> Value:
    return b.Atan2(b.Imag(x), b.Real(x))


@from_tf(*(kind + rank for kind in _KINDS for rank in _RANKS))
def transform(b: Builder, x: Value, lengths: Value | None = None, *, op: str) -> Value:
    rank = _RANKS[op.partition("FFT")[2]]
    return _fourier(b, x, _each(b, b.Shape(x, start=-rank) if lengths is None else lengths, rank), op)


@from_tf(*(f"{kind}ND" for kind in _KINDS), limits="the number of axes must be known")
def transform_any_rank(b: Builder, x: Value, lengths: Value, axes: Value, *, op: str) -> Value:
    """TensorFlow takes no other axes than the last ones, in order."""
    shape = axes.static_shape or lengths.static_shape
    if shape is None:
        raise Unsupported(f"the number of axes of {op} must be known")
    return _fourier(b, x, _each(b, lengths, shape[0]), op)


def _each(b: Builder, lengths: Value, count: int) -> list[Value]:
    return [b.Gather(b.cast(lengths, INT64), index) for index in range(count)]


def _fourier(b: Builder, x: Value, lengths: Sequence[Value], op: str) -> Value:
    """One axis at a time. The real side of a transform is at its last axis."""
    is_inverse, is_real = op.startswith("I"), "RFFT" in op
    steps = list(enumerate(lengths, -1 - len(lengths)))
    pairs = b.Unsqueeze(x, [0, -1]) if not is_complex(x.dtype) else b.Unsqueeze(as_pairs(b, x), [0])
    for axis, length in steps if is_inverse else reversed(steps):
        pairs = _along(b, pairs, axis, length, is_inverse, is_real and axis == -2)
    pairs = b.Squeeze(pairs, [0])
    return b.Squeeze(pairs, [-1]) if is_inverse and is_real else from_pairs(b, pairs)


def _along(b: Builder, pairs: Value, axis: int, length: Value, is_inverse: bool, is_real: bool) -> Value:
    """DFT takes no length of 0, and ONNX Runtime misreads half a spectrum of another size than the length implies."""
    count = b.Max(length, 1)
    kept = b.Min(length, length / 2 + 1) if is_real and not is_inverse else length
    signal = _fitted(b, pairs, axis, count / 2 + 1 if is_real and is_inverse else count)
    result = b.DFT(signal, count, axis, inverse=is_inverse, onesided=is_real)
    return result if (length.ints() or [0])[0] else b.narrow(result, axis, 0, kept)


def _fitted(b: Builder, x: Value, axis: int, size: Value) -> Value:
    """Cropped, or padded with zeros."""
    missing = size - b.dim(x, axis)
    if missing.ints() == [0]:
        return x
    return b.narrow(b.Pad(x, [0, b.Max(missing, 0)], None, [axis]), axis, 0, size)


@from_tf("AudioSpectrogram")
def spectrogram(b: Builder, audio: Value, *, window_size: int, stride: int, magnitude_squared: bool) -> Value:
    """In float64, as TensorFlow computes it: the logarithm of a quiet band shows float32's noise."""
    window = 0.5 - 0.5 * np.cos(math.tau * np.arange(window_size) / window_size)
    starts = b.Range(0, b.Max(b.dim(audio, 0) - window_size + 1, 0), stride)
    channels = b.cast(b.Transpose(audio, perm=[1, 0]), FLOAT64)
    frames = b.Gather(channels, b.Unsqueeze(starts, [1]) + np.arange(window_size), axis=1) * window
    length = 1 << (window_size - 1).bit_length()
    pairs = b.DFT(b.Unsqueeze(b.Pad(frames, [0, length - window_size], None, [2]), [3]), length, 2, onesided=1)
    real, imaginary = (b.Gather(pairs, part, axis=3) for part in (0, 1))
    power = real * real + imaginary * imaginary
    return b.cast(power if magnitude_squared else b.Sqrt(power), FLOAT32)


@from_tf("Mfcc")
def mfcc(
    b: Builder,
    power: Value,
    rate: Value,
    *,
    lower_frequency_limit: float,
    upper_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Value:
    bands = filterbank_channel_count
    bank = _filter_bank(b, b.dim(power, 2), scalar(b, rate), lower_frequency_limit, upper_frequency_limit, bands)
    energies = b.Log(b.Max(b.Sqrt(b.cast(power, FLOAT64)) @ bank, _QUIETEST_BAND))
    cosines = np.cos(math.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(dct_coefficient_count)))
    return b.cast(energies @ (cosines * math.sqrt(2 / bands)), FLOAT32)


def _filter_bank(b: Builder, bins: Value, rate: Value, low: float, high: float, bands: int) -> Value:
    """Triangles that are evenly spaced in mels, as a matrix from bins to bands."""
    corners = np.linspace(math.log1p(low / 700), math.log1p(high / 700), bands + 2)
    hertz_per_bin = b.cast(rate, FLOAT64) * 0.5 / b.cast(bins - 1, FLOAT64)
    index = b.Unsqueeze(b.cast(b.arange(bins), FLOAT64), [1])
    distances = b.Abs(b.Log(index * hertz_per_bin / 700 + 1) - corners[1:-1]) / (corners[1] - corners[0])
    is_used = (index >= b.Floor(low / hertz_per_bin + 1.5)) & (index <= high / hertz_per_bin)
    return b.Where(is_used, b.Max(1 - distances, 0), 0)
