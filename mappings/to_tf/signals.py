"""Complex numbers and Fourier transforms."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import COMPLEX64, COMPLEX128, FLOAT64
from graphferry.ir.graph import Node
from graphferry.ir.ops.math.complex_numbers import as_pairs, from_pairs
from graphferry.ir.ops.math.widening import widened
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.axes import dft_along_given_axis
from graphferry.mappings.to_tf.broadcasting import aligned
from graphferry.mappings.to_tf.builder import TfBuilder
from graphferry.mappings.to_tf.native import native
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import lowering, to_tf


@to_tf("Complex", "Real", "Imag", "ComplexAbs")
def between_real_and_complex(t: TfBuilder, *inputs: Value, node: Node) -> TfTensor:
    return t.many(node.op, *aligned(t, *inputs), Tout=node.output.dtype)[0]


@to_tf("Conj")
def conjugate(t: TfBuilder, x: Value) -> TfTensor:
    return t.Conj(x)


@lowering("DFT")
def dft(
    b: Builder, x: Value, length: Value | None = None, axis: Value | None = None, *, inverse: int, onesided: int
) -> Value:
    """TensorFlow transforms the last axis."""
    if axis is None or axis.tensor is not None:
        at = -2 if axis is None else axis.require_constant("the axis").item()
        y = _transformed(b, b.move_axis(widened(b, x), at, -2), length, inverse, onesided)
        return b.cast(b.move_axis(y, -2, at), x.dtype)
    return dft_along_given_axis(b, x, length, axis, inverse, onesided)


def _transformed(b: Builder, x: Value, length: Value | None, inverse: int, onesided: int) -> Value:
    size, is_to_real = b.dim(x, -2), inverse and onesided
    count = b.reshape(b.vector([length]), []) if length is not None else 2 * (size - 1) if is_to_real else size
    x = _fitted(b, x, count / 2 + 1 if is_to_real else count)
    complex_dtype, batch = COMPLEX128 if x.dtype == FLOAT64 else COMPLEX64, x.shape[:-2]
    [points] = count.sizes() or [None]
    if onesided and not inverse and x.shape[-1] == 1:
        shape = [*batch, None if points is None else points // 2 + 1]
        return as_pairs(
            b, native(b, "RFFT", [b.Squeeze(x, [-1]), [count]], complex_dtype, shape, Tcomplex=complex_dtype)
        )
    signal = from_pairs(b, x if x.shape[-1] == 2 else b.Pad(x, [0, 2 - b.dim(x, -1)], None, [-1]))
    if is_to_real and not (isinstance(points, int) and points):  # TensorFlow aborts on a length of 0
        y = native(b, "IRFFT", [signal, [b.Max(count, 1)]], x.dtype, [*batch, None], Treal=x.dtype)
        return b.Unsqueeze(b.narrow(y, -1, 0, count), [-1])
    if is_to_real:
        return b.Unsqueeze(native(b, "IRFFT", [signal, [count]], x.dtype, [*batch, points], Treal=x.dtype), [-1])
    y = as_pairs(b, native(b, "IFFT" if inverse else "FFT", [signal], complex_dtype, [*batch, points]))
    return b.narrow(y, -2, 0, count / 2 + 1) if onesided else y


def _fitted(b: Builder, x: Value, count: Value) -> Value:
    """Cropped to `count` points, or padded with zeros."""
    missing = count - b.dim(x, -2)
    return x if missing.ints() == [0] else b.Pad(x, [0, missing], None, [-2])
