"""One or more cases for each gradient rule, and for the composites that models use most."""

import numpy as np

from graphferry.ir.builder import END
from graphferry.ir.dtypes import FLOAT64
from graphferry.ir.types import TensorType
from harness.finite_differences import Case

CASES = []


def case(name, *arguments, **options):
    CASES.append(Case(f"{len([x for x in CASES if x.name.endswith(f'-{name}')])}-{name}", *arguments, **options))


def op(name, *inputs, then=(), outputs=1, within=(-2, 2), is_ranked=True, **attrs):
    """`then` are constant inputs, after the others."""
    case(name, lambda b, *xs: b.emit(name, [*xs, *then], attrs, outputs), *inputs, within=within, is_ranked=is_ranked)


def each(names, *inputs, **options):
    for name in names.split():
        op(name, *inputs, **options)


each("Abs Asinh Atan Cos Cosh Erf Erfc Exp Expm1 Identity Neg Sigmoid Sin Sinh Tanh Floor Sign", (5,))
each("Relu Elu Selu Celu LeakyRelu Softplus Softsign Gelu HardSwish Mish Dawsn FresnelCos FresnelSin", (5,))
each("BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1", (3,))
each("Acos Asin Atanh Erfinv Tan", (4,), within=(-0.9, 0.9))
each("Log Log1p Sqrt Reciprocal Ndtri Expint Spence Lgamma Digamma", (3,), within=(0.3, 0.9))
each("Acosh BesselK0 BesselK0e BesselK1 BesselK1e BesselY0 BesselY1", (3,), within=(1.2, 3))
each("Erfc Softplus BesselJ1", [0.0])
each("Add Sub Mul Div Pow Max Min Atan2", (2, 1, 3), (4, 1), within=(0.5, 2))
each("Add Mul", (), (2, 3), is_ranked=False)
each("Sum Max Mean", (2, 3), (1, 3), (2, 1), is_ranked=False)
op("Add", (0, 3), (1, 3))
op("Mod", [5.3, -4.1], [[1.5], [-2.2]], fmod=1)
op("Pow", [-1.5, 0.0, 2.0], then=[3])
op("PRelu", (2, 3), (3,))
op("Where", [[True], [False]], (3,), (2, 1))
op("Clip", (9,), -0.5, 0.7)
op("Clip", (4,), 0.5, -0.5)
op("Clip", (9,), then=[0, 6], within=(-3, 9))
op("Clip", (9,), then=[None, 0.5])
op("Cast", (3,), to=FLOAT64)
each("Softmax LogSoftmax", (2, 3, 2), axis=1)
for name in ("Polygamma", "Zeta", "Igamma", "Igammac"):
    case(name, lambda b, x, name=name: b.emit(name, [np.array([[2.0], [3.0]]), x]), (2,), within=(1, 2))
case("Betainc", lambda b, x: b.Betainc(np.array(2.0), np.array(1.5), x), (2,), within=(0.1, 0.9))

each(
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL2 ReduceLogSumExp",
    (2, 3, 2),
    then=[[-1, 0]],
    keepdims=0,
)
each("ReduceSum ReduceMax", (2, 3), keepdims=0, is_ranked=False)
each("ReduceMean ReduceProd", (2, 3, 2), [1], keepdims=0, is_ranked=False)
op("ReduceSum", (2, 3), noop_with_empty_axes=1, keepdims=0)
op("ReduceProd", [[1.5, 0, 2], [0, 0, 3]], then=[[1]])
each("CumSum CumProd", (2, 4), then=[-1], exclusive=1, reverse=1)
op("CumProd", (4, 2), then=[0])
op("LogCumSumExp", (2, 4), axis=1)

op("Reshape", (2, 6), then=[[0, -1, 2]], is_ranked=False)
op("Flatten", (2, 3, 2), axis=2)
op("Squeeze", (1, 3, 1, 2), is_ranked=False)
op("Squeeze", (1, 3, 1), then=[[-1]])
op("Unsqueeze", (2, 3), then=[[0, -1]])
op("Transpose", (2, 3, 4), perm=[1, 2, 0])
op("Transpose", (2, 3, 4), is_ranked=False)
op("Expand", (3, 1), then=[[2, 1, 4]], is_ranked=False)
op("Tile", (2, 3, 2), then=[[2, 1, 3]], is_ranked=False)
op("Concat", (2, 1), (2, 0), (2, 3), axis=-1, is_ranked=False)
case("Split", lambda b, x: b.many("Split", x, [1, 2, 2], axis=1, outputs=3)[::2], (2, 5))
op("Range", 0.3, 2.0, 0.5)
op("Slice", (5, 6), then=[[1, -4], [4, END]], is_ranked=False)
op("Slice", (5, 6), then=[[-1, 1], [-END, 6], [0, -1], [-2, 3]])
op("Slice", (5, 6), then=[[-1, 4], [-END, 1], [0, 1], [-1, -1]])
op("Slice", (5, 6), then=[[3], [1]])
op("Slice", (5, 6), [1], [4], [1], [2])
op("Slice", (5, 6), [1], [4], then=[[1]])
op("Gather", (2, 4, 3), [[0, -1], [3, 0]], axis=1, is_ranked=False)
op("Gather", (4, 3), -2)
op("GatherElements", (2, 3), [[0, 0], [-1, 1]], axis=1)
op("GatherND", (3, 4, 2), [[0, 1], [2, -1], [0, 1]])
op("GatherND", (2, 4, 2), [[[1], [1]], [[0], [3]]], batch_dims=1)
op("ScatterND", (4, 2), [[3], [1], [3]], (3, 2))
op("ScatterND", (4, 2), [[3]], (1, 2))
op("ScatterElements", (2, 3), [[2], [0]], (2, 1), axis=1)
for reduction in ("add", "mul", "max", "min", "mean"):
    op("ScatterND", (4, 2), [[3], [1], [3]], (3, 2), reduction=reduction)
op("ScatterElements", [1.5, 0.0, 2.0], [0, 0, 1], [0.0, 3.0, 2.0], reduction="mul")
op("TopK", (2, 5), then=[[2]], outputs=2)
op("Unique", (2, 3))
op("Unique", (3, 2), axis=0, sorted=0, outputs=4)
op("Compress", (3, 2), [True, False, True], axis=0)
op("ReverseSequence", (4, 2), [3, 1])
op("Trilu", (3, 3))
op("DepthToSpace", (1, 4, 2, 1), blocksize=2)
case("Pad", lambda b, x, fill: b.Pad(x, [1, -1, 0, 2], fill), (2, 3), (), is_ranked=False)
for mode in ("reflect", "edge", "wrap"):
    op("Pad", (2, 4), then=[[2, 3], None, [-1]], mode=mode)
for mode in ("nearest", "linear", "cubic"):
    op("Resize", (1, 2, 3, 4), then=[None, None, [1, 2, 5, 3]], mode=mode)
case("GridSample", lambda b, grid: b.GridSample(np.arange(9.0).reshape(1, 1, 3, 3), grid), np.zeros((1, 1, 1, 2)))
op("GridSample", (1, 2, 3, 3), (1, 2, 2, 2), within=(-1, 1))

for shapes in (
    [(2, 3), (3, 4)],
    [(3,), (3,)],
    [(2, 2, 3), (3,)],
    [(3,), (2, 3, 2)],
    [(2, 1, 2, 3), (3, 3, 2)],
    [(2, 2, 3), (3, 4)],
):
    op("MatMul", *shapes)
op("Gemm", (3, 2), (4, 3), (4,), transA=1, transB=1, alpha=0.5)
op("Einsum", (2, 3, 2), (2, 2, 2), equation="abc,cde->abde")
op("Det", (2, 3, 3))
op("Svd", (3, 2), full=1)
case("Eigh", lambda b, x: b.Eigh(x), (2, 2))
case("Det", lambda b, x: b.Det(b.Reshape(x, [2, 2])), [1.0, 2.0, 2.0, 4.0])
case("Qr", lambda b, x: b.many("Qr", b.Reshape(x, [3, 2]), full=0, outputs=2), (6,))
op("TriangularSolve", (3, 3), (2, 3, 2), lower=1, within=(1, 2))
case("Cholesky", lambda b, x: b.Cholesky(x @ b.Transpose(x) + np.eye(3)), (3, 3))
case("Eigh", lambda b, x: [y * y for y in b.many("Eigh", x + b.Transpose(x), outputs=2)], (3, 3))
for shape in (3, 2), (2, 3):
    case("Svd", lambda b, x: [y * y for y in b.many("Svd", x, full=0, outputs=3)], shape)
op("DFT", (1, 6, 1), onesided=1)
case("ComplexAbs", lambda b, x, y: b.ComplexAbs(b.Exp(b.Complex(x, y)) + 1), (3,), (2, 1))
case(
    "Conj",
    lambda b, x, y: [b.Imag(z := b.Conj(b.Complex(x, y)) * b.Cast(x, to=np.dtype("c16"))), b.Real(z)],
    (3,),
    (3,),
)

op("Conv", (2, 2, 6), (3, 2, 3), (3,), pads=[2, 1])
op("Conv", (2, 4, 6, 5), (6, 2, 3, 2), (6,), group=2, strides=[2, 3], dilations=[1, 2], pads=[0, 1, 0, 2])
op("Conv", (2, 2, 6, 5), (4, 1, 3, 3), group=2, strides=[2, 2], auto_pad="SAME_UPPER")
op("Conv", (1, 2, 4, 5), (2, 2, 1, 2), strides=[3, 1], auto_pad="SAME_LOWER")
op("Conv", (1, 2, 3, 4, 3), (2, 2, 2, 1, 2), strides=[1, 2, 1])
op("ConvTranspose", (2, 4, 3, 2), (4, 1, 3, 2), (2,), group=2, strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 2])
op("ConvTranspose", (1, 2, 4), (2, 3, 3), strides=[2], dilations=[2], auto_pad="SAME_UPPER")
for name in ("MaxPool", "AveragePool", "LpPool"):
    op(name, (2, 2, 5, 6), kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], ceil_mode=1)
    op(name, (1, 2, 3, 4, 3), kernel_shape=[2, 3, 2], strides=[1, 2, 1], auto_pad="SAME_UPPER")
op("MaxPool", (1, 2, 5, 4), kernel_shape=[2, 2], dilations=[2, 1], storage_order=1, outputs=2)
op("AveragePool", (1, 2, 5), kernel_shape=[3], pads=[1, 2], count_include_pad=1)
op("SizedPool", (1, 2, 5), kernel_shape=[2], strides=[2], output_size=[3], mode="average_no_padding")
each("GlobalAveragePool GlobalMaxPool GlobalLpPool", (2, 2, 2, 3, 2))
op("BatchNormalization", (2, 2, 3), (2,), (2,), (2,), (2,), within=(0.5, 2))
op("LayerNormalization", (2, 4), (4,), (4,))
op("LRN", (1, 4, 2, 1), size=3, alpha=0.5)
op("Attention", (1, 2, 3, 2), (1, 2, 3, 2), (1, 2, 3, 2), is_causal=1)
op("SoftmaxCrossEntropyLoss", (3, 4), [1, 0, 3])

LENGTHS = np.array([3, 1], np.int32)
op("LSTM", (3, 2, 2), (2, 8, 2), (2, 8, 2), (2, 16), LENGTHS, (2, 2, 2), direction="bidirectional", outputs=3)
op("GRU", (3, 2, 2), (1, 6, 2), (1, 6, 2), (1, 12), linear_before_reset=1, outputs=2)
op("RNN", (3, 2, 2), (1, 2, 2), (1, 2, 2), direction="reverse")


def composed(*inputs, **options):
    return lambda build: case(build.__name__, build, *inputs, **options)


for taken in (True, False):

    @composed((2,), (2,), taken)
    def branches(b, x, y, condition):
        return b.if_(condition, lambda: [x * y, x], lambda: [b.Sin(x), b.full_like(x, 1)])


for turns in (0, 3):

    @composed((2,), (3, 2), turns)
    def counted_loop(b, x, rows, count):
        def step(turn, again, state, other):
            return [again, b.Tanh(state * b.Gather(rows, turn) + other), state, state * b.ReduceSum(rows)]

        return b.loop(count, None, [x, b.full_like(x, 1)], step)


@composed((2, 2), (2, 2), True)
def composites_of_outer_values(b, x, w, condition):
    def step(turn, again, y):
        return [again, *b.if_(condition, lambda: [b.Gemm(y, w) + b.Softsign(x)], lambda: [y])]

    return b.loop(2, None, [x], lambda turn, again, y: step(turn, again, y * b.Gelu(w)))


@composed([1.1, 1.3])
def while_loop(b, x):
    return b.loop(None, b.constant(True), [x], lambda turn, again, y: [b.ReduceSum(y, keepdims=0) < 5, y * x])


@composed((2,))
def growing_state(b, x):
    return b.loop(3, None, [x], lambda turn, again, y: [again, b.Concat(b.Sin(y), x * b.ReduceSum(y), axis=0)])


@composed((2,), (2,), within=(-1, 1))
def nested_loops(b, x, w):
    def inner(turn, again, y):
        return [again, *b.if_(turn < 1, lambda: [y * w], lambda: [b.Sin(y) + x])]

    return b.loop(3, None, [x], lambda turn, again, y: [again, *b.loop(turn, None, [y], inner)])


@composed((2,), (2, 3), (2,))
def scan(b, x, columns, w):
    body = b.subgraph([TensorType(FLOAT64, (2,))] * 2, lambda state, item: [b.Tanh(state * item + w), state])
    attrs = {"scan_input_axes": [1], "scan_input_directions": [1]}
    return b.many(
        "Scan", b.Reshape(x, [2]), b.Reshape(columns, [2, 3]), body=body, num_scan_inputs=1, outputs=2, **attrs
    )


@composed((2,), (3,), (1,))
def sequences(b, x, y, z):
    items = b.SequenceInsert(b.SequenceInsert(b.SequenceConstruct(x, y), z, -1), x * x)
    return [b.ConcatFromSequence(b.SequenceErase(items, 0), axis=0), b.SequenceAt(items, -2)]


@composed((3, 2))
def split_to_sequence(b, x):
    stacked = b.ConcatFromSequence(b.SequenceErase(b.SplitToSequence(x, keepdims=0)), axis=1, new_axis=1)
    return [stacked, b.SequenceAt(b.SplitToSequence(x, 2), 1)]


for position in (None, 0):

    @composed((2,))
    def carried_sequence(b, x, position=position):
        def step(turn, again, items):
            return [again, b.SequenceInsert(items, b.Sin(b.SequenceAt(items, turn / 2)) * x, position)]

        return b.ConcatFromSequence(b.loop(3, None, [b.SequenceConstruct(x)], step)[0], axis=0)


case("WithGradientOf", lambda b, x: b.WithGradientOf(b.StopGradient(x * x), x * x), (2,))
case("Optional", lambda b, x: b.OptionalGetElement(b.Optional(x)), (2,))
