"""Products, activations, normalisations and losses against TensorFlow."""

from harness.differential import case
from harness.draw import COMPLEX, FLOATS, INDICES, WIDE_FLOATS
from harness.images import add_internal_op, arranged, as_old_graph
from harness.tensorflow import tf

PRODUCTS = (*FLOATS, "bfloat16", *INDICES, *COMPLEX)
EQUATIONS = (
    "ab,bc->ac",
    "...ab,...bc->...ac",
    "a...b,...b->...a",
    "aBc,cde->aBde",
    "...a,ab->...b",
    "aa->a",
    "ab->",
    "a,b->ba",
    "a->aa",
    "ab,b->aba",
    "...a->a...a",
    "12,23->13",
    ",a->a",
)


def matrices(draw, batch, rows, columns, dtype, *, is_turned):
    return draw.tensor([*batch, *((columns, rows) if is_turned else (rows, columns))], dtype)


@case("MatMul", "SparseMatMul", unranked=True)
def test_matmul(draw):
    (rows, inner, columns), left, right = draw.shape(3), draw.flag(), draw.flag()
    dtype = draw.choice(PRODUCTS if draw.op == "MatMul" else ["float32", "bfloat16"])
    x, y = (
        matrices(draw, [], rows, inner, dtype, is_turned=left),
        matrices(draw, [], inner, columns, dtype, is_turned=right),
    )
    return draw.call(x, y, transpose_a=left, transpose_b=right)


@case("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def test_batch_matmul(draw):
    (*batch, rows, inner, columns), left, right = draw.shape((3, 5)), draw.flag(), draw.flag()
    dtype = draw.choice(PRODUCTS)
    types = (
        [dtype] * 3 if draw.op != "BatchMatMulV3" or draw.flag() else ["int8", draw.choice(["int8", "uint8"]), "int32"]
    )
    batches = [batch if draw.op == "BatchMatMul" else draw.broadcastable(batch) for _ in range(2)]
    x = matrices(draw, batches[0], rows, inner, types[0], is_turned=left)
    y = matrices(draw, batches[1], inner, columns, types[1], is_turned=right)
    return draw.call(x, y, adj_x=left, adj_y=right, **({"Tout": types[2]} if draw.op == "BatchMatMulV3" else {}))


@case("Einsum")
def test_einsum(draw):
    equation, dtype, batch = draw.choice(EQUATIONS), draw.choice(PRODUCTS), draw.shape((0, 2), empty=False)
    sizes = {label: draw.shape(1) for label in sorted(set(equation))}
    terms = equation.split("->")[0].replace("...", ".").split(",")
    shapes = [
        [n for label in term for n in (draw.broadcastable(batch) if label == "." else sizes[label])] for term in terms
    ]
    return draw.call([draw.tensor(shape, dtype) for shape in shapes], equation=equation)


@case("Relu", "Relu6", "Elu", "Selu", "Softplus", "Softsign", "LeakyRelu", unranked=True)
def test_activation(draw):
    dtype = draw.choice((*FLOATS, "int32", "int64", "uint8") if draw.op.startswith("Relu") else FLOATS)
    x = draw.tensor(None, dtype, high=draw.choice([3, 120]), edges=draw.op != "Softsign")
    return draw.call(x, **({"alpha": draw.real(-2, 2)} if draw.op == "LeakyRelu" else {}))


@case("ReluGrad", "Relu6Grad", "EluGrad", "SeluGrad", "SoftplusGrad", "SoftsignGrad", "LeakyReluGrad", unranked=True)
def test_activation_gradient(draw):
    shape, dtype = draw.shape(), draw.choice(WIDE_FLOATS)
    return draw.call(draw.tensor(shape, dtype), draw.input(draw.array(shape, dtype, high=8).round(draw.integer(0, 2))))


@case("Softmax", "LogSoftmax", unranked=True)
def test_softmax(draw):
    return draw.call(draw.tensor(draw.shape((1, 4)), draw.choice(FLOATS), high=draw.choice([3, 200])))


@case("BiasAdd", "BiasAddV1", "BiasAddGrad")
def test_bias(draw):
    shape, dtype = draw.shape((2, 5)), draw.choice((*FLOATS, "int32"))
    attrs = {"data_format": "NCHW"} if draw.op != "BiasAddV1" and draw.flag() else {}
    bias = [] if draw.op == "BiasAddGrad" else [draw.operand(draw.array([shape[1 if attrs else -1]], dtype))]
    return draw.call(draw.tensor(shape, dtype), *bias, **attrs)


def batch_norm_inputs(draw):
    data_format = draw.choice(["NHWC", "NCHW", "NDHWC", "NCDHW"][: 4 if draw.op.endswith("V3") else 2])
    channels, dtype = draw.integer(1, 4), draw.choice(["float32", "float16"]) if draw.op[-2] == "V" else "float32"
    shape = arranged(data_format, draw.integer(2, 3), draw.shape(len(data_format) - 2, empty=False), channels)
    attrs = {"epsilon": draw.real(1e-3, 0.1), "data_format": data_format, "is_training": draw.flag()}
    return shape, dtype, [draw.operand(draw.array([channels], low=0.1)) for _ in range(4)], attrs


@case("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", unranked=True)
def test_batch_norm(draw):
    shape, dtype, vectors, attrs = batch_norm_inputs(draw)
    return draw.call(draw.tensor(shape, dtype), *vectors, exponential_avg_factor=draw.choice([1, 0.3]), **attrs)[:3]


@case("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3", rtol=1e-3)
def test_batch_norm_gradient(draw):
    shape, dtype, vectors, attrs = batch_norm_inputs(draw)
    x = draw.tensor(shape, dtype)
    saved = getattr(tf.raw_ops, draw.op.replace("Grad", ""))(
        x=x, scale=vectors[0], offset=vectors[1], mean=vectors[2], variance=vectors[3], **attrs
    )[3:]
    saved = saved if attrs["is_training"] else [*vectors[2:], *saved[2:]]
    return draw.call(draw.tensor(shape, dtype), x, vectors[0], *saved, **attrs)[:3]


@case("BatchNormWithGlobalNormalization")
def test_global_batch_norm(draw):
    as_old_graph()
    shape = draw.shape(4, empty=False)
    vectors = [draw.operand(draw.array(shape[3:], low=0.1)) for _ in range(4)]
    return draw.call(draw.tensor(shape), *vectors, variance_epsilon=0.01, scale_after_normalization=draw.flag())


@case("LRN", unranked=True)
def test_local_response_norm(draw):
    alpha, beta = draw.choice([0, 0.1, 1]), draw.choice([0.5, 0.75, 1, -0.3])
    x = draw.tensor(draw.shape(4, high=6, empty=False))
    return draw.call(x, depth_radius=draw.integer(0, 4), bias=draw.real(0.5, 2), alpha=alpha, beta=beta)


@case("L2Loss", unranked=True)
def test_l2_loss(draw):
    return draw.call(draw.tensor(None, draw.choice(FLOATS)))


@case("SoftmaxCrossEntropyWithLogits")
def test_cross_entropy(draw):
    shape, dtype = draw.shape(2), draw.choice(FLOATS)
    return draw.call(
        draw.tensor(shape, dtype), draw.tensor([draw.choice([1, shape[0]]), shape[1]], dtype, low=0, high=1)
    )


@case("SparseSoftmaxCrossEntropyWithLogits", unranked=True)
def test_sparse_cross_entropy(draw):
    (batch,), classes = draw.shape(1), draw.integer(1, 5)
    labels = draw.tensor([batch], draw.choice(INDICES), low=0, high=classes - 1)
    return draw.call(draw.tensor([batch, classes], draw.choice(FLOATS)), labels)


@case("CTCGreedyDecoder", unranked=True)
def test_ctc_greedy_decoder(draw):
    steps, batch, classes = draw.integer(1, 8), draw.integer(1, 3), draw.integer(1, 4)
    logits, lengths = draw.tensor([steps, batch, classes]), draw.tensor([batch], "int32", low=0, high=steps)
    return draw.call(logits, lengths, merge_repeated=draw.flag(), blank_index=draw.axis(classes))


@case("_FusedMatMul")
def test_fused_matmul(draw):
    (rows, inner, columns), is_turned = draw.shape(3, empty=False), draw.flag()
    weights = matrices(draw, [], inner, columns, "float32", is_turned=is_turned)
    activation = draw.choice(["Relu", "Relu6", "Elu", "LeakyRelu", "Tanh", "Sigmoid", "GeluExact", "GeluApproximate"])
    inputs = [draw.tensor([rows, inner]), weights, [draw.tensor([columns])]]
    return add_internal_op(draw.op, inputs, transpose_b=is_turned, fused_ops=["BiasAdd", activation])


@case("_FusedConv2D")
def test_fused_convolution(draw):
    first, count = draw.choice([("BiasAdd", 1), ("FusedBatchNorm", 4)])
    inputs = [
        draw.tensor([2, 5, 4, 2]),
        draw.tensor([3, 2, 2, 3]),
        [draw.tensor([3], low=0.1) for _ in range(count)],
        [],
    ]
    fused_ops = [first, *draw.choice([[], ["Relu"], ["LeakyRelu"]])]
    padding = draw.choice(["SAME", "VALID"])
    return add_internal_op(draw.op, inputs, num_args=count, strides=[1, 2, 1, 1], padding=padding, fused_ops=fused_ops)


@case("FusedPadConv2D", "FusedResizeAndPadConv2D")
def test_padded_convolution(draw):
    attrs = {"mode": draw.choice(["REFLECT", "SYMMETRIC"]), "padding": draw.choice(["SAME", "VALID"])}
    inputs = [draw.input(draw.array([1, 5, 4, 2]), static=[3])]
    if "Resize" in draw.op:
        inputs.append(draw.operand(draw.integers(3, 8, 2)))
        attrs["resize_align_corners"] = draw.flag()
    paddings = [[0, 0], draw.integers(0, 2, 2), draw.integers(0, 2, 2), [0, 0]]
    return draw.call(*inputs, paddings, draw.operand(draw.array([3, 2, 2, 3])), strides=[1, 2, 1, 1], **attrs)


@case("CTCBeamSearchDecoder")
def test_ctc_beam_search(draw):
    steps, batch, classes, width = draw.integer(2, 30), draw.integer(1, 3), draw.integer(2, 7), draw.integer(1, 6)
    logits, lengths = draw.tensor([steps, batch, classes]), draw.tensor([batch], "int32", low=1, high=steps)
    return draw.call(logits, lengths, width, draw.integer(1, min(width, 2)), merge_repeated=draw.flag())


@case("Softplus")
def test_softplus_does_not_overflow_in_float16(draw):
    return draw.call(draw.tensor([5], "float16", low=12, high=200))
