"""What a written ONNX file keeps of the model: its interface, names, weights and annotations."""

import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest

import graphferry
from graphferry.formats.onnx import writing
from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.graph import Origin
from graphferry.ir.tensors import Tensor
from harness.onnx_models import in_runtime, normal, parse
from harness.onnx_written import run_written, written


def declared(infos):
    return {x.name: [dim.dim_param or dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in infos}


def graphs_in(graph):
    yield graph
    for attr in (attr for node in graph.node for attr in node.attribute if attr.HasField("g")):
        yield from graphs_in(attr.g)


def test_a_dim_has_one_name():
    with Builder() as b:
        x, y = b.input("x:0", "f", [None, "time"]), b.input("unused", "i", [None, 2])
        b.output("same", b.Transpose(x))
        b.output("double", b.Concat(x, x, axis=1))
        b.output("found", b.NonZero(y))
    graph = written(b.graph)[0].graph
    assert declared(graph.input) == {"x:0": ["x_dim0", "time"], "unused": ["unused_dim0", 2]}
    assert declared(graph.output) == {
        "same": ["time", "x_dim0"],
        "double": ["x_dim0", "double_dim1"],
        "found": [2, "found_dim1"],
    }


@pytest.mark.parametrize("optimize", [True, False])
def test_outputs_that_no_node_computes(optimize):
    with Builder() as b:
        x = b.input("x", "f", [2])
        negated = -x
        for name, value in {"x": x, "copy": x, "fixed": b.constant([7]), "a": negated, "b": negated}.items():
            b.output(name, value)
    model, _ = written(b.graph, optimize=optimize)
    assert list(declared(model.graph.output)) == ["x", "copy", "fixed", "a", "b"]
    assert [y.tolist() for y in run_written(model, [np.float32([1, 2])])] == [[1, 2], [1, 2], [7], [-1, -2], [-1, -2]]


@pytest.mark.parametrize("dtype", ["f", "?", "O", "bfloat16"])
def test_unknown_rank_takes_any_feed_and_survives_a_round_trip(dtype):
    with Builder() as b:
        x = b.input("x", dtype, None)
        b.output("shape", b.Shape(x))
        b.output("twice", b.stack([x, x]))
    model, _ = written(b.graph)
    again = graphferry.import_graph(model)
    assert again.inputs[0].maybe_shape is None
    for shape in [(), (3,), (2, 0, 4)]:
        feed = np.full(shape, "1" if dtype == "O" else 1, dtype)
        for version in (model, written(again)[0]):
            sizes, twice = run_written(version, [feed])
            assert (tuple(sizes), twice.shape) == (shape, (2, *shape))


def test_input_of_unknown_rank_that_is_returned():
    with Builder() as b:
        x = b.input("x", "f", None)
        b.output("x", x)
        b.output("copy", x)
    assert [y.shape for y in run_written(written(b.graph)[0], [normal(2, 3)])] == [(2, 3), (2, 3)]


def test_rank_that_only_onnx_infers():
    with Builder() as b:
        y = -b.input("x", "f", [2, "n"])
        y.type = y.typed(None)
        b.output("y", y)
    assert declared(written(b.graph, optimize=False)[0].graph.output) == {"y": [2, "n"]}


def test_names_follow_the_source_and_are_unique_across_subgraphs():
    weight = normal(100)
    with Builder() as b, b.at(Origin("layer\udcff", "Layer")):
        x, w = b.input("x", "f", [100]), b.constant(weight, name="kernel")
        inner = x * w
        inner.origin = "layer:0"
        b.output("y", b.if_(b.input("flag", "?", []), lambda: [inner + w], lambda: [inner])[0])
    model, _ = written(b.graph)
    nodes = [node for graph in graphs_in(model.graph) for node in graph.node]
    outputs = [name for node in nodes for name in node.output]
    assert len({node.name for node in nodes}) == len(nodes) == len(set(outputs))
    assert "layer:0" in outputs
    assert [x.name for graph in graphs_in(model.graph) for x in graph.initializer] == ["kernel"]
    np.testing.assert_array_equal(run_written(model, [np.ones(100, "f"), np.array(True)])[0], 2 * weight)


def test_annotations_survive():
    source = parse("main (float[batch] x) => (int64[1, found] y) { y = NonZero(x) }")
    places = [lambda m: m, lambda m: m.graph, lambda m: m.graph.node[0], lambda m: m.graph.input[0]]
    source.domain, source.model_version = "org.example", 7
    for index, place in enumerate(places):
        place(source).doc_string = f"doc {index}"
        place(source).metadata_props.add(key="clé", value=str(index))
    model, _ = written(graphferry.import_graph(source))
    for place in places:
        assert (place(model).doc_string, place(model).metadata_props) == (
            place(source).doc_string,
            place(source).metadata_props,
        )
    assert (model.domain, model.model_version, model.graph.name) == ("org.example", 7, "main")
    assert declared(model.graph.output) == {"y": [1, "found"]}


@pytest.mark.parametrize("dtype", ["int4", "uint2", "float8_e4m3fn", "bfloat16", "bool"])
@pytest.mark.parametrize("count", [3, 9001])
def test_narrow_weights_are_packed(dtype, count):
    numbers = np.arange(count) % 2
    with Builder() as b:
        b.output(
            "y", b.Cast(b.Reshape(b.constant(numbers, np.dtype(dtype)), b.input("shape", "q", [1])), to=dtypes.FLOAT32)
        )
    np.testing.assert_array_equal(run_written(written(b.graph)[0], [np.array([-1])])[0], numbers)


@pytest.mark.parametrize("is_external", [False, True])
def test_weights_stream(tmp_path, monkeypatch, is_external):
    size, count = 250_000, 20
    if is_external:
        monkeypatch.setattr(writing, "LARGEST_MESSAGE", 10_000)
    with Builder() as b:
        y = b.input("x", "f", [size])
        for index in range(count):
            y = b.Max(
                y, b.constant(Tensor(dtypes.FLOAT32, [size], lambda index=index: np.full(size, index, "f")), name="w")
            )
        b.output("y", y)
    graphferry.export_graph(b.graph, tmp_path / "model.onnx")  # loads the modules
    tracemalloc.start()
    graphferry.export_graph(b.graph, tmp_path / "model.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 4 * size
    assert len(list(tmp_path.iterdir())) == 1 + is_external
    assert (in_runtime(str(tmp_path / "model.onnx"), {"x": np.zeros(size, "f")})[0] == count - 1).all()


def test_bytes_are_the_same_in_every_process_and_no_runtime_is_imported(tmp_path):
    text = """main (double[?, ?] x, int16[?] i) => (double[?, ?] y, int16 z) {
        a = Erf(x) b = Elu(a) y = Pad<mode = "edge">(b, p) z = ReduceMax<keepdims = 0>(i)
        p = Constant<value_ints = [1, 1, 1, 1]>() }"""
    onnx.save(parse(text), tmp_path / "source.onnx")
    graph = graphferry.import_graph(tmp_path / "source.onnx")
    before = str(graph)
    graphferry.export_graph(graph, tmp_path / "here.onnx")
    assert (str(graph), graph.notes) == (before, [])
    script = (
        "import sys, graphferry as g; g.export_graph(g.import_graph('source.onnx'), 'there.onnx');"
        "sys.exit('onnxruntime' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "here.onnx").read_bytes() == (tmp_path / "there.onnx").read_bytes()
