import os
import time
from functools import partial

import numpy as np
import onnx
import pytest

import graphferry
from graphferry.executor.sessions import OnnxRuntimeSession
from graphferry.formats.format import Loader
from graphferry.verification.judging.comparison import Tolerance, compare
from graphferry.verification.running.process import RuntimeLost, RuntimeProcess
from harness.pairs import FIXTURES, cli, hide_tensorflow, saved

SCALED = "(float[n, 3] x) => (float[n, 3] y) { h = Tanh(x)  y = Mul(h, k) }"


@pytest.mark.parametrize(
    ("expected", "got", "matches"),
    [
        (np.float32([1000, 0]), np.float32([1000.5, 0.05]), True),
        (np.float32([1e-3, 0]), np.float32([1e-3, 1e-4]), False),
        (np.float64([1]), np.float64([1.0005]), False),
        (np.float16([1]), np.float16([1.01]), True),
        (np.float32([np.nan, np.inf]), np.float32([np.nan, np.inf]), True),
        (np.float32([1, np.inf]), np.float32([1, -np.inf]), False),
        (np.float32([1, 2]), np.float32([1, np.nan]), False),
        (np.int64([2**60]), np.int64([2**60 + 1]), False),
        (np.int64([1]), np.int32([1]), False),
        (np.float32([[1]]), np.float32([1]), False),
    ],
)
def test_tolerances_follow_the_dtype_and_the_scale(expected, got, matches):
    assert (compare(expected, got, Tolerance()).fault is None) == matches


def test_rtol_overrides_the_default(tmp_path):
    source, target = (saved(tmp_path / f"{k}.onnx", SCALED, k=np.float32(k)) for k in (1, 1.01))
    assert not graphferry.verify(source, target)
    assert graphferry.verify(source, target, rtol=0.02)


def test_a_cut_of_an_onnx_source_is_checked_in_onnx_runtime(tmp_path):
    source = saved(tmp_path / "a.onnx", SCALED, k=np.float32(2))
    report = graphferry.convert(source, tmp_path / "b.onnx", inputs=["h"], outputs=["y"])
    assert report.verified
    assert report.source_runtime.startswith("ONNX Runtime")


def test_narrow_floats_reach_onnx_runtime(tmp_path):
    text = "(bfloat16[n, 3] x) => (bfloat16[n, 3] y) { f = Cast <to = 1> (x)  h = Tanh(f)  y = Cast <to = 16> (h) }"
    assert graphferry.convert(saved(tmp_path / "a.onnx", text), tmp_path / "b.onnx").verified


def test_without_tensorflow_nothing_is_called_verified(tmp_path, monkeypatch):
    hide_tensorflow(monkeypatch)
    report = graphferry.convert(FIXTURES / "keras_cnn/saved_model", tmp_path / "model.onnx")
    assert report.verdict == "consistent"
    assert "The source framework was not consulted" in str(report)
    assert "verified" not in str(report)


@pytest.mark.parametrize(
    ("opener", "arguments", "message"), [(os.abort, (), r"crashed \(Aborted\)"), (time.sleep, (60,), "hung")]
)
def test_a_runtime_that_crashes_or_hangs_is_reported_as_that(opener, arguments, message):
    with RuntimeProcess("onnxruntime", timeout=60 if opener is os.abort else 0.5) as process:
        process.open(Loader(partial(OnnxRuntimeSession, FIXTURES / "onnx_cnn/model.onnx")))
        process.open(Loader(partial(opener, *arguments)))
        with pytest.raises(RuntimeLost, match=f"ONNX Runtime {message}"):
            process.wait()


@pytest.mark.parametrize(("depth", "layout"), [(6, "NCHW"), (3, "NHWC")], ids=["channels first", "groups"])
def test_a_model_that_needs_onednn_gets_it(depth, layout, tmp_path, monkeypatch):
    from harness.tensorflow import tf

    filter = np.random.default_rng(0).normal(size=(2, 2, depth, 4)).astype("f")
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 6, 6, 6], "x")
        y = tf.nn.bias_add(tf.nn.conv2d(x, filter, 1, "SAME", layout), filter[0, 0, 0], layout)
        tf.nn.max_pool2d(y, 2, 2, "VALID", layout)
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS")
    assert graphferry.convert(graph.as_graph_def(), tmp_path / "model.onnx").verified


def _newer_than_onnx_runtime(path):
    text = '<ir_version: 10, opset_import: ["": 22]> g (float[2, 3, 4] x) => (float[2, 3, 1] y) { y = GlobalLpPool(x) }'
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def test_the_reference_implementation_judges_what_onnx_runtime_cannot_load(tmp_path):
    report = graphferry.convert(_newer_than_onnx_runtime(tmp_path / "pool.onnx"), tmp_path / "pool.tflite")
    assert report.verified and report.source_runtime.startswith("ONNX's reference implementation")


def test_a_wrong_target_differs_where_onnx_runtime_cannot_load_the_source(tmp_path):
    wrong = saved(tmp_path / "wrong.onnx", "(float[2, 3, 4] x) => (float[2, 3, 1] y) { y = GlobalMaxPool(x) }")
    assert graphferry.verify(_newer_than_onnx_runtime(tmp_path / "pool.onnx"), wrong).verdict == "differs"


def test_a_record_holds_onnx_runtimes_outputs_where_it_departs_from_the_standard(tmp_path):
    model = saved(tmp_path / "split.onnx", "(string[n] x) => (string[n, m] y, int64[n] k) { y, k = StringSplit(x) }")
    assert "recorded: ONNX Runtime" in cli("golden", "record", model, tmp_path / "golden").output
    assert "verified: ONNX Runtime" in cli("golden", "check", tmp_path / "golden").output
