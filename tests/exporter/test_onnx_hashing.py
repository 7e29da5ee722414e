"""Models that hash strings, against TensorFlow."""

import numpy as np
import tensorflow as tf

import graphferry
from harness.onnx_written import run_written, written

DRAW = np.random.default_rng(0)
TABLE = DRAW.normal(size=(50, 40)).astype("f")


def features(words, others, rows):
    ids = tf.strings.to_hash_bucket_fast(words, 50)
    again = tf.strings.to_hash_bucket_fast(tf.strings.as_string(ids), 1000)
    distinct, places = tf.unique(ids)
    sums = tf.sparse.segment_sum(tf.gather(TABLE, distinct), places, rows)
    return ids, tf.strings.to_hash_bucket_fast(others, 2**40), again, sums


def count(graph, op):
    inner = (attribute.g for node in graph.node for attribute in node.attribute)
    return sum(node.op_type == op for node in graph.node) + sum(count(each, op) for each in inner if each.node)


def test_features_share_a_hash_and_long_bags_are_summed():
    specs = [tf.TensorSpec([None], dtype) for dtype in (tf.string, tf.string, tf.int32)]
    model, account = written(graphferry.import_graph(tf.function(features).get_concrete_function(*specs)))
    assert count(model.graph, "StringSplit") == 2  # one for the two features, and one for the hash of a hash
    assert "1 µs for each byte" in account.notes[0]
    every_byte = "".join(map(chr, range(128))).replace(" ", "_")
    texts = [every_byte[:size] for size in range(129)] + [every_byte[::-1][:127], every_byte * 2, "añb c", "", "a  b "]
    for words, rows in [(texts, [0] * 100 + [2] * 34), (texts[:3], [0, 1, 1]), ([], [])]:
        feeds = [np.array(words, object), np.array(texts[::-1], object), np.int32(rows)]
        results = run_written(model, feeds)
        expected = features(*(tf.constant(x.tolist(), spec.dtype) for x, spec in zip(feeds, specs, strict=True)))
        for got, want in zip(results[:3], expected, strict=False):
            np.testing.assert_array_equal(got, want)
        np.testing.assert_allclose(results[3], expected[3], atol=1e-4)
