"""Elementwise ops."""

import numpy as np

from harness.differential import case
from harness.draw import ANY, COMPLEX, FLOATS, INTEGERS, NUMBERS, SIGNED, WIDE_FLOATS
from harness.tensorflow import tf


def pair(draw, dtype, **options):
    """Two arrays that broadcast."""
    shape = draw.shape()
    return [draw.array(draw.broadcastable(shape), dtype, **options) for _ in range(2)]


def whole_range(draw, shape, dtype):
    return draw.array(shape, dtype, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max)


@case(
    *("Ceil", "Floor", "Rint", "Sqrt", "Rsqrt", "Exp", "Expm1", "Log", "Log1p", "Erf", "Sigmoid", "Reciprocal", "Inv"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    *("IsNan", "IsInf", "IsFinite"),
    unranked=True,
    narrows="Asin Acos Atan Asinh",
)
def test_float_function(draw):
    dtype = draw.choice((*FLOATS, "bfloat16"))
    has_edges = (draw.op, dtype) != ("Erf", "float64")  # TensorFlow gives NaN for an infinity there
    return draw.call(draw.tensor(None, dtype, edges=has_edges))


@case("Expm1", "Log1p")
def test_digits_survive_near_zero(draw):
    x = draw.tensor([20], draw.choice(WIDE_FLOATS), low=1e-9, high=1e-6)
    return draw.call(x) / x


@case("Abs", "Neg", "Sign", "Square", "Round", unranked=True)
def test_function_of_any_number(draw):
    return draw.call(draw.tensor(None, draw.choice(NUMBERS), edges=True))


@case(
    *("Add", "AddV2", "Sub", "Mul", "Maximum", "Minimum", "SquaredDifference"),
    *("Less", "LessEqual", "Greater", "GreaterEqual"),
    unranked=True,
)
def test_arithmetic(draw):
    x, y = pair(draw, draw.choice(NUMBERS), edges=True)
    return draw.call(draw.input(x), draw.operand(y))


@case("Add")
def test_add_joins_strings(draw):
    return draw.call(*map(draw.input, pair(draw, "string")))


@case("AddV2", "Sub", "Mul", "RealDiv", "SquaredDifference", "DivNoNan", "MulNoNan", "Equal")
def test_complex_arithmetic(draw):
    return draw.call(*map(draw.input, pair(draw, draw.choice(COMPLEX))))


@case("RealDiv", "DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py", "Pow", "Atan2", "NextAfter", unranked=True)
def test_float_arithmetic(draw):
    return draw.call(*map(draw.input, pair(draw, draw.choice(FLOATS), edges=True)))


@case("NextAfter")
def test_next_after_moves_one_step(draw):
    dtype = draw.choice(WIDE_FLOATS)
    x, y = (draw.tensor([30], dtype) * draw.tensor([30], dtype, edges=True) for _ in range(2))
    moved = draw.call(x, y)
    return tf.where(tf.math.is_nan(moved), np.int64(0), tf.cast(tf.bitcast(moved, tf.int32), tf.int64)[..., :1])


@case("Div", "FloorDiv", "TruncateDiv", "Mod", "FloorMod", "TruncateMod", unranked=True)
def test_division(draw):
    dtype = draw.choice((*WIDE_FLOATS, *SIGNED, *INTEGERS))
    x, y = pair(draw, dtype, edges=True)
    if dtype in INTEGERS:
        x, y = whole_range(draw, x.shape, dtype) if draw.flag() else x, np.where((y == 0) | (y == -1), 3, y)
    return draw.call(draw.input(x), draw.operand(y, dtype))


@case("FloorDiv", "FloorMod")
def test_division_of_sizes(draw):
    return draw.call(tf.shape(draw.tensor()) - 2, draw.choice([2, 3, -2]))


@case("Pow")
def test_integer_power(draw):
    dtype = draw.choice(SIGNED)
    return draw.call(draw.tensor([5], dtype, low=-3, high=3), draw.operand(draw.array([5], dtype, low=0, high=4)))


@case("Equal", "NotEqual", unranked=True)
def test_equality(draw):
    x, y = pair(draw, draw.choice(ANY), edges=True)
    return draw.call(draw.input(x), draw.operand(y), incompatible_shape_error=draw.flag())


@case("Equal", "NotEqual")
def test_equality_of_shapes_that_do_not_broadcast(draw):
    return draw.call(draw.input([1, 2], static=True), draw.operand([1, 2, 3]), incompatible_shape_error=False)


@case("ApproximateEqual")
def test_approximate_equality(draw):
    shape, dtype = draw.shape(), draw.choice(WIDE_FLOATS)
    return draw.call(*(draw.tensor(shape, dtype, edges=True) for _ in range(2)), tolerance=draw.real(0, 3))


@case("LogicalAnd", "LogicalOr", also=("LogicalNot",), unranked=True)
def test_logic(draw):
    x, y = map(draw.input, pair(draw, "bool"))
    return draw.call(x, tf.logical_not(y))


@case("InvGrad", "ReciprocalGrad", "RsqrtGrad", "SigmoidGrad", "SqrtGrad", "TanhGrad")
def test_gradient(draw):
    shape, dtype = draw.shape(), draw.choice(FLOATS)
    return draw.call(draw.tensor(shape, dtype), draw.tensor(shape, dtype))


@case("AddN", "AccumulateNV2")
def test_add_all(draw):
    shape, dtype = draw.shape(), draw.choice((*FLOATS, "int32"))
    inputs = [draw.tensor(shape, dtype) for _ in range(draw.integer(1, 4))]
    return draw.call(inputs) if draw.op == "AddN" else draw.call(inputs, shape)


@case("Select", "SelectV2", unranked=True)
def test_select(draw):
    shape, dtype = draw.shape(), draw.choice(ANY)
    if draw.op == "Select":
        shapes = [draw.choice([shape, shape[:1], []]), shape, shape]
    else:
        shapes = [draw.broadcastable(shape) for _ in range(3)]
    return draw.call(draw.tensor(shapes[0], "bool"), *(draw.tensor(each, dtype, edges=True) for each in shapes[1:]))


@case("ClipByValue", unranked=True)
def test_clip(draw):
    shape, dtype = draw.shape(), draw.choice(NUMBERS)
    bounds = [draw.operand(draw.array(draw.choice([[], [], shape]), dtype)) for _ in range(2)]
    return draw.call(draw.tensor(shape, dtype), *bounds)


@case("Cast", unranked=True)
def test_cast(draw):
    source, target = (draw.choice((*NUMBERS, "bool")) for _ in range(2))
    if source in INTEGERS and target in INTEGERS:
        return draw.call(draw.input(whole_range(draw, draw.shape(), source)), target)
    low = 0 if target.startswith("u") else None
    return draw.call(draw.tensor(None, source, low=low, edges=target not in INTEGERS), target)


@case("Cross")
def test_cross(draw):
    shape, dtype = [*draw.shape((0, 2)), 3], draw.choice((*WIDE_FLOATS, "int32"))
    return draw.call(draw.tensor(shape, dtype), draw.tensor(shape, dtype))


@case("BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift", unranked=True)
def test_bitwise(draw):
    shape, dtype = draw.shape(), draw.choice(INTEGERS)
    amounts = draw.array(draw.broadcastable(shape), dtype, high=70)
    return draw.call(draw.input(whole_range(draw, shape, dtype)), draw.operand(amounts))


@case("Invert", "PopulationCount", unranked=True)
def test_function_of_bits(draw):
    return draw.call(draw.input(whole_range(draw, draw.shape(), draw.choice(INTEGERS))))


@case("Bitcast", unranked=True)
def test_bitcast(draw):
    source, target = (np.dtype(draw.choice((*FLOATS, *INTEGERS, *COMPLEX))) for _ in range(2))
    shape = draw.shape((0, 2)) + [target.itemsize // source.itemsize] * (target.itemsize > source.itemsize)
    values = whole_range(draw, shape, source) if source.kind in "iu" else draw.array(shape, source)
    return draw.call(draw.input(values), target)
