"""Files for LiteRT's GPU accelerator and for TensorFlow Lite Micro, run there and compared with ONNX Runtime."""

import importlib.util
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphferry
from harness.lite_models import CONVERTED
from harness.rewrites import model_of

HAS_DRIVER = Path("/usr/lib/chromium/vk_swiftshader_icd.json").exists()
HAS_MICRO = importlib.util.find_spec("tflite_micro") is not None
RUNTIMES = [
    pytest.param("litert-gpu", "LiteRT GPU", marks=pytest.mark.skipif(not HAS_DRIVER, reason="needs chromium")),
    pytest.param("litert-micro", "TensorFlow Lite Micro", marks=pytest.mark.skipif(not HAS_MICRO, reason="needs it")),
]
# Each output is a form that one of the two lacks, or gets wrong.
AWKWARD = """(float[2, 3, 5] x, float[5] v, int64[2, 2] ids, float[1, 2, 3, 4] image) =>
    (constant, batch, soft, padded, sums, back, best, places, least, picked, gram, left, five, up, waves, branch,
    many, top) {
    constant = Sub (x, block)
    wide = Unsqueeze (x, zero)  batch = Mul (wide, batches)
    soft = Softmax (v)
    padded = Pad (x, pads)
    sums = CumSum <exclusive = 1, reverse = 1> (x, first)
    back = Slice (x, last, far, one, last)
    best, places = TopK (x, two)
    least = ArgMin <axis = 1> (x)
    picked = Gather (table, ids)
    flipped = Transpose <perm = [0, 2, 1]> (x)  gram = MatMul (x, flipped)
    left = MatMul (matrix, x)
    grown = Unsqueeze (x, pair)  tiled = Expand (grown, sizes)  five = Reshape (tiled, rows)
    up = ConvTranspose <strides = [2, 2], pads = [0, 0, 1, 1]> (image, filters)
    angles = Mul (v, forty)  sine = Sin (angles)  cosine = Cos (angles)  waves = Concat <axis = 0> (sine, cosine)
    peak = ReduceMax (v)  root = Abs (peak)  top = Squeeze (root)  is_high = Greater (top, half)
    branch = If <then_branch = a () => (p) { p = Neg (v) }, else_branch = b () => (q) { q = Relu (v) }> (is_high)
    many = Concat <axis = 0> (v, soft, v, soft, v, soft, v, soft, v, soft, v, soft)
}"""
DETECTOR = """(float[2, 12, 4] boxes, float[2, 3, 12] scores) => (found, labels) {
    sizes = Abs (boxes)
    selected = NonMaxSuppression <center_point_box = 1> (sizes, scores, most, iou, floor)
    labels = Gather <axis = 1> (selected, first)
    places = Gather <axis = 1> (selected, pair)
    rows = GatherND (boxes, places)
    found = %s (rows)
}"""


def saved(folder, text, **constants):
    onnx.save(model_of(text, **constants), folder / "model.onnx")
    return folder / "model.onnx"


def detector(folder, last_op):
    limits = {"most": np.int64([4]), "iou": np.float32([0.2]), "floor": np.float32([0.7])}
    return saved(folder, DETECTOR % last_op, **limits, first=np.array(1), pair=np.int64([0, 2]))


@pytest.mark.parametrize(("runtime", "title"), RUNTIMES)
def test_awkward_ops_run_there(runtime, title, tmp_path):
    vectors = {"zero": [0], "one": [1], "two": [2], "last": [-1], "far": [-9], "pair": [1, 3], "rows": [-1, 5]}
    vectors |= {"pads": [1, 0, 2, 0, 1, 1], "sizes": [2, 2, 3, 2, 5], "first": 0}
    weights = {"block": (2, 3, 1), "batches": (2, 1, 1, 1), "table": (7, 3), "matrix": (4, 3), "filters": (2, 3, 3, 3)}
    scalars = {"forty": np.array(40, np.float32), "half": np.array(0.5, np.float32)}
    source = saved(tmp_path, AWKWARD, **{k: np.array(x, np.int64) for k, x in vectors.items()}, **weights, **scalars)
    report = graphferry.convert(source, tmp_path / "model.tflite", runtime=runtime)
    assert (report.verdict, report.target_runtime[: len(title)]) == ("verified", title)
    assert f"'ids' is int32 in the file, as {title} cannot take or give int64." in report.notes


@pytest.mark.parametrize(("runtime", "title"), RUNTIMES)
def test_suppression_has_a_fixed_size(runtime, title, tmp_path):
    report = graphferry.convert(detector(tmp_path, "Relu"), tmp_path / "model.tflite", runtime=runtime)
    assert (report.verdict, report.target_runtime[: len(title)]) == ("verified", title)
    outputs = graphferry.import_graph(tmp_path / "model.tflite").outputs
    assert {x.name: x.shape for x in outputs} == {"found": (24, 4), "labels": (24,), "count": (1,)}


@pytest.mark.parametrize("last_op", ["Softmax <axis = 0>", "ReduceMean", "Shape", "Flatten <axis = 0>"])
def test_padding_may_not_reach_a_result(last_op, tmp_path):
    graph = graphferry.import_graph(detector(tmp_path, last_op))
    with pytest.raises(graphferry.Error, match=r"(?s)number of boxes.*--outputs"):
        graphferry.export_graph(graph, tmp_path / "model.tflite", runtime="litert-gpu")


def test_a_microcontroller_gets_a_batch_of_one(tmp_path):
    source, target = saved(tmp_path, "(float[N, 2] x) => (y) { y = Relu (x) }"), tmp_path / "model.tflite"
    report = graphferry.convert(source, target, runtime="litert-micro")
    assert report.verified and any("the batch is 1" in note for note in report.notes)
    assert graphferry.import_graph(target).inputs[0].shape == (1, 2)


def test_every_size_must_be_fixed(tmp_path):
    source, target = saved(tmp_path, "(float[N, 2] x) => (y) { y = Relu (x) }"), tmp_path / "model.tflite"
    with pytest.raises(graphferry.Error, match=r"(?s)the input 'x' is float32\[N, 2\].*--shape"):
        graphferry.convert(source, target, runtime="litert-gpu", verify=False)
    graphferry.convert(source, target, runtime="litert-gpu", verify=False, shapes={"x": [3, 2]})
    assert graphferry.import_graph(target).inputs[0].shape == (3, 2)


@pytest.mark.skipif(not HAS_MICRO, reason="needs tflite-micro")
def test_an_int8_model_returns_from_onnx_to_micro(tmp_path):
    shapes = {name: [1, 6, 8, 4] for name in "xy"}
    outputs = ["conv", "depthwise", "dense", "add", "max_pool", "softmax"]
    graphferry.convert(
        CONVERTED / "layers_int8.tflite", tmp_path / "model.onnx", outputs=outputs, shapes=shapes, verify=False
    )
    report = graphferry.convert(tmp_path / "model.onnx", tmp_path / "model.tflite", runtime="litert-micro")
    assert report.verdict == "verified" and re.search(r"an arena of [\d,]+ bytes", str(report))
    from graphferry.formats.lite.reading import read_lite_model

    assert {x.type for x in read_lite_model(tmp_path / "model.tflite").subgraphs[0].tensors} == {"INT8", "INT32"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(float[0, 2] x) => (y) { y = Relu (x) }", "holds no empty tensors"),
        ("(float[3, 2] x) => (y) { y = Shape (x) }", "depends on no input"),
    ],
)
def test_what_would_not_load_on_the_gpu_is_refused(text, cause, tmp_path):
    with pytest.raises(graphferry.Error, match=cause):
        graphferry.convert(saved(tmp_path, text), tmp_path / "model.tflite", runtime="litert-gpu", verify=False)
