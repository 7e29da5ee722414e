"""ONNX Runtime's own ops, against its CPU kernels."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import graphferry
from harness.onnx_models import Fixed, assert_like_runtime, case, in_runtime, integers, normal, one_node
from harness.onnx_nodes import assert_same

F = np.float32


def ms(op, *inputs, **keywords):
    return case(f"com.microsoft.{op}", *inputs, **keywords)


def octets(*shape):
    return integers(0, 256, *shape, dtype="B")


def scaled(x, scale=0.05, zero=120):
    return x, Fixed(scale, "f"), Fixed(zero, x.dtype)


def n_bits(bits, K, N, zeros=None, groups=False, **attrs):
    count = -(-K // 16)
    points = {None: None, "packed": Fixed(octets(N, -(-count * bits // 8))), "float": Fixed(normal(N, count))}[zeros]
    order = Fixed(integers(0, count, K)) if groups else None
    weights = Fixed(octets(N, count, 2 * bits)), Fixed(normal(N * count) / 2**bits), points, order, Fixed(normal(N))
    return ms("MatMulNBits", normal(2, 3, K), *weights, K=K, N=N, bits=bits, block_size=16, dynamic=2, **attrs)


def bert(mask=None, past=None, score_bias=None, width=24, **keywords):
    operands = normal(2, 3, 8), Fixed(normal(8, width) / 3), Fixed(normal(width)), mask, past, score_bias
    return ms("Attention", *operands, num_heads=2, **keywords)


def heads(*rest, keys=4, **keywords):
    return ms(
        "MultiHeadAttention", normal(2, 3, 8), normal(2, keys, 8), normal(2, keys, 8), *rest, num_heads=2, **keywords
    )


def grouped(tokens, lengths, held, *rest, packed=False, **keywords):
    batch = len(lengths)
    fresh = [normal(batch, tokens, 128), None, None] if packed else [normal(batch, tokens, n) for n in (64, 32, 32)]
    past = [None if held is None else normal(batch, 2, held, 16) for _ in "kv"]
    sizes = np.int32(lengths) - 1, np.int32(max(lengths))
    return ms("GroupQueryAttention", *fresh, *past, *sizes, *rest, num_heads=4, kv_num_heads=2, outputs=3, **keywords)


def quantized_lstm(ways, columns=(), lengths=None, **attrs):
    matrices = [Fixed(integers(-63, 64, ways, rows, 8, dtype="b")) for rows in (3, 2)]
    scale, zero = Fixed(abs(normal(ways, *columns)) / 50), Fixed(np.zeros((ways, *columns), "b"))
    rest = Fixed(normal(ways, 16)), lengths, normal(ways, 2, 2), None, Fixed(normal(ways, 6))
    operands = normal(4, 2, 3), *matrices, *rest, scale, zero, scale, zero
    return ms("DynamicQuantizeLSTM", *operands, hidden_size=2, outputs=3, **attrs)


def tokenizer(texts, mincharnum=1, **attrs):
    return ms("Tokenizer", np.array(texts, object), mark=0, pad_value="#", mincharnum=mincharnum, dynamic=1, **attrs)


TEXTS = ["the cat, a  dog", "", "né;b_2 x"]
X, IMAGE, GAMMA, BETA = normal(2, 3, 8), normal(1, 2, 5, 6), Fixed(normal(8)), Fixed(normal(8))
TURNS, HALF_TURNS = ([Fixed(normal(12, width)) for _ in "cs"] for width in (8, 4))
KEPT = np.int32([[1, 1, 0], [1, 1, 1]])
TABLES = [Fixed(normal(rows, 8)) for rows in (9, 5, 2)]
NIBBLES = integers(-8, 8, 5, 32).astype(ml_dtypes.int4)

EXACT = [
    quantized_lstm(1, direction="forward", clip=0.8),
    quantized_lstm(2, [8], direction="bidirectional"),
    quantized_lstm(1, direction="reverse", lengths=np.int32([4, 4]), input_forget=1),
    tokenizer(TEXTS, tokenexp="[a-zA-Z0-9_]+"),
    tokenizer([TEXTS, TEXTS[::-1]], 2, separators=[" ", "[,;]"]),
    tokenizer(TEXTS, separators=[""]),
    tokenizer(["", " "], separators=[" "]),
    ms("Gelu", X),
    ms("BiasGelu", X, BETA),
    ms("FastGelu", X),
    ms("FastGelu", X, BETA),
    ms("QuickGelu", X),
    ms("QuickGelu", X, alpha=1.0),
    case("SimplifiedLayerNormalization", X, GAMMA, outputs=2, epsilon=0.1),
    case("SimplifiedLayerNormalization", X, Fixed(normal(3, 8)), axis=1, outputs=2),
    case("LayerNormalization", X, GAMMA, BETA, opset=11),
    ms("SkipLayerNormalization", X, normal(2, 3, 8), GAMMA),
    ms("SkipLayerNormalization", X, normal(3, 8), GAMMA, BETA, BETA, outputs=[1, 0, 0, 1], epsilon=0.1),
    ms("SkipSimplifiedLayerNormalization", X, normal(2, 3, 8), GAMMA, BETA, outputs=[1, 0, 0, 1], dynamic=2),
    ms("EmbedLayerNormalization", integers(0, 9, 2, 3), KEPT, *TABLES, GAMMA, BETA, KEPT, outputs=3, dynamic=2),
    ms("EmbedLayerNormalization", KEPT, None, *TABLES[:2], None, GAMMA, BETA, None, integers(0, 5, 1, 3), outputs=2),
    ms("FusedMatMul", X, X, transB=1, alpha=0.5),
    ms("FusedMatMul", X, normal(8), transB=1),
    ms("FusedMatMul", normal(4, 2, 3, 5), normal(4, 2, 3, 6), transA=1, transBatchA=1, transBatchB=1),
    ms("FusedConv", IMAGE, normal(3, 2, 3, 3), normal(3), activation="Clip", activation_params=[0.0, 2.0]),
    ms("FusedConv", IMAGE, normal(3, 2, 3, 3), activation="HardSigmoid", activation_params=[0.1, 0.4], strides=[2, 2]),
    ms("FusedConv", IMAGE, normal(2, 2, 3, 3), normal(2), IMAGE, activation="Relu", pads=[1] * 4),
    ms("FusedGemm", normal(3, 4), normal(5, 4), normal(5), transB=1, activation="LeakyRelu", activation_alpha=0.3),
    ms("Trilu", X, np.int64(1), upper=0),
    ms("GatherND", X, np.int64([[1, 2], [0, 0]])),
    ms("GridSample", IMAGE, normal(1, 3, 3, 2), mode="bicubic"),
    ms("DequantizeLinear", *scaled(octets(3, 4))),
    ms("QuantizeLinear", X, Fixed(0.01, "f"), Fixed(3, "h")),
    case("Affine", X, alpha=2.0, beta=1.0, opset=9),
    case("Scale", X, scale=2.0, opset=9),
    case("ImageScaler", IMAGE, scale=0.5, bias=[1.0, 2.0], opset=8),
    case("ScaledTanh", X, alpha=2.0, beta=0.5, opset=9),
    case("ParametricSoftplus", X, alpha=2.0, beta=0.5, opset=9),
    case("ThresholdedRelu", X, alpha=0.5, opset=9),
    case("Crop", IMAGE, border=[1, 2, 0, 1], opset=9),
    case("Crop", IMAGE, border=[1, 2, 0, 1], scale=[2, 3], opset=9),
    case("DynamicSlice", X, np.int64([1]), np.int64([-2]), np.int64([2]), opset=9),
    *(n_bits(bits, K, 5, zeros) for bits in (2, 4, 8) for K in (32, 40) for zeros in (None, "packed")),
    n_bits(4, 48, 4, "float"),
    n_bits(4, 48, 4, "float", groups=True),
    ms("GatherBlockQuantized", Fixed(NIBBLES), np.int64([[4, -1], [0, 7]]), Fixed(normal(5, 2)), block_size=16),
    ms("GatherBlockQuantized", Fixed(octets(5, 24)), KEPT, Fixed(normal(5, 3)), Fixed(octets(5, 2)), block_size=16),
    ms("GatherBlockQuantized", Fixed(octets(5, 32)), KEPT, Fixed(normal(5, 2)), block_size=16, bits=8, dynamic=2),
    ms(
        "GatherBlockQuantized",
        *(Fixed(NIBBLES.T), KEPT, Fixed(normal(2, 5)), Fixed(NIBBLES.T[:2])),
        block_size=16,
        gather_axis=1,
        quantize_axis=0,
    ),
    ms("MatMulIntegerToFloat", octets(2, 3, 8), octets(8, 4), F(0.01), normal(4), np.uint8(9), octets(4), normal(4)),
    ms("DynamicQuantizeMatMul", X, Fixed(octets(8, 4)), Fixed(0.01, "f"), Fixed(128, "B"), normal(4)),
    ms("QGemm", *scaled(octets(8, 3)), *scaled(octets(4, 8)), integers(-99, 99, 4), transA=1, transB=1, alpha=0.5),
    ms(
        "QEmbedLayerNormalization",
        *(integers(0, 9, 2, 3), KEPT, octets(9, 8), octets(5, 8), octets(2, 8), octets(8), octets(8), KEPT),
        *np.float32([0.01, 0.02, 0.03, 0.004, 0.005]),
        *octets(5),
        outputs=2,
    ),
    bert(),
    bert(unidirectional=1, scale=0.3, outputs=2),
    bert(width=20, qkv_hidden_sizes=[8, 8, 4]),
    bert(KEPT, dynamic=2),
    bert(KEPT, mask_filter_value=-1.0),
    bert(np.int32([2, 3]), dynamic=2),
    bert(np.int32([2, 3, 0, 1]), dynamic=2),
    bert(integers(0, 2, 2, 3, 3) | np.int32([1, 0, 0]), None, normal(1, 2, 3, 3)),
    bert(np.int32([[0, 1, 1, 1, 1]] * 2), normal(2, 2, 2, 2, 4), unidirectional=1, outputs=2),
    ms(
        "QAttention",
        *(octets(2, 3, 8), octets(8, 24), normal(24), F(0.01), F(0.005), KEPT, np.uint8(128), np.uint8(120)),
        num_heads=2,
    ),
    heads(),
    heads(normal(24), np.int32([2, 4]), dynamic=2),
    heads(None, np.int32([[1, 0, 1, 1]] * 2), normal(2, 1, 3, 4), scale=0.2),
    heads(unidirectional=1),
    heads(None, None, None, normal(2, 2, 5, 4), normal(2, 2, 5, 4), keys=3, unidirectional=1, outputs=3),
    heads(None, None, None, normal(2, 2, 5, 4), normal(2, 2, 5, 4), keys=3, unidirectional=1, outputs=3, dynamic=2),
    ms("MultiHeadAttention", normal(2, 1, 8), X, X, num_heads=2, unidirectional=1),
    ms("MultiHeadAttention", X, normal(2, 2, 5, 4), normal(2, 2, 5, 4), normal(24), num_heads=2),
    ms("RotaryEmbedding", normal(2, 3, 32), integers(0, 12, 2, 3, dtype="q"), *TURNS, dynamic=2),
    ms("RotaryEmbedding", normal(2, 2, 3, 16), np.int64([4]), *TURNS, interleaved=1),
    ms("RotaryEmbedding", normal(2, 3, 32), np.int64([0]), *HALF_TURNS, num_heads=2, rotary_embedding_dim=8),
    grouped(3, [3, 3], None),
    grouped(3, [3, 3], 0, packed=True, scale=0.1, softcap=0.5),
    grouped(4, [4, 2], 0, dynamic=2),
    grouped(1, [5, 3], 4, dynamic=2),
    grouped(1, [5, 3], 9, *TURNS, do_rotary=1),
    grouped(3, [7], 4, *TURNS, do_rotary=1, rotary_interleaved=1, packed=True),
    grouped(3, [7], 4, *TURNS, np.int64([[2, 9, 4]]), do_rotary=1),
    grouped(3, [3], 0, *TURNS, np.int64([[2, 9, 4]]), do_rotary=1),
    grouped(5, [5], 0, local_window_size=2),
    grouped(1, [6, 6], 5, local_window_size=3, smooth_softmax=1),
    grouped(2, [6], 4, None, None, None, normal(1, 4, 2, 6), normal(4)),
]

PIXELS = octets(2, 3, 4, 4)
TARGET = Fixed(0.1, "f"), Fixed(100, "B")
ROUNDED = [
    ms("QLinearAdd", *scaled(PIXELS), *scaled(octets(4), 0.03), *TARGET),
    ms("QLinearMul", *scaled(PIXELS), *scaled(octets(3, 1, 1), 0.01), *TARGET),
    ms("QLinearAdd", *scaled(PIXELS.view("b"), zero=3), *scaled(octets(4).view("b"), zero=-5), TARGET[0]),
    ms("QLinearSigmoid", *scaled(PIXELS), Fixed(1 / 256, "f"), Fixed(0, "B")),
    ms("QLinearLeakyRelu", *scaled(PIXELS), *TARGET, alpha=0.2),
    ms("QLinearAveragePool", *scaled(PIXELS), *TARGET, kernel_shape=[2, 2], pads=[1, 0, 1, 0]),
    ms("QLinearGlobalAveragePool", *scaled(PIXELS), *TARGET, channels_last=1),
    *(ms("QLinearConcat", *TARGET, *scaled(PIXELS), *scaled(PIXELS, 0.2), axis=axis) for axis in (1, -1)),
    ms("QLinearWhere", PIXELS > 99, *scaled(PIXELS), *scaled(octets(4), 0.2), *TARGET),
    ms("QGemm", *scaled(octets(3, 8), 0.01), *scaled(octets(8, 4), 0.02), None, *TARGET),
]


@pytest.mark.parametrize(("model", "feeds"), EXACT)
def test_matches_onnx_runtime(model, feeds, tmp_path):
    graphferry.export_graph(assert_like_runtime(model, feeds), tmp_path / "standard.onnx")
    assert_same(in_runtime(tmp_path / "standard.onnx", feeds), in_runtime(model, feeds), 1e-4, 1e-5)


@pytest.mark.parametrize(("model", "feeds"), ROUNDED)
def test_quantised_result_is_within_a_step(model, feeds):
    assert_like_runtime(model, feeds, steps=1)


@pytest.mark.parametrize("version", [11, 13])
def test_quantised_softmax_follows_the_opset_that_it_names(version):
    model, feeds = one_node("com.microsoft.QLinearSoftmax", *scaled(PIXELS), Fixed(1 / 256, "f"), Fixed(0, "B"), axis=2)
    model.graph.node[0].attribute.add(name="opset", i=version, type="INT")
    assert_like_runtime(model, feeds, steps=1)


@pytest.mark.parametrize("level", [0, 4])
def test_written_weights_keep_their_accuracy_level_under_onnx_runtimes_optimiser(level, tmp_path):
    model, feeds = n_bits(4, 64, 8, "packed", accuracy_level=level).values
    graphferry.export_graph(graphferry.import_graph(model), tmp_path / "standard.onnx")
    optimised = onnxruntime.InferenceSession(tmp_path / "standard.onnx")
    assert_same(optimised.run(None, feeds), in_runtime(model, feeds), 1e-4, 1e-5)


@pytest.mark.parametrize("pattern", [r"\b\w\w+\b", ".", r"(\w)\S*"])
def test_tokens_of_any_pattern(pattern):
    assert_like_runtime(*tokenizer(TEXTS, tokenexp=pattern).values)


def test_packed_weights_stay_quantised():
    graph = graphferry.import_graph(n_bits(4, 32, 5).values[0])
    (node,) = (node for node in graph.nodes if node.op == "DequantizeLinear")
    assert str(node.inputs[0].type) == "uint4[5, 32]"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (ms("Gelu", X, novel=1), "Gelu with novel=1 is not supported"),
        (ms("Gelu", X, X, X), "more than 2 inputs"),
        (ms("Gelu", X, outputs=2), "with 2 outputs"),
        (ms("FusedMatMul", X), "lacks its input 1"),
        (ms("FusedMatMul", X, X, transB="1"), "'transB' has the wrong type"),
        (ms("Attention", X, X), "lacks its attribute 'num_heads'"),
        (ms("FusedConv", IMAGE, IMAGE, activation="Exp"), "activation 'Exp'"),
        (bert(do_rotary=1), "do_rotary=1"),
        (grouped(1, [5], 4, sliding_window_cache=1), "sliding_window_cache=1"),
        (ms("MatMulNBits", X, Fixed(octets(2, 1, 2)), normal(2), K=8, N=2, block_size=16), "cannot hold"),
    ],
)
def test_what_a_rule_does_not_handle_is_refused(row, message):
    with pytest.raises(graphferry.Error, match=message):
        graphferry.import_graph(row.values[0])
