"""Variables and tables that change, within a call and from one call to the next."""

import numpy as np
import pytest

import graphferry
from graphferry.ir.errors import Unsupported
from harness.saved_models import assert_matches_tensorflow, assert_same, save, spec, v1
from harness.tensorflow import tf


def test_updates_keep_their_order_in_calls_branches_and_loops(tmp_path):
    m = tf.Module()
    m.v, m.w = tf.Variable([9.0, 9.0], name="v"), tf.Variable(0.5, name="w")
    double = tf.function(lambda: m.v.assign(m.v * 2))

    def serve(x):
        m.v.assign(x)
        before = m.v + 0
        double()

        def step(i):
            tf.cond(i % 2 == 0, lambda: m.v.assign_add(x * m.w), lambda: m.v.assign_sub([1.0, 0.0]))
            return [i + 1]

        (turns,) = tf.while_loop(lambda i: (i < 5) & (m.v[1] < 12), step, [0])
        return {"before": before, "after": m.v + 0, "turns": turns}

    save(m, tmp_path, serving_default=(serve, spec("x", [2])))
    for x in ([1, 2], [3, 5], [0, 7]):
        graph = assert_matches_tensorflow(tmp_path, {"x": np.float32(x)})
    assert "'v'" in graph.notes[0]


def test_lasting_state_is_refused_or_exposed(tmp_path):
    m = tf.Module()
    m.total = tf.Variable([0.0, 0.0], name="total")
    m.seen = tf.lookup.experimental.MutableHashTable("int64", "int64", 0, name="seen")

    def serve(x, ids):
        m.seen.insert(ids, m.seen.lookup(ids) + 1)
        return {"sum": m.total.assign_add(x) + 0, "counts": m.seen.lookup(ids), "size": m.seen.size()}

    save(m, tmp_path, serving_default=(serve, spec("x", [2]), spec("ids", [None], "int64")))
    with pytest.raises(Unsupported, match=r"keeps state between calls, in .*'total'(.|\n)*state=True"):
        graphferry.import_graph(tmp_path)

    graph, loaded = graphferry.import_graph(tmp_path, state=True), tf.saved_model.load(str(tmp_path))
    state = {value.name: np.zeros(value.static_shape or 0, value.dtype) for value in graph.inputs[2:]}
    assert sorted(state) == ["seen/keys", "seen/values", "total"]
    for ids in ([1, 2, 2], [2, 3], [], [1, 2]):
        feeds = {"x": np.float32([1, len(ids)]), "ids": np.int64(ids)}
        results = graphferry.run(graph, feeds | state)
        state = {name: results.pop(f"{name}_next") for name in state}
        assert_same(results, loaded.signatures["serving_default"](**feeds))


def test_a_reference_variable_is_read_when_its_user_runs():
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder("float32", [2], "x")
        v = v1.Variable([1.0, 2.0], name="v", use_resource=False)
        with tf.control_dependencies([v1.assign_add(v, x)]):
            y = tf.multiply(v, x, "y")
        session.run(v.initializer)
        expected = session.run({"y:0": y}, {x: [3, 4]}) | {"v_next": session.run(v)}
    imported = graphferry.import_graph(graph.as_graph_def(), outputs=["y"], state=True)
    assert_same(graphferry.run(imported, {"x:0": np.float32([3, 4]), "v": np.float32([1, 2])}), expected)


def test_an_update_without_a_mapper_is_not_dropped():
    with tf.Graph().as_default() as graph:
        x, v = v1.placeholder("float32", [2]), v1.get_variable("v", [2], use_resource=True)
        with tf.control_dependencies([tf.raw_ops.ResourceApplyGradientDescent(var=v.handle, alpha=0.1, delta=x)]):
            tf.add(v, x, "y")
    with pytest.raises(Unsupported, match="ResourceApplyGradientDescent"):
        graphferry.import_graph(graph.as_graph_def(), outputs=["y"], state=True)
