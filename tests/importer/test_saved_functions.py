"""SavedModels with functions but no signature, as in TF Hub."""

import numpy as np
import pytest

import graphferry
from harness.refusals import refusal
from harness.saved_models import assert_same, spec
from harness.tensorflow import tf

X = np.float32([[1, -2], [0.5, 4]])


class Hub(tf.Module):
    def __init__(self):
        self.weights = [tf.Variable(X, name="w"), tf.Variable(X * X, name="w")]
        self.offset = tf.constant([1.0, 2.0])
        self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [5, 7]), 0)
        self.counts = tf.lookup.experimental.MutableHashTable("string", "int32", 0)
        self.counts.insert(["b"], [10])

    @tf.function
    def __call__(self, images, training=False, endpoints=False, momentum=0.5):
        hidden = images @ self.weights[1] * (3 if training else momentum)
        y = hidden - self.weights[0][0] + self.offset
        return {"logits": y, "hidden": hidden} if endpoints else y

    @tf.function
    def look_up(self, inputs):
        return self.table[inputs["words"]] * inputs["Scale"] + self.counts.lookup(inputs["words"]), -inputs["Scale"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    module = Hub()
    for training, endpoints in ((True, False), (False, True), (False, False)):
        module.__call__.get_concrete_function(spec(None, [None, 2]), training, endpoints, spec(None, []))
    module.look_up.get_concrete_function({"words": spec(None, [None], "string"), "Scale": spec(None, [], "int32")})
    tf.saved_model.save(module, str(path := tmp_path_factory.mktemp("hub") / "model"))
    return module, path


def test_the_object_is_called_with_its_defaults(saved, tmp_path):
    module, path = saved
    report = graphferry.convert(path, tmp_path / "out.onnx")
    assert report.verdict == "verified"
    assert "its function __call__ was read, with momentum=0.5." in str(report)
    assert_same(graphferry.run(graphferry.import_graph(tmp_path / "out.onnx"), {"images": X}), {"output_0": module(X)})


def test_its_other_functions_are_signatures(saved, tmp_path):
    module, path = saved
    assert "Choose from: 'serving_default', '__call___1', 'look_up'." in refusal(path, "--signature", "z")
    graph = graphferry.import_graph(path, signature="__call___1")
    assert_same(graphferry.run(graph, {"images": X}), module(X, endpoints=True))
    assert graphferry.convert(path, tmp_path / "out.onnx", signature="look_up").verdict == "verified"
    feeds = {"words": np.array(["b", "a", "c"], object), "Scale": np.int32(2)}
    expected = dict(
        zip(["output_0", "output_1"], module.look_up(tf.nest.map_structure(tf.constant, feeds)), strict=True)
    )
    assert_same(graphferry.run(graphferry.import_graph(tmp_path / "out.onnx"), feeds), expected)
