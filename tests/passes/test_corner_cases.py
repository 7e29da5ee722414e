"""Models on which a plausible rewrite, or a plausible inference, is wrong."""

import numpy as np
import pytest

import graphferry
from harness.onnx_written import run_written, written
from harness.rewrites import feeds_for, in_onnxruntime, model_of, ops_left


def assert_kept(model, feeds, **options):
    graph, wanted = graphferry.import_graph(model), in_onnxruntime(model, feeds)
    for got in (graphferry.run(graph, feeds), in_onnxruntime(written(graph, **options)[0], feeds)):
        for name, want in wanted.items():
            np.testing.assert_allclose(got[name], want, atol=1e-5, strict=True)


def test_a_dim_named_like_a_sum_is_not_read_as_one():
    text = """(float["n + 1"] x, float[n] z) => (float[] y) {
        a = Concat<axis=0>(x, x) b = Concat<axis=0>(z, z, w) s = Shape(b) y = Slice(a, zero, s)
    }"""
    assert_kept(model_of(text, zero=[0], w=(1,)), {"x": np.ones(3, "f"), "z": np.ones(2, "f")})


def test_a_size_wraps_around_in_a_hash():
    text = "(float[n] x) => (int32[] y) {s = Shape(x) a = Cast<to=6>(s) b = Mul(a, k) y = Mod(b, five)}"
    assert_kept(model_of(text, k=np.int32([1103515245]), five=np.int32([5])), {"x": np.ones(5, "f")})


def test_a_far_bound_wraps_around_in_a_cast():
    text = "(float[n] x) => (int64[] y) {s = Shape(x) a = Sub(far, s) b = Cast<to=6>(a) y = Cast<to=7>(b)}"
    assert_kept(model_of(text, far=[2**40]), {"x": np.ones(5, "f")})


def test_gains_whose_product_overflows_float16_stay_apart():
    text = "(float16[n, 3] x) => (float16[] y) {a = LayerNormalization(x, g) y = Mul(a, k)}"
    assert ops_left(text, sizes=(), g=np.float16([300] * 3), k=np.float16([1, 300, 1])) == "LayerNormalization Mul"


def test_one_scale_needs_no_axis():
    text = "(float[n, 3] x) => (uint8[] y) {a = Transpose(x) y = QuantizeLinear<axis=3>(a, s)}"
    assert ops_left(text, s=np.float32([0.1])) == "QuantizeLinear Transpose"


@pytest.mark.parametrize("masking", ["m = Where(seen, s, lowest)", "b = Where(seen, zero, lowest) m = Add(s, b)"])
def test_a_query_that_sees_no_key_takes_their_mean(masking):
    text = f"""(float[1, 2, n, 4] q, float[1, 2, 4, n] k, bool[n, n] seen) => (float[] y) {{
        s = MatMul(q, k) {masking} p = Softmax(m) y = MatMul(p, q)
    }}"""
    model = model_of(text, lowest=np.finfo("f").min, zero=np.float32(0))
    assert "Attention" in [node.op_type for node in written(graphferry.import_graph(model), opset=23)[0].graph.node]
    assert_kept(model, feeds_for(model, 3) | {"seen": np.tri(3, k=-1, dtype=bool)}, opset=23)


@pytest.mark.parametrize(
    "node",
    [
        "Squeeze(u, two)",
        "Gather<axis=2>(u, two)",
        "Concat<axis=2>(x, x)",
        "Slice(u, two, two, two)",
        "ReduceSum(u, two)",
    ],
)
def test_a_branch_that_is_not_taken_may_be_for_another_rank(node):
    text = f"""(float[n, 3] x, bool c) => (float[] y) {{ y = If(c) <
        then_branch = t () => (float[] p) {{ u = Transpose(x) p = {node} }},
        else_branch = e () => (float[] q) {{ q = Neg(x) }}>
    }}"""
    x, graph = np.ones((2, 3), "f"), graphferry.import_graph(model_of(text, two=[2]))
    np.testing.assert_array_equal(graphferry.run(graph, {"x": x, "c": np.array(False)})["y"], -x)


def test_an_output_of_unknown_rank_is_no_scalar_to_its_other_users():
    model = model_of("(float[] x) => (float[] y, int64[] s) {y = Relu(x) t = Shape(y) s = Neg(t)}")
    _, negated = run_written(written(graphferry.import_graph(model))[0], [np.ones((2, 3), "f")])
    assert negated.tolist() == [-2, -3]


@pytest.mark.parametrize("axis", [0, -1, -2])
def test_strings_of_unknown_rank_are_padded(axis):
    model = model_of('(string[] x) => (string[] y) {y = Pad(x, pads, "", axes)}', pads=[1, 2], axes=[axis])
    x, amounts = np.array([["a", "b"], ["c", "d"]], object), [(0, 0), (0, 0)]
    amounts[axis] = (1, 2)
    (padded,) = run_written(written(graphferry.import_graph(model))[0], [x])
    assert padded.tolist() == np.pad(x, amounts, constant_values="").tolist()
