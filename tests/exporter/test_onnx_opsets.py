"""The choice of opset, the rewrites for older ones, and what ONNX Runtime cannot run."""

import os
import re

import numpy as np
import pytest

import graphferry
from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.errors import BadArgument, Unsupported
from harness.onnx_models import Fixed, case, in_runtime, integers, normal, one_node
from harness.onnx_nodes import all_cases, assert_same
from harness.onnx_written import check_written, run_written, written

WORDS = np.array(["a", "b"], object)
EVERY = 1 if int(os.environ.get("GRAPHFERRY_DRAWS", "3")) > 3 else 7
LEFT_OUT = re.compile(
    "expanded"  # the same tests again
    "|strnormalizer"  # ONNX Runtime asks the machine for the locale en_US.UTF-8
    "|sce_small_loss"  # its LogSoftmax rounds a loss below the dtype's epsilon to 0
)


def rewritten(model, **options):
    return written(graphferry.import_graph(model), **options)


def ops_in(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize(
    ("op", "inputs", "opset"),
    [
        ("Relu", [normal(2)], 13),
        ("HardSwish", [normal(2)], 14),
        ("LayerNormalization", [normal(2), normal(2)], 17),
        ("Swish", [normal(2)], 13),
        ("ReduceMax", [normal(2) > 0], 13),
        ("Equal", [WORDS, WORDS], 19),
        ("Gelu", [normal(2)], 20),
        ("StringConcat", [WORDS, WORDS], 20),
        ("RMSNormalization", [normal(2), normal(2)], 23),
    ],
)
def test_default_opset(op, inputs, opset):
    model, account = rewritten(one_node(op, *inputs, opset=28)[0])
    assert (account.opset, model.opset_import[0].version, account.is_beyond_runtime) == (opset, opset, False)
    assert account.remarks == [f"{op} raised the opset to {opset}, first at node 'y0' ({op})."] * (opset > 18)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "opset", "message"),
    [
        (
            "StringConcat",
            [WORDS, WORDS],
            {},
            18,
            r"opset 18 cannot.*\n  StringConcat \(string\): 1.*'y0'.*needs opset 20",
        ),
        ("ScatterND", [normal(2), np.array([[0]]), normal(1)], {"reduction": "add"}, 13, "ScatterND.*needs opset 16"),
        ("Cast", [normal(2)], {"to": 22}, 18, r"Cast \(float32, int4\).*needs opset 21"),
        ("Optional", [normal(2)], {}, 28, "Optional.*only up to opset 27"),
        ("ImageDecoder", [np.uint8([1])], {}, None, "ImageDecoder.*ONNX Runtime cannot run it.*opset 29"),
    ],
)
def test_refusal_names_the_op_and_its_opset(op, inputs, attrs, opset, message):
    with pytest.raises(Unsupported, match=message):
        rewritten(one_node(op, *inputs, opset=28, **attrs)[0], opset=opset)


@pytest.mark.parametrize("opset", [0, 10, 30])
def test_opsets_that_cannot_be_written(opset):
    with pytest.raises(BadArgument, match="from 11 to 29"):
        rewritten(one_node("Relu", normal(2))[0], opset=opset)


def test_opset_29_is_written_without_regard_to_the_runtime():
    model, account = rewritten(one_node("Erf", normal(2, dtype="d"))[0], opset=29)
    assert (ops_in(model), account.notes, account.is_beyond_runtime) == (["Erf"], [], True)


def test_lost_precision_is_noted():
    model, account = rewritten(one_node("Conv", normal(1, 1, 4, dtype="d"), normal(1, 1, 2, dtype="d"))[0])
    assert ops_in(model) == ["Cast", "Cast", "Conv", "Cast"]
    assert account.notes == ["Conv is computed in float32, as ONNX Runtime lacks it for float64: precision is lost."]


def test_float16_stays_narrow():
    assert ops_in(rewritten(one_node("Conv", normal(1, 1, 4, dtype="e"), normal(1, 1, 2, dtype="e"))[0])[0]) == ["Conv"]


@pytest.mark.parametrize(
    ("source", "feeds"),
    [
        case("Reshape", normal(2, 0, 3), np.array([0, 4, 5, 0]), allowzero=1, dynamic=3),
        case("Reshape", normal(2, 6), np.array([3, -1, 2]), allowzero=1, dynamic=2),
        case("Shape", normal(2, 3, 4), start=1, end=-1, dynamic=3),
        case("Split", normal(7, 2), num_outputs=3, outputs=3, dynamic=1),
        case("ReduceMax", normal(2, 3, 4), np.array([-1, 0]), keepdims=0),
        case("ReduceMean", normal(2, 3, 4), np.array([1]), dynamic=3),
        case("ReduceProd", normal(2, 3), np.zeros(0, int), noop_with_empty_axes=1),
        case("ReduceL2", normal(2, 3), Fixed([-1])),
        case("Pad", normal(2, 3), np.array([1, 2]), None, np.array([-1]), mode="edge"),
        case("Pad", normal(2, 3), Fixed([1, 2, 0, 4]), mode="wrap", opset=19),
        case("CumProd", normal(2, 3, 4), np.array(-2), exclusive=1, reverse=1, opset=26),
        case("AveragePool", normal(1, 2, 7), kernel_shape=[2], dilations=[2], opset=19),
        case("MaxPool", normal(1, 1, 2, 5), kernel_shape=[1, 2], strides=[2, 2], ceil_mode=1, opset=22),
        case("Split", normal(2, 7), np.array([3, 0, 4]), axis=-1, outputs=3),
        case("Squeeze", normal(1, 2, 1, 3), np.array([-2, 0])),
        case("Unsqueeze", normal(2, 3), np.array([-1, 1]), dynamic=1),
        case("ReduceSum", normal(2, 3, 4), np.array([-1, 0]), keepdims=0),
        case("Softmax", normal(2, 3, 4), axis=1),
        case("ArgMax", integers(0, 2, 4, 5), axis=1, select_last_index=1),
        case("GreaterOrEqual", np.float32([1, 2, np.nan, 3]), np.float32([1, 3, 0, 2])),
        case("GatherND", normal(2, 3, 4, 5), integers(-3, 3, 2, 3, 6, 1).astype("q"), batch_dims=2, dynamic=2),
        case("Resize", normal(1, 1, 2, 3), None, None, Fixed([1, 1, 4, 5]), mode="linear"),
        case("DequantizeLinear", np.int8([[1, -2, 3]]), Fixed([0.5, 2, 3], "f"), Fixed([0, 1, 2], "b")),
        case("BitCast", integers(-9, 9, 5), to=12, opset=26),
        case("QuantizeLinear", normal(4), Fixed(0.1, "f"), output_dtype=3, opset=21),
        case("GridSample", normal(1, 2, 3, 3), normal(1, 2, 2, 2), mode="cubic", opset=20),
    ],
)
@pytest.mark.parametrize("opset", [11, 12, 13, 17])
def test_older_opset_computes_the_same(source, feeds, opset):
    model, _ = rewritten(source, opset=opset)
    for got, want in zip(in_runtime(model, feeds), in_runtime(source, feeds), strict=True):
        assert_same(got, want, 1e-4, 1e-5)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_bits_of_floats_without_bit_cast(dtype):
    info, integer = np.finfo(dtype), dtype.replace("f", "i")
    powers = np.ldexp(1.0, np.arange(info.minexp - info.nmant, info.maxexp)).astype(dtype)
    drawn = np.frombuffer(np.random.default_rng(0).bytes(40_000), dtype)
    sizes = np.concatenate([powers, np.nextafter(powers, powers * 0), np.array([0, info.max, np.inf], dtype)])
    x = np.concatenate([sizes, -sizes, drawn[~np.isnan(drawn)], np.array([np.nan], dtype)])
    with Builder() as b:
        b.output("bits", b.BitCast(b.input("x", dtype, [None]), to=np.dtype(integer)))
        b.output("floats", b.BitCast(b.input("n", integer, [None]), to=np.dtype(dtype)))
    model, account = written(b.graph, opset=18)
    bits, floats = run_written(model, [x, x.view(integer)])
    np.testing.assert_array_equal(bits, x.view(integer))
    np.testing.assert_array_equal(floats[:-1].view(integer), x[:-1].view(integer))
    assert np.isnan(floats[-1]) and "NaN" in account.notes[0]
    assert written(b.graph)[1].opset == 26


def test_keras_idioms_need_no_bit_cast():
    import keras
    import tensorflow as tf

    def idioms(x, y):
        halves = [keras.ops.cast(each, "float16") for each in (x, y)]
        signs = [keras.ops.signbit(x), keras.ops.copysign(y, x)]
        return [keras.ops.argmin(x), *signs, keras.ops.nextafter(y, x), keras.ops.nextafter(*halves)]

    spec = tf.TensorSpec([None], tf.float32)
    feeds = [np.float32([0, -0.0, 3, np.inf, 1e-3]), np.float32([1, 2, -3, 4, 5])]
    model, account = rewritten(tf.function(idioms).get_concrete_function(spec, spec))
    assert account.opset <= 18
    for got, want in zip(run_written(model, feeds), idioms(*feeds), strict=True):
        np.testing.assert_array_equal(got, want)
    model, account = rewritten(tf.function(lambda x: keras.ops.argmax(x, -1)).get_concrete_function(spec))
    assert (account.opset, account.notes, len(model.graph.node) < 10) == (13, [], True)


@pytest.mark.parametrize(("op", "mean", "spread"), [("RandomUniform", 0.5, 12**-0.5), ("RandomNormal", 0, 1)])
def test_random_numbers_where_the_runtime_has_no_kernel(op, mean, spread):
    (drawn,) = run_written(rewritten(one_node(op, shape=[100, 200], seed=1.0)[0], opset=23)[0], [])
    assert (drawn.shape, drawn.dtype, len(np.unique(drawn)) > 19_000) == ((100, 200), np.float32, True)
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [mean, spread], atol=0.03)


@pytest.mark.parametrize("depth", [1, 2])
def test_scatter_does_not_race(depth):
    count = 100_000
    with Builder() as b:
        indices = b.input("indices", "q", [None, depth])
        updates = b.full([b.dim(indices, 0), *[2] * (3 - depth)], 1, dtypes.FLOAT32)
        b.output("y", b.ScatterND(np.zeros((2, 2, 2), "f"), indices, updates, reduction="add"))
    (sums,) = run_written(written(b.graph)[0], [np.full((count, depth), -1)])
    assert (sums[1, 1].tolist(), sums[0].any()) == ([count, count], False)


def test_guards_cost_nothing_where_no_fault_can_show():
    with Builder() as b:
        x = b.input("x", "f", [None, 3, 4])
        b.output("mean", b.ReduceMean(x, [1, 2]))
        b.output("count", b.ReduceSum(b.cast(x > 0, dtypes.INT64)))
        b.output("patched", b.ScatterND(x, [[0], [1]], np.ones((2, 3, 4), "f")))
    assert ops_in(written(b.graph)[0]) == ["ReduceMean", "Greater", "Cast", "ReduceSum", "ScatterND"]
    assert ops_in(rewritten(one_node("ReduceMax", normal(3))[0])[0]) == ["ReduceMax"]


@pytest.mark.parametrize(("opset", "first"), [(None, 0), (13, 1), (18, 2), (23, 3), (28, 4), (29, 5)])
def test_node_tests(opset, first):
    """A refusal must say which opset would do."""
    cases = [x for x in all_cases() if not LEFT_OUT.search(x.name)][first % EVERY :: EVERY]
    refused = 0
    for each in cases:
        try:
            check_written(each, opset)
        except Unsupported as refusal:
            assert "needs opset" in str(refusal) or "up to opset" in str(refusal), each.name
            refused += 1
        except Exception as error:
            error.add_note(each.name)
            raise
    assert refused < len(cases) * (0.2 if opset in (13, 18) else 0.05)
