"""The public builder."""

import numpy as np
import onnxruntime
import pytest

import graphferry

X = np.array([[1, -2], [3, 4]], "f")


def layer(weight):
    with graphferry.Builder() as b:
        x = b.input("x", "float32", ["batch", 2])
        b.output("y", b.Relu(x @ b.constant(weight, name="w") + 1))
    return b.graph


def test_a_graph_written_by_hand_is_exported(tmp_path):
    weight = X.copy()
    graph = layer(weight)
    weight[:] = 0
    graphferry.export_graph(graph, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert session.get_outputs()[0].shape == ["batch", 2]
    assert np.array_equal(session.run(None, {"x": X})[0], np.maximum(X @ X + 1, 0))
    assert [node.op for node in graph.nodes] == ["MatMul", "Add", "Relu"]


def test_a_copy_grows_apart_from_its_original(tmp_path):
    original = layer(X)
    with graphferry.Builder(original.copy()) as b:
        b.output("best", b.Cast(b.ArgMax(b.graph.outputs[0], axis=1, keepdims=0), to=np.int32))
        b.output("again", b.graph.outputs[0])
    b.graph.weights["w"] = -X
    expected = np.maximum(X @ -X + 1, 0)
    for backend in ("numpy", "onnxruntime"):
        results = graphferry.run(b.graph, {"x": X}, backend=backend)
        np.testing.assert_array_equal(results["best"], expected.argmax(1).astype("i"), strict=True)
        np.testing.assert_array_equal(results["again"], expected)
    assert list(graphferry.run(original, {"x": X})) == ["y"]
    assert np.array_equal(original.weights["w"], X)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b, x: b.input("x", "float32", []), "already has"),
        (lambda b, x: b.output("x", b.Neg(x)), "already has"),
        (lambda b, x: b.input("z", "real", []), "no dtype"),
        (lambda b, x: b.input("z", "float32", [-1]), "no shape"),
        (lambda b, x: b.output("y", X), "no Value"),
        (lambda b, x: b.output("y", layer(X).inputs[0]), "outside the graph"),
        (lambda b, x: b.Rellu(x), "Rellu"),
        (lambda b, x: b.Relu(x, slope=1), "no attribute 'slope'"),
        (lambda b, x: x + x, "with Builder"),
    ],
)
def test_a_misuse_is_named(misuse, message):
    b = graphferry.Builder()
    with pytest.raises(graphferry.Error, match=message):
        misuse(b, b.input("x", "float32", [2]))
