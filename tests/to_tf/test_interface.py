"""Inputs and outputs keep their names and order, in each format and on the way back."""

import numpy as np
import onnx
import pytest

import graphferry
from harness.rewrites import feeds_for, in_onnxruntime, model_of
from harness.tensorflow import tf
from harness.to_tensorflow import assert_agrees, assert_close, export, session_on

NAMES = [
    (["z", "a"], ["y", "b"]),
    (["input.1", "0"], ["/layer/Add_output_0", "42"]),
    (["x:0", "x_0"], ["split:1", "split:0"]),
    (["a b", "a_b"], ["größe", "输出"]),
    (["class", "self"], ["save/filename", "StatefulPartitionedCall"]),
    (["X", "x"], ["_y", "^y"]),
    (["inputs", "unknown"], ["w", "Identity"]),
]


def named(inputs, outputs):
    model = model_of(
        "(float[N, 2] p, float[2] q) => (float[N, 2] r, float[2] s) { r = Sub (p, q) s = Mul (q, v) }", v=(2,)
    )
    renames = dict(zip("pqrs", inputs + outputs, strict=True))
    for info in (*model.graph.input, *model.graph.output):
        info.name = renames[info.name]
    for node in model.graph.node:
        node.input[:], node.output[:] = ([renames.get(x, x) for x in side] for side in (node.input, node.output))
    return model


@pytest.mark.parametrize(("inputs", "outputs"), NAMES)
def test_saved_model_takes_any_name(inputs, outputs, tmp_path):
    model = named(inputs, outputs)
    feeds, folder = feeds_for(model, 3), export(model, tmp_path / "model")
    wanted = list(in_onnxruntime(model, feeds).values())
    loaded = tf.saved_model.load(folder)
    for results in (session_on(folder).run(feeds, outputs), loaded.serve(feeds), loaded.serve(list(feeds.values()))):
        for got, want in zip(results, wanted, strict=True):
            assert_close(got, want)
    assert set(loaded.signatures["serving_default"].structured_outputs) == set(outputs)


@pytest.mark.parametrize(("inputs", "outputs"), NAMES)
def test_names_and_order_survive_the_way_back(inputs, outputs, tmp_path):
    graph = graphferry.import_graph(export(named(inputs, outputs), tmp_path / "model"))
    assert ([x.name for x in graph.inputs], [x.name for x in graph.outputs]) == (inputs, outputs)


def test_signature_takes_awkward_names_as_keywords(tmp_path):
    model = named(["input.1", "0"], ["a/b", "42"])
    feeds = feeds_for(model, 3)
    signature = tf.saved_model.load(export(model, tmp_path / "model")).signatures["serving_default"]
    got = signature(**{name: tf.constant(x) for name, x in feeds.items()})
    for name, want in in_onnxruntime(model, feeds).items():
        assert_close(got[name], want)


@pytest.mark.parametrize(
    ("inputs", "outputs", "tensors", "notes"),
    [
        (["x:0", "a/b.1"], ["split:1", "split:0"], ["x:0", "a/b.1:0", "split:1", "split:0"], 0),
        (["a b", "a_b"], ["/y", "y"], ["a_b_1:0", "a_b:0", "y_1:0", "y:0"], 2),
    ],
)
def test_graph_def_respells_only_what_it_must_and_says_so(inputs, outputs, tensors, notes, tmp_path):
    model = named(inputs, outputs)
    report = graphferry.convert(model, tmp_path / "model.pb", verify=False)
    assert len(report.notes) == notes
    feeds = feeds_for(model, 3)
    results = session_on(tmp_path / "model.pb").run(dict(zip(tensors, feeds.values(), strict=False)), tensors[2:])
    for got, want in zip(results, in_onnxruntime(model, feeds).values(), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize(
    "text",
    [
        "(float[2] x, int64[N] unused) => (float[2] x, float[2] y) { y = Neg (x) }",
        "(float[2] x) => (float[2] y, float[2] z) { y = Identity (x) z = Identity (y) }",
        "() => (float[2] y) { y = Constant <value_floats = [1.0, 2.0]> () }",
    ],
)
def test_inputs_that_are_unused_absent_or_returned(text, tmp_path):
    model = model_of(text)
    assert_agrees(model, feeds_for(model, 3))
    assert len(tf.saved_model.load(export(model, tmp_path / "model")).signatures) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(seq(float[2]) xs) => (int64 n) { n = SequenceLength (xs) }", r"(?s)input 'xs' is sequence.*--inputs"),
        ("(float[2] x) => (float8e5m2[2] y) { y = Cast <to = 19> (x) }", r"(?s)output 'y' is float8.*--outputs"),
        ("(uint8[N] x) => (y) { y = ImageDecoder (x) }", "cannot express these ops:\n  ImageDecoder"),
    ],
)
def test_what_tensorflow_cannot_hold_is_refused(text, message, tmp_path):
    with pytest.raises(graphferry.Error, match=message):
        export(model_of(text), tmp_path / "model")


def test_nodes_are_named_after_the_source_tensors(tmp_path):
    model = model_of("(float[2] x) => (float[2] y) { hidden = Tanh (x) y = Exp (hidden) }")
    x = np.float32([1, 2])
    [hidden] = session_on(export(model, tmp_path / "model.pb")).run({"x:0": x}, ["hidden:0"])
    model.graph.output.append(onnx.ValueInfoProto(name="hidden"))
    assert_close(hidden, in_onnxruntime(model, {"x": x})["hidden"])
