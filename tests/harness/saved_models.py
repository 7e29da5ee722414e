"""Small SavedModels, and TensorFlow's own answers for them."""

import numpy as np

import graphferry
from graphferry.ir.dtypes import as_strings
from harness.tensorflow import tf

v1 = tf.compat.v1


def spec(name, shape, dtype="float32"):
    return tf.TensorSpec(shape, dtype, name)


def save(module, path, **signatures):
    """Each signature is a Python function followed by its input specs."""
    concrete = {key: tf.function(f).get_concrete_function(*specs) for key, (f, *specs) in signatures.items()}
    tf.saved_model.save(module, str(path), signatures=concrete)
    return path


def assert_same(results, expected):
    assert results.keys() == expected.keys()
    for name, want in expected.items():
        want = np.asarray(want)
        if want.dtype.kind in "OS":
            np.testing.assert_array_equal(results[name], as_strings(want), name)
        else:
            np.testing.assert_allclose(results[name], want, 1e-5, 1e-6, err_msg=name, strict=True)


def assert_matches_tensorflow(path, feeds, signature="serving_default"):
    loaded = tf.saved_model.load(str(path))
    expected = loaded.signatures[signature](**{name: tf.constant(x) for name, x in feeds.items()})
    graph = graphferry.import_graph(path, signature=signature)
    assert_same(graphferry.run(graph, feeds), expected)
    return graph


def save_everything(folder):
    """Variables, a captured constant, nested calls, a loop, a branch, and tables from a constant and from an asset."""
    folder.mkdir(exist_ok=True)
    (folder / "words.txt").write_text("zero\none\ntwo\n")
    m = tf.Module()
    m.kernel = tf.Variable(np.arange(6, dtype="float32").reshape(3, 2) / 7, name="dense/kernel")
    m.labels = tf.Variable(["no", "yes"], name="labels")
    m.ids = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["one", "two"], [0.5, 2.0]), 1.0)
    m.words = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(folder / "words.txt"), "string", -2, "int64", -1), -1
    )
    bias = tf.constant([0.5, -0.5])
    dense = tf.function(lambda x: x @ m.kernel + bias)

    def serve(x, word):
        _, y = tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, tf.tanh(y)), (0, dense(x)))
        y = tf.cond(tf.reduce_sum(y) > 0, lambda: y * m.ids[word], lambda: -y)
        return {"y": y, "label": tf.gather(m.labels, tf.argmax(y, 1)), "id": m.words[word]}

    return save(m, folder / "model", serving_default=(serve, spec("x", [None, 3]), spec("word", [], "string")))
