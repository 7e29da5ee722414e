import json

import numpy as np
import onnx
import pytest

import graphferry
from graphferry.ir.precision.noise import Tally
from graphferry.testing import assert_golden
from harness.lossy import SUFFIXES, cnn, images, lowered, normal, snr
from harness.pairs import cli, saved

QUANTIZED_PORTS = """(uint8[n, 16] x) => (uint8[n, 8] y) {
    y = QLinearMatMul(x, step, zero, levels, scale, none, out_step, zero) }"""


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "samples.npy", np.concatenate([feeds["x"] for feeds in images(24)]))
    return cnn(tmp_path / "cnn.onnx")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_loss_is_measured_and_never_called_verified(tmp_path, source, suffix):
    target, data, page = tmp_path / f"small{suffix}", images(3, seed=1), tmp_path / "report.html"
    report = graphferry.convert(source, target, precision="int8", calibrate=images(24), data=iter(data), report=page)
    accuracy, (loss,) = report.accuracy, report.accuracy.outputs
    assert (report.verdict, accuracy.float_verdict, report.samples) == ("approximate", "verified", 3)
    assert not report and "verified" not in str(report)
    assert loss.snr_db == pytest.approx(snr(source, target, data), abs=0.05) and loss.top1_agreement == 1
    assert accuracy.size_bytes.after == target.stat().st_size and accuracy.latency_seconds.after > 0
    assert len(accuracy.layers) == 5 == page.read_text().count('class="bar"')
    assert -10 * np.log10(sum(10 ** (-x.snr_db / 10) for x in accuracy.layers)) == pytest.approx(loss.snr_db, abs=5)


def test_a_budget_keeps_the_sensitive_layer_wide(tmp_path):
    text = """(float[n, 32] x) => (float[n, 32] y) {
        a = MatMul(x, touchy) \n s = Sin(a) \n c = MatMul(s, w2) \n r = Relu(c) \n y = MatMul(r, w3) }"""
    source = saved(
        tmp_path / "m.onnx", text, **{x: normal(32, 32, seed=len(x) + ord(x[1])) for x in ("touchy", "w2", "w3")}
    )
    samples, target = [{"x": normal(8, 32, seed=at)} for at in range(24)], tmp_path / "t.onnx"
    assert snr(source, lowered(source, ".onnx", "int8", calibrate=samples), samples) < 26
    report = graphferry.convert(source, target, precision="int8", calibrate=samples, min_snr=30)
    assert report and [layer.is_wide for layer in report.accuracy.layers] == [True, False, False]
    assert snr(source, target, [{"x": normal(64, 32, seed=99)}]) > 30


def test_a_budget_that_nothing_meets_exits_3_and_writes_nothing(tmp_path, source):
    flags = ["--precision", "int8-weights", "--min-snr", 150, "--data", tmp_path / "samples.npy", "--no-verify"]
    result = cli("convert", source, tmp_path / "t.onnx", *flags, "--json")
    assert result.exit_code == 3 and "is below 150 dB" in json.loads(result.stdout)["outputs"][0]["fault"]
    assert not (tmp_path / "t.onnx").exists()


def test_samples_follow_the_edits_of_the_interface(tmp_path, source):
    edits = {"rename": {"x": "image"}, "channels_last": ["x"], "io_dtype": "uint8"}
    report = graphferry.convert(source, tmp_path / "t.onnx", precision="int8", calibrate=images(24), **edits)
    assert report.verdict == "approximate" and report.accuracy.outputs[0].snr_db > 28
    assert [port.name for port in report.accuracy.ports] == ["image", "y"] and "4 held-out samples" in str(report)


def test_verify_and_golden_checks_take_a_budget(tmp_path, source):
    target, data = lowered(source, ".onnx", "int8-weights"), ["--data", tmp_path / "samples.npy"]
    assert [cli("verify", source, target, *data, "--min-snr", x).exit_code for x in (30, 60)] == [0, 3]
    assert cli("golden", "record", source, tmp_path / "record", *data).exit_code == 0
    assert assert_golden(tmp_path / "record", target, min_snr=30).verdict == "approximate"
    assert [cli("golden", "check", tmp_path / "record", target, *x).exit_code for x in ([], ["--min-snr", 60])] == [
        3,
        3,
    ]


@pytest.mark.parametrize(("sign", "verdict"), [(1, "approximate"), (-1, "differs")])
def test_verify_understands_quantised_ports_of_another_tool(tmp_path, sign, verdict):
    levels = np.int8(normal(16, 8, scale=20).clip(-63, 63))
    source = saved(
        tmp_path / "m.onnx", "(float[n, 16] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=np.float32(levels / 64)
    )
    scales = {"step": np.float32(0.5), "scale": np.float32(1 / 64), "out_step": np.float32(0.75)}
    target = saved(
        tmp_path / "q.onnx", QUANTIZED_PORTS, levels=sign * levels, zero=np.uint8(128), none=np.int8(0), **scales
    )
    onnx.checker.check_model(target)
    report = graphferry.verify(source, target)
    assert report.verdict == verdict and "x is uint8, scale 0.5, zero point 128" in str(report)


def test_a_batch_calibrates_each_model_on_its_own_samples(tmp_path):
    models, samples = tmp_path / "models", tmp_path / "samples"
    models.mkdir(), samples.mkdir()
    saved(models / "dense.onnx", "(float[n, 16] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=normal(16, 8))
    np.save(samples / "another.npy", normal(24, 5))

    flags = ["--precision", "int8", "--calibrate", samples, "--no-verify", "--json"]

    def run(seed):
        np.save(samples / "dense.npy", normal(24, 16, seed=seed))
        result = cli("batch", models, tmp_path / "out", *flags)
        (row,) = json.loads(result.stdout)["models"]
        return row["verdict"], row["skipped"]

    assert [run(0), run(0), run(1)] == [("unchecked", False), ("unchecked", True), ("unchecked", False)]


@pytest.mark.parametrize(
    ("wanted", "got", "ratio"),
    [
        ([3.0, 4.0], [3.0, 3.0], 1 / 25),
        ([1.0, np.nan, -np.inf], [1.0, np.nan, -np.inf], 0),
        ([1.0, 2.0], [1.0, np.nan], np.inf),
        ([1.0, 2.0], [1.0], 1),
        ([7, 100, 3, 3], [7, 0, 3, 3], 1 / 4),
        ([0.0], [0.1], np.inf),
    ],
)
def test_noise_over_signal(wanted, got, ratio):
    tally = Tally()
    tally.add(np.array(wanted), np.array(got))
    assert tally.ratio() == ratio
