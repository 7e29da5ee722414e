"""Each op on each dtype, with extreme values, through the written file. NumPy says what is right.

GRAPHFERRY_DRAWS above 3 runs every dtype at several opsets; otherwise each op gets a few.
"""

import os
import zlib

import numpy as np
import pytest

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from harness.onnx_written import run_written, written

IS_LONG = int(os.environ.get("GRAPHFERRY_DRAWS", "3")) > 3
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32, dtypes.FLOAT64]
NUMBERS = INTEGERS + FLOATS
ORDERED = [*NUMBERS, dtypes.BOOL]
EXACT = [*INTEGERS, dtypes.BOOL]
ANY = [*ORDERED, dtypes.STRING]
ROWS = np.array([[1], [3], [1], [-1]])
MASK = np.array([True, False, False, True])
SHAPE = (4, 4)


def scattered(combine):
    def scatter(x, y):
        result = x.copy()
        for (row,), update in zip(ROWS, y, strict=True):
            result[row] = combine(result[row], update)
        return result

    return scatter


def scatter_of(reduction):
    return lambda b, x, y: b.ScatterND(x, ROWS, y, reduction=reduction)


def divisor(b, y):
    return b.Where(b.Equal(y, 0) | b.Equal(y + 1, 0), 3, y)


def safe(y):
    return np.where((y == 0) | (y + y.dtype.type(1) == 0), y.dtype.type(3), y)


def in_order(x):
    keys = x.astype(float) if dtypes.is_float(x.dtype) else x
    return x[np.sort(np.unique(keys, return_index=True)[1])]


# The dtypes, the graph, and NumPy's answer.
CASES = {
    "Add": (NUMBERS, lambda b, x, y: x + y, np.add),
    "Sub": (NUMBERS, lambda b, x, y: x - y, np.subtract),
    "Mul": (NUMBERS, lambda b, x, y: x * y, np.multiply),
    "Div": (INTEGERS, lambda b, x, y: x / divisor(b, y), lambda x, y: (x - np.fmod(x, safe(y))) // safe(y)),
    "Mod": (NUMBERS, lambda b, x, y: b.Mod(x, divisor(b, y)), lambda x, y: np.mod(x, safe(y))),
    "fmod": (NUMBERS, lambda b, x, y: b.Mod(x, divisor(b, y), fmod=1), lambda x, y: np.fmod(x, safe(y))),
    "Pow": (INTEGERS, lambda b, x, y: b.Pow(x, b.Mod(y, 70)), lambda x, y: x ** (y % 70)),
    "cube": (INTEGERS, lambda b, x, y: b.Pow(x, b.constant(5, x.dtype)), lambda x, y: x**5),
    "Neg": (NUMBERS, lambda b, x, y: -x, lambda x, y: -x),
    "Abs": (NUMBERS, lambda b, x, y: b.Abs(x), lambda x, y: abs(x)),
    "Sign": (NUMBERS, lambda b, x, y: b.Sign(x), lambda x, y: np.sign(x)),
    "Relu": (NUMBERS, lambda b, x, y: b.Relu(x), lambda x, y: np.maximum(x, 0)),
    "Max": (ORDERED, lambda b, x, y: b.Max(x, y), np.maximum),
    "Min": (ORDERED, lambda b, x, y: b.Min(x, y), np.minimum),
    "Clip": (NUMBERS, lambda b, x, y: b.Clip(x, 1, 100), lambda x, y: np.minimum(np.maximum(x, 1), 100)),
    "Less": (ORDERED, lambda b, x, y: x < y, np.less),
    "Equal": (ANY, lambda b, x, y: b.Equal(x, y), np.equal),
    "Where": (ANY, lambda b, x, y: b.Where(MASK, x, y), lambda x, y: np.where(MASK, x, y)),
    "BitwiseXor": (INTEGERS, lambda b, x, y: b.BitwiseXor(x, y), np.bitwise_xor),
    "BitwiseOr": (INTEGERS, lambda b, x, y: b.BitwiseOr(b.BitwiseNot(x), y), lambda x, y: ~x | y),
    "left": (INTEGERS, lambda b, x, y: b.BitShift(x, b.Mod(y, 70), direction="LEFT"), lambda x, y: x << y % 70),
    "right": (INTEGERS, lambda b, x, y: b.BitShift(x, b.Mod(y, 70), direction="RIGHT"), lambda x, y: x >> y % 70),
    "MatMul": (INTEGERS, lambda b, x, y: x @ y, np.matmul),
    "Einsum": (INTEGERS, lambda b, x, y: b.Einsum(x, y, equation="ij,kj->i"), lambda x, y: (x @ y.T).sum(1)),
    "ReduceSum": (INTEGERS, lambda b, x, y: b.ReduceSum(x, [1], keepdims=0), lambda x, y: x.sum(1)),
    "sum of all": (INTEGERS, lambda b, x, y: b.ReduceSum(x, keepdims=0), lambda x, y: x.sum()),
    "ReduceProd": (INTEGERS, lambda b, x, y: b.ReduceProd(x, [0], keepdims=0), lambda x, y: x.prod(0)),
    "ReduceMax": (ORDERED, lambda b, x, y: b.ReduceMax(x, [1], keepdims=0), lambda x, y: x.max(1)),
    "ReduceMin": (ORDERED, lambda b, x, y: b.ReduceMin(x, [0]), lambda x, y: x.min(0, keepdims=True)),
    "max of none": (
        ORDERED,
        lambda b, x, y: b.ReduceMax(b.narrow(x, 1, 4), [1], keepdims=0),
        lambda x, y: np.full(4, dtypes.lowest(x.dtype)),
    ),
    "min of none": (
        ORDERED,
        lambda b, x, y: b.ReduceMin(b.narrow(x, 1, 4), [-1], keepdims=0),
        lambda x, y: np.full(4, dtypes.highest(x.dtype)),
    ),
    "mean of none": (FLOATS, lambda b, x, y: b.ReduceMean(b.narrow(x, 0, 4), keepdims=0), lambda x, y: np.nan),
    "product of none": (NUMBERS, lambda b, x, y: b.narrow(x, 1, 4) @ b.narrow(y, 0, 4), lambda x, y: np.zeros(SHAPE)),
    "ArgMax": (EXACT, lambda b, x, y: b.ArgMax(x, keepdims=0), lambda x, y: x.argmax(0)),
    "TopK": (INTEGERS, lambda b, x, y: b.many("TopK", x, [2])[0], lambda x, y: np.sort(x)[:, :1:-1]),
    "CumSum": (INTEGERS, lambda b, x, y: b.CumSum(x, 1), lambda x, y: x.cumsum(1)),
    "CumProd": (INTEGERS, lambda b, x, y: b.CumProd(x, 1), lambda x, y: x.cumprod(1)),
    "Unique": (ANY, lambda b, x, y: b.Unique(x, sorted=0), lambda x, y: in_order(x.ravel())),
    "NonZero": (ORDERED, lambda b, x, y: b.NonZero(x), lambda x, y: np.array(x.nonzero())),
    "MaxPool": (
        INTEGERS,
        lambda b, x, y: b.MaxPool(b.Unsqueeze(x, [0]), kernel_shape=[2], strides=[2]),
        lambda x, y: x.reshape(1, 4, 2, 2).max(-1),
    ),
    "Gather": (ANY, lambda b, x, y: b.Gather(x, ROWS), lambda x, y: x[ROWS]),
    "GatherND": (ANY, lambda b, x, y: b.GatherND(x, ROWS), lambda x, y: x[ROWS[:, 0]]),
    "Pad": (
        ANY,
        lambda b, x, y: b.Pad(x, [1, 0, 2, 1], mode="reflect"),
        lambda x, y: np.pad(x, [(1, 2), (0, 1)], "reflect"),
    ),
    "Tile": (ANY, lambda b, x, y: b.Tile(x, [2, 3]), lambda x, y: np.tile(x, [2, 3])),
    "Expand": (ANY, lambda b, x, y: b.Expand(x, [2, 1, 1]), lambda x, y: np.stack([x, x])),
    "Trilu": (ORDERED, lambda b, x, y: b.Trilu(x), lambda x, y: np.triu(x)),
    "Size": (ANY, lambda b, x, y: b.Size(x), lambda x, y: x.size),
    "scatter": (ANY, scatter_of("none"), scattered(lambda old, new: new)),
    "scatter add": (ORDERED, scatter_of("add"), scattered(np.add)),
    "scatter mul": (ORDERED, scatter_of("mul"), scattered(np.multiply)),
    "scatter max": (EXACT, scatter_of("max"), scattered(np.maximum)),
    "scatter min": (EXACT, scatter_of("min"), scattered(np.minimum)),
}
OLDEST = {"scatter add": 16, "scatter mul": 16, "scatter max": 18, "scatter min": 18}


def sample(generator, dtype):
    if dtype == dtypes.STRING:
        pool = ["", "a", "bb", "é", "a longer one that is not stored inline"]
    elif dtypes.is_float(dtype):
        pool = [np.nan, np.inf, -np.inf, 0, 0.5, -1.5, 2, 3, 7, -7, 120]
    else:
        low, high = int(dtypes.lowest(dtype)), int(dtypes.highest(dtype))
        pool = [
            low,
            low + 1,
            high,
            high - 1,
            high // 2 + 1,
            high // 3,
            0,
            1,
            min(7, high),
            max(-5, low),
            min(2**31 + 5, high),
        ]
    return generator.choice(np.array(pool, dtype), SHAPE)


def rows():
    for name, (kinds, *_) in CASES.items():
        generator = np.random.default_rng(zlib.crc32(name.encode()))
        always = [x for x in kinds if x in (dtypes.INT64, dtypes.FLOAT32, dtypes.STRING, dtypes.BOOL)]
        for dtype in kinds if IS_LONG else dict.fromkeys([*always, *generator.choice(kinds, 2)]):
            oldest = 19 if (name, dtype) == ("Equal", dtypes.STRING) else OLDEST.get(name, 13)
            for opset in [oldest, None, 28] if IS_LONG else [generator.choice([oldest, None, 28])]:
                yield pytest.param(name, dtype, opset, id=f"{name}-{dtype}-{opset}")


@pytest.mark.parametrize(("name", "dtype", "opset"), list(rows()))
def test_op_keeps_its_meaning(name, dtype, opset):
    _, build, reference = CASES[name]
    with Builder() as b:
        b.output("z", build(b, b.input("x", dtype, [None, None]), b.input("y", dtype, [None, None])))
    model, account = written(b.graph, opset=opset)
    assert not account.notes
    generator = np.random.default_rng(0)
    for _ in range(6 if IS_LONG else 2):
        x, y = sample(generator, dtype), sample(generator, dtype)
        with np.errstate(all="ignore"):
            want = np.asarray(reference(x, y)).astype(b.graph.outputs[0].dtype)
        (got,) = run_written(model, [x, y])
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if dtypes.is_float(want.dtype):
            got, want = got.astype(float), want.astype(float)
        np.testing.assert_array_equal(got, want)
