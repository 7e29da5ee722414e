"""Ops in LiteRT against ONNX Runtime and ONNX's node tests. GRAPHFERRY_DRAWS draws more, and takes every node test."""

import os
import zlib
from functools import partial

import numpy as np
import pytest

import graphferry
from graphferry.exporter.lite.refusals import HIGH_RANK, STRINGS
from graphferry.mappings.to_lite.kernels import carrier
from harness.containers import MODELS, container_model
from harness.draw import Draw
from harness.drawn_onnx import CASES
from harness.onnx_nodes import RANDOM, all_cases, assert_same
from harness.rewrites import feeds_for, in_onnxruntime, model_of
from harness.to_lite import assert_lite_agrees, in_lite, ops_of
from harness.to_tensorflow import assert_close

DRAWS = int(os.environ.get("GRAPHFERRY_DRAWS", 3))


def as_float32(x):
    """float64 is computed in float32."""
    return x.astype(np.float32) if x.dtype == np.float64 else x


def compare(model, feeds, wanted, folder, check=assert_close):
    try:
        results = in_lite(model, feeds, folder)
    except graphferry.Error as refusal:
        assert STRINGS in refusal.cause or HIGH_RANK in refusal.cause
        pytest.skip("refused for a reason that the manual gives")
    for got, want in zip(results, wanted, strict=True):
        assert got.dtype == want.dtype or want.dtype.kind in "OSUT"
        check(as_float32(got), as_float32(want))


@pytest.mark.parametrize("seed", range(DRAWS))
@pytest.mark.parametrize("op", CASES)
def test_drawn_op(op, seed, tmp_path):
    model, feeds = CASES[op](Draw(op, [zlib.crc32(op.encode()), seed]))
    compare(model, feeds, in_onnxruntime(model, feeds).values(), tmp_path)


def node_cases():
    cases = {}
    for case in all_cases():
        is_plain = all(isinstance(x, np.ndarray) and carrier(x.dtype) == x.dtype for x in (*case.inputs, *case.outputs))
        if is_plain and len(case.ops) == 1 and "ImageDecoder" not in case.ops and not RANDOM.search(case.name):
            cases.setdefault(case.name if "GRAPHFERRY_DRAWS" in os.environ else case.ops, case)
    return list(cases.values())


@pytest.mark.parametrize("case", node_cases(), ids=lambda case: case.name)
def test_node_case(case, tmp_path):
    feeds = {info.name: x for info, x in zip(case.model.graph.input, case.inputs, strict=True)}
    # ONNX lists the results of RoiAlign to four digits, and gives a tolerance to match.
    check = partial(assert_same, rtol=case.rtol, atol=case.atol) if "RoiAlign" in case.ops else assert_close
    compare(case.model, feeds, case.outputs, tmp_path, check)


@pytest.mark.parametrize("name", MODELS)
def test_loops_sequences_and_narrow_types(name, tmp_path):
    model = container_model(name)
    assert_lite_agrees(model, feeds_for(model, 4), tmp_path)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int32", "uint32", "int8"])
def test_integers_are_exact_over_their_whole_range(dtype, tmp_path):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    x, y = rng.integers(info.min, info.max, (2, 400), dtype, endpoint=True) >> rng.integers(
        0, info.bits, (2, 400)
    ).astype(dtype)
    x[:2], y = (info.min + 1, info.max), np.where(y == 0, 3, y).astype(dtype)
    text = f"""({dtype}[N] x, {dtype}[N] y) => (a, b, c, d, e, f) {{
        a = Div (x, y)  b = Mod (x, y)  c = BitwiseAnd (x, y)  d = BitwiseOr (x, y)
        e = Less (x, y)  f = Max (x, y) }}"""
    assert_lite_agrees(model_of(text), {"x": x, "y": y}, tmp_path)
    if dtype[0] == "u":
        text = f"""({dtype}[N] x, {dtype}[N] y) => (a, b) {{
            a = BitShift <direction = "LEFT"> (x, y)  b = BitShift <direction = "RIGHT"> (x, y) }}"""
        assert_lite_agrees(model_of(text), {"x": x, "y": y % info.bits}, tmp_path)


@pytest.mark.parametrize(
    "op",
    ["Exp (x)", "Log (x)", "Max (x, z)", "Min (z, x)", "Max (x, one)", "Min (one, x)", "Asinh (x)", "Softplus (x)"],
)
def test_nan_and_infinity_survive(op, tmp_path):
    x = np.float32([np.nan, np.inf, -np.inf, 0, -2, 3, 1e30])
    model = model_of(f"(float[7] x, float[7] z) => (y) {{ y = {op} }}", one=np.float32(1))
    assert_lite_agrees(model, {"x": x, "z": x[::-1].copy()}, tmp_path)


@pytest.mark.parametrize("reduction", ["none", "add", "max", "min", "mul"])
def test_scatter_onto_infinities_with_repeated_indices(reduction, tmp_path):
    text = f"""(float[N, 2] x, int64[M, 1] at, float[M, 2] new) => (y) {{
        y = ScatterND <reduction = "{reduction}"> (x, at, new) }}"""
    feeds = {"x": np.float32([[-np.inf, 1], [np.inf, -np.inf], [2, np.inf]]), "at": np.int64([[0], [-1], [0]])}
    assert_lite_agrees(model_of(text), feeds | {"new": np.float32([[3, 4], [5, 6], [7, 8]])}, tmp_path)


def test_loop_whose_state_grows_from_nothing_and_swaps(tmp_path):
    text = """(float[1, 3] x, float[1, 3] z, int64 n) => (rows, p, q) {
        rows, p, q = Loop (n, , none, x, z) <body = f (int64 i, bool go, float[?, 3] r, float[1, 3] a, float[1, 3] b)
            => (on, s, c, d) { on = Identity (go)  s = Concat <axis = 0> (r, a)
            c = Identity (b)  d = Identity (a) }> }"""
    model = model_of(text, none=np.zeros((0, 3), np.float32))
    for turns in (0, 1, 3):
        assert_lite_agrees(model, feeds_for(model, 1) | {"n": np.array(turns)}, tmp_path)


def test_branch_that_does_not_fit_the_shapes_at_hand(tmp_path):
    text = """(float[N] x) => (y) { n = Size (x)  is_six = Equal (n, six)
        y = If (is_six) <then_branch = g () => (c) { m = Reshape (x, rows)  c = ReduceSum <keepdims = 0> (m, first) },
            else_branch = h () => (c) { c = Neg (x) }> }"""
    model = model_of(text, six=np.array(6), rows=np.array([2, 3]), first=np.array([0]))
    for size in (6, 5):
        assert_lite_agrees(model, feeds_for(model, size), tmp_path)


@pytest.mark.parametrize(
    "keys", [np.arange(100) * 7 - 50, np.array([f"w{at}" for at in range(100)], object)], ids=["ints", "words"]
)
def test_large_table(keys, tmp_path):
    from onnx import helper

    kind = "int64s" if keys.dtype != object else "strings"
    node = helper.make_node(
        "LabelEncoder",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        values_floats=np.arange(100.0),
        **{f"keys_{kind}": keys.tolist()},
    )
    ports = [
        helper.make_tensor_value_info(*port, ["N", 2])
        for port in (("x", helper.np_dtype_to_tensor_dtype(keys.dtype)), ("y", 1))
    ]
    graph = helper.make_graph([node], "table", ports[:1], ports[1:])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("ai.onnx.ml", 2)])
    assert_lite_agrees(model, {"x": np.stack([keys, keys + keys], 1)}, tmp_path)
    assert ("HASHTABLE_FIND int64" in ops_of(tmp_path)) == (kind == "strings")


def test_boxes_of_equal_score_are_taken_in_order(tmp_path):
    text = (
        "(float[B, N, 4] boxes, float[B, 2, N] scores) => (y) { y = NonMaxSuppression (boxes, scores, most, overlap) }"
    )
    rng = np.random.default_rng(0)
    feeds = {"boxes": rng.random((2, 30, 4), np.float32), "scores": rng.integers(0, 3, (2, 2, 30)).astype(np.float32)}
    assert_lite_agrees(model_of(text, most=np.array([9]), overlap=np.float32([0.3])), feeds, tmp_path)


def test_product_of_rows_that_a_search_did_not_find(tmp_path):
    text = """(float[4, 3] x, float[3, 2] w, bool[4] keep) => (y) {
        a = Compress <axis = 0> (x, keep)  y = MatMul (a, w) }"""
    model = model_of(text)
    for keep in ([False] * 4, [True, False] * 2):
        assert_lite_agrees(model, feeds_for(model, 1) | {"keep": np.array(keep)}, tmp_path)


def test_a_box_without_an_area_is_kept_once(tmp_path):
    text = "(float[1, 4, 4] boxes, float[1, 1, 4] scores) => (y) { y = NonMaxSuppression (boxes, scores, most, iou) }"
    boxes = np.float32([[[0, 0, 0, 1], [0, 0, 1, 1], [0, 0, 0, 1], [1, 1, 0, 0]]])
    feeds = {"boxes": boxes, "scores": np.float32([[[0.9, 0.8, 0.7, 0.6]]])}
    assert_lite_agrees(model_of(text, most=np.int64([4]), iou=np.float32([0.5])), feeds, tmp_path)
