"""Arithmetic, activations, reductions and random numbers. Most are TensorFlow's ops under another name."""

from collections.abc import Sequence

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, DType, is_complex
from graphferry.ir.value import Value
from graphferry.mappings.from_lite.registry import Operands, as_tf, clamped, from_lite

_SAME_IN_TENSORFLOW = {
    **{
        op: op.title().replace("_", "")
        for op in (
            *("ABS", "ADD", "ATAN2", "CEIL", "COMPLEX_ABS", "COS", "ELU", "EXP", "FLOOR", "FLOOR_DIV", "FLOOR_MOD"),
            *("GREATER", "GREATER_EQUAL", "IMAG", "LESS", "LESS_EQUAL", "LOG", "LOG_SOFTMAX", "LOGICAL_AND"),
            *("LOGICAL_NOT", "LOGICAL_OR", "MUL", "NEG", "POW", "REAL", "ROUND", "RSQRT", "SIGN", "SIN", "SQRT"),
            *("SQUARE", "SQUARED_DIFFERENCE", "SUB", "TANH", "BITWISE_XOR", "RIGHT_SHIFT", "SEGMENT_SUM"),
            *(f"UNSORTED_SEGMENT_{kind}" for kind in ("MAX", "MIN", "PROD", "SUM")),
        )
    },
    "LOGISTIC": "Sigmoid",
    "RFFT2D": "RFFT2D",
}
_REDUCTIONS = {"SUM": "Sum", "MEAN": "Mean", **{f"REDUCE_{x.upper()}": x for x in ("All", "Any", "Max", "Min", "Prod")}}
_OTHER_NUMBERS = "draws other numbers than LiteRT, from the same distribution"


@from_lite(*_SAME_IN_TENSORFLOW)
def same_in_tensorflow(b: Builder, *inputs: Value, op: str) -> Value:
    return as_tf(b, _SAME_IN_TENSORFLOW[op], *inputs)


@from_lite("MAXIMUM", "MINIMUM", takes=Operands.COPIES)
def extreme(b: Builder, x: Value, y: Value, *, op: str) -> Value:
    return b.Max(x, y) if op == "MAXIMUM" else b.Min(x, y)


@from_lite("DIV")
def divide(b: Builder, x: Value, y: Value) -> Value:
    return x / y


@from_lite("ADD_N")
def add_all(b: Builder, *inputs: Value) -> Value:
    return as_tf(b, "AddN", list(inputs))


@from_lite("EQUAL", "NOT_EQUAL")
def equal(b: Builder, x: Value, y: Value, *, op: str) -> Value:
    return b.Equal(x, y) if op == "EQUAL" else ~b.Equal(x, y)


@from_lite("CAST", takes=Operands.LEVELS)
def cast(b: Builder, x: Value, *, dtypes: Sequence[DType]) -> Value:
    return b.cast(b.Real(x) if is_complex(x.dtype) and not is_complex(dtypes[0]) else x, dtypes[0])


@from_lite("BITCAST", takes=Operands.LEVELS)
def bitcast(b: Builder, x: Value, *, dtypes: Sequence[DType]) -> Value:
    return as_tf(b, "Bitcast", x, type=dtypes[0])


@from_lite("QUANTIZE", "DEQUANTIZE")
def requantize(b: Builder, x: Value) -> Value:
    return b.cast(x, FLOAT32)


@from_lite("FAKE_QUANT")
def fake_quantize(b: Builder, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Value:
    return as_tf(b, "FakeQuantWithMinMaxArgs", x, min=min, max=max, num_bits=num_bits, narrow_range=narrow_range)


@from_lite("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
def relu(b: Builder, x: Value, *, op: str) -> Value:
    return clamped(b, x, op)


@from_lite("LEAKY_RELU")
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.0) -> Value:
    return b.LeakyRelu(x, alpha=alpha)


@from_lite("PRELU")
def parametric_relu(b: Builder, x: Value, slope: Value) -> Value:
    return b.PRelu(x, slope)


@from_lite("HARD_SWISH")
def hard_swish(b: Builder, x: Value) -> Value:
    return b.HardSwish(x)


@from_lite("GELU")
def gelu(b: Builder, x: Value, *, approximate: bool = False) -> Value:
    return b.Gelu(x, approximate="tanh" if approximate else "none")


@from_lite("SOFTMAX")
def softmax(b: Builder, x: Value, *, beta: float) -> Value:
    return b.Softmax(x if beta == 1 else x * beta, axis=-1)


@from_lite("L2_NORMALIZATION")
def l2_normalize(b: Builder, x: Value) -> Value:
    return x / b.Max(b.ReduceL2(x, [-1]), 1e-6)


@from_lite(*_REDUCTIONS)
def reduce(b: Builder, x: Value, axes: Value, *, op: str, keep_dims: bool = False) -> Value:
    return as_tf(b, _REDUCTIONS[op], x, axes, keep_dims=keep_dims)


@from_lite("ARG_MAX", "ARG_MIN", takes=Operands.LEVELS)
def position_of_extreme(b: Builder, x: Value, axis: Value, *, op: str, dtypes: Sequence[DType]) -> Value:
    return as_tf(b, "ArgMax" if op == "ARG_MAX" else "ArgMin", x, axis, output_type=dtypes[0])


@from_lite("CUMSUM")
def running_sum(b: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return as_tf(b, "Cumsum", x, axis, exclusive=exclusive, reverse=reverse)


@from_lite("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", limits=_OTHER_NUMBERS)
def noise(b: Builder, shape: Value, *, op: str, dtypes: Sequence[DType]) -> Value:
    return as_tf(b, op.title().replace("_", ""), shape, dtype=dtypes[0])


@from_lite("MULTINOMIAL", limits=_OTHER_NUMBERS)
def multinomial(b: Builder, logits: Value, count: Value, *, dtypes: Sequence[DType]) -> Value:
    return as_tf(b, "Multinomial", logits, count, output_dtype=dtypes[0])
