"""Complex numbers, tf.signal and the audio ops against TensorFlow."""

import numpy as np
import pytest

import graphferry
from harness.differential import COVERED, case
from harness.draw import COMPLEX, WIDE_FLOATS, Draw
from harness.tensorflow import tf

FUNCTIONS = ("Neg", "Sign", "Sqrt", "Rsqrt", "Exp", "Expm1", "Log", "Log1p", "Reciprocal", "Sigmoid", "Square")
FUNCTIONS += ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh")
KINDS = ("FFT", "IFFT", "RFFT", "IRFFT")
PART_OF = {"complex64": "float32", "complex128": "float64"}


@case("Complex", unranked=True)
def test_complex(draw):
    shape, dtype = draw.shape(), draw.choice(COMPLEX)
    parts = [draw.tensor(draw.broadcastable(shape), PART_OF[dtype], edges=True) for _ in range(2)]
    return draw.call(*parts, Tout=dtype)


@case("Real", "Imag", "ComplexAbs", "Angle", unranked=True, narrows="Angle")
def test_parts(draw):
    dtype = draw.choice(COMPLEX)
    scale = draw.choice([1, 1, np.finfo(dtype).max / 8, 0])
    return draw.call(draw.input(draw.array(draw.shape(), dtype) * scale, dtype), Tout=PART_OF[dtype])


@case("Conj", *FUNCTIONS, unranked=True, narrows="Log Log1p Asin Acos Atan Asinh Acosh Atanh")
def test_complex_function(draw):
    return draw.call(draw.tensor(dtype=draw.choice(COMPLEX)))


@case("Sqrt", "Log", "Sign", narrows="Log")
def test_complex_function_on_the_axes(draw):
    return draw.call(draw.input([-4, complex(-4, -0.0), 4, 2j, -2j, 0], draw.choice(COMPLEX)))


@case("AddV2", "Sub", "Mul", "RealDiv", "DivNoNan", "Pow", "Equal", "SquaredDifference", unranked=True, narrows="Pow")
def test_complex_pair(draw):
    shape, dtype = draw.shape(), draw.choice(COMPLEX)
    return draw.call(draw.tensor(shape, dtype), draw.operand(draw.array(draw.broadcastable(shape), dtype)))


@case("Cast", unranked=True)
def test_complex_cast(draw):
    dtypes = [draw.choice(COMPLEX), draw.choice([*COMPLEX, *WIDE_FLOATS, "int32"])]
    source, target = dtypes if draw.flag() else dtypes[::-1]
    return draw.call(draw.tensor(dtype=source), target)


@case("Sum", "Mean", "Prod", "Cumsum", "Cumprod", narrows="Prod Cumprod")
def test_complex_reduction(draw):
    x = draw.tensor(draw.shape((1, 3), empty=False), draw.choice(COMPLEX))
    return draw.call(x, draw.choice([0, -1]))


@case("ConjugateTranspose", also=["BatchMatMulV2", "Einsum", "Pad", "SelectV2", "StridedSlice", "TensorScatterAdd"])
def test_complex_movement(draw):
    dtype = draw.choice(COMPLEX)
    x, y = draw.tensor([2, 3, 4], dtype), tf.constant(draw.array([2, 3, 4], dtype))
    return [
        draw.call(x, [2, 0, 1]),
        tf.matmul(x, y, adjoint_b=True),
        tf.einsum("abc,adc->bd", x, y),
        tf.pad(tf.concat([x, y], 1), [[1, 0], [0, 0], [0, 2]])[1:, ::-2],
        tf.where(tf.abs(x) > 2, x, tf.zeros_like(x)),
        tf.tensor_scatter_nd_add(x, [[1], [1]], y),
    ]


@case("StatelessWhile", also=["StatelessIf", "TensorListSetItem"])
def test_complex_control_flow(draw):
    dtype = draw.choice(COMPLEX)
    x, factor = draw.tensor([3], dtype), draw.tensor([], dtype)

    def step(turn, state, seen):
        state = tf.cond(turn % 2 > 0, lambda: state * factor, lambda: tf.math.conj(state) + x)
        return turn + 1, state, seen.write(turn, state)

    seen = tf.TensorArray(dtype, 0, dynamic_size=True, element_shape=[3])
    turns = draw.input(draw.integer(0, 3), static=True)
    _, state, seen = tf.while_loop(lambda turn, *_: turn < turns, step, [0, tf.ensure_shape(x, [3]), seen])
    return state, seen.stack()


@case(*(kind + rank for kind in KINDS for rank in ("", "2D", "3D")))
def test_transform(draw):
    kind, dtype = draw.op.rstrip("23D"), draw.choice(COMPLEX)
    rank = {"2D": 2, "3D": 3}.get(draw.op[-2:], 1)
    lengths = draw.integers(1, 8, rank)
    lengths[-1] = draw.choice([lengths[-1]] * 4 + [400, 1000])
    sizes = [length + draw.integer(0, 2) * ("R" in kind) for length in lengths]
    sizes[-1] -= (lengths[-1] - 1) // 2 * (kind == "IRFFT")
    x = draw.tensor([*draw.shape((0, 2), high=2), *sizes], PART_OF[dtype] if kind == "RFFT" else dtype)
    extras = [draw.operand(lengths)] if "R" in kind else []
    return draw.call(x, *extras, **{"RFFT": {"Tcomplex": dtype}, "IRFFT": {"Treal": PART_OF[dtype]}}.get(kind, {}))


COVERED.update(f"{kind}ND" for kind in KINDS)


@pytest.mark.parametrize("kind", KINDS)
def test_transform_of_any_rank(kind):
    """TensorFlow runs these on a GPU only, so its transforms of two axes stand in."""
    values = Draw(kind, 0).array([2, 4, 6], "float32" if kind == "RFFT" else "complex64")
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(values.dtype, [None, 4, 6], "x")
        getattr(tf.raw_ops, f"{kind}ND")(input=x, fft_length=[4, 6], axes=[-2, -1], name="y")
    expected = getattr(tf.raw_ops, f"{kind}2D")(input=values, **({"fft_length": [4, 6]} if "R" in kind else {}))
    imported = graphferry.import_graph(graph.as_graph_def(), inputs=["x:0"], outputs=["y:0"])
    np.testing.assert_allclose(graphferry.run(imported, {"x:0": values})["y:0"], expected, atol=1e-5)


@case("FFT", "IFFT2D")
def test_empty_transform(draw):
    return draw.call(draw.tensor([2, 0], "complex64"))


@case("RFFT", also=["IRFFT"])
def test_tf_signal(draw):
    size, step = draw.choice([8, 12, 25]), draw.integer(2, 5)
    audio = tf.ensure_shape(draw.tensor([2, draw.integer(30, 60)]), [None, None])
    spectrum = tf.signal.stft(audio, size, step, draw.choice([None, size]), pad_end=draw.flag())
    mels = tf.abs(spectrum) @ tf.signal.linear_to_mel_weight_matrix(3, tf.shape(spectrum)[-1])
    return [
        tf.signal.inverse_stft(spectrum, size, step, window_fn=tf.signal.inverse_stft_window_fn(step)),
        tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(mels + 1)),
        tf.signal.dct(audio, draw.integer(1, 4), n=size),
        tf.signal.fftshift(spectrum),
    ]


@case("AudioSpectrogram")
def test_spectrogram(draw):
    audio = draw.tensor([draw.integer(0, 60), draw.integer(1, 2)])
    return draw.call(audio, draw.integer(2, 20), draw.integer(1, 25), draw.flag())


@case("Mfcc")
def test_mfcc(draw):
    power = draw.tensor([draw.integer(1, 2), draw.integer(1, 3), draw.choice([17, 129, 257])], low=0)
    rate = draw.operand(draw.choice([8000, 16000, 44100]))
    return draw.call(power, rate, draw.real(2000, 4000), draw.real(0, 300), draw.integer(13, 40), draw.integer(1, 13))
