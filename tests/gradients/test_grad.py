"""`grad` and its command: names, refusals, and the graph that they are given."""

import json

import numpy as np
import onnxruntime
import pytest

import graphferry
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT32, STRING
from harness.pairs import FIXTURES, cli

X = np.float32([1, -2, 3])


def graph_of(build):
    with Builder() as b:
        b.output("y", build(b, b.input("x", FLOAT32, [3])))
    return b.graph


def test_outputs_follow_wrt_and_can_be_differentiated_again():
    graph = graph_of(lambda b, x: x * x * x * b.constant(np.float32(2), name="w"))
    text = str(graph)
    first = graphferry.grad(graph, "y", ["w", "x"])
    found = graphferry.run(first, {"x": X})
    assert [(name, x.tolist()) for name, x in found.items()] == [("w_grad", 20), ("x_grad", [6, 24, 54])]
    second = graphferry.run(graphferry.grad(first, "x_grad", ["x", "w"]), {"x": X})
    assert [x.tolist() for x in second.values()] == [[12, -24, 36], 42]
    assert str(graph) == text


def test_a_weight_inside_a_loop():
    def build(b, x):
        w = b.constant(np.float32([2, 3, 4]), name="w")
        return b.loop(2, None, [x], lambda turn, again, y: [again, y * b.Abs(w)])[0]

    found = graphferry.run(graphferry.grad(graph_of(build), "y", "w"), {"x": X})
    assert found["w_grad"].tolist() == [4, -12, 24]


def test_sizes_that_broadcast_only_at_run_time():
    with Builder() as b:
        b.output("y", b.input("a", FLOAT32, [None]) * b.input("b", FLOAT32, [None]))
    gradients = graphferry.grad(b.graph, "y", "a")
    assert [graphferry.run(gradients, {"a": a, "b": X})["a_grad"].tolist() for a in (X, X[:1])] == [[1, -2, 3], [2]]


def test_a_zero_gradient_is_noted():
    gradients = graphferry.grad(graph_of(lambda b, x: b.Floor(x)), "y", "x")
    assert graphferry.run(gradients, {"x": X})["x_grad"].tolist() == [0, 0, 0]
    assert "The gradient for 'x' is zero" in gradients.notes[0]


def test_a_norm_of_zero_has_a_gradient_of_zero():
    gradients = graphferry.grad(graph_of(lambda b, x: b.ReduceL2(x)), "y", "x")
    assert graphferry.run(gradients, {"x": X * 0})["x_grad"].tolist() == [0, 0, 0]


def random_walk(b, x):
    return b.loop(2, None, [x], lambda turn, again, y: [again, y * b.RandomNormalLike(y)])[0]


REFUSED = {
    "QuantizeLinear has no gradient": lambda b, x: x + b.DequantizeLinear(b.QuantizeLinear(x, 0.1), np.float32(0.1)),
    "BitCast has no gradient": lambda b, x: x + b.BitCast(b.BitCast(x, to=INT32) + 1, to=FLOAT32),
    "Cast has no gradient": lambda b, x: x + b.Cast(b.Cast(x, to=STRING), to=FLOAT32),
    "ArgMax has no gradient": lambda b, x: b.Cast(b.ArgMax(x), to=FLOAT32),
    "Zeta has no gradient for its input 1": lambda b, x: b.Zeta(x, x),
    "Loop has no gradient, as its RandomNormalLike": random_walk,
    "only tensors of real floats": lambda b, x: b.ArgMax(x),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_op(message):
    with pytest.raises(graphferry.Error, match=message):
        graphferry.grad(graph_of(REFUSED[message]), "y", "x")


def test_an_op_off_the_path_needs_no_gradient():
    graph = graph_of(lambda b, x: x * b.StopGradient(b.Zeta(x * x + 1, x * x)) * 0 + b.Gather(x, b.ArgMax(x)))
    assert graphferry.run(graphferry.grad(graph, "y", "x"), {"x": X})["x_grad"].tolist() == [0, 0, 3]


@pytest.mark.parametrize(
    ("of", "wrt", "message"),
    [
        ("logit", "dense/bias", "Did you mean 'logits'"),
        ("logits", "dense/kernal", "Did you mean 'dense/kernel'"),
        ("logits", "tokens", "'tokens' is int32"),
        ("logits", "dense/bias,dense/bias", "each only once"),
    ],
)
def test_the_command_refuses_bad_names(tmp_path, of, wrt, message):
    result = cli("grad", FIXTURES / "keras_text/saved_model", tmp_path / "out.onnx", "--of", of, "--wrt", wrt)
    assert (result.exit_code, message in result.stderr, list(tmp_path.iterdir())) == (1, True, [])


def test_the_command_writes_a_model(tmp_path):
    source, target = FIXTURES / "tf1_saved_model/saved_model", tmp_path / "out.onnx"
    result = cli("grad", source, target, "--of", "prediction", "--wrt", "weight,features", "--json")
    assert list(json.loads(result.stdout)["outputs"]) == ["weight_grad", "features_grad"]
    sample = np.load(source.parent / "golden/sample_1.npz")
    found, _ = onnxruntime.InferenceSession(target).run(None, {"features": sample["in:features"]})
    np.testing.assert_allclose(found, sample["in:features"].T @ (1 - sample["out:prediction"] ** 2), 1e-4)
