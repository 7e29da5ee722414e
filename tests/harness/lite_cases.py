"""The ops and options that LiteRT runs, and today's converter cannot be made to write. Each is a file, and limits."""

import struct

import numpy as np
from flatbuffers import flexbuffers

from harness.lite_models import Port, normal, options, result, rounded, schema, single, state

CASES = {}
RELU, RELU_N1_TO_1, RELU6, TANH, SIGN_BIT = range(1, 6)
_drawn = iter(range(1000))


def case(name, file, **limits):
    assert name not in CASES
    CASES[name] = file, limits


def fed(*shape):
    return Port(normal(*shape))


def weights(*shape):
    return np.random.default_rng(next(_drawn)).normal(0, 0.6, shape).astype(np.float32)


# Layers and arrays.
WINDOW = {"padding": 0, "stride_w": 2, "stride_h": 1}
case(
    "l2_pool",
    single("L2_POOL_2D", [fed(1, 4, 5, 2)], table=options("Pool2D", **WINDOW, filter_width=3, filter_height=2)),
)
case("gelu", single("GELU", [fed(9)], table=options("Gelu")))
case("relu_0_to_1", single("RELU_0_TO_1", [fed(9)]))
case("softmax_beta", single("SOFTMAX", [fed(2, 5)], table=options("Softmax", beta=0.3)))
case("reshape_by_option", single("RESHAPE", [fed(2, 6)], table=options("Reshape", new_shape=[3, -1])))
case("squeeze_all", single("SQUEEZE", [fed(1, 3, 1, 2)], table=options("Squeeze")))
case("expand_dims_by_vector", single("EXPAND_DIMS", [fed(3, 2), np.int32([1])]))
case("no_options", single("CONCATENATION", [fed(1, 3), fed(2, 3)]))
case("ignored_activation", single("ADD", [fed(6), fed(1)], table=options("Add", fused_activation_function=TANH)))
case(
    "integer_activation",
    single(
        "SUB", [Port(np.int32([-3, 4, 9])), np.int32(1)], [np.int32], options("Sub", fused_activation_function=RELU6)
    ),
)
case("prelu", single("PRELU", [fed(2, 3, 4), weights(3, 1)]))
case(
    "slice_by_offset",
    single(
        "STRIDED_SLICE",
        [fed(9), np.int32([2]), np.int32([5]), np.int32([2])],
        table=options("StridedSlice", offset=True),
    ),
)
case(
    "flattening_dense", single("FULLY_CONNECTED", [fed(2, 3, 4), weights(5, 6), None], table=options("FullyConnected"))
)
case("select_rows", single("SELECT", [Port(np.array([True, False])), fed(2, 3), weights(2, 3)]))
case("fake_quant", single("FAKE_QUANT", [fed(20)], table=options("FakeQuant", min=-1.0, max=2.0, num_bits=4)))
case(
    "l2_normalize_zero",
    single("L2_NORMALIZATION", [Port(np.float32([[0, 0], [3e-7, 0], [3, 4]]))], table=options("L2Norm")),
)
case(
    "transposed_to_any_size",
    single(
        "TRANSPOSE_CONV",
        [np.int32([1, 5, 7, 2]), weights(2, 3, 3, 3), fed(1, 5, 4, 3)],
        table=options("TransposeConv", **WINDOW),
    ),
)
for threshold in (0.0, 0.5):
    BOXES = Port(np.float32([[0, 0, 1, 2], [0, 0, 1, 1], [5, 5, 6, 6], [8, 8, 9, 9]]))
    OPERANDS = [BOXES, Port(np.float32([0.5, 0.4, 0.6, 0.1])), np.int32(4), np.float32(threshold), np.float32(0.1)]
    case(f"overlap_reaches_{threshold}", single("NON_MAX_SUPPRESSION_V4", OPERANDS, [np.int32] * 2))

# Quantised tensors.
UNSIGNED = {"dtype": np.uint8, "scale": 0.02, "zero": 120}
case(
    "uint8_conv",
    single(
        "CONV_2D",
        [
            rounded(normal(1, 4, 4, 3), role="input", **UNSIGNED),
            rounded(weights(2, 3, 3, 3), **UNSIGNED),
            rounded(weights(2), np.int32, 0.0004),
        ],
        [result(np.uint8, scale=0.05, zero=100)],
        options("Conv2D", **WINDOW, fused_activation_function=RELU6),
    ),
    steps=1,
)
case(
    "concat_rescales",
    single(
        "CONCATENATION",
        [rounded(normal(4), role="input", **UNSIGNED), rounded(normal(5), np.uint8, 0.05, "input", zero=60)],
        [result(np.uint8, scale=0.03, zero=128)],
    ),
    steps=1,
)
case(
    "reshape_copies_levels",
    single("RESHAPE", [rounded(normal(6), role="input"), np.int32([2, 3])], [result(np.int8, scale=3.0, zero=5)]),
)
case("cast_ignores_scale", single("CAST", [rounded(normal(6), role="input", **UNSIGNED)]))
NIBBLES = Port(
    np.random.default_rng(0).integers(-7, 8, (5, 32), np.int8), "constant", np.linspace(0.1, 0.3, 5), type="INT4"
)
case(
    "int4_weights",
    single("FULLY_CONNECTED", [fed(3, 32), NIBBLES, weights(5)], table=options("FullyConnected"), version=12),
    rtol=0.02,
    uses_xnnpack=True,
)
case(
    "int4_weights_on_int8",
    single(
        "FULLY_CONNECTED",
        [rounded(normal(3, 32), role="input"), NIBBLES, None],
        [result(np.int8, scale=0.2)],
        options("FullyConnected"),
        version=12,
    ),
    steps=1,
)
IDS = Port(np.int32([3, 0, 3, 4]))
case("embeddings", single("EMBEDDING_LOOKUP", [IDS, weights(5, 2, 3)]))
case("embeddings_int8", single("EMBEDDING_LOOKUP", [IDS, rounded(weights(5, 3))], version=3))
case("embeddings_int4_by_row", single("EMBEDDING_LOOKUP", [IDS, NIBBLES], version=3))
SIGNED = rounded(weights(5, 3))
case(
    "embeddings_int8_as_uint8",
    single("EMBEDDING_LOOKUP", [IDS, Port(SIGNED.array.view(np.uint8), "constant", SIGNED.scale)]),
)


def blockwise():
    levels = Port(np.random.default_rng(1).integers(-8, 8, (4, 64), np.int8), "constant", type="INT4")
    file = single("FULLY_CONNECTED", [fed(3, 64), levels, None], table=options("FullyConnected"), version=12)
    details = schema.BlockwiseQuantizationT(file.index(np.float16([[1, 2], [3, 4], [1, 4], [2, 2]]) / 8), -1, 32)
    file.graph.tensors[file.index(levels)].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
    )
    return file


case("int4_blocks", blockwise(), rtol=0.02, uses_xnnpack=True)

# Lookups.
WORDS = np.array(["x", "yy", "z"], object)
for rows in (weights(3, 2), WORDS):
    case(
        f"rows_of_{rows.dtype}",
        single("HASHTABLE_LOOKUP", [Port(np.int32([9, 4, -2])), np.int32([-2, 3, 9]), rows], [rows.dtype, np.uint8]),
    )
for number, combiner in enumerate(("sum", "mean", "sqrtn")):
    OPERANDS = [
        IDS,
        Port(np.int32([[0, 0], [0, 1], [2, 0], [2, 2]])),
        np.int32([3, 3]),
        Port(np.float32([1, 2, 4, 0.5])),
        weights(5, 2),
    ]
    case(
        f"embeddings_{combiner}",
        single("EMBEDDING_LOOKUP_SPARSE", OPERANDS, table=options("EmbeddingLookupSparse", combiner=number)),
    )
for number, more in ((1, []), (2, [fed(4)])):
    case(
        f"lsh_{number}",
        single("LSH_PROJECTION", [weights(4, 3), IDS, *more], [np.int32], options("LSHProjection", type=number)),
    )
for every in (False, True):
    TABLE = options("SkipGram", ngram_size=3, max_skip_size=1, include_all_ngrams=every)
    case(
        f"skip_gram_{every}",
        single("SKIP_GRAM", [Port(np.array([" lost the quick\tbrown  fox jumps "], object))], [object], TABLE),
    )


# Recurrent ops.
def rnn_cell(features=3):
    return [weights(4, features), weights(4, 4), weights(4), state(2, 4)]


def lstm_cell(features=3, *, cifg=False, peepholes=False, projection=False):
    width, gates = 2 if projection else 4, [not cifg, True, True, True]
    shapes = [(4, features) if x else None for x in gates] + [(4, width) if x else None for x in gates]
    shapes += [(4,) if peepholes and x else None for x in gates[:3]] + [(4,) if x else None for x in gates]
    shapes += [(2, 4), (2,)] if projection else [None, None]
    return [*(shape and weights(*shape) for shape in shapes), state(2, width), state(2, 4)]


def twice(op, operands, table, **others):
    """The second call starts from the state that the first leaves."""
    return single(op, [fed(2, 3), *operands], table=table, **others).add(
        op, [Port(weights(2, 3)), *operands], table=table, **others
    )


case("rnn", twice("RNN", rnn_cell(), options("RNN", fused_activation_function=TANH)))
for activation, major in ((TANH, True), (RELU, False), (RELU_N1_TO_1, False), (SIGN_BIT, True)):
    TABLE = options("SequenceRNN", time_major=major, fused_activation_function=activation)
    case(
        f"rnn_sequence_{activation}",
        single("UNIDIRECTIONAL_SEQUENCE_RNN", [fed(5, 2, 3) if major else fed(2, 5, 3), *rnn_cell()], table=TABLE),
    )
for name, aux in (
    ("alone", [None] * 3),
    ("aux", [fed(2, 5, 2), weights(4, 2), weights(4, 2)]),
):
    TABLE = options("BidirectionalSequenceRNN", fused_activation_function=TANH, merge_outputs=name == "alone")
    OPERANDS = [fed(2, 5, 3), *rnn_cell(), *rnn_cell(), *aux]
    case(
        f"rnn_both_ways_{name}",
        single("BIDIRECTIONAL_SEQUENCE_RNN", OPERANDS, [np.float32] * (1 + (name != "alone")), TABLE),
    )
for major in (True, False):
    TABLE = options("BidirectionalSequenceRNN", fused_activation_function=TANH, time_major=major)
    OPERANDS = [fed(2, 2, 3), *rnn_cell(), *rnn_cell(), Port(weights(2, 2, 3)), None, None]
    case(f"rnn_two_inputs_{major}", single("BIDIRECTIONAL_SEQUENCE_RNN", OPERANDS, [np.float32] * 2, TABLE))
case(
    "svdf",
    twice(
        "SVDF",
        [weights(4, 3), weights(4, 5), weights(2), state(2, 20)],
        options("SVDF", rank=2, fused_activation_function=RELU6),
    ),
)
OPERANDS = [
    rounded(weights(4, 3)),
    rounded(weights(4, 5), np.int16, 1e-4),
    rounded(weights(2), np.int32, 1e-7),
    state(2, 20, dtype=np.int16, scale=1e-3),
]
case(
    "svdf_int8",
    single(
        "SVDF",
        [rounded(normal(2, 3), role="input"), *OPERANDS],
        [result(np.int8, scale=0.03)],
        options("SVDF", rank=2, fused_activation_function=RELU),
        version=3,
    ),
    steps=1,
)
case("lstm", twice("LSTM", lstm_cell(peepholes=True), options("LSTM", fused_activation_function=TANH)))
for name, kinds, settings, gains in (
    ("plain", {}, {}, []),
    ("relu", {}, {"fused_activation_function": RELU}, []),
    ("clipped", {}, {"cell_clip": 0.4}, []),
    ("cifg", {"cifg": True, "peepholes": True}, {}, []),
    ("projected", {"projection": True, "peepholes": True}, {"proj_clip": 0.5}, []),
    ("normalized", {"peepholes": True}, {}, [weights(4) for _ in range(4)]),
):
    TABLE = options("UnidirectionalSequenceLSTM", **{"fused_activation_function": TANH} | settings)
    case(
        f"lstm_{name}",
        single("UNIDIRECTIONAL_SEQUENCE_LSTM", [fed(2, 5, 3), *lstm_cell(**kinds), *gains], table=TABLE),
        rtol=1e-4,
    )
OPERANDS = [rounded(x) if isinstance(x, np.ndarray) and x.ndim == 2 else x for x in lstm_cell()]
TABLE = options("UnidirectionalSequenceLSTM", fused_activation_function=TANH)
case(
    "lstm_hybrid", single("UNIDIRECTIONAL_SEQUENCE_LSTM", [fed(2, 5, 3), *OPERANDS], table=TABLE, version=2), rtol=0.02
)
for name, aux in (("alone", [None] * 9), ("aux", [fed(5, 2, 2), *(weights(4, 2) for _ in range(8))])):
    FORWARD, BACKWARD = lstm_cell(), lstm_cell(peepholes=name == "aux")
    TABLE = options("BidirectionalSequenceLSTM", fused_activation_function=TANH, merge_outputs=name == "aux")
    OPERANDS = [fed(5, 2, 3), *FORWARD[:-2], *BACKWARD[:-2], *FORWARD[-2:], *BACKWARD[-2:], *aux]
    case(
        f"lstm_both_ways_{name}",
        single("BIDIRECTIONAL_SEQUENCE_LSTM", OPERANDS, [np.float32] * (1 + (name != "aux")), TABLE, version=3),
    )
OPERANDS = [fed(2, 3), state(2, 4), weights(16, 7), weights(16), state(2, 4)]
case(
    "lstm_basic",
    single(
        "LSTM", OPERANDS, [np.float32] * 4, options("LSTM", fused_activation_function=TANH, kernel_type=1), version=2
    ),
)


# Custom ops.
def detection(classes, **settings):
    fixed = {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 3, "nms_iou_threshold": 0.3}
    fixed |= {"nms_score_threshold": 0.2, "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    anchors = np.float32([[y, x, 1.5, 1.5] for y in range(5) for x in range(4)])
    operands = [fed(1, 20, 6), fed(1, 20, classes), anchors]
    return single("TFLite_Detection_PostProcess", operands, [np.float32] * 4, flexbuffers.Dumps(fixed | settings))


case("detection_fast", detection(4))
case("detection_two_classes_each", detection(3, max_classes_per_detection=2))
case("detection_regular", detection(4, use_regular_nms=True, detections_per_class=2, max_detections=8))
for number, (height, width) in ((1, (6, 8)), (2, (7, 10))):
    OPERANDS, OUTPUT = [fed(1, 3, 4, 2), weights(3, 3, 4, 2), weights(3)], result(np.float32, 1, height, width, 3)
    case(
        f"transposed_with_bias_{number}",
        single("Convolution2DTransposeBias", OPERANDS, [OUTPUT], struct.pack("<3i", number, 2, 2)),
        uses_xnnpack=True,
    )
POOL = struct.pack("<10i", 2, 2, 2, 2, 2, 0, 0, 0, 0, 0)
MAXIMA, PLACES = result(np.float32, 1, 2, 3, 3), result(np.float32, 1, 2, 3, 3)
UNPOOLED = single("MaxPoolingWithArgmax2D", [fed(1, 4, 6, 3)], [MAXIMA, PLACES], POOL)
case(
    "unpooling",
    UNPOOLED.add("MaxUnpooling2D", [MAXIMA, PLACES], [result(np.float32, 1, 4, 6, 3)], POOL),
    uses_xnnpack=True,
)
TABLE = flexbuffers.Dumps({"window_size": 16, "stride": 8, "magnitude_squared": True})
case("spectrogram", single("AudioSpectrogram", [fed(48, 1)], table=TABLE))


# Subgraphs.
def with_subgraph(file, op, *parameters):
    return file.begin(*parameters).add(op, parameters, [result(parameters[0].array.dtype, *parameters[0].array.shape)])


TABLE = options("StableHLOComposite", name="example.sine", decomposition_subgraph_index=1, composite_attributes=[0])
case("composite", with_subgraph(single("STABLEHLO_COMPOSITE", [fed(3)], [result(np.float32, 3)], TABLE), "SIN", fed(3)))
for index in (0, 1, -1):
    FILE = single(
        "STABLEHLO_CASE",
        [Port(np.array(index, np.int32)), fed(3)],
        [result(np.float32, 3)],
        options("StablehloCase", branch_subgraph_indices=[1, 2]),
    )
    case(f"case_{index}", with_subgraph(with_subgraph(FILE, "SIN", fed(3)), "COS", fed(3)))


# The ops of StableHLO that have kernels.
def with_body(file, op):
    parameters = fed(), fed()
    return file.begin(*parameters).add(op, parameters)


BITS = [Port(np.int32([5, -7, 12])), np.int32([3, 1, 6])]
for op in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"):
    case(f"stablehlo_{op}", single(f"STABLEHLO_{op}", [fed(2, 3), weights(2, 3)]))
for op in ("AND", "SHIFT_LEFT"):
    case(f"stablehlo_{op}", single(f"STABLEHLO_{op}", BITS, [np.int32]))
TABLE = options("StablehloPad", edge_padding_low=[1, -1], edge_padding_high=[0, 2], interior_padding=[2, 1])
case("stablehlo_pad", single("STABLEHLO_PAD", [fed(2, 3), np.array(9, np.float32)], table=TABLE))
case("dilate", single("DILATE", [fed(2, 3), np.int32([3, 2]), np.array(9, np.float32)]))
TABLE = options(
    "StablehloGather",
    offset_dims=[1],
    collapsed_slice_dims=[0],
    start_index_map=[0, 1],
    index_vector_dim=1,
    slice_sizes=[1, 2],
)
case(
    "stablehlo_gather",
    single(
        "STABLEHLO_GATHER",
        [fed(4, 3), Port(np.int32([[2, 0], [9, 2], [0, 1]]))],
        [result(np.float32, 3, 2)],
        table=TABLE,
    ),
)
TABLE = options(
    "StablehloScatter",
    update_window_dims=[1],
    inserted_window_dims=[0],
    scatter_dims_to_operand_dims=[0],
    index_vector_dim=1,
    update_computation_subgraph_index=1,
)
for op in ("ADD", "MAXIMUM"):
    OPERANDS = [fed(4, 3), Port(np.int32([[2], [9], [2]])), fed(3, 3)]
    case(f"stablehlo_scatter_{op}", with_body(single("STABLEHLO_SCATTER", OPERANDS, table=TABLE), f"STABLEHLO_{op}"))
FILE = single("STABLEHLO_SCATTER", [fed(4, 3), Port(np.int32([[2], [0]])), fed(2, 3)], table=TABLE).begin(fed(), fed())
FILE.graph.outputs = [1]
case("stablehlo_scatter_replaces", FILE)
STEPS = {"window_dimensions": [2, 3], "window_strides": [2, 1], "base_dilations": [1, 2], "window_dilations": [2, 1]}
TABLE = options("StablehloReduceWindow", **STEPS, padding=[1, 0, 0, 2], body_subgraph_index=1)
for op, start in (("ADD", 0), ("MAXIMUM", -0.5)):
    FILE = single("STABLEHLO_REDUCE_WINDOW", [fed(5, 4), np.array(start, np.float32)], table=TABLE)
    case(f"stablehlo_reduce_window_{op}", with_body(FILE, f"STABLEHLO_{op}"))
for number, start in ((1, 0.5), (2, 1), (3, 0.2), (4, -np.inf)):
    OPERANDS = [fed(5, 4), np.array(start, np.float32), np.int64([2, 3]), np.int64([2, 1]), np.int64([2, 1])]
    case(
        f"reduce_window_{number}",
        single("REDUCE_WINDOW", OPERANDS, table=options("ReduceWindow", reduce_function=number)),
    )
for words, dtype in ((3, np.uint32), (2, np.uint64)):
    OUTPUTS, TABLE = [result(np.uint64, words), result(dtype, 3, 3)], options("StablehloRngBitGenerator", algorithm=1)
    case(
        f"random_bits_{words}",
        single("STABLEHLO_RNG_BIT_GENERATOR", [Port(np.uint64([7, 2**40, 3][:words]))], OUTPUTS, TABLE),
    )
