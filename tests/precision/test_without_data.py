import numpy as np
import onnx
import pytest

from harness.lossy import SUFFIXES, cnn, images, kernels, lowered, normal, runner, snr
from harness.pairs import saved

ENCODER = """(int64[n, t] ids, float[n, t] mask) => (float[n, t, 64] y) {
    e = Gather(table, ids)
    q = MatMul(e, w1)
    k = Transpose <perm = [0, 2, 1]> (e)
    s = MatMul(q, k)
    hidden = Sub(one, mask)
    row = Unsqueeze(hidden, middle)
    penalty = Mul(row, huge)
    masked = Add(s, penalty)
    p = Softmax(masked)
    v = MatMul(p, e)
    o = MatMul(v, w2)
    y = LayerNormalization <epsilon = 1e-12> (o, gain)
}"""
TOKENS = [{"ids": np.arange(24).reshape(2, 12) * 7, "mask": np.float32([[1] * 12, [1] * 5 + [0] * 7])}]


def encoder(path):
    weights = {"table": normal(256, 64), "w1": normal(64, 64, scale=0.02), "w2": normal(64, 64, seed=1)}
    numbers = {"one": np.float32(1), "huge": np.float32(-1e9), "middle": np.array([1])}
    return saved(path, ENCODER, gain=np.ones(64, np.float32), **weights, **numbers)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("kind", "decibels", "size"), [("float16", 55, 0.56), ("int8-weights", 32, 0.34), ("int4-weights", 14, 0.22)]
)
def test_an_encoder_with_a_mask_shrinks(tmp_path, suffix, kind, decibels, size):
    source = encoder(tmp_path / "encoder.onnx")
    target = lowered(source, suffix, kind)
    assert snr(source, target, TOKENS) > decibels and target.stat().st_size < size * source.stat().st_size
    if kind != "float16":
        found = kernels(target)
        assert found["MatMulNBits"] == 2 or (not found["FULLY_CONNECTED float32 float32"] and suffix == ".tflite")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("kind", "decibels"), [("float16", 55), ("int8-weights", 32), ("int4-weights", 14)])
def test_a_cnn_shrinks(tmp_path, suffix, kind, decibels):
    source = cnn(tmp_path / "cnn.onnx")
    target = lowered(source, suffix, kind)
    assert snr(source, target, images(4)) > decibels and target.stat().st_size < 0.62 * source.stat().st_size


def dtypes_of_results(path, op):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    types = {x.name: x.type.tensor_type.elem_type for x in (*graph.value_info, *graph.output)}
    return [onnx.helper.tensor_dtype_to_np_dtype(types[x.output[0]]).name for x in graph.node if x.op_type == op]


def test_float16_computes_products_in_half_and_norms_in_float32(tmp_path):
    target = lowered(encoder(tmp_path / "encoder.onnx"), ".onnx", "float16")
    assert dtypes_of_results(target, "MatMul").count("float16") >= 2
    assert {*dtypes_of_results(target, "Softmax"), *dtypes_of_results(target, "LayerNormalization")} == {"float32"}


@pytest.mark.parametrize("scale", [2e4, 1e-7])
def test_what_would_overflow_or_underflow_stays_float32(tmp_path, scale):
    text = "(float[n, 64] x) => (float[n, 64] y) { a = MatMul(x, w1) \n r = Relu(a) \n y = MatMul(r, w2) }"
    weights = {"w1": normal(64, 64, scale=0.5) * np.float32(scale), "w2": normal(64, 64, seed=1) / np.float32(scale)}
    source = saved(tmp_path / "m.onnx", text, **weights)
    target = lowered(source, ".onnx", "float16")
    assert dtypes_of_results(target, "MatMul") == ["float32"] * 2 and snr(source, target, [{"x": normal(4, 64)}]) > 55


def test_ports_may_be_halves(tmp_path):
    source, feeds = cnn(tmp_path / "cnn.onnx"), images(1)[0]
    got = runner(lowered(source, ".onnx", "float16", io_dtype="float16"))({"x": np.float16(feeds["x"])})
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, runner(source)(feeds), atol=0.01)


def test_a_dense_layer_before_an_activation_reads_packed_weights(tmp_path):
    text = "(float[n, 64] x) => (float[n, 32] y) { a = Gemm <transB = 1> (x, w, b) \n y = Relu(a) }"
    source = saved(tmp_path / "m.onnx", text, w=normal(32, 64), b=normal(32, scale=5))
    target = lowered(source, ".onnx", "int8-weights")
    assert kernels(target)["MatMulNBits"] == 1 and snr(source, target, [{"x": normal(4, 64)}]) > 35
