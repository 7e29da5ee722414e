"""Writes fixtures/: small seeded models, each with a golden record of what its own framework gives.

usage: python scripts/make_fixtures.py [NAME...]
"""

import os
import shutil
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import onnx
import tensorflow as tf

from graphferry.formats.options import Reading
from graphferry.golden.recording import record_golden
from graphferry.verification.settings import Settings

FIXTURES = Path(__file__).parent.parent / "fixtures"
Arrays = dict[str, Any]
Made = tuple[Path, list[Arrays]]  # the saved model, and its sample inputs
MAKERS: dict[str, Callable[[np.random.Generator, Path], Made]] = {}


def fixture(maker: Callable[[np.random.Generator, Path], Made]) -> Callable[[np.random.Generator, Path], Made]:
    MAKERS[maker.__name__] = maker
    return maker


def noise(rng: np.random.Generator, *shape: int) -> Any:
    return rng.standard_normal(shape, dtype=np.float32)


def save_keras(rng: np.random.Generator, model: Any, folder: Path) -> Path:
    for weight in model.weights:  # fresh biases and statistics are 0 and 1, which hide mistakes
        if len(weight.shape) == 1 and weight.dtype == "float32":
            weight.assign_add(rng.uniform(0.1, 0.5, weight.shape).astype(np.float32))
    archive = keras.export.ExportArchive()
    archive.track(model)
    (x,) = model.inputs
    archive.add_endpoint("serving_default", lambda x: model(x), [tf.TensorSpec(x.shape, x.dtype, x.name)])
    archive.write_out(str(folder / "saved_model"), verbose=False)
    return served(folder)


def served(folder: Path) -> Path:
    (folder / "saved_model" / "fingerprint.pb").unlink(missing_ok=True)  # it differs from run to run
    return folder / "saved_model"


def save_frozen(graph: Any, path: Path) -> Path:
    tf.io.write_graph(graph.as_graph_def(), str(path.parent), path.name, as_text=path.suffix == ".pbtxt")
    return path


@fixture
def keras_cnn(rng: np.random.Generator, folder: Path) -> Made:
    image = keras.Input((None, None, 3), name="image")
    x = keras.layers.Conv2D(8, 3, strides=2, padding="same")(image)
    x = skip = keras.layers.ReLU(6)(keras.layers.BatchNormalization()(x))
    x = keras.layers.Conv2D(8, 1)(keras.layers.DepthwiseConv2D(3, padding="same", activation="relu")(x))
    x = keras.layers.GlobalAveragePooling2D()(keras.layers.MaxPooling2D()(x + skip))
    model = keras.Model(image, {"probabilities": keras.layers.Dense(5, "softmax")(x)})
    return save_keras(rng, model, folder), [{"image": noise(rng, *size, 3)} for size in [(1, 9, 12), (3, 16, 7)]]


@fixture
def keras_video(rng: np.random.Generator, folder: Path) -> Made:
    clip = keras.Input((None, 6, 6, 2), name="clip")
    x = keras.layers.AveragePooling3D(3, 2, "same")(keras.layers.Conv3D(4, 3, padding="same")(clip))
    x = keras.layers.MaxPooling3D(2, 1, "same")(x)
    model = keras.Model(clip, {"features": x, "summary": keras.layers.GlobalAveragePooling3D()(x)})
    return save_keras(rng, model, folder), [{"clip": noise(rng, *size, 6, 6, 2)} for size in [(1, 5), (2, 8)]]


@fixture
def keras_text(rng: np.random.Generator, folder: Path) -> Made:
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    x = keras.layers.Embedding(30, 8, keras.initializers.RandomNormal(stddev=1))(tokens)
    x = keras.layers.LayerNormalization()(x + keras.layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    x = keras.layers.LSTM(6)(keras.layers.Dense(8, "gelu")(x))
    samples = [{"tokens": rng.integers(0, 30, size, np.int32)} for size in [(1, 4), (3, 9)]]
    return save_keras(rng, keras.Model(tokens, {"logits": keras.layers.Dense(3)(x)}), folder), samples


@fixture
def keras_masked(rng: np.random.Generator, folder: Path) -> Made:
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    x = keras.layers.Embedding(12, 4, keras.initializers.RandomNormal(stddev=1), mask_zero=True)(tokens)
    x = keras.layers.GRU(3)(keras.layers.Bidirectional(keras.layers.LSTM(3, return_sequences=True))(x))
    samples = [{"tokens": np.array(rows, np.int32)} for rows in ([[4, 7]], [[3, 9, 1, 5], [8, 2, 0, 0], [6, 0, 0, 0]])]
    return save_keras(rng, keras.Model(tokens, {"logits": keras.layers.Dense(2)(x)}), folder), samples


@fixture
def tf2_two_signatures(rng: np.random.Generator, folder: Path) -> Made:
    module = tf.Module()
    module.items = tf.Variable(noise(rng, 10, 4), name="items")

    @tf.function
    def affinity(user: Any) -> Any:
        return tf.matmul(tf.math.l2_normalize(user, -1), module.items, transpose_b=True)

    def rank(user: Any, boost: Any) -> Arrays:
        return dict(zip(("scores", "best"), tf.math.top_k(affinity(user) + boost, 3), strict=True))

    user, boost = tf.TensorSpec([None, 4], name="user"), tf.TensorSpec([10], name="boost")
    signatures = {
        "serving_default": tf.function(rank).get_concrete_function(user, boost),
        "affinity": tf.function(lambda user: {"affinity": affinity(user)}).get_concrete_function(user),
    }
    tf.saved_model.save(module, str(folder / "saved_model"), signatures)
    return served(folder), [{"user": noise(rng, count, 4), "boost": noise(rng, 10)} for count in (1, 4)]


@fixture
def tf1_saved_model(rng: np.random.Generator, folder: Path) -> Made:
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [None, 3], "x")
        weight = tf.compat.v1.Variable(noise(rng, 3, 2), name="weight", use_resource=False)
        y = tf.tanh(x @ weight + 0.5)
        session.run(tf.compat.v1.global_variables_initializer())
        tf.compat.v1.saved_model.simple_save(session, str(folder / "saved_model"), {"features": x}, {"prediction": y})
    return served(folder), [{"features": noise(rng, count, 3)} for count in (1, 5)]


@fixture
def frozen_pooling(rng: np.random.Generator, folder: Path) -> Made:
    with tf.Graph().as_default() as graph:
        volume = tf.compat.v1.placeholder(tf.float32, [None, 5, 4, None, 2], "volume")
        axes = tf.compat.v1.placeholder(tf.int32, [1], "axes")
        pooled = tf.nn.avg_pool3d(tf.reverse(volume, axes), [5, 3, 2], [1, 2, 2], "SAME")
        tf.squeeze(tf.nn.max_pool3d(pooled, [5, 1, 1], 1, "VALID"), [-4], name="pooled")
    samples = [{"volume:0": noise(rng, n, 5, 4, w, 2), "axes:0": np.int32([a])} for n, w, a in [(1, 3, -2), (2, 6, 1)]]
    return save_frozen(graph, folder / "model.pb"), samples


@fixture
def frozen_text_format(rng: np.random.Generator, folder: Path) -> Made:
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 4], "x")
        hidden = tf.nn.relu(tf.nn.bias_add(x @ tf.constant(noise(rng, 4, 3)), noise(rng, 3)), name="hidden")
        tf.nn.softmax(hidden @ tf.constant(noise(rng, 3, 2)), name="y")
    return save_frozen(graph, folder / "model.pbtxt"), [{"x:0": noise(rng, count, 4)} for count in (1, 3)]


@fixture
def onnx_cnn(rng: np.random.Generator, folder: Path) -> Made:
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        cnn (float[batch, 3, height, width] image) => (float[batch, 2] logits) {
            convolved = Conv <pads = [1, 0, 1, 2]> (image, kernel, bias)
            active = HardSwish(convolved)
            pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (active)
            mean = GlobalAveragePool(pooled)
            flat = Flatten(mean)
            logits = Gemm <transB = 1> (flat, dense)
        }""")
    for name, shape in {"kernel": (4, 3, 3, 3), "bias": (4,), "dense": (2, 4)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(noise(rng, *shape), name))
    onnx.save(model, folder / "model.onnx")
    samples = [{"image": noise(rng, n, 3, h, w)} for n, h, w in [(1, 5, 8), (2, 10, 7)]]
    return folder / "model.onnx", samples


@fixture
def onnx_recurrent(rng: np.random.Generator, folder: Path) -> Made:
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        tagger (int64[steps, batch] tokens) => (float[steps, 2, batch, 3] states, int64[2, batch] best) {
            embedded = Gather(table, tokens)
            normal = LayerNormalization(embedded, scale)
            states, last = GRU <hidden_size = 3, direction = "bidirectional"> (normal, w, r, b)
            best = ArgMax <axis = -1, keepdims = 0> (last)
        }""")
    for name, shape in {"table": (20, 4), "scale": (4,), "w": (2, 9, 4), "r": (2, 9, 3), "b": (2, 18)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(noise(rng, *shape), name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx", [{"tokens": rng.integers(0, 20, size)} for size in [(4, 1), (7, 3)]]


def write(name: str) -> None:
    seed = zlib.crc32(name.encode())
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    folder = FIXTURES / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    model, samples = MAKERS[name](np.random.default_rng(seed), folder)
    record_golden(model, folder / "golden", Reading(), Settings(samples))


if __name__ == "__main__":
    for chosen in sys.argv[1:] or MAKERS:
        write(chosen)
