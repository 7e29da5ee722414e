"""Inputs, outputs, cuts, shapes and functions of a GraphDef."""

import subprocess
import sys

import numpy as np
import pytest

import graphferry
from graphferry.importer.tf.unsupported import UnsupportedOps
from graphferry.ir.errors import BadArgument
from harness.graph_text import FLOAT, function, graph_def, library, node, placeholder
from harness.saved_models import assert_same, v1
from harness.tensorflow import tf

X = np.float32([[1, -2, 3]])


def interface(graph):
    return [[f"{value.name} {value.type}" for value in side] for side in (graph.inputs, graph.outputs)]


def session_run(graph, outputs, feeds):
    with v1.Session(graph=graph) as session:
        return session.run({name: name for name in outputs}, feeds)


@pytest.fixture(scope="module")
def net():
    with tf.Graph().as_default() as graph:
        z, x = v1.placeholder("float32", [None, 2], "z"), v1.placeholder("float32", [None, 3], "x")
        scale = v1.placeholder_with_default(2.0, [], "scale")
        hidden = tf.nn.relu(x @ tf.constant(np.ones((3, 2), "float32"), name="w") * scale, "hidden")
        left, right = tf.split(hidden, 2, 1, name="split")
        with tf.control_dependencies([tf.debugging.assert_greater(tf.size(x), 0)]):
            tf.concat([left - right, z], 1, "joined")
        tf.negative(right, "other")
        v1.summary.histogram("seen", hidden)
        tf.constant(1, name="stray")
    return graph


def test_the_interface_is_inferred_with_one_name_for_a_shared_dim(net):
    graph = graphferry.import_graph(net.as_graph_def())
    assert interface(graph) == [
        ["z:0 float32[z_dim0, 2]", "x:0 float32[z_dim0, 3]"],
        ["joined:0 float32[z_dim0, 3]", "other:0 float32[z_dim0, 1]"],
    ]
    feeds = {"x:0": X, "z:0": X[:, :2]}
    assert_same(graphferry.run(graph, feeds), session_run(net, ["joined:0", "other:0"], feeds))


def test_dims_that_may_broadcast_keep_their_own_names():
    source = graph_def(placeholder("a", [-1]), placeholder("b", [-1]), node("y", "AddV2", "a", "b", T=FLOAT))
    assert interface(graphferry.import_graph(source))[0] == ["a:0 float32[a_dim0]", "b:0 float32[b_dim0]"]


@pytest.mark.parametrize("suffix", ["", ":0"])
def test_a_cut_takes_its_type_from_upstream(net, suffix):
    graph = graphferry.import_graph(
        net.as_graph_def(), inputs=[f"hidden{suffix}"], outputs=["split:1", f"other{suffix}"]
    )
    assert interface(graph)[0] == ["hidden:0 float32[hidden_dim0, 2]"]
    feeds = {"hidden:0": X[:, :2]}
    assert_same(graphferry.run(graph, feeds), session_run(net, ["split:1", "other:0"], feeds))


def test_one_output_of_a_node_is_fed_and_the_other_computed(net):
    feeds = {"split:1": X[:, :1], "x:0": X, "scale:0": np.float32(5), "z:0": X[:, 1:]}
    graph = graphferry.import_graph(net.as_graph_def(), inputs=list(feeds), outputs=["joined"])
    assert [value.name for value in graph.inputs] == list(feeds)
    assert_same(graphferry.run(graph, feeds), session_run(net, ["joined:0"], feeds))


def test_shapes_pin_and_name_dims(net):
    graph = graphferry.import_graph(net.as_graph_def(), shapes={"x": ["batch", None]})
    assert interface(graph)[0] == ["z:0 float32[batch, 2]", "x:0 float32[batch, 3]"]
    graph = graphferry.import_graph(net.as_graph_def(), outputs=["other"], shapes={"x:0": [4, 3], "scale": []})
    assert interface(graph) == [["x:0 float32[4, 3]", "scale:0 float32[]"], ["other:0 float32[4, 1]"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["joind"]}, "Did you mean 'joined'"),
        ({"outputs": ["split:2"]}, "no tensor 'split:2'"),
        ({"inputs": ["x", "z", "split:2"]}, "no tensor 'split:2'"),
        ({"inputs": ["x"]}, "also depend on 'z:0'"),
        ({"outputs": ["other", "other:0"]}, "twice"),
        ({"shapes": {"x": [1, 4]}}, "contradicts"),
        ({"shapes": {"x": [1]}}, "contradicts"),
        ({"shapes": {"x": [1.5, 3]}}, "no shape"),
        ({"shapes": {"y": [1]}}, "no input"),
        ({"signature": "serve"}, "no signature"),
        ({"tag": "serve"}, "only a SavedModel"),
    ],
)
def test_wrong_arguments(net, options, message):
    with pytest.raises(BadArgument, match=message):
        graphferry.import_graph(net.as_graph_def(), **options)


@pytest.mark.parametrize(("versions", "shape"), [("", None), ("versions { producer: 22 }", ())])
def test_an_empty_shape_is_unknown_in_old_graphs(versions, shape):
    source = graph_def(placeholder("x", []), node("y", "Neg", "x", T=FLOAT), versions)
    assert graphferry.import_graph(source).inputs[0].maybe_shape == shape


def test_unsupported_ops_are_reported_together_and_can_be_cut_away():
    inner = function("f", node("n", "Grind", "a", field="node_def"), result="n:out:0")
    parts = [placeholder("x"), node("a", "Frob", "x"), node("b", "Frob", "a"), node("c", "f", "b"), library(inner)]
    source = graph_def(*parts, node("d", "Neg", "c", T=FLOAT), node("y", "Neg", "d", T=FLOAT))
    with pytest.raises(UnsupportedOps, match="Frob: 2 nodes, such as 'a'\n  Grind: 1 node, such as 'c/n'"):
        graphferry.import_graph(source)
    assert graphferry.run(graphferry.import_graph(source, inputs=["d"]), {"d:0": X})["y:0"].tolist() == (-X).tolist()


def test_calls_are_inlined_and_can_be_cut_into():
    inner = tf.function(lambda a: (tf.tanh(tf.negative(a, "flipped")), tf.py_function(print, [a], "float32")))
    outer = tf.function(lambda a: inner(a)[0] + inner(a * 2)[0])
    with tf.Graph().as_default() as source:
        tf.identity(outer(v1.placeholder("float32", [1, 3], "x")), "y")
    graph = graphferry.import_graph(source.as_graph_def())
    np.testing.assert_allclose(graphferry.run(graph, {"x:0": X})["y:0"], np.tanh(-X) + np.tanh(-2 * X), 1e-6)
    flipped = "StatefulPartitionedCall/StatefulPartitionedCall_1/flipped:0"
    assert flipped in [value.origin for node in graph.nodes for value in node.outputs]
    before = graphferry.import_graph(source.as_graph_def(), outputs=[flipped])
    np.testing.assert_array_equal(graphferry.run(before, {"x:0": X})[flipped], -2 * X)
    after = graphferry.import_graph(source.as_graph_def(), inputs=["x", flipped], outputs=["y"])
    np.testing.assert_allclose(graphferry.run(after, {"x:0": X, flipped: 0 * X})["y:0"], np.tanh(-X), 1e-6)


def test_a_deep_chain_in_reverse_order():
    chain = [node(f"n{index + 1}", "Neg", f"n{index}", T=FLOAT) for index in range(3001)]
    graph = graphferry.import_graph(graph_def(*reversed(chain), placeholder("n0", [1, 3])))
    np.testing.assert_array_equal(graphferry.run(graph, {"n0:0": X})["n3001:0"], -X)


def test_tensorflow_is_not_imported(everything):
    code = "import sys, graphferry; graphferry.import_graph(sys.argv[1]); sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, everything], check=True)
