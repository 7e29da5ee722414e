import numpy as np
import pytest

import graphferry
from graphferry.ir.builder import Builder
from graphferry.ir.graph import Origin
from graphferry.ir.passes.optimize import optimize
from graphferry.ir.passes.rewriter import rewrite
from graphferry.ir.tensors import Tensor


def test_graph_prints_a_type_on_every_value():
    with Builder() as b:
        x = b.input("x", "float32", ["batch", None, 6])
        b.output("y", b.Relu(b.Concat(x, x, axis=0)) * 2)
    assert str(b.graph).splitlines() == [
        "graph graph(%x: float32[batch, ?0, 6]):",
        "  %1: float32[2*batch, ?0, 6] = Concat(%x, %x, axis=0)",
        "  %2: float32[2*batch, ?0, 6] = Relu(%1)",
        "  %3: float32[2*batch, ?0, 6] = Mul(%2, float32(2))",
        "  return y: float32[2*batch, ?0, 6] = %3",
    ]


def test_named_dims_survive_shape_arithmetic():
    with Builder() as b:
        x = b.input("x", "float32", ["batch", "time", 6])
        rows = b.cast(b.dim(x, 0), np.dtype("int32")) * b.cast(b.dim(x, 1), np.dtype("int32"))
        assert str(b.reshape(x, [rows, 2, -1]).type) == "float32[batch*time, 2, 3]"


def test_loop_state_that_grows_loses_its_size():
    with Builder() as b:
        x = b.input("x", "float32", [2, "width"])
        (grown,) = b.loop(3, None, [x], lambda turn, again, rows: [again, b.Concat(rows, x, axis=0)])
    assert not isinstance(grown.shape[0], int)
    assert grown.shape[1] == x.shape[1]


def test_weights_are_not_read_until_needed():
    reads = []
    weight = Tensor(np.dtype("float32"), (300, 200), lambda: reads.append(1) or np.ones((300, 200), "f"))
    with Builder() as b:
        x = b.input("x", "float32", ["n", 200])
        b.output("y", x @ b.Transpose(b.constant(weight, name="w")))
    optimize(b.graph)
    assert ([node.op for node in b.graph.nodes], reads) == (["MatMul"], [])


def test_deep_chain_needs_no_recursion():
    with Builder() as b:
        y = b.input("x", "float32", [2, 2])
        for _ in range(2000):
            y = b.Transpose(y + 1)
        b.output("y", y)
    optimize(b.graph)
    np.testing.assert_array_equal(graphferry.run(b.graph, {"x": np.zeros((2, 2))})["y"], np.full((2, 2), 2000))


def test_failing_pass_is_named():
    with Builder() as b, b.at(Origin("dense/Relu", "Relu")):
        b.output("y", b.Relu(b.input("x", "float32", [2])))
    with pytest.raises(graphferry.Error, match=r"'dense/Relu'.*in the pass 'careless'"):
        rewrite(b.graph, "careless", lambda b, node: node.inputs[5])


def test_results_are_the_callers_to_change():
    with Builder() as b:
        b.output("y", b.constant(np.float32([1, 2])))
    graphferry.run(b.graph, {})["y"][:] = 0
    np.testing.assert_array_equal(graphferry.run(b.graph, {})["y"], [1, 2])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, r"'ids' is not fed\nThe inputs are: 'ids' int32\[n, 2\]"),
        ({"idz": [[1, 2]]}, "Did you mean 'ids'"),
        ({"ids": [1, 2]}, r"must be int32\[n, 2\], but is fed int64\[2\]"),
        ({"ids": [[1.5, 2]]}, "is fed float64"),
        ({"ids": [[2**40, 2]]}, "is fed int64"),
    ],
)
def test_wrong_feed_says_what_is_expected(feeds, message):
    with Builder() as b:
        b.output("y", -b.input("ids", "int32", ["n", 2]))
    with pytest.raises(graphferry.Error, match=message):
        graphferry.run(b.graph, feeds)


def test_a_dim_that_was_cancelled_must_be_fed_one_size():
    with Builder() as b:
        x, y = (b.input(name, np.float32, ["n"]) for name in "xy")
        b.output("gap", b.Shape(x) - b.Shape(y))
    with pytest.raises(graphferry.Error, match="'n' is fed both 2 and 5"):
        graphferry.run(b.graph, {"x": np.zeros(2), "y": np.zeros(5)})
