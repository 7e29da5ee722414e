"""Keras's preprocessing layers and tf.feature_column as whole graphs, and the ops of onnxruntime-extensions."""

import sys

import numpy as np
import onnx
import pytest

import graphferry
from graphferry.executor.sessions import OnnxRuntimeSession
from graphferry.ir import dtypes
from harness.tensorflow import tf

SENTENCES = np.array(["The ferry, the SEA!", "", "naïve  Café\tcrossing's end...", "sea sea sea"], object)
NUMBERS = np.array([3, -1, 40, 7], np.int64)


def saved(folder, function, owner, **feeds):
    """A SavedModel of `function`, and its results for `feeds`."""
    specs = [tf.TensorSpec([None], tf.as_dtype(array.dtype), name) for name, array in feeds.items()]
    traced = tf.function(function, input_signature=specs, autograph=False)
    root = tf.Module()
    root.resources = owner
    tf.saved_model.save(root, str(folder / "model"), traced.get_concrete_function())
    return folder / "model", {name: result.numpy() for name, result in traced(**feeds).items()}


def assert_same(results, expected):
    for name, want in expected.items():
        if want.dtype.kind == "f":
            np.testing.assert_allclose(results[name], want, 1e-5, 1e-6, err_msg=name, strict=True)
        else:
            want = dtypes.as_strings(want) if want.dtype == object else want
            np.testing.assert_array_equal(results[name], want, name, strict=True)


def assert_converts(source, expected, feeds, **options):
    graph, target = graphferry.import_graph(source), source.with_suffix(".onnx")
    assert_same(graphferry.run(graph, feeds), expected)
    graphferry.export_graph(graph, target, **options)
    assert_same(dict(zip(expected, OnnxRuntimeSession(target).run(feeds, list(expected)), strict=True)), expected)
    return target


def test_text_vectorization(tmp_path):
    options = {
        "tokens": {"output_sequence_length": 5},
        "characters": {"split": "character"},
        "counts": {"output_mode": "count", "ngrams": 2},
        "weights": {"output_mode": "tf_idf"},
    }
    layers = {name: tf.keras.layers.TextVectorization(**each) for name, each in options.items()}
    for layer in layers.values():
        layer.adapt(list(SENTENCES[:3]))
    source, expected = saved(tmp_path, lambda x: {name: f(x) for name, f in layers.items()}, layers, x=SENTENCES)
    assert_converts(source, expected, {"x": SENTENCES})


def test_categorical_layers(tmp_path):
    layers = tf.keras.layers
    words = layers.StringLookup(vocabulary=["sea sea sea"], num_oov_indices=3, output_mode="one_hot")
    numbers = layers.IntegerLookup(vocabulary=[7, 40], num_oov_indices=2)

    def encode(x, n):
        return {
            "words": words(x),
            "numbers": layers.CategoryEncoding(5, "count")(numbers(n)),
            "hashed": layers.Hashing(50, mask_value=7, salt=[1, 2])(n),
            "crossed": layers.HashedCrossing(20, "one_hot")((x, n)),
            "binned": layers.Discretization([0, 7], output_mode="multi_hot")(n),
        }

    feeds = {"x": SENTENCES, "n": NUMBERS}
    assert_converts(*saved(tmp_path, encode, [words, numbers], **feeds), feeds)


def test_feature_columns(tmp_path):
    columns, feeds = tf.feature_column, {"x:0": SENTENCES, "n:0": NUMBERS}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        features = {
            name[0]: tf.compat.v1.placeholder(tf.as_dtype(x.dtype), [None], name[0]) for name, x in feeds.items()
        }
        listed = columns.categorical_column_with_vocabulary_list("n", [3, 7])
        dense = [
            columns.indicator_column(columns.crossed_column(["x", listed], 11)),
            columns.embedding_column(listed, 3, "sqrtn"),
            columns.indicator_column(columns.bucketized_column(columns.numeric_column("n"), [0, 5])),
        ]
        output = tf.compat.v1.feature_column.input_layer(features, dense)
        session.run([tf.compat.v1.global_variables_initializer(), tf.compat.v1.tables_initializer()])
        expected = {"y": session.run(output, feeds)}
        initializer = tf.compat.v1.tables_initializer()
        tf.compat.v1.saved_model.simple_save(session, str(tmp_path / "model"), features, {"y": output}, initializer)
    assert_converts(tmp_path / "model", expected, {"x": SENTENCES, "n": NUMBERS})


@pytest.fixture(scope="module")
def beyond_standard(tmp_path_factory):
    def clean(x):
        return {
            "swapped": tf.strings.regex_replace(x, r"(\w+) (\w+)", r"\2 \1"),
            "first": tf.strings.regex_replace(x, "e|a", "é", replace_global=False),
        }

    return saved(tmp_path_factory.mktemp("extensions"), clean, [], x=SENTENCES)


def test_the_refusal_names_the_option(beyond_standard, tmp_path):
    with pytest.raises(graphferry.Error, match=r"(?s)cannot replace the matches.*--extensions"):
        graphferry.export_graph(graphferry.import_graph(beyond_standard[0]), tmp_path / "model.onnx")


def test_extensions(beyond_standard, monkeypatch):
    target = assert_converts(*beyond_standard, {"x": SENTENCES}, extensions=True)
    assert [node.domain for node in onnx.load(target).graph.node] == ["ai.onnx.contrib"] * 2
    monkeypatch.setitem(sys.modules, "onnxruntime_extensions", None)
    with pytest.raises(graphferry.Error, match=r"graphferry\[extensions\]"):
        OnnxRuntimeSession(target)
