"""What `run` promises beyond the ops' results."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphferry
from graphferry import executor
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT64, STRING
from graphferry.ir.errors import BadArgument, ExecutionFailed, InvalidModel
from graphferry.ir.types import MapType, SequenceType
from harness.rewrites import in_onnxruntime, model_of


def chain(op, length=1, shape=("batch", 3)):
    with Builder() as b:
        y = b.input("x", "float32", shape)
        for _ in range(length):
            (y,) = b.many(op, y)
        b.output("y", y)
    return b.graph


@pytest.mark.parametrize("op", ["Sin", "Tanh"])
def test_each_value_is_freed_after_its_last_use(op):
    graph, x = chain(op, 40, [None]), np.ones(1 << 18, "float32")
    graphferry.run(graph, {"x": x[:1]})
    tracemalloc.start()
    try:
        graphferry.run(graph, {"x": x})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert x.nbytes <= peak < 3 * x.nbytes


@pytest.mark.parametrize(
    ("feeds", "complaint"),
    [
        ({}, "is not fed"),
        ({"X": np.ones((1, 3))}, "no input 'X'"),
        ({"x": np.ones((1, 4), "float32")}, "is fed float32[1, 4]"),
        ({"x": np.ones(3, "float32")}, "is fed float32[3]"),
        ({"x": [["a", "b", "c"]]}, "is fed str"),
        ({"x": np.ones((1, 3), "complex64")}, "is fed complex64"),
        ({"x": [[1, 2, 3], [4]]}, "no array"),
        ({"x": None}, "is fed Python's NoneType"),
    ],
)
def test_a_wrong_feed_is_told_the_name_dtype_and_shape(feeds, complaint):
    with pytest.raises(BadArgument) as raised:
        graphferry.run(chain("Sin"), feeds)
    assert all(part in str(raised.value) for part in (complaint, "'x'", "float32[batch, 3]"))


@pytest.mark.parametrize(
    ("type", "feed"),
    [
        (SequenceType(FLOAT32), 1.0),
        (SequenceType(INT64), [np.float32([0.5])]),
        (MapType(STRING, FLOAT32), [1.0]),
        (MapType(STRING, FLOAT32), {1: 1.0}),
        (MapType(INT64, FLOAT32, is_list=True), {1: 1.0}),
    ],
)
def test_a_wrong_container_is_refused(type, feed):
    with Builder() as b:
        b.output("y", b.typed_input("x", type))
    with pytest.raises(BadArgument, match="the input 'x' must be"):
        graphferry.run(b.graph, {"x": feed})


def test_feeds_must_be_named():
    with pytest.raises(BadArgument, match="'x': array"):
        graphferry.run(chain("Sin"), np.ones((1, 3)))


def test_a_graph_is_compiled_once_until_it_changes(monkeypatch):
    compiled, compile = [], executor.compile_for_speed
    monkeypatch.setattr(executor, "compile_for_speed", lambda graph: compiled.append(graph) or compile(graph))
    graph = chain("Sin")
    for batch in (1, 2, 3):
        graphferry.run(graph, {"x": np.ones((batch, 3))})
    assert len(compiled) == 1
    graph.add_output(graph.inputs[0], "same")
    assert graphferry.run(graph, {"x": np.ones((1, 3))}).keys() == {"y", "same"}


# Each value whose memory could be reused is still needed: as a feed, a weight, a view, a result or a later operand.
SHARING = """
(float[N, 4] x) => (float[N, 4] early, float[4, N] view, float[N, 4] y) {
    early = Add(x, w)
    product = Mul(early, early)
    view = Transpose(product)
    positive = Relu(product)
    row = Exp(w)
    twice = Sub(positive, row)
    squashed = Tanh(twice)
    both = Add(squashed, twice)
    y = Div(both, x)
}
"""


def test_threads_share_a_graph_and_overwrite_nothing_that_is_needed():
    model, count = model_of(SHARING, w=np.float32([1, -2, 0.5, 0])), 4
    graph, start = graphferry.import_graph(model), threading.Barrier(count)
    inputs = np.random.default_rng(0).uniform(1, 2, (count, 2000, 4)).astype("float32")
    inputs.flags.writeable = False

    def work(x):
        start.wait()
        return [graphferry.run(graph, {"x": x}) for _ in range(10)]

    with ThreadPoolExecutor(count) as pool:
        for x, runs in zip(inputs, pool.map(work, inputs), strict=True):
            for name, expected in in_onnxruntime(model, {"x": x}).items():
                np.testing.assert_allclose([run[name] for run in runs], [expected] * len(runs), rtol=1e-4, atol=1e-5)


def test_writing_to_a_result_changes_no_later_run():
    with Builder() as b:
        b.output("y", b.constant([1.0, 2.0]))
    graphferry.run(b.graph, {})["y"][:] = 0
    assert graphferry.run(b.graph, {})["y"].tolist() == [1, 2]


def test_one_name_for_two_sizes_runs_as_in_onnxruntime():
    model = model_of("(float[N] a, float[N] b) => (int64[1] m, int64[1] n) { m = Shape(a) \n n = Shape(b) }")
    feeds = {"a": np.ones(2, "float32"), "b": np.ones(3, "float32")}
    np.testing.assert_equal(graphferry.run(graphferry.import_graph(model), feeds), in_onnxruntime(model, feeds))


@pytest.mark.parametrize("trips", [None, 2**63 - 1])
def test_a_loop_that_cannot_end_is_refused(trips):
    with Builder() as b:
        b.output("y", b.loop(trips, b.constant(True), [b.constant(0.0)], lambda _, again, x: [again, x + 1])[0])
    with pytest.raises(InvalidModel, match="never ends"):
        graphferry.run(b.graph, {})


def test_a_huge_constant_is_not_folded_and_fails_cleanly():
    with Builder() as b:
        b.output("y", b.full([2**20, 2**20, 2**15], 1, FLOAT32))
    assert [node.op for node in b.graph.nodes] == ["Expand"]
    with pytest.raises(ExecutionFailed, match="memory"):
        graphferry.run(b.graph, {})


def test_huge_padding_is_refused_while_folding():
    with Builder() as b, pytest.raises(InvalidModel, match="out of all proportion"):
        b.MaxPool(np.ones((1, 1, 2), "float32"), kernel_shape=[10**9], pads=[10**9 - 1, 0])
