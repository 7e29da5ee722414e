import numpy as np
import onnx
import pytest

import graphferry
from graphferry.ir.precision.grids import Observed, best_grid
from graphferry.ir.precision.rounding import compensated, nearest
from harness.lossy import SUFFIXES, cnn, images, kernels, lowered, normal, runner, snr
from harness.pairs import saved


def rows(count, width=64, seed=0):
    return [{"x": normal(4, width, seed=1000 * seed + at)} for at in range(count)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_cnn_runs_on_integer_kernels(tmp_path, suffix):
    source = cnn(tmp_path / "cnn.onnx")
    target = lowered(source, suffix, "int8", calibrate=images(24))
    wanted = {
        ".onnx": {"QLinearConv": 4, "QLinearAdd": 1, "QGemm": 1, "QuantizeLinear": 1, "DequantizeLinear": 0},
        ".tflite": {"CONV_2D int8 int8": 3, "DEPTHWISE_CONV_2D int8 int8": 1, "ADD int8 int8": 1},
    }[suffix]
    found = kernels(target)
    assert {op: found[op] for op in wanted} == wanted
    assert snr(source, target, images(8, seed=1)) > 30
    assert target.stat().st_size < 0.45 * source.stat().st_size


@pytest.mark.parametrize(("suffix", "activation"), [(".onnx", "Relu"), (".tflite", "Relu"), (".onnx", "HardSwish")])
def test_channels_of_unlike_size_are_equalised(tmp_path, suffix, activation):
    source = cnn(tmp_path / "cnn.onnx", imbalance=100, activation=activation)
    assert snr(source, lowered(source, suffix, "int8", calibrate=images(24)), images(8, seed=1)) > 27


def test_equalising_keeps_what_a_clamp_does(tmp_path):
    text = """(float[n, 64] x) => (float[n, 8] y) {
        a = MatMul(x, w1) \n r = Clip(a, low, high) \n y = MatMul(r, w2) }"""
    sizes = np.float32(np.geomspace(1, 0.01, 32))
    weights = {"w1": normal(64, 32) * sizes, "w2": normal(32, 8) / sizes[:, None]}
    source = saved(tmp_path / "m.onnx", text, **weights, low=np.float32(0), high=np.float32(6))
    assert snr(source, lowered(source, ".onnx", "int8", calibrate=rows(48)), rows(8, seed=1)) > 30


@pytest.mark.parametrize("layer", ["MatMul(x, w)", "Conv(x, w)"])
def test_large_weights_on_large_inputs_do_not_saturate(tmp_path, layer):
    """On x86 without VNNI, 8-bit weights would lose half of each sum here."""
    is_conv = layer.startswith("Conv")
    shape, weight = ([1, 5, 4, 4], (8, 5, 3, 3)) if is_conv else ([4, 64], (64, 8))
    text = f"(float{shape} x) => (float{[1, 8, 2, 2] if is_conv else [4, 8]} y) {{ y = {layer} }}"
    source = saved(tmp_path / "m.onnx", text, w=1 + normal(*weight, scale=0.01))
    samples = [{"x": 1 + normal(*shape, scale=0.02, seed=at)} for at in range(8)]
    assert snr(source, lowered(source, ".onnx", "int8", calibrate=samples), samples) > 40


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_padding_with_the_lowest_float_takes_no_range(tmp_path, suffix):
    text = """(float[n, 4, 8, 8] x) => (float[n, 8, 4, 4] y) {
        a = Conv(x, w1) \n p = Pad(a, pads, fill)
        m = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (p) \n y = Conv(m, w2) }"""
    padding = {"pads": np.array([0, 0, 1, 1] * 2), "fill": np.finfo(np.float32).min}
    source = saved(tmp_path / "m.onnx", text, w1=normal(8, 4, 1, 1), w2=normal(8, 8, 1, 1), **padding)
    assert snr(source, lowered(source, suffix, "int8", calibrate=images(24)), images(8, seed=1)) > 30


@pytest.mark.parametrize("operands", ['"nk,khd->nhd"> (x, w)', '"khd,nk->nhd"> (w, x)'])
def test_an_einsum_projection_is_a_product(tmp_path, operands):
    text = f"(float[n, 64] x) => (float[n, 4, 16] y) {{ y = Einsum <equation = {operands} }}"
    source = saved(tmp_path / "m.onnx", text, w=normal(64, 4, 16))
    target = lowered(source, ".onnx", "int8", calibrate=rows(24))
    assert kernels(target)["MatMulIntegerToFloat"] == 1 and snr(source, target, rows(4, seed=1)) > 33


def test_the_scales_of_a_source_are_kept(tmp_path):
    text = """(float[n, 64] x) => (float[n, 8] y) {
        q = QuantizeLinear(x, step, zero) \n d = DequantizeLinear(q, step, zero)
        w1 = DequantizeLinear(levels, scale) \n a = MatMul(d, w1) \n r = Relu(a) \n y = MatMul(r, w2) }"""
    levels = np.int8(normal(64, 32, scale=15))
    given = {"step": np.float32(0.0371), "zero": np.uint8(120), "scale": np.float32(0.0123), "levels": levels}
    source = saved(tmp_path / "m.onnx", text, w2=normal(32, 8), **given)
    target = lowered(source, ".onnx", "int8", calibrate=rows(24))
    stored = [onnx.numpy_helper.to_array(x) for x in onnx.load(target).graph.initializer]
    assert all(any(np.array_equal(x, y) for y in stored) for x in given.values())
    assert not kernels(target)["MatMul"] and snr(source, target, rows(4, seed=1)) > 33


def test_a_shared_weight_is_stored_once_and_one_in_a_branch_shrinks(tmp_path):
    text = """(float[n, 64] x, bool go) => (float[n, 64] y) {
        a = MatMul(x, shared) \n t = Tanh(a) \n c = MatMul(t, shared)
        y = If(go) <then_branch = g1 () => (float[n, 64] u) { u = MatMul(c, inner) },
                    else_branch = g2 () => (float[n, 64] v) { v = Identity(c) }> }"""
    source = saved(tmp_path / "m.onnx", text, shared=normal(64, 64, scale=0.1), inner=normal(64, 64, seed=1))
    samples = [feeds | {"go": np.array(True)} for feeds in rows(24)]
    report = graphferry.convert(
        source, target := tmp_path / "t.onnx", precision="int8", calibrate=samples, verify=False
    )
    assert target.stat().st_size < 0.35 * source.stat().st_size and snr(source, target, samples[:4]) > 30
    assert any("1 layer (MatMul) got 8-bit weights only" in note for note in report.notes)


def test_a_small_layer_that_would_spoil_the_output_stays_wide(tmp_path):
    """The logarithm shows the quiet values, which one range for all would lose."""
    text = """(float[n, 4] x) => (float[n, 64] y) {
        a = MatMul(x, w1) \n l = Log(a) \n y = MatMul(l, w2) }"""
    source = saved(tmp_path / "m.onnx", text, w1=np.abs(normal(4, 16)), w2=normal(16, 256))
    samples = [{"x": np.exp(normal(8, 1, scale=3, seed=at)) * np.abs(normal(8, 4, seed=at))} for at in range(24)]
    assert snr(source, lowered(source, ".onnx", "int8", calibrate=samples), samples) > 30


@pytest.mark.parametrize(("suffix", "dtype"), [(".onnx", "uint8"), (".onnx", "int8"), (".tflite", "int8")])
def test_integer_ports_work_by_the_reported_scales(tmp_path, suffix, dtype):
    source, target = cnn(tmp_path / "cnn.onnx"), tmp_path / f"small{suffix}"
    report = graphferry.convert(source, target, precision="int8", calibrate=images(24), io_dtype=dtype, verify=False)
    (x, y), feeds = report.accuracy.ports, images(1)[0]
    got = runner(target)({"x": (np.rint(feeds["x"] / x.scale) + x.zero_point).astype(dtype)})
    assert got.dtype == dtype and f"scale {y.scale:.9g}, zero point {y.zero_point}" in str(report)
    np.testing.assert_allclose((got.astype(int) - y.zero_point) * y.scale, runner(source)(feeds), atol=4 * y.scale)
    assert suffix == ".onnx" or not any("float32" in kernel for kernel in kernels(target))


def test_rounding_makes_up_for_errors_on_correlated_inputs():
    inputs = normal(500, 4) @ normal(4, 32) + normal(500, 32, scale=0.1)
    steps = normal(16, 32, scale=30).clip(-120, 120)
    moments = np.float64(inputs.T @ inputs)[None, None]
    ours, plain = (np.square(inputs @ (x - steps).T).sum() for x in (compensated(steps, moments), nearest(steps)))
    assert ours < plain / 4


def test_a_lone_outlier_among_many_values_is_clipped():
    spread = Observed(np.float32([-4]), np.float32([16]), normal(10_000, 1), share=1e-4)
    grid = best_grid([spread])
    assert 3 < (255 - grid.zero) * grid.scale < 8


def test_a_sources_weights_that_would_saturate_become_unsigned(tmp_path):
    text = "(float[n, 64] x) => (float[n, 8] y) { w = DequantizeLinear(levels, scale) \n y = MatMul(x, w) }"
    source = saved(tmp_path / "m.onnx", text, levels=np.full((64, 8), 127, np.int8), scale=np.float32(1 / 127))
    samples = [{"x": np.ones((1, 64), np.float32)}] * 2
    target = lowered(source, ".onnx", "int8", calibrate=samples)
    assert kernels(target)["MatMulIntegerToFloat"] == 1
    np.testing.assert_allclose(runner(target)(samples[0]), 64, rtol=1e-5)


def test_a_convolution_along_one_axis_has_an_integer_kernel_in_litert(tmp_path):
    text = """(float[n, 4, 32] x) => (float[n, 8, 32] y) {
        a = Conv <pads = [2, 0], strides = [2]> (x, w1) \n r = Relu(a) \n y = ConvTranspose <strides = [2]> (r, w2) }"""
    source = saved(tmp_path / "m.onnx", text, w1=normal(8, 4, 3), w2=normal(8, 8, 2))
    samples = [{"x": normal(1, 4, 32, seed=at)} for at in range(24)]
    found = kernels(target := lowered(source, ".tflite", "int8", calibrate=samples))
    assert found["CONV_2D int8 int8"] == found["QUANTIZE float32"] == 1 and snr(source, target, samples) > 30
