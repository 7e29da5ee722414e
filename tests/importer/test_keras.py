"""Sources that are read through TensorFlow."""

import re
import sys

import numpy as np
import pytest

import graphferry
from graphferry.ir.errors import BadArgument, Unsupported
from harness.refusals import refusal
from harness.saved_models import assert_same, save, spec
from harness.tensorflow import tf

keras = tf.keras
X = np.float32([[1, -2, 3], [0.5, 4, 1]])


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    wide, deep = keras.Input((3,), name="wide"), keras.Input((3,), name="deep")
    hidden = keras.layers.Dropout(0.5, name="hidden")(keras.layers.Dense(2, name="dense")(deep))
    return keras.Model([wide, deep], [keras.layers.Concatenate(name="both")([wide, hidden]), hidden])


@pytest.mark.parametrize("suffix", [None, ".keras", ".h5"])
def test_a_model_live_or_in_a_file_of_any_name(model, suffix, tmp_path):
    source = model
    if suffix:
        model.save(tmp_path / f"model{suffix}")
        source = (tmp_path / f"model{suffix}").rename(tmp_path / "model.bin")
    graph = graphferry.import_graph(source)
    assert [f"{x.name} {x.type}" for x in graph.inputs] == ["wide float32[wide_dim0, 3]", "deep float32[wide_dim0, 3]"]
    assert "dense/kernel" in [value.name for node in graph.nodes for value in node.inputs]
    expected = dict(zip(["both", "hidden"], model([X, -X]), strict=True))
    assert_same(graphferry.run(graph, {"wide": X, "deep": -X}), expected)


def test_a_sequential_model():
    model = keras.Sequential([keras.Input((3,), name="x"), keras.layers.Dense(2, name="y")])
    assert_same(graphferry.run(graphferry.import_graph(model), {"x": X}), {"y": model(X)})


def test_a_subclassed_model():
    class Twice(keras.Model):
        def call(self, x):
            return {"y": x * 2}

    model = Twice()
    with pytest.raises(BadArgument, match="not built"):
        graphferry.import_graph(model)
    expected = model(X)
    graph = graphferry.import_graph(model)
    assert_same(graphferry.run(graph, {graph.inputs[0].name: X}), expected)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_code_in_a_file_is_not_run(suffix, tmp_path):
    keras.Sequential([keras.Input((3,)), keras.layers.Lambda(lambda x: x * 2)]).save(tmp_path / f"model{suffix}")
    assert re.search("safe mode.*Lambda", refusal(tmp_path / f"model{suffix}"))


def test_a_layer_that_loads_another_model_is_refused(tmp_path):
    other = save(tf.Module(), tmp_path / "other", serve=(lambda x: -x, spec("x", [3])))
    keras.Sequential([keras.layers.TFSMLayer(str(other))]).save(tmp_path / "model.keras")
    assert re.search("safe mode.*TFSMLayer", refusal(tmp_path / "model.keras"))


def test_a_keras_with_a_leaky_safe_mode(model, tmp_path, monkeypatch):
    model.save(tmp_path / "model.h5")
    monkeypatch.setattr("keras.__version__", "3.9.2")
    assert "Upgrade Keras" in refusal(tmp_path / "model.h5")


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_truncated_file(model, suffix, tmp_path):
    model.save(path := tmp_path / f"model{suffix}")
    path.write_bytes(path.read_bytes()[:-3000])
    assert "truncated" in refusal(path)


def test_weights_alone(model, tmp_path):
    model.save_weights(tmp_path / "model.weights.h5")
    assert "holds weights" in refusal(tmp_path / "model.weights.h5")


def test_without_tensorflow(model, tmp_path, monkeypatch):
    model.save(tmp_path / "model.keras")
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(Unsupported, match=r"graphferry\[tensorflow\]"):
        graphferry.import_graph(tmp_path / "model.keras")


def test_a_function_with_what_it_captures():
    scale = tf.Variable(3.0)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [10.0, 20.0]), 0.0)
    function = tf.function(lambda x, key: {"y": x * scale + table[key]})
    with pytest.raises(BadArgument, match="input_signature"):
        graphferry.import_graph(function)
    specs = [spec("x", [None, 3]), spec("key", [], "int32")]
    feeds = {"x": X, "key": np.int32(2)}
    for source in (function.get_concrete_function(*specs), tf.function(function, input_signature=specs)):
        assert_same(graphferry.run(graphferry.import_graph(source), feeds), function(**feeds))
