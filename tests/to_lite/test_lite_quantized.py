"""Quantised and float16 models get kernels of their own types, with the source's scales."""

import ml_dtypes
import numpy as np
import pytest

import graphferry
from graphferry.executor.lite_session import LiteSession
from graphferry.formats.lite.reading import read_lite_model
from harness.rewrites import feeds_for, in_onnxruntime, model_of
from harness.to_lite import assert_lite_agrees, in_lite, ops_of, plan_of

RNG = np.random.default_rng(0)


def levels(*shape, dtype=np.int8, most=127):
    return RNG.integers(-most, most + 1, shape).astype(dtype)


def assert_within_steps(model, folder, step, count):
    feeds = feeds_for(model, 2)
    (got,), want = in_lite(model, feeds, folder), in_onnxruntime(model, feeds)["y"]
    assert len(np.unique(want)) > 3
    np.testing.assert_allclose(got, want, 0, step * (count + 0.01))


def paired(lines):
    """Each `name = op` gives a result that is quantised with the scale `s`."""
    pairs = (line.split(" = ", 1) for line in lines)
    return " ".join(
        f"{x}_f = {op} {x}_q = QuantizeLinear ({x}_f, s, z) {x} = DequantizeLinear ({x}_q, s, z)" for x, op in pairs
    )


@pytest.mark.parametrize("zero", [np.int8(-5), np.uint8(123)], ids=["int8", "uint8"])
def test_qdq_runs_as_one_part_of_int8_kernels(zero, tmp_path):
    body = paired(
        [
            "a = Identity (x)",
            "b = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (a, w, bias)",
            "c = HardSwish (b)",
            "d = HardSigmoid (b)",
            "e = Mul (c, d)",
            "f = Concat <axis = 1> (e, b)",
            "g = GlobalAveragePool (f)",
            "h = Flatten (g)",
            "y = MatMul (h, dense)",
        ]
    )
    weights = """w = DequantizeLinear <axis = 0> (w_q, w_s)  bias = DequantizeLinear <axis = 0> (sums, b_s)
        dense = DequantizeLinear (rows, d_s)"""
    scales = np.float32([1, 2, 3, 2]) / 1000
    stored = {
        "w_q": levels(4, 3, 3, 3),
        "w_s": scales,
        "sums": levels(4, dtype=np.int32),
        "b_s": scales * np.float32(0.08),
    }
    stored |= {"rows": levels(8, 5), "d_s": np.float32(0.01), "s": np.float32(0.08), "z": zero}
    assert_within_steps(model_of(f"(float[N, 3, 8, 8] x) => (y) {{ {weights} {body} }}", **stored), tmp_path, 0.08, 2)
    assert plan_of(tmp_path) == (1, [])
    assert [op for op in ops_of(tmp_path) if not op.endswith("int8")] == ["DEQUANTIZE float32"]
    tensors = read_lite_model(tmp_path / "model.tflite").subgraphs[0].tensors
    assert any(x.type == "INT8" and np.array_equal(x.quantization.scale, scales) for x in tensors)


def test_integer_operators_get_the_same_kernels(tmp_path):
    text = """(float[N, 2, 6, 6] x) => (y) { a = QuantizeLinear (x, s, z)
        b = QLinearConv (a, s, z, w, w_s, w_z, s, z, bias)  c = MaxPool <kernel_shape = [2, 2], pads = [1, 1, 1, 1]> (b)
        d = Flatten (c)  e = QLinearMatMul (d, s, z, dense, w_s, w_z, s, z)  y = DequantizeLinear (e, s, z) }"""
    stored = {"w": levels(3, 2, 3, 3, most=60), "dense": levels(75, 4, most=20), "bias": levels(3, dtype=np.int32)}
    stored |= {"s": np.float32(0.1), "z": np.uint8(120), "w_s": np.float32(0.004), "w_z": np.int8(0)}
    assert_within_steps(model_of(text, **stored), tmp_path, 0.1, 1)
    assert {"CONV_2D int8", "MAX_POOL_2D int8", "FULLY_CONNECTED int8"} <= set(ops_of(tmp_path))


def test_dynamic_quantisation_keeps_integer_weights_in_the_layer(tmp_path):
    text = """(float[N, 64] x) => (y) { q, s, z = DynamicQuantizeLinear (x)  a = MatMulInteger (q, w, z)
        b = Cast <to = 1> (a)  c = Mul (s, w_s)  y = Mul (b, c) }"""
    assert_within_steps(model_of(text, w=levels(64, 8, most=60), w_s=np.float32(0.002)), tmp_path, 0.05, 1)
    assert list(ops_of(tmp_path)) == ["FULLY_CONNECTED float32"]


def test_long_integer_sums_are_exact(tmp_path):
    model = model_of("(uint8[2, 700] x, uint8[700, 3] w) => (y) { y = MatMulInteger (x, w) }")
    assert_lite_agrees(model, {"x": np.full((2, 700), 255, np.uint8), "w": np.full((700, 3), 253, np.uint8)}, tmp_path)


def four_bit_layer(**more):
    text = f"""(float[N, 64] x) => (y) {{
        w = DequantizeLinear <axis = 0, block_size = 32> (q, s{", z" * bool(more)})  y = MatMul (x, w) }}"""
    scales = RNG.uniform(0.01, 0.1, (2, 256)).astype(np.float16).astype(np.float32)
    return model_of(text, opset=21, q=levels(64, 256, most=7).astype(ml_dtypes.int4), s=scales, **more)


def test_four_bit_weights_stay_four_bit_and_exact(tmp_path):
    model = four_bit_layer(z=levels(2, 256, most=7).astype(ml_dtypes.int4))
    assert_lite_agrees(model, feeds_for(model, 2), tmp_path)
    assert (tmp_path / "model.tflite").stat().st_size < 64 * 256


def test_four_bit_blocks_have_a_kernel_where_inputs_may_be_quantised(tmp_path):
    model = four_bit_layer()
    graph, feeds = graphferry.import_graph(model), feeds_for(model, 2)
    graph.metadata["dynamic_range"] = True
    graphferry.export_graph(graph, tmp_path / "model.tflite")
    want = in_onnxruntime(model, feeds)["y"]
    np.testing.assert_allclose(LiteSession(tmp_path / "model.tflite").run(feeds, ["y"])[0], want, 0, 0.02 * want.max())
    assert list(ops_of(tmp_path)) == ["FULLY_CONNECTED float32"]


def test_float16_weights_stay_float16(tmp_path):
    text = "(float16[N, 8, 5, 5] x) => (y) { a = Conv (x, w)  b = Relu (a)  c = Flatten (b)  y = MatMul (c, dense) }"
    weights = {
        name: RNG.normal(size=shape).astype(np.float16) for name, shape in (("w", (8, 8, 3, 3)), ("dense", (72, 9)))
    }
    model = model_of(text, **weights)
    assert_lite_agrees(model, feeds_for(model, 2), tmp_path)
    tensors = read_lite_model(tmp_path / "model.tflite").subgraphs[0].tensors
    assert {x.type for x in tensors if x.content and x.content.size > 100} == {"FLOAT16"}
    assert plan_of(tmp_path) == (1, ["CAST", "CAST"])


def test_convolution_along_one_axis_is_an_integer_kernel_too(tmp_path):
    body = paired(["a = Identity (x)"]) + " w = DequantizeLinear (q, w_s)  b = Conv (a, w) " + paired(["y = Relu (b)"])
    stored = {"q": levels(4, 3, 3), "w_s": np.float32(0.002), "s": np.float32(0.08), "z": np.int8(3)}
    assert_within_steps(model_of(f"(float[N, 3, 9] x) => (y) {{ {body} }}", **stored), tmp_path, 0.08, 1)
    assert "CONV_2D int8" in ops_of(tmp_path)
