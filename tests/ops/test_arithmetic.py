"""Elementwise ops, reductions and products, with special values and empty tensors."""

import numpy as np

from graphferry.ir.dtypes import to_onnx
from graphferry.ir.ops.math.reductions import REDUCTIONS
from harness.single_op import Fixed, drawn, reference

SPECIAL = [0, -0.0, 1, -1, 0.5, -2.5, 1.5, np.inf, -np.inf, np.nan]
TRIGONOMETRY = [f"{name}{end}" for name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan") for end in ("", "h")]


def with_special_values(draw, x):
    return np.where(draw.rng.random(x.shape) < 0.4, draw.rng.choice(SPECIAL, x.shape), x).astype(x.dtype)


def broadcasting(draw, count, dtype):
    shape = draw.shape()
    return [draw.array([draw.choice(1, n, n) for n in shape[draw.integer(0, 1) :]], dtype) for _ in range(count)]


@drawn(*TRIGONOMETRY, "Abs", "Ceil", "Erf", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Round", "Sigmoid", "Sqrt")
def test_function_of_floats(draw):
    draw.check(with_special_values(draw, draw.array(draw.shape())))


@drawn("IsInf", "IsNaN")
def test_classification_of_floats(draw):
    attrs = {"detect_negative": draw.flag(), "detect_positive": draw.flag()} if draw.op == "IsInf" else {}
    draw.check(with_special_values(draw, draw.array([4, 5], draw.choice("f2", "f4", "f8"))), **attrs)


@drawn("Add", "Sub", "Mul", "Div", "Max", "Min", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def test_binary_op(draw):
    x, y = broadcasting(draw, 2, draw.choice("f4", "f8", "i4", "i8", "u1"))
    if x.dtype.kind == "f":
        draw.check(with_special_values(draw, x), with_special_values(draw, y))
    else:
        draw.check(x, np.where(y == 0, 3, y))


@drawn("Sum", "Mean", "Max", "Min")
def test_variadic_op(draw):
    draw.check(*broadcasting(draw, draw.integer(1, 4), "f4"))


@drawn("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def test_logic(draw):
    draw.check(*broadcasting(draw, 2, draw.choice("i1", "u2", "i8") if "Bit" in draw.op else "?"))


@drawn("Mod")
def test_remainder(draw):
    x, y = broadcasting(draw, 2, draw.choice("f4", "i1", "i4", "i8", "u4"))
    draw.check(x, np.where(y == 0, 3, y), fmod=1 if x.dtype.kind == "f" else draw.flag())


@drawn("Pow")
def test_power(draw):
    x, y = broadcasting(draw, 2, "i4")
    base = draw.choice("f4", "f8", "i4", "i8")
    draw.check(x.astype(base), (y if base[0] == "f" else abs(y)).astype(draw.choice("f4", "i4", "i8")))


@drawn("BitShift")
def test_bit_shift(draw):
    x, y = broadcasting(draw, 2, draw.choice("u1", "u4", "u8"))
    draw.check(x * 29, y, direction=draw.choice("LEFT", "RIGHT"))


@drawn("Where")
def test_where(draw):
    condition, x, y = broadcasting(draw, 3, draw.choice("f4", "i8", "O"))
    draw.check(draw.array(condition.shape, "?"), x, y)


@drawn("Clip")
def test_clip(draw):
    dtype = draw.choice("f4", "f8", "i1", "i8")
    draw.check(draw.array(draw.shape(), dtype), *(draw.maybe(Fixed(draw.array([], dtype))) for _ in range(2)))


@drawn("Cast")
def test_cast(draw):
    source, target = (draw.choice("f2", "f4", "f8", "i1", "i4", "i8", "u1", "u8", "?") for _ in range(2))
    x = draw.array(draw.shape(), source)
    draw.check(abs(x) if target[0] == "u" else x, to=to_onnx(np.dtype(target)))


@drawn("Cast")
def test_cast_of_text(draw):
    x = draw.array([8], draw.choice("f4", "f8", "i4", "?"))
    x = with_special_values(draw, x * draw.choice(1, 1e-9, 1e12)) if x.dtype.kind == "f" else x
    draw.check(x, to=to_onnx(np.dtype(object)))
    draw.check((x * 1).astype(str).astype(object), to=to_onnx(x.dtype))


@drawn(*REDUCTIONS)
def test_reduction(draw):
    is_log = "Log" in draw.op
    shape = draw.shape(least=draw.op == "ReduceMean")  # the mean of nothing is undefined
    x = draw.array(shape, "f4" if is_log else draw.choice("f4", "f8", "i4", "i8"))
    # ONNX Runtime ignores a negative axis of an empty tensor.
    axes = draw.axes(x.ndim) % max(x.ndim, 1) if not x.size else draw.axes(x.ndim)
    attrs = {"keepdims": draw.flag(), "noop_with_empty_axes": draw.flag()}
    draw.check(abs(x) if is_log else x, draw.maybe(Fixed(axes)), **attrs)


@drawn("ArgMax", "ArgMin")
def test_position_of_the_extreme(draw):
    x = draw.array(draw.shape(1, least=1), "i4").astype(draw.choice("f4", "i4"))
    draw.check(x, axis=draw.axis(x.ndim), keepdims=draw.flag(), select_last_index=draw.flag())


@drawn("CumSum", "CumProd")
def test_running_total(draw):
    x = draw.array(draw.shape(1), draw.choice("f4", "i8"))
    draw.check(x, Fixed(draw.axis(x.ndim)), exclusive=draw.flag(), reverse=draw.flag())


@drawn("MatMul")
def test_matrix_product(draw):
    (rows, inner, columns), dtype = draw.integers(1, 3, 3), draw.choice("f4", "f8", "i4", "u8")
    left = draw.choice([inner], [rows, inner], [2, 1, rows, inner], [0, inner])
    right = draw.choice([inner], [inner, columns], [3, inner, columns])
    draw.check(draw.array(left, dtype), draw.array(right, dtype))


@drawn("Gemm")
def test_gemm(draw):
    (rows, inner, columns), flips = draw.integers(1, 3, 3), draw.integers(0, 1, 2)
    x, w = draw.floats(rows, inner), draw.floats(inner, columns)
    bias = draw.maybe(draw.floats(*draw.choice([], [columns], [rows, 1], [rows, columns])))
    attrs = {"alpha": draw.maybe(0.5), "beta": draw.choice(None, 0.0, -2.0), "transA": flips[0], "transB": flips[1]}
    draw.check(x.T.copy() if flips[0] else x, w.T.copy() if flips[1] else w, bias, **attrs)


@drawn("Einsum")
def test_einsum(draw):
    sizes = dict(zip("abCd", draw.integers(1, 3, 4), strict=True))
    terms = ["".join(draw.rng.choice(list(sizes), draw.integer(1, 3))) for _ in range(draw.integer(1, 3))]
    kept = "".join(draw.rng.permutation(sorted(set("".join(terms))))[: draw.integer(0, 3)])
    dots, batch = draw.choice(("", []), ("...", [2]))
    equation = ",".join(dots + term for term in terms) + draw.choice("", f" -> {dots}{kept}")
    inputs = [draw.floats(*batch, *map(sizes.get, term)) for term in terms]
    draw.check(*inputs, equation=equation, expected=[np.asarray(np.einsum(equation, *inputs))])


@drawn("Det")
def test_determinant(draw):
    size = draw.integer(1, 4)
    draw.check(draw.floats(*draw.integers(1, 2, draw.integer(0, 2)), size, size))


@drawn("DFT")
def test_fourier_transform(draw):
    inverse, onesided = draw.choice((0, 0), (0, 1), (1, 0), (1, 1))
    x = draw.floats(2, *draw.integers(2, 7, 2), 1 + inverse if onesided else draw.integer(1, 2))
    inputs, attrs = (x, draw.maybe(Fixed(draw.integer(2, 9)))), {"inverse": inverse, "onesided": onesided}
    expected = reference("DFT", *inputs, **attrs) if inverse and onesided else None  # it crashes ONNX Runtime
    draw.check(*inputs, expected=expected, **attrs)


@drawn("STFT")
def test_short_time_fourier_transform(draw):
    size, onesided = draw.integer(2, 8), draw.flag()
    window = draw.maybe(draw.floats(size))
    draw.check(draw.floats(2, 20, 1), Fixed(draw.integer(1, 5)), window, Fixed(size), onesided=onesided)


@drawn("HannWindow", "BlackmanWindow")
def test_window(draw):
    draw.check(Fixed(draw.integer(2, 12)), periodic=draw.flag())


@drawn("MelWeightMatrix")
def test_mel_weights(draw):
    counts = (draw.integer(2, 9), draw.choice(16, 64, 400), 16000)
    edges = np.float32([draw.real(0, 300), draw.real(3000, 7000)])
    draw.check(*map(Fixed, (*counts, *edges)))
