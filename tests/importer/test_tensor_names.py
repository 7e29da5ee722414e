"""The names that --inputs and --outputs take."""

import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

import graphferry
from graphferry.cli import main
from harness.onnx_models import parse
from harness.refusals import refusal
from harness.saved_models import save, spec
from harness.tensorflow import tf

X = np.float32([[1, -2, 3]])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    def block(x, name):
        with tf.name_scope(name):
            return tf.nn.relu(x) - 1

    def serve(input_1):
        hidden = block(block(input_1, "first"), "second")
        _, looped = tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, tf.tanh(y)), (0, hidden))
        text = tf.strings.length(tf.io.encode_png(tf.cast(input_1[..., None], "uint8")))
        return {"a": looped, "b": hidden * 2, "c": text}

    return save(
        tf.Module(), tmp_path_factory.mktemp("names") / "model", serving_default=(serve, spec("input_1", [1, 3]))
    )


def listed(*arguments):
    result = CliRunner().invoke(main, ["inspect", "--json", *map(str, arguments)], catch_exceptions=False)
    return json.loads(result.stdout)["tensors"]


def test_a_suffix_serves_to_cut_shape_and_rename(model, tmp_path):
    options = {"inputs": ["first/Relu"], "outputs": ["second/sub:0"], "shapes": {"first/Relu": [1, 3]}}
    report = graphferry.convert(model, tmp_path / "out.onnx", **options, rename={"first/Relu": "x", "second/sub": "y"})
    assert report.verdict == "verified"
    assert graphferry.run(graphferry.import_graph(tmp_path / "out.onnx"), {"x": X})["y"].tolist() == [[-1, -1, 1]]


def test_the_names_of_tf2onnx(model):
    graph = graphferry.import_graph(model, inputs=["input_1:0"], outputs=["Identity_1:0"])
    assert {name: y.tolist() for name, y in graphferry.run(graph, {"input_1": X}).items()} == {"b": [[-2, -2, 2]]}
    inner = graphferry.import_graph(model, outputs=["PartitionedCall/first/Relu:0"])
    assert [y.tolist() for y in graphferry.run(inner, {"input_1": X}).values()] == [[[1, 0, 3]]]


def test_the_name_that_an_error_printed(model):
    printed = re.search("such as (.*)", refusal(model))[1]
    assert graphferry.import_graph(model, inputs=[printed], outputs=["c"]).inputs[0].dtype == object


@pytest.mark.parametrize(
    ("name", "message"),
    [("Relu", "fits 2 tensors\n.*first/Relu.*second/Relu"), ("Tanh", "inside the loop"), ("first/Rel", "'first/Relu'")],
)
def test_a_name_that_will_not_do(model, name, message):
    assert re.search(message, refusal(model, "--outputs", name))


def test_the_listing_goes_past_an_unknown_op(model):
    tensors = listed("--tensors", model)
    assert [tensors[name] for name in ("input_1", "a", "c")] == ["float32[1, 3]", "float32[1, 3]", "int32[]"]
    found = listed(model, "--tensors", "S*/relu")
    assert [name.split("/", 2)[2] for name in found] == ["first/Relu:0", "second/Relu:0"]
    assert [x.name for x in graphferry.import_graph(model, outputs=list(found)).outputs] == list(found)


def test_onnx(tmp_path):
    model = parse("g (float[N] x) => (float[N] y) { a = Neg(x) b = Abs(a) y = other.Odd(b) }")
    model.graph.node[0].name = "/block/Neg"
    model.graph.node[1].output[0] = model.graph.node[2].input[0] = "/block/Abs_output_0"
    model.opset_import.add(domain="other", version=1)
    graph = graphferry.import_graph(model, inputs=["'/block/Neg' (Neg)"], outputs=["Abs_output_0"])
    assert graphferry.run(graph, {"a": np.float32([-2])})["/block/Abs_output_0"].tolist() == [2]
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert listed(path, "--tensors") == dict.fromkeys(["x", "a", "/block/Abs_output_0"], "float32[N]") | {
        "y": "float32[?]"
    }
