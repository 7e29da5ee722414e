"""A written SavedModel works wherever one that TensorFlow wrote does."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest

import graphferry
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.tensors import Tensor
from harness.rewrites import feeds_for, in_onnxruntime, model_of
from harness.tensorflow import tf
from harness.to_tensorflow import assert_close, export, ops_in, session_on

CNN = model_of(
    """(float[N, 2, H, W] image, float[N, 3] offset) => (float[N, 3] scores, float[N, 4, ?, ?] features) {
        a = Conv <pads = [1, 1, 1, 1]> (image, kernel, bias)
        b = Relu (a)
        c = Conv <group = 4, dilations = [2, 2], pads = [2, 2, 2, 2]> (b, depthwise)
        d = ConvTranspose <strides = [2, 2]> (c, upward)
        e = Conv <group = 2> (d, grouped)
        f = AveragePool <kernel_shape = [2, 2]> (e)
        features = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (f)
        g = GlobalAveragePool (features)
        h = Flatten (g)
        scores = Gemm (h, dense, offset)
    }""",
    kernel=(4, 2, 3, 3),
    bias=(4,),
    depthwise=(4, 1, 3, 3),
    upward=(4, 4, 2, 2),
    grouped=(4, 2, 1, 1),
    dense=(4, 3),
)
FEEDS = feeds_for(CNN, 5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return export(CNN, tmp_path_factory.mktemp("saved") / "cnn")


def assert_gives_cnn_outputs(got):
    for name, want in in_onnxruntime(CNN, FEEDS).items():
        assert_close(got[name], want, name)


def test_signature_keeps_names_dtypes_and_dynamic_dims(folder):
    signature = tf.saved_model.load(folder).signatures["serving_default"]
    assert signature.structured_input_signature[1] == {
        "image": tf.TensorSpec([None, 2, None, None], tf.float32, "image"),
        "offset": tf.TensorSpec([None, 3], tf.float32, "offset"),
    }
    assert signature.structured_outputs["features"].shape.as_list() == [None, 4, None, None]
    assert_gives_cnn_outputs(signature(**FEEDS))


def test_serve_keeps_the_order_of_inputs_and_outputs(folder):
    model = tf.saved_model.load(folder)
    for inputs in (list(FEEDS.values()), FEEDS):
        assert_gives_cnn_outputs(dict(zip(["scores", "features"], model.serve(inputs), strict=True)))


def test_layout_changes_only_at_the_boundary(folder, tmp_path):
    assert ops_in(folder)["Transpose"] == 2
    graphferry.convert(CNN, tmp_path / "last", channels_last=["image", "features"], verify=False)
    assert ops_in(tmp_path / "last")["Transpose"] == 0


def test_is_a_trainable_keras_layer(folder):
    layer = tf.keras.layers.TFSMLayer(folder)
    assert_gives_cnn_outputs(dict(zip(["scores", "features"], layer(FEEDS), strict=True)))
    assert sum(np.prod(w.shape) for w in layer.trainable_weights) == sum(np.prod(w.dims) for w in CNN.graph.initializer)


def test_signature_is_a_keras_layer(tmp_path):
    model = model_of("(float[N, 2] x) => (float[N, 3] y) { y = MatMul (x, w) }", w=(2, 3))
    layer = tf.keras.layers.TFSMLayer(export(model, tmp_path / "model"), call_endpoint="serving_default")
    feeds = feeds_for(model, 4)
    assert_close(layer(feeds["x"])["y"], in_onnxruntime(model, feeds)["y"])


def test_can_be_trained_and_saved_again(folder, tmp_path):
    model = tf.saved_model.load(folder)
    model.trainable_variables[-1].assign(tf.zeros([4, 3]))
    tf.saved_model.save(model, tmp_path / "again", signatures=model.signatures)
    assert_close(session_on(tmp_path / "again").run(FEEDS, ["scores"])[0], FEEDS["offset"])


_WITHOUT_ONEDNN = """
import sys, numpy, tensorflow as tf
from tensorflow.python.tools import saved_model_cli
folder, arrays = sys.argv[1:]
model, feeds = tf.saved_model.load(folder), dict(numpy.load(arrays))
with tf.GradientTape() as tape:
    outputs = model.signatures["serving_default"](**{name: tf.constant(x) for name, x in feeds.items()})
assert all(numpy.any(x) for x in tape.gradient(outputs["scores"], model.trainable_variables))
numpy.savez(arrays, **outputs)
sys.argv = ["saved_model_cli", "show", "--dir", folder, "--all"]
saved_model_cli.main()
"""


def test_runs_and_trains_without_onednn_and_passes_saved_model_cli(folder, tmp_path):
    np.savez(tmp_path / "arrays.npz", **FEEDS)
    command = [sys.executable, "-c", _WITHOUT_ONEDNN, folder, tmp_path / "arrays.npz"]
    child = subprocess.run(command, env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"}, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    assert "inputs['image']" in child.stdout and "Function Name: 'serve'" in child.stdout
    assert_gives_cnn_outputs(np.load(tmp_path / "arrays.npz"))


@pytest.mark.parametrize(
    ("nodes", "shapes"),
    [
        ('y = LSTM <hidden_size = 2, direction = "bidirectional"> (x, w, r)', {"w": (2, 8, 3), "r": (2, 8, 2)}),
        ("y = GRU <hidden_size = 2> (x, w, r)", {"w": (1, 6, 3), "r": (1, 6, 2)}),
        ("n = LayerNormalization (x, w) g = Gelu (n) y = Softmax (g)", {"w": (3,)}),
        ("y = Conv <dilations = [2], pads = [2, 2]> (x, w)", {"w": (2, 2, 2)}),
        (
            """total = ReduceSum <keepdims = 0> (x)  is_even = Equal (total, total)
            y = If (is_even) <then_branch = a () => (z) { z = Mul (x, w) },
                              else_branch = b () => (z) { z = Neg (x) }>""",
            {"w": (3,)},
        ),
    ],
)
def test_gradient_matches_finite_differences_in_onnxruntime(nodes, shapes, tmp_path):
    model = model_of(f"(float[N, 2, 3] x) => (y) {{ {nodes} }}", **shapes)
    feeds, step = {"x": feeds_for(model, 3)["x"] / 4}, 1e-2
    loaded = tf.saved_model.load(export(model, tmp_path / "model"))
    variables = [variable for variable in loaded.trainable_variables if variable.name.startswith("w")]
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(loaded.serve(tf.constant(feeds["x"])) ** 2)
    # Scaling a weight is the same change whatever its layout.
    slope = sum(np.sum(g * v) for g, v in zip(tape.gradient(loss, variables), variables, strict=True))
    weight = onnx.numpy_helper.to_array(model.graph.initializer[0])
    losses = []
    for factor in (1 + step, 1 - step):
        model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weight * np.float32(factor), "w"))
        losses.append(np.sum(in_onnxruntime(model, feeds)["y"] ** 2))
    assert slope == pytest.approx((losses[0] - losses[1]) / (2 * step), rel=1e-2)


def chain_of_weights(count, size):
    with Builder() as b:
        x = b.input("x", FLOAT32, ["N", size])
        for index in range(count):
            weight = Tensor(FLOAT32, (size, size), lambda: np.eye(size, dtype=FLOAT32))
            x = b.Relu(x @ b.constant(weight, name=f"w{index}"))
        b.output("y", x)
    return b.graph


@pytest.mark.parametrize("name", ["model", "model.pb"])
def test_weights_are_written_one_at_a_time(name, tmp_path):
    graphferry.export_graph(chain_of_weights(1, 2), tmp_path / f"warm_{name}")
    tracemalloc.start()
    try:
        graphferry.export_graph(chain_of_weights(12, 1024), tmp_path / name)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * 4 * 1024**2
    x = np.ones((1, 1024), FLOAT32)
    assert_close(
        session_on(tmp_path / name).run({"x" if name == "model" else "x:0": x}, ["y" if name == "model" else "y:0"])[0],
        x,
    )


def test_a_graph_def_over_2_gb_is_refused_with_a_remedy(tmp_path):
    with Builder() as b:
        weight = b.constant(Tensor(FLOAT32, (2**15, 2**15), lambda: pytest.fail("it was read")), name="w")
        b.output("y", b.input("x", FLOAT32, [1, 2**15]) @ weight)
    with pytest.raises(graphferry.Error, match=r"(?s)at most 2 GB.*SavedModel"):
        graphferry.export_graph(b.graph, tmp_path / "model.pb", optimize=False)
    assert not list(tmp_path.iterdir())


def test_the_same_model_gives_the_same_bytes(folder, tmp_path):
    again = export(CNN, tmp_path / "again")
    for file in ("saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"):
        assert (again / file).read_bytes() == (folder / file).read_bytes()
