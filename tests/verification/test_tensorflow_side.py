"""TensorFlow as the reference: cuts and probes inside functions, state, and its two ways of being run."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import onnx
import pytest

import graphferry
from graphferry.detection import detect
from graphferry.formats.options import Reading
from graphferry.testing import assert_golden
from graphferry.verification.running.calls import successive_calls
from graphferry.verification.running.process import RuntimeProcess
from harness.pairs import cli
from harness.saved_models import save, spec, v1
from harness.tensorflow import tf

X = np.float32([[1, -2], [3, 4]])
INSIDE = "StatefulPartitionedCall/StatefulPartitionedCall/"


@contextmanager
def loaded(model, reading, **keywords):
    source = detect(model)
    graph = source.read(reading)
    loader = source.format.loader(source, reading, graph, runtime="tensorflow", device=None, trusted=False)
    with RuntimeProcess("tensorflow") as process:
        process.open(loader._replace(open=partial(loader.open, **keywords)))
        process.wait()
        yield process, graph


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    m = tf.Module()
    m.scale = tf.Variable([2.0, 3.0])
    inner = tf.function(lambda x: tf.nn.relu(x * m.scale, "features"))

    def serve(x, word):
        return {"y": tf.negative(inner(x), "turned") + m.scale, "x": x, "loud": tf.strings.join([word, "!"])}

    folder = tmp_path_factory.mktemp("nested")
    save(m, folder, serving_default=(serve, spec("x", [None, 2]), spec("word", [None], "string")))
    return folder


@pytest.mark.parametrize("needs_python", [False, True], ids=["C API", "Python"])
def test_tensors_inside_functions_are_shown_and_fed(nested, needs_python):
    features, turned = f"{INSIDE}StatefulPartitionedCall/features:0", f"{INSIDE}turned:0"
    feeds = {"x": X, "word": np.array(["\udcff" + "é" * 40, ""], object)}
    with loaded(nested, Reading(outputs=["y", "loud"]), needs_python=needs_python) as (process, _):
        assert process.run(feeds, ["loud"])[0].tolist() == [f"{word}!" for word in feeds["word"]]
        shown = process.probe.tensors(feeds, [features, "missing:0", f"{INSIDE}turned:7", turned])
        assert {name: x.tolist() for name, x in shown.items()} == {
            features: [[2, 0], [6, 12]],
            turned: [[-2, 0], [-6, -12]],
        }
        assert list(process.probe.tensors(feeds, [features, turned], budget=20)) == [features]
        assert process.probe.run_part({features: np.float32([[5, 7]])}, ["y"])[0].tolist() == [[-3, -4]]


def test_a_cut_inside_a_function_is_verified(nested, tmp_path):
    cut = {"inputs": [f"{INSIDE}StatefulPartitionedCall/mul"], "outputs": [f"{INSIDE}turned"]}
    assert graphferry.convert(nested, tmp_path / "cut.onnx", **cut).verified


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    m = tf.Module()
    m.total = tf.Variable([5.0, 7.0], name="total")
    m.seen = tf.lookup.experimental.MutableHashTable("int64", "int64", 0, name="seen")

    def serve(x, ids):
        m.seen.insert(ids, m.seen.lookup(ids) + 1)
        before = m.total + 0
        m.total.assign_sub(x)
        return {"before": before, "counts": m.seen.lookup(ids)}

    folder = tmp_path_factory.mktemp("counter")
    save(m, folder, serving_default=(serve, spec("x", [2]), spec("ids", [None], "int64")))
    return folder


def test_successive_calls_start_from_the_saved_state(counter):
    with loaded(counter, Reading(state=True)) as (process, graph):
        calls = list(successive_calls(graph, process, {"x": np.float32([1, 2]), "ids": np.int64([9, 4, 6])}))
    assert [call["total"].tolist() for call in calls] == [[5, 7], [4, 5], [3, 3]]
    assert (calls[2]["seen/keys"].tolist(), calls[2]["seen/values"].tolist()) == ([9, 4, 6], [2, 2, 2])


def test_state_is_verified_and_recorded(counter, tmp_path):
    target, record = tmp_path / "model.onnx", tmp_path / "record"
    assert graphferry.convert(counter, target, state=True).verified
    assert cli("golden", "record", counter, record, "--state").exit_code == 0
    assert_golden(record)
    assert_golden(record, target)
    model = onnx.load(target)
    next(node for node in model.graph.node if "total_next" in node.output).op_type = "Add"
    onnx.save(model, target)
    assert cli("golden", "check", record, target).exit_code == 3


def test_a_reference_variable_without_a_first_value(tmp_path):
    with tf.Graph().as_default() as graph:
        x, v = v1.placeholder("float32", [2], "x"), v1.Variable([1.0, 2.0], name="v", use_resource=False)
        with tf.control_dependencies([v1.assign_add(v, x)]):
            tf.multiply(v, x, "y")
    assert graphferry.convert(graph.as_graph_def(), tmp_path / "model.onnx", outputs=["y"], state=True).verified
