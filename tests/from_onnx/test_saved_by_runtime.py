"""Files that ONNX Runtime saved fully optimised, against the models that they were made from."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphferry
from graphferry.importer.onnx.channel_blocks import local_block_size
from graphferry.ir.passes.optimize import optimize
from harness.onnx_models import Fixed, assert_like_runtime, in_runtime, integers, normal, one_node, parse

NETWORK = """g (float[N, 3, 8, 8] x) => (float[N, ?, ?, ?] y, float[N, ?, ?, ?] z) {
    a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)
    b = Relu(a)
    c = Conv<group = 32, pads = [1, 1, 1, 1]>(b, depthwise)
    d = Add(c, b)
    e = GlobalAveragePool(d)
    f = Conv(e, square)
    shifted = Add(d, f)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(shifted)
    h = Conv<group = 2>(pooled, grouped)
    gate = Sigmoid(pooled)
    joined = Concat<axis = 1>(h, gate)
    scales = Constant<value = float[4] {1, 1, 2, 2}>()
    large = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(joined, , scales)
    y = Conv(large, last)
    z = AveragePool<kernel_shape = [3, 3]>(d)
}"""
SHAPES = {"first": (32, 3, 3, 3), "bias": (32,), "depthwise": (32, 1, 3, 3), "square": (32, 32, 1, 1)}
SHAPES |= {"grouped": (32, 16, 1, 1), "last": (5, 64, 1, 1)}


def test_blocked_channels(tmp_path):
    model, feeds = parse(NETWORK), {"x": normal(2, 3, 8, 8)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(normal(*x) / 4, name) for name, x in SHAPES.items())
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path := tmp_path / "saved.onnx"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    if not any(node.domain == "com.microsoft.nchwc" for node in onnx.load(path).graph.node):
        pytest.skip("ONNX Runtime keeps no channels in blocks on this processor")
    results = graphferry.run(graphferry.import_graph(path), feeds)
    for got, expected in zip(results.values(), in_runtime(model, feeds), strict=True):
        np.testing.assert_allclose(got, expected, 1e-4, 1e-4)


@pytest.mark.parametrize("block", [8, 16])
def test_trained_filters_show_the_size_of_their_blocks(block, tmp_path):
    """So a file from another kind of processor is read rightly. The layout is that of MLAS's OIHWBiBo."""
    w, feeds = normal(64, 32, 3, 3) * np.exp(normal(64, 1, 1, 1) / 2), {"x": normal(1, 32, 4, 4)}
    stored = w.reshape(64 // block, block, 32 // block, block, 3, 3).transpose(0, 2, 4, 5, 3, 1).reshape(w.shape)
    header, prefix = "g (float[1, 32, 4, 4] x) => (float[1, 64, 2, 2] y)", "com.microsoft.nchwc"
    body = f"a = {prefix}.ReorderInput(x) b = {prefix}.Conv(a, w) y = {prefix}.ReorderOutput<channels = 64>(b)"
    original, saved = parse(header + "{ y = Conv(x, w) }"), parse(f"{header} {{ {body} }}")
    saved.opset_import.add(domain=prefix, version=1)
    for model, filters in ((original, w), (saved, stored)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(filters, "w"))
    graph = graphferry.import_graph(saved)
    np.testing.assert_allclose(graphferry.run(graph, feeds)["y"], in_runtime(original, feeds)[0], 1e-4, 1e-4)
    assert graphferry.convert(saved, tmp_path / "plain.onnx").verified == (block == local_block_size())
    optimize(graph)
    assert [node.op for node in graph.nodes if node.output.tensor is None] == ["Conv"]


def test_quantised_ops_with_channels_last():
    x, scales = integers(0, 256, 2, 5, 5, 3, dtype="B"), [Fixed(0.05, "f"), Fixed(120, "B")]
    w = [Fixed(integers(120, 136, 4, 3, 2, 2, dtype="B")), Fixed(0.02, "f"), Fixed(128, "B")]
    assert_like_runtime(*one_node("com.microsoft.QLinearConv", x, *scales, *w, *scales, channels_last=1), steps=1)
    assert_like_runtime(*one_node("com.microsoft.NhwcMaxPool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1))
