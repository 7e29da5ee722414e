"""Reading and replacing weights, and the example that trains them."""

import runpy

import numpy as np
import onnx
import onnxruntime
import pytest

import graphferry
import graphferry.executor
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32
from harness.pairs import FIXTURES

X = {"x": np.float32([1, 1])}


def scaled(size=2):
    """Twice x * max(w, 0), by way of values that are computed from the weight alone, inside a loop and outside it."""
    with Builder() as b:
        x, w = b.input("x", FLOAT32, [2]), b.constant(np.resize(np.float32([2, -3]), size), name="w")
        is_positive = w > 0

        def step(turn, again, total):
            return [again, total + x * b.narrow(b.Where(is_positive, b.Abs(w), 0), 0, 0, 2)]

        b.output("y", b.loop(2, None, [x * 0], step)[0] + b.constant(np.float32(0), name="bias"))
    return b.graph


@pytest.mark.parametrize("size", [2, 2000])
def test_a_new_weight_reaches_runs_and_files_but_no_other_graph(tmp_path, size):
    graph = scaled(size)
    twin = graph.copy()
    for content, wanted in ([2, -3], [4, 0]), ([-1, 5], [0, 10]), ([3, 1], [6, 2]), ([1, -1], [2, 0]):
        graph.weights["w"] = np.resize(np.float32(content), size)
        assert graphferry.run(graph, X)["y"].tolist() == wanted
    graphferry.export_graph(graph, tmp_path / "model.onnx")
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, X)[0].tolist() == [2, 0]
    assert graphferry.run(twin, X)["y"].tolist() == [4, 0]


def test_arrays_are_copied_both_ways():
    graph, new = scaled(), np.float32([1, 2])
    graph.weights["w"] = new
    new[:] = graph.weights["w"][:] = 7
    assert graph.weights["w"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("w", np.zeros(2), r"is float32\[2\], not float64\[2\]"),
        ("w", [1, 2, 3], r"not float32\[3\]"),
        ("w", "text", "is no array"),
        ("ww", [1, 2], "Did you mean 'w'"),
    ],
)
def test_a_bad_update_changes_nothing(name, content, message):
    graph = scaled()
    with pytest.raises(graphferry.Error, match=message):
        graph.weights.update({"bias": 1, name: content})
    assert graph.weights["bias"] == 0


def test_a_weight_that_decides_a_shape_stays():
    with Builder() as b:
        b.output("y", b.Resize(b.input("x", FLOAT32, [2]), None, b.constant(np.float32([2]), name="scales")))
    with pytest.raises(graphferry.Error, match="decides a shape"):
        b.graph.weights["scales"] = [3]


def test_a_gradient_graph_has_all_weights_and_is_not_compiled_for_each_step(monkeypatch):
    compiled, compile = [], graphferry.executor.compile_for_speed
    monkeypatch.setattr(graphferry.executor, "compile_for_speed", lambda graph: compiled.append(1) or compile(graph))
    gradients = graphferry.grad(scaled(), "y", ["x", "bias"])
    for step in range(1, 7):
        gradients.weights.update({"w": [step, -1], "bias": step})
        assert graphferry.run(gradients, X)["x_grad"].tolist() == [2 * step, 0]
    assert (len(compiled), gradients.weights["bias"]) == (2, 6)


def test_importers_keep_every_weight():
    path = FIXTURES / "onnx_cnn/model.onnx"
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer if x.data_type == 1}
    np.testing.assert_equal(dict(graphferry.import_graph(path).weights), stored)
    frozen = graphferry.import_graph(FIXTURES / "frozen_text_format/model.pbtxt")
    assert sorted(weight.shape for weight in frozen.weights.values()) == [(3,), (3, 2), (4, 3)]


def test_the_example_lowers_its_loss_and_exports_the_model(tmp_path, capsys):
    runpy.run_path(str(FIXTURES.parent / "examples/fine_tune.py"))["main"](str(tmp_path / "tuned.onnx"))
    before, after = (float(line.split(":")[1]) for line in capsys.readouterr().out.splitlines())
    assert after < before / 4
    images = np.stack([np.full((8, 8, 3), level, np.float32) for level in (-1, 1)])
    (probabilities,) = onnxruntime.InferenceSession(tmp_path / "tuned.onnx").run(None, {"image": images})
    assert probabilities.argmax(1).tolist() == [0, 1]
