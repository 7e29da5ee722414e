"""Models of Keras 2, which only Keras 2 may load."""

import json
import sys

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import graphferry
from graphferry.cli import main
from harness.refusals import refusal
from harness.saved_models import assert_same
from harness.tensorflow import tf

keras = pytest.importorskip("tf_keras")
layers = keras.layers
pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
X = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32") * 200


@pytest.fixture(scope="module")
def model():
    """Keras 3 refuses the division and the depthwise layer, and has another hard_sigmoid."""
    keras.utils.set_random_seed(0)
    x = keras.Input((4, 3), name="x")
    hidden = layers.DepthwiseConv1D(2, activation="hard_sigmoid")(x / 255)
    return keras.Model(x, layers.Dense(2, name="y")(hidden[:, -1]))


@pytest.mark.parametrize("name", [None, "model.h5", "model.keras"])
def test_a_model_live_or_in_a_file(model, name, tmp_path):
    if name:
        model.save(tmp_path / name)
    graph = graphferry.import_graph(tmp_path / name if name else model)
    assert_same(graphferry.run(graph, {"x": X}), {"y": model(X)})


def test_a_subclassed_model():
    class Twice(keras.Model):
        def call(self, inputs, training=None):
            return {"y": inputs["a"] * (3 if training else 2)}

    model = Twice()
    model({"a": tf.constant(X)})
    assert_same(graphferry.run(graphferry.import_graph(model), {"a": X[:1]}), {"y": X[:1] * 2})


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_code_runs_only_if_it_is_trusted(suffix, tmp_path):
    path = tmp_path / f"model{suffix}"
    keras.Sequential([keras.Input((4, 3), name="x"), layers.Lambda(lambda x: tf.abs(x), name="y")]).save(path)
    assert "layer 'y' holds Python code\nIf you trust the file, pass --trust" in refusal(path)
    assert_same(graphferry.run(graphferry.import_graph(path, trust=True), {"x": X}), {"y": abs(X)})


def test_an_op_layer_may_only_compute(model, tmp_path):
    model.save(path := tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"math.truediv"', '"io.write_file"')
    assert "calls 'io.write_file'" in refusal(path)


def test_a_failure_is_told_as_it_is(model, tmp_path):
    model.save(path := tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"][-1]["config"]["units"] = 5
        file.attrs["model_config"] = json.dumps(config)
    message = refusal(path)
    assert "cannot load it" in message
    assert "(3, 5)" in message
    assert "--plugin" not in message


def test_without_keras_2(model, tmp_path, monkeypatch):
    model.save(tmp_path / "model.h5")
    monkeypatch.setitem(sys.modules, "tf_keras", None)
    assert "pip install tf-keras" in refusal(tmp_path / "model.h5")


LAYER = """
class Triple(keras.layers.Layer):
    def call(self, x):
        return x * 3
"""


def test_a_custom_layer_comes_from_a_plug_in(tmp_path, monkeypatch):
    monkeypatch.setattr("graphferry.plugin_files.LOADED", [])
    exec(LAYER, names := {"keras": keras, "__name__": "training"})
    keras.Sequential([keras.Input((4, 3), name="x"), names["Triple"](name="y")]).save(path := tmp_path / "model.h5")
    assert "it uses 'Triple', which Keras does not define" in refusal(path)
    (plugin := tmp_path / "layers.py").write_text("from tensorflow import keras\n" + LAYER)
    arguments = ["convert", path, tmp_path / "out.onnx", "--no-verify", "--plugin", plugin]
    assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0
    assert_same(graphferry.run(graphferry.import_graph(tmp_path / "out.onnx"), {"x": X}), {"y": X * 3})
