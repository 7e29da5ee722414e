"""SavedModels of TF1 and TF2, and TF1 checkpoints."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphferry
from graphferry.detection import detect
from graphferry.importer.tf.signatures import list_signatures
from graphferry.ir.errors import BadArgument, InvalidModel
from harness.saved_models import assert_matches_tensorflow, assert_same, save, spec, v1
from harness.tensorflow import tf

X = np.float32([[1, -2, 3], [0.5, 4, 1]])
FEEDS = {"x": X, "word": np.array("two", object)}


def names(values):
    return [value.name for value in values]


def test_variables_constants_calls_and_tables(everything):
    graph = assert_matches_tensorflow(everything, FEEDS)
    assert (names(graph.inputs), names(graph.outputs)) == (["x", "word"], ["id", "label", "y"])
    assert "dense/kernel" in names(value for node in graph.nodes for value in node.inputs if value)


def test_outputs_choose_among_the_signature(everything):
    graph = graphferry.import_graph(everything, outputs=["id"])
    assert names(graph.inputs) == ["word"]
    assert graphferry.run(graph, {"word": FEEDS["word"]}) == {"id": 2}


def test_several_threads_at_once(everything):
    expected = graphferry.run(graph := graphferry.import_graph(everything), FEEDS)
    with ThreadPoolExecutor(4) as pool:
        imported = pool.map(graphferry.import_graph, [everything] * 4)
        for results in pool.map(lambda each: graphferry.run(each, FEEDS), [*imported, graph, graph]):
            assert_same(results, expected)


def test_signatures_and_their_order(tmp_path):
    many = (lambda b, a: [b - index * a for index in range(11)], spec("b", [3]), spec("a", [3]))
    path = save(tf.Module(), tmp_path, many=many, ragged=(lambda x: {"r": x * 2}, spec("x", [None, 3])))
    assert list_signatures(detect(path)) == {"serve": ["many", "ragged"]}
    graph = assert_matches_tensorflow(path, {"a": X[0], "b": X[1]}, "many")
    assert (names(graph.inputs), names(graph.outputs)) == (["b", "a"], [f"output_{index}" for index in range(11)])
    with pytest.raises(BadArgument, match="Choose a signature: 'many', 'ragged'"):
        graphferry.import_graph(path)
    with pytest.raises(BadArgument, match="Did you mean 'many'"):
        graphferry.import_graph(path, signature="mayn")


def test_no_signature(tmp_path):
    tf.saved_model.save(tf.Module(), str(tmp_path))
    with pytest.raises(InvalidModel, match="no signature"):
        graphferry.import_graph(tmp_path)


def test_a_checkpoint_that_splits_a_variable_among_shards(tmp_path):
    m = tf.Module()
    m.w = tf.Variable(np.arange(300, dtype="float32").reshape(3, 100))
    serve = tf.function(lambda x: x @ m.w).get_concrete_function(spec("x", [None, 3]))
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=tf.train.experimental.MaxShardSizePolicy(500))
    tf.saved_model.save(m, str(tmp_path), serve, options)
    assert len(list(tmp_path.glob("variables/*.data-*"))) > 2
    assert_matches_tensorflow(tmp_path, {"x": X})


def test_mutable_tables_come_from_the_checkpoint(tmp_path):
    m = tf.Module()
    m.plain = tf.lookup.experimental.MutableHashTable("string", "float32", [0.0, -1.0])
    m.dense = tf.lookup.experimental.DenseHashTable(
        "int64", "int64", -7, empty_key=-1, deleted_key=-2, initial_num_buckets=8
    )
    m.plain.insert(["a", "b"], [[1.0, 2.0], [3.0, 4.0]])
    m.dense.insert(np.int64([5, 6, 9]), np.int64([50, 60, 90]))
    m.dense.remove(np.int64([6]))

    def serve(words, ids):
        return m.plain.lookup(words), m.dense.lookup(ids), m.dense.size()

    save(m, tmp_path, serving_default=(serve, spec("words", [None], "string"), spec("ids", [None], "int64")))
    assert_matches_tensorflow(tmp_path, {"words": np.array(["b", "c"], object), "ids": np.int64([5, 6, 0, 9])})


@pytest.fixture(scope="module")
def tf1(tmp_path_factory):
    """A SavedModel as text with two tags, a checkpoint, and the answer of both."""
    folder = tmp_path_factory.mktemp("tf1")
    (folder / "prices.csv").write_bytes(b"7,a,1.5\r\n8,b,2.5\r\n9,c,3.5")
    with tf.Graph().as_default(), v1.Session() as session:
        x, word = v1.placeholder("float32", [None, 3], "x"), v1.placeholder("string", [], "word")
        w = v1.get_variable("w", [3, 2], partitioner=v1.fixed_size_partitioner(2), use_resource=False)
        y = tf.add(x @ w, v1.get_variable("b", [2], use_resource=True), "y")
        v1.train.GradientDescentOptimizer(0.1).minimize(y)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "checkpoint" / "model.ckpt"), 7)

        prices = tf.lookup.TextFileInitializer(str(folder / "prices.csv"), "string", 1, "float32", 2, 2, ",")
        local = v1.Variable(3.0, collections=[v1.GraphKeys.LOCAL_VARIABLES], use_resource=False)
        outputs = {"y": y, "price": v1.lookup.StaticHashTable(prices, 0.0).lookup(word) * local}
        main_op = tf.group(v1.tables_initializer(), local.initializer)
        signature = v1.saved_model.predict_signature_def({"in": x, "word": word}, outputs)
        builder = v1.saved_model.Builder(str(folder / "model"))
        assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph_and_variables(session, ["serve"], {"predict": signature}, assets, main_op=main_op)
        builder.add_meta_graph(["train", "gpu"], {"fit": v1.saved_model.predict_signature_def({"in": x}, {"y": y})})
        builder.save(as_text=True)
        session.run(main_op)
        return folder, {key: session.run(outputs, {x: X, word: key}) for key in "bc"}


@pytest.mark.parametrize("word", "bc")
def test_a_tf1_saved_model(tf1, word):
    graph = graphferry.import_graph(tf1[0] / "model")
    assert_same(graphferry.run(graph, {"in": X, "word": np.array(word, object)}), tf1[1][word])


def test_tags(tf1):
    assert list_signatures(detect(tf1[0] / "model")) == {"serve": ["predict"], "gpu,train": ["fit"]}
    assert names(graphferry.import_graph(tf1[0] / "model", tag="train,gpu").outputs) == ["y"]
    with pytest.raises(BadArgument, match="gpu,train"):
        graphferry.import_graph(tf1[0] / "model", tag="train")


@pytest.mark.parametrize("name", ["", "model.ckpt-7", "model.ckpt-7.meta", "model.ckpt-7.index"])
def test_a_tf1_checkpoint(tf1, name):
    graph = graphferry.import_graph(tf1[0] / "checkpoint" / name)
    assert_same(graphferry.run(graph, {"x:0": X}), {"y:0": tf1[1]["b"]["y"]})


def test_the_latest_of_several_checkpoints(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        step = v1.Variable(0, name="step")
        saver = v1.train.Saver()
        for number in (9, 10):
            session.run(step.assign(number))
            saver.save(session, str(tmp_path / "model"), number)
    assert graphferry.run(graphferry.import_graph(tmp_path, outputs=["step"]), {}) == {"step:0": 10}
    (tmp_path / "model-10.meta").rename(tmp_path / "graph.meta")  # written once, for all steps
    assert graphferry.run(graphferry.import_graph(tmp_path / "graph.meta", outputs=["step"]), {}) == {"step:0": 10}


def test_a_graph_that_was_not_frozen():
    with tf.Graph().as_default() as graph:
        v1.placeholder("float32", [2]) * v1.get_variable("w", [2])
    with pytest.raises(InvalidModel, match=r"'w' has no value.*\n.*Freeze"):
        graphferry.import_graph(graph.as_graph_def())
