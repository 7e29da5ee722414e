"""The first choice of sizes must be one that ONNX Runtime accepts, and none may take much memory."""

import numpy as np
import onnxruntime
import pytest

import graphferry
from graphferry.verification.sampling.sizes import MOST_BYTES, SizeChooser
from harness.rewrites import model_of

DECODER = (
    "(float[b, old] past, float[b, new] x, float[b, total] mask) => (float[] y) { all = Concat <axis = 1> (past, x)"
)
COUNTED = "s = Shape(all)  n = Gather(s, one)  at = Range(zero, n, one)"
CONSTANTS = {"zero": np.int64(0), "one": np.int64(1), "axes": np.int64([1]), "starts": np.int64([0])}
RELATED = {
    "added mask": DECODER + " y = Add(all, mask) }",
    "gathered mask": DECODER + f" {COUNTED}  m = Gather <axis = 1> (mask, at)  y = Add(all, m) }}",
    "sliced mask": DECODER + " n = Shape <start = 1> (all)  m = Slice(mask, starts, n, axes)  y = Add(all, m) }",
    "twice as long": "(float[b, n] x, float[b, m] z) => (float[] y) { t = Concat <axis = 1> (x, x)  y = Mul(t, z) }",
    "einsum": '(float[b, n] x, float[m, 2] z) => (float[] y) { y = Einsum <equation = "bi,ij->bj"> (x, z) }',
    "flattened": """(float[b, 2, h, w] x) => (float[] y) {
        p = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (x)  f = Flatten(p)  y = MatMul(f, weights) }""",
}


def model_with_constants(text):
    constants = CONSTANTS | {"weights": (2 * 11 * 11, 3)}
    return model_of(text, **{name: x for name, x in constants.items() if name in text})


def run(model, graph, sizes):
    feeds = {x.name: np.ones([sizes.get(str(dim), dim) for dim in x.shape], np.float32) for x in graph.inputs}
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


@pytest.mark.parametrize("kind", RELATED)
def test_dims_that_depend_on_others_are_solved(kind):
    graph = graphferry.import_graph(model := model_with_constants(RELATED[kind]))
    assert run(model, graph, SizeChooser(graph).candidates((3, 1), {})[0]).shape[0] == 3


def test_a_dim_that_is_resized_takes_its_dependants_along():
    graph = graphferry.import_graph(model := model_with_constants(RELATED["added mask"]))
    chooser = SizeChooser(graph)
    sizes = chooser.resized(chooser.candidates((3,), {})[0], "new", 1)
    assert run(model, graph, sizes).shape == (3, sizes["old"] + 1)


def test_no_candidate_makes_a_huge_inner_tensor():
    text = "(float[b, n, 4] x) => (float[] y) { t = Transpose <perm = [0, 2, 1]> (x)  y = MatMul(x, t) }"
    chooser = SizeChooser(graphferry.import_graph(model_of(text)))
    assert 1e6 < max(4 * x["b"] * x["n"] ** 2 for x in chooser.candidates((3, 1), {})) <= MOST_BYTES
    assert chooser.is_affordable({"b": 1, "n": 4096})
    assert not chooser.is_affordable({"b": 1, "n": 16384})
