"""What TF1's control flow becomes, and what happens to graphs that break its rules."""

import numpy as np
import pytest

import graphferry
from graphferry.ir.errors import BadArgument, InvalidModel, Unsupported
from graphferry.ir.passes.optimize import optimize
from harness.flow import local_variable, tf1_control_flow
from harness.tensorflow import tf

raw = tf.raw_ops


def graph_def_of(build, *, is_tf1=True):
    with tf.Graph().as_default() as graph, tf1_control_flow(is_tf1):
        x = tf.compat.v1.placeholder(tf.float32, [None, 3], "x")
        tf.identity(build(x, tf.compat.v1.placeholder(tf.bool, [], "p")), "y")
    return graph.as_graph_def()


def imported(graph_def, output="y"):
    return graphferry.import_graph(graph_def, inputs=["x", "p"], outputs=[output])


def ops_of(build, **options):
    graph = imported(graph_def_of(build, **options))
    optimize(graph)
    return [node.op for node in graph.walk()]


def doubling(x, _):
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), [0, x])[1]


@pytest.mark.parametrize("is_tf1", [True, False])
def test_a_map_is_a_counted_loop_without_lists(is_tf1):
    ops = ops_of(lambda x, _: tf.map_fn(tf.sin, x), is_tf1=is_tf1)
    assert set(ops) <= {"Shape", "Squeeze", "Loop", "Cast", "Gather", "Sin"}


def test_the_outputs_of_a_condition_share_one_if_and_one_random_draw():
    def build(x, p):
        a, c = tf.cond(p, lambda: (noise := tf.random.uniform([3]), noise + x), lambda: (x[0], x))
        return c - a

    graph_def = graph_def_of(build)
    assert ops_of(build).count("If") == 1
    got = graphferry.run(imported(graph_def), {"x:0": np.ones((2, 3), "float32"), "p:0": np.array(True)})
    np.testing.assert_allclose(got["y:0"], 1, atol=1e-6)


def test_a_long_chain_of_conditions_needs_no_recursion():
    graph_def = graph_def_of(lambda x, p: x)
    last = "x"
    for index in range(1500):
        kind = {"T": {"type": tf.float32.as_datatype_enum}}
        graph_def.node.add(name=f"s{index}", op="Switch", input=[last, "p"], attr=kind)
        graph_def.node.add(name=f"n{index}", op="Neg", input=[f"s{index}:1"], attr=kind)
        last = graph_def.node.add(name=f"m{index}", op="Merge", input=[f"s{index}", f"n{index}"]).name
    assert [node.op for node in imported(graph_def, last).nodes] == ["If"] * 1500


def edited(name, **changes):
    graph_def = graph_def_of(doubling)
    node = next(node for node in graph_def.node if node.name == name)
    node.op = changes.get("op", node.op)
    node.input[:] = changes.get("input", node.input[:])
    return graph_def


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("while/NextIteration_1", {"op": "Identity"}, "cycle"),
        ("while/Enter_1", {"input": ["while/Exit_1"]}, "cycle"),
        ("while/mul", {"input": ["while/Identity_1", "x"]}, "different loop frames"),
        ("while/mul", {"input": ["while/Identity_1", "while/NextIteration"]}, "must go to a Merge"),
        ("while/LoopCond", {"op": "Identity"}, "0 LoopCond"),
        ("while/Switch_1", {"input": ["while/Merge_1"]}, "wrong input count"),
        ("while/Exit_1", {"input": ["x"]}, "outside any loop"),
        ("while/Exit_1", {"input": ["while/mul"]}, "only the Switch of a loop variable"),
    ],
)
def test_a_malformed_loop_is_an_error(name, changes, message):
    with pytest.raises((InvalidModel, Unsupported), match=message):
        imported(edited(name, **changes))


def test_any_rewiring_of_a_graph_imports_or_is_an_error():
    source = graph_def_of(
        lambda x, p: tf.cond(p, lambda: tf.map_fn(lambda y: tf.cond(p, lambda: y, lambda: -y), x), lambda: x)
    )
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(150):
        graph_def = type(source).FromString(source.SerializeToString())
        node, other = (graph_def.node[int(at)] for at in rng.integers(len(source.node), size=2))
        node.input[:1] = [other.name + rng.choice(["", "", ":1"])]
        try:
            outcomes.add(type(imported(graph_def)).__name__)
        except graphferry.Error as error:
            outcomes.add(type(error).__name__)
    assert {"Graph", "InvalidModel"} <= outcomes


def test_a_tensor_inside_a_loop_is_no_output():
    with pytest.raises(BadArgument, match="inside a loop"):
        imported(graph_def_of(doubling), "while/mul")


def test_a_merge_that_is_a_race_is_refused():
    with pytest.raises(Unsupported, match="whichever is computed first"):
        imported(graph_def_of(lambda x, p: raw.Merge(inputs=[x, -x])[0]))


def test_an_update_in_a_branch_without_a_merge_is_refused():
    def build(x, p):
        handle, _ = local_variable(x)
        with tf.control_dependencies([raw.AssignVariableOp(resource=handle, value=raw.Switch(data=x, pred=p)[1])]):
            return tf.identity(x)

    with pytest.raises(Unsupported, match="no Merge ends that branch"):
        imported(graph_def_of(build))


def test_an_array_whose_flow_does_not_leave_the_loop_is_refused():
    def build(x, _):
        array = tf.TensorArray(tf.float32, 2, element_shape=x.shape)

        def step(i):
            with tf.control_dependencies([array.write(i, x).flow]):
                return [i + 1]

        with tf.control_dependencies(tf.nest.flatten(tf.while_loop(lambda i: i < 2, step, [0]))):
            return array.read(1)

    with pytest.raises(Unsupported, match="whose flow this op is not given"):
        imported(graph_def_of(build))


def test_nesting_has_a_limit():
    def build(x, p, depth=26):
        return tf.cond(p, lambda: build(x, p, depth - 1), lambda: x) if depth else -x

    with pytest.raises(Unsupported, match="nested more than"):
        imported(graph_def_of(build))


def test_tensor_arrays_of_tensorflow_0():
    graph_def = graph_def_of(lambda x, _: tf.scan(tf.add, x))
    graph_def.versions.producer = 25  # the last that has these ops
    flow = tf.make_tensor_proto(0.0)
    graph_def.node.add(name="flow", op="Const", attr={"value": {"tensor": flow}, "dtype": {"type": flow.dtype}})
    arrays = {node.name for node in graph_def.node if node.op == "TensorArrayV3"}
    for node in graph_def.node:
        node.op = node.op.replace("V3", "V2")
        node.attr.pop("identical_element_shapes", None)
        node.input[:] = ["flow" if name[:-2] in arrays and name.endswith(":1") else name for name in node.input]
        if node.op == "Enter" and node.input[0] in arrays:
            node.attr["T"].type = tf.string.as_datatype_enum
    feeds = {"x:0": np.arange(12, dtype="float32").reshape(4, 3), "p:0": np.array(True)}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        expected = session.run("y:0", feeds)
    np.testing.assert_array_equal(graphferry.run(imported(graph_def), feeds)["y:0"], expected)
