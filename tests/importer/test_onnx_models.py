"""ONNX models as exporters write them."""

import os
import resource
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphferry
from graphferry.ir import dtypes
from harness.onnx_models import Fixed, assert_like_runtime, in_runtime, normal, one_node, parse

X = normal(3, 4)
CHAIN = """g (float[N, 4] x, float[4] offset) => (float[N, 4] y) <float[4] w = {1, 2, 3, 4}> {
    [first] scaled = Mul(x, w)
    [second] doubled = Concat <axis = 0> (scaled, scaled)
    [third] y = Add(doubled, offset)
}"""


def interface(graph):
    return repr(graph).removeprefix("<Graph ").removesuffix(">")


def test_unsorted_nodes_stale_types_and_initializers_among_the_inputs():
    text = """g (float[4] w, float[3, 4] x) => (float[1, 4] y) <float[4] w = {1, 2, 3, 4}, float[7] t> {
        y = Relu(t)
        t = Mul(x, w)
    }"""
    graph = assert_like_runtime(parse(text), {"x": X})
    assert interface(graph) == "(x: float32[3, 4]) -> (y: float32[3, 4])"


@pytest.mark.parametrize("dim", [-1, "?", "None", "-1", None])
def test_dims_without_a_real_name_are_unrelated(dim):
    model = parse("g (float[1] x) => (y) { y = Shape(x) }")
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [dim, dim]))
    graph = assert_like_runtime(model, {"x": X})
    assert len(set(graph.inputs[0].shape)) == 2


def test_named_dims_survive_the_shape_arithmetic_of_pytorch():
    text = """g (float[batch, tokens, 8] x, int64[batch, tokens] mask) => (merged, wide)
    <int64 zero = {0}, int64 one = {1}, int64[1] front = {0}, int64[2] heads = {2, -1}, int64[1] rest = {-1}> {
        shape = Shape(x)
        b = Gather(shape, zero)
        t = Gather(shape, one)
        bs = Unsqueeze(b, front)
        ts = Unsqueeze(t, front)
        split_shape = Concat <axis = 0> (bs, ts, heads)
        split = Reshape(x, split_shape)
        rows = Mul(bs, ts)
        merged_shape = Concat <axis = 0> (rows, rest)
        merged = Reshape(split, merged_shape)
        asked = Concat <axis = 0> (ts, rest, ts)
        rank = Shape(asked)
        ones = ConstantOfShape <value = int64[1] {1}> (rank)
        is_kept = Equal(asked, rest)
        target = Where(is_kept, ones, asked)
        wide = Expand(mask, target)
    }"""
    graph = assert_like_runtime(parse(text), {"x": normal(2, 3, 8), "mask": np.ones((2, 3), "q")})
    assert [str(y.type) for y in graph.outputs] == ["float32[batch*tokens, 8]", "int64[tokens, batch, tokens]"]


def test_an_output_may_be_an_input_a_weight_or_repeated():
    graph = graphferry.import_graph(parse("g (float[3, 4] x) => (x, w, x) <float w = {2}> { unused = Neg(x) }"))
    results = graphferry.run(graph, {"x": X})
    assert list(results) == ["x", "w"] and results["w"] == 2 and (results["x"] == X).all()


def test_functions_take_attributes_defaults_overloads_and_their_own_opset():
    text = """g (float[3, 4] x) => (a, b, c, d) {
        a = local.Outer <slope = 0.5> (x)
        b = local.Outer(x)
        c = local.Inner(x)
        d = local.Inner:negated(x)
    }
    <domain: "local", opset_import: ["local": 1]>
    Outer <slope: float = 0.25> (x) => (y) { y = local.Inner <alpha: float = @slope> (x) }
    <domain: "local", opset_import: ["": 18]>
    Inner <alpha> (x, ceiling) => (y) { t = LeakyRelu <alpha: float = @alpha> (x)
        y = Clip(t, "", ceiling) }
    <domain: "local", overload: "negated", opset_import: ["": 18]>
    Inner (x) => (y) { y = Neg(x) }"""
    graph = assert_like_runtime(parse(text), {"x": X})
    assert graph.nodes[0].origin.name == "a/y/t"


def test_a_subgraph_reaches_through_every_enclosing_graph():
    text = """g (float[3, 4] x, int64 n, bool flag) => (last, rows) {
        last, rows = Loop <body = turn (int64 i, bool go, float[?, 4] state) => (bool again, float[?, 4] next, row) {
            again = Identity(go)
            next = If <then_branch = a () => (p) { p = Concat <axis = 0> (state, late) },
                       else_branch = b () => (q) { q = Neg(state) }> (flag)
            row = ReduceSum <keepdims = 0> (next)
        }> (n, "", x)
        late = Abs(x)
    }"""
    for flag in (True, False):
        assert_like_runtime(parse(text), {"x": X, "n": np.array(3), "flag": np.array(flag)})


def test_a_loop_whose_turn_and_condition_are_vectors():
    text = """g (float[3, 4] x, int64[1] n, bool[1] start) => (rows) {
        rows = Loop <body = turn (int64[1] i, bool[1] go) => (bool[1] again, float[1, 4] row) {
            again = Identity(go)
            row = Gather(x, i)
        }> (n, start)
    }"""
    assert_like_runtime(parse(text), {"x": X, "n": np.array([2]), "start": np.array([True])})


def test_a_name_of_the_main_graph_is_the_origin_of_an_inlined_branch():
    text = """g (float[4] x) => (y) <bool yes = {1}> {
        y = If <then_branch = a () => (p) { [inner] p = Abs(x) }, else_branch = b () => (q) { q = Neg(x) }> (yes)
    }"""
    (node,) = graphferry.import_graph(parse(text)).nodes
    assert (node.origin, node.output.origin) == (("inner", "Abs"), "y")


@pytest.mark.parametrize("indices", [[1, 6], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    model = parse("g (float[2, 4] x) => (y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(np.float32([5, 7]), "w"), numpy_helper.from_array(np.int64(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 4]))
    assert_like_runtime(model, {"x": X[:2]})


@pytest.mark.parametrize("is_raw", [False, True])
@pytest.mark.parametrize("dtype", [dtype for dtype in dtypes.ALL if dtype != dtypes.STRING], ids=str)
def test_every_dtype_in_both_encodings(dtype, is_raw, tmp_path):
    array = np.resize([1, 0, 1], 9001).astype(dtype)
    model = parse("g () => (w) {}")
    listed = helper.make_tensor("w", dtypes.to_onnx(dtype), array.shape, array)
    model.graph.initializer.append(numpy_helper.from_array(array, "w") if is_raw else listed)
    model.doc_string = " " * 2**20  # a small file is parsed whole
    onnx.save(model, tmp_path / "m.onnx")
    got = graphferry.run(graphferry.import_graph(tmp_path / "m.onnx"), {})["w"]
    assert got.dtype == dtype and got.tobytes() == numpy_helper.to_array(model.graph.initializer[0]).tobytes()


@pytest.mark.parametrize("storage", ["raw", "float_data", "constant", "external"])
def test_weights_stay_on_disk(storage, tmp_path):
    weight = normal(1024, 1024)
    model, feeds = one_node("MatMul", normal(1, 1024), Fixed(weight))
    if storage == "float_data":
        model.graph.initializer[0].CopyFrom(helper.make_tensor("x1", onnx.TensorProto.FLOAT, weight.shape, weight))
    if storage == "constant":
        model.graph.node.append(helper.make_node("Constant", [], ["x1"], value=model.graph.initializer.pop()))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=storage == "external")
    graphferry.import_graph(parse(CHAIN))  # loads the modules
    tracemalloc.start()
    graph = graphferry.import_graph(tmp_path / "m.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < weight.nbytes / 4
    np.testing.assert_allclose(graphferry.run(graph, feeds)["y0"], in_runtime(tmp_path / "m.onnx", feeds)[0], atol=1e-3)


def test_a_file_for_each_tensor_needs_few_descriptors(tmp_path):
    model, feeds = one_node("Sum", normal(1024), *(Fixed(normal(1024)) for _ in range(300)))
    (want,) = in_runtime(model, feeds)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 100, limits[1]))
    try:
        got = graphferry.run(graphferry.import_graph(tmp_path / "m.onnx"), feeds)["y0"]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    np.testing.assert_allclose(got, want, atol=1e-4)


def test_files_linked_as_in_the_hugging_face_cache(tmp_path):
    model, feeds = one_node("Add", X, Fixed(X))
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "3fa9" / "onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(model, blobs / "m.onnx", save_as_external_data=True, location="m.onnx_data", size_threshold=0)
    for name, digest in (("m.onnx", "a1"), ("m.onnx_data", "b2")):
        (blobs / name).rename(blobs / digest)
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
    assert (graphferry.run(graphferry.import_graph(snapshot / "m.onnx"), feeds)["y0"] == 2 * X).all()


def test_a_chain_deeper_than_the_stack():
    model = parse("g (float[3, 4] t0) => (t5001) {}")
    model.graph.node.extend(helper.make_node("Neg", [f"t{i}"], [f"t{i + 1}"]) for i in reversed(range(5001)))
    assert (graphferry.run(graphferry.import_graph(model), {"t0": X})["t5001"] == -X).all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"outputs": ["scaled"]}, "(x: float32[N, 4]) -> (scaled: float32[N, 4])"),
        ({"inputs": ["scaled"]}, "(scaled: float32[N, 4], offset: float32[4]) -> (y: float32[2*N, 4])"),
        ({"inputs": ["w"], "outputs": ["scaled"]}, "(w: float32[4], x: float32[N, 4]) -> (scaled: float32[N, 4])"),
        ({"shapes": {"x": [3, 4]}}, "(x: float32[3, 4], offset: float32[4]) -> (y: float32[6, 4])"),
        ({"shapes": {"x": [None, 4]}}, "(x: float32[N, 4], offset: float32[4]) -> (y: float32[2*N, 4])"),
        (
            {"inputs": ["doubled"], "shapes": {"doubled": ["M", 4]}},
            "(doubled: float32[M, 4], offset: float32[4]) -> (y: float32[M, 4])",
        ),
    ],
)
def test_cuts_and_shapes(options, expected):
    assert interface(graphferry.import_graph(parse(CHAIN), **options)) == expected


def test_a_cut_forgets_how_a_size_was_computed():
    assert str(graphferry.import_graph(parse(CHAIN), inputs=["doubled"]).inputs[0].shape[0]).startswith("?")


def test_a_cut_leaves_an_unknown_op_behind():
    model = parse("g (float[4] x) => (y) <float[4] t> { t = local.Mystery(x) y = Neg(t) }")
    assert interface(graphferry.import_graph(model, inputs=["t"])) == "(t: float32[4]) -> (y: float32[4])"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["scald"]}, "Did you mean 'scaled'"),
        ({"inputs": ["dobled"]}, "Did you mean 'doubled'"),
        ({"shapes": {"ofset": [4]}}, "Did you mean 'offset'"),
        ({"shapes": {"x": [4]}}, r"float32\[N, 4\], which the shape \[4\] does not fit"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(graphferry.Error, match=message):
        graphferry.import_graph(parse(CHAIN), **options)


def test_origins_and_doc_strings_are_kept():
    model = parse(CHAIN)
    model.doc_string, model.graph.node[1].doc_string = "about the model", "about the node"
    helper.set_model_props(model, {"labels": "cat,dog"})
    graph = graphferry.import_graph(model)
    assert [(node.origin.name, node.output.origin) for node in graph.nodes][:2] == [
        ("first", "scaled"),
        ("second", "doubled"),
    ]
    assert graph.nodes[1].metadata == {"onnx": {"doc_string": "about the node"}}
    properties = [{"key": "labels", "value": "cat,dog"}]
    assert graph.metadata["onnx"]["model"] == {"doc_string": "about the model", "metadata_props": properties}
