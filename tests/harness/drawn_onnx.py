"""Single ONNX ops with drawn attributes, shapes and dtypes. `CASES[op](draw)` gives a model and its feeds."""

import numpy as np
import onnx

CASES = {}


class Constant:
    def __init__(self, values):
        self.values = np.asarray(values)


def model_for(draw, op, inputs, outputs=1, **attrs):
    """Arrays are fed, with dims that are sometimes dynamic. A Constant is stored, and None is left out."""
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    feeds = {name: x for name, x in zip(names, inputs, strict=True) if isinstance(x, np.ndarray)}
    stored = [onnx.numpy_helper.from_array(x.values, f"x{i}") for i, x in enumerate(inputs) if isinstance(x, Constant)]
    infos = [
        onnx.helper.make_tensor_value_info(
            name,
            onnx.helper.np_dtype_to_tensor_dtype(x.dtype),
            [size if draw.knowledge == "static" or x.ndim == 1 or draw.flag(0.3) else None for size in x.shape],
        )
        for name, x in feeds.items()
    ]
    results = [onnx.ValueInfoProto(name=f"y{index}") for index in range(outputs)]
    node = onnx.helper.make_node(op, names, [result.name for result in results], **attrs)
    graph = onnx.helper.make_graph([node], op, infos, results, stored)
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 22)]), feeds


def case(*ops):
    return lambda function: CASES.update(dict.fromkeys(ops, function))


def operand(draw, values, dtype=None):
    values = np.asarray(values, dtype)
    return Constant(values) if draw.flag(0.7) else values


def window(draw, count, *, dilates=True):
    sizes = draw.integers(1, 3, count)
    attrs = {"kernel_shape": sizes, "strides": draw.integers(1, 3, count)}
    if draw.flag(0.3):  # ONNX Runtime pads wrongly for SAME with dilation, or with a stride beyond the window
        strides = list(map(min, attrs["strides"], sizes))
        return attrs | {"strides": strides, "auto_pad": draw.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    attrs["pads"] = [draw.integer(0, size - 1) for size in sizes * 2]
    return attrs | {"dilations": draw.integers(1, 2, count)} if dilates and draw.flag(0.4) else attrs


@case("Conv", "ConvTranspose")
def convolution(draw):
    count, group, dtype = draw.choice([1, 2, 2, 3]), draw.integer(1, 3), draw.choice(["float32"] * 3 + ["float16"])
    attrs, (reads, writes) = window(draw, count), draw.integers(1, 2, 2)
    x = draw.array([draw.integer(1, 2), group * reads, *draw.integers(5, 8, count)], dtype)
    channels = [group * writes, reads] if draw.op == "Conv" else [group * reads, writes]
    if draw.op == "ConvTranspose" and "pads" in attrs:
        attrs["output_padding"] = [draw.integer(0, stride - 1) for stride in attrs["strides"]]
    w, bias = draw.array(channels + attrs["kernel_shape"], dtype), draw.array([group * writes], dtype)
    return model_for(draw, draw.op, [x, operand(draw, w), *[operand(draw, bias)] * draw.flag()], group=group, **attrs)


@case("MaxPool", "AveragePool", "LpPool")
def pool(draw):
    count, extra = draw.choice([1, 2, 2, 3]), {"ceil_mode": draw.integer(0, 1)}
    if draw.op == "AveragePool":
        extra["count_include_pad"] = draw.integer(0, 1)
    attrs = window(draw, count, dilates=not (extra["ceil_mode"] and extra.get("count_include_pad")))
    dtype = draw.choice(["float32", "float64", "int8", "uint8"]) if draw.op == "MaxPool" else "float32"
    x = draw.array([draw.integer(1, 2), 2, *draw.integers(5, 8, count)], dtype)
    outputs = 1 + (draw.op == "MaxPool" and draw.flag(0.2))
    return model_for(draw, draw.op, [x], outputs, **attrs, **({} if "auto_pad" in attrs else extra))


@case("Resize")
def resize(draw):
    x = draw.array([draw.integer(1, 2), 2, *draw.integers(2, 6, 2)])
    attrs = {
        "mode": draw.choice(["nearest", "linear", "linear", "cubic"]),
        "nearest_mode": draw.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
        "coordinate_transformation_mode": draw.choice(
            ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
        ),
    }
    if draw.flag():
        scales = [1, 1, *(draw.choice([0.5, 1.5, 2, 2, 4]) for _ in range(2))]
        return model_for(draw, "Resize", [x, None, operand(draw, scales, "float32")], **attrs)
    return model_for(draw, "Resize", [x, None, None, operand(draw, [*x.shape[:2], *draw.integers(1, 9, 2)])], **attrs)


@case("Slice")
def slices(draw):
    x = draw.array(draw.shape(draw.choice([1, 2, 3, 9]), high=3), draw.choice(["float32", "bool", "string", "int8"]))
    axes = draw.axes(x.ndim, fewest=1)
    starts, ends = ([draw.choice([*range(-5, 6), 2**62, -(2**62)]) for _ in axes] for _ in range(2))
    steps = [draw.choice([1, 1, 2, -1, -2]) for _ in axes]
    return model_for(draw, "Slice", [x, *(operand(draw, each) for each in (starts, ends, axes, steps))])


@case("Pad")
def pad(draw):
    mode, dtype = draw.choice(["constant", "reflect", "edge", "wrap"]), draw.choice(["float32", "int32", "uint8"])
    x = draw.array(draw.shape(draw.choice([1, 2, 4, 7]), low=3, high=3, empty=False), dtype)
    axes = draw.axes(x.ndim, fewest=1) if draw.flag() else None
    pads = draw.integers(-1 if mode == "constant" else 0, 2, 2 * len(axes or x.shape))
    inputs = [x, operand(draw, pads), operand(draw, draw.array([], dtype)), axes and operand(draw, axes)]
    return model_for(draw, "Pad", inputs, mode=mode)


@case("Add", "Mul", "Max", "Less", "Div", "Mod", "Pow")
def arithmetic(draw):
    shape = draw.shape(draw.choice([0, 2, 7, 8]), high=2)
    dtype = draw.choice(["float32", "float64", "int32", "int64"])
    x, y = draw.array(draw.broadcastable(shape), dtype), draw.array(draw.broadcastable(shape), dtype, low=1, high=3)
    attrs = {"fmod": int(dtype[0] == "f" or draw.flag())} if draw.op == "Mod" else {}
    return model_for(draw, draw.op, [x, operand(draw, y)], **attrs)


@case("ReduceSum", "ReduceMean", "ReduceMax", "ReduceProd", "ReduceL2", "ReduceLogSumExp")
def reduction(draw):
    x = draw.array(draw.shape(draw.choice([1, 3, 9]), high=2, empty=False), low=0.5, high=1.5)
    attrs = {"keepdims": draw.integer(0, 1), "noop_with_empty_axes": draw.integer(0, 1)}
    return model_for(draw, draw.op, [x, operand(draw, draw.axes(x.ndim), "int64")], **attrs)


@case("Gather", "GatherElements", "ScatterElements")
def indexing(draw):
    x = draw.array(draw.shape(draw.choice([1, 2, 3, 8]), high=3, empty=False), draw.choice(["float32", "int64"]))
    axis = draw.axis(x.ndim)
    shape = draw.shape((0, 2)) if draw.op == "Gather" else [draw.integer(1, size) for size in x.shape]
    indices = operand(
        draw, draw.array(shape, draw.choice(["int32", "int64"]), low=-x.shape[axis], high=x.shape[axis] - 1)
    )
    if draw.op != "ScatterElements":
        return model_for(draw, draw.op, [x, indices], axis=axis)
    reduction = draw.choice(["add", "mul", "max", "min"])
    return model_for(draw, draw.op, [x, indices, draw.array(shape, x.dtype)], axis=axis, reduction=reduction)


@case("MatMul")
def product(draw):
    batch, dtype = draw.shape((0, 6), high=2, empty=False), draw.choice(["float32", "float16", "int32", "uint64"])
    left = [3] if draw.flag(0.2) else [*draw.broadcastable(batch), 2, 3]
    right = [3] if draw.flag(0.2) else [*draw.broadcastable(batch), 3, 4]
    return model_for(draw, "MatMul", [draw.array(left, dtype), operand(draw, draw.array(right, dtype))])


@case("TopK", "ArgMax", "Unique")
def search(draw):
    dtype = draw.choice(["int8", "float32", "string"] if draw.op == "Unique" else ["int32", "float32"])
    x = draw.array(draw.shape((1, 3), empty=False), dtype)
    attrs = {"axis": draw.axis(x.ndim)}
    if draw.op == "TopK":
        count = operand(draw, [draw.integer(1, x.shape[attrs["axis"]])])
        return model_for(draw, "TopK", [x, count], 2, largest=draw.integer(0, 1), **attrs)
    if draw.op == "Unique":
        return model_for(draw, "Unique", [x], 4, sorted=draw.integer(0, 1), **(attrs if draw.flag() else {}))
    return model_for(draw, "ArgMax", [x], keepdims=draw.integer(0, 1), select_last_index=draw.integer(0, 1), **attrs)


@case("DFT")
def fourier(draw):
    onesided = draw.integer(0, 1)
    x = draw.array([2, *draw.integers(2, 7, 2), 1 if onesided else draw.integer(1, 2)], "float64")
    inputs = [x, operand(draw, draw.integer(2, 9)) if draw.flag() else None, operand(draw, draw.choice([1, 2, -2]))]
    return model_for(draw, "DFT", inputs, onesided=onesided, inverse=int(not onesided and draw.flag()))


@case("LSTM", "GRU", "RNN")
def recurrent(draw):
    direction = draw.choice(["forward", "reverse", "bidirectional"])
    count, width = 1 + (direction == "bidirectional"), 2 * {"LSTM": 4, "GRU": 3, "RNN": 1}[draw.op]
    shapes = ([count, width, 3], [count, width, 2], [count, 2 * width])
    weights = [Constant(draw.array(shape, low=-1, high=1)) for shape in shapes]
    lengths = draw.array([2], "int32", low=1, high=4) if draw.flag() else None
    inputs = [draw.array([4, 2, 3]), *weights, lengths, draw.array([count, 2, 2]) if draw.flag() else None]
    attrs = {"linear_before_reset": draw.integer(0, 1)} if draw.op == "GRU" else {}
    return model_for(draw, draw.op, inputs, 2, direction=direction, hidden_size=2, **attrs)


@case("DepthToSpace")
def blocks(draw):
    x = draw.array([2, 4 * draw.integer(1, 3), 2, 3])
    return model_for(draw, "DepthToSpace", [x], blocksize=2, mode=draw.choice(["DCR", "CRD"]))


@case("NonMaxSuppression")
def suppression(draw):
    batch, classes, count = draw.integer(1, 2), draw.integer(1, 2), draw.integer(1, 9)
    limits = [operand(draw, [draw.integer(0, 5)]), *(operand(draw, [draw.real(0, 0.6)], "float32") for _ in range(2))]
    inputs = [draw.array([batch, count, 4], low=0.1), draw.array([batch, classes, count]), *limits]
    return model_for(draw, "NonMaxSuppression", inputs, center_point_box=draw.integer(0, 1))


@case("TfIdfVectorizer")
def grams(draw):
    x = draw.array([*draw.shape((0, 1), empty=False), draw.integer(1, 9)], "int64", low=0, high=3)
    pool = {"pool_int64s": [1, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2], "ngram_counts": [0, 2, 8]}
    lengths = sorted(draw.integers(1, 3, 2))
    attrs = {"min_gram_length": lengths[0], "max_gram_length": lengths[1], "max_skip_count": draw.integer(0, 2)}
    attrs |= {"mode": draw.choice(["TF", "IDF", "TFIDF"]), "ngram_indexes": [5, 1, 2, 0, 4, 3]}
    return model_for(draw, "TfIdfVectorizer", [x], weights=[0.5, 1, 2, 3, 4, 5.0], **pool, **attrs)
