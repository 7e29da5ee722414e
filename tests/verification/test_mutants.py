"""Wrong targets must differ, and right ones that round otherwise must be verified.

In a model's text, `[a|b]` is a in the source and b in the target. A weight that is a list is the source's, then the
target's. Each fault is one that ordinary samples, judged at the outputs, do not show.
"""

import json
import re

import numpy as np
import onnx
import pytest

import graphferry
from harness.pairs import cli

RNG = np.random.default_rng(0)
F = np.float32


def dense(*shape):
    return RNG.normal(0, shape[0] ** -0.5, shape).astype(F)


def changed(array, at, value=0):
    copy = array.copy()
    copy[at] = value
    return [array, copy]


def written(folder, text, weights):
    paths = folder / "source.onnx", folder / "target.onnx"
    for side, path in enumerate(paths):
        own = re.sub(r"\[([^\[\]|]*)\|([^\[\]|]*)\]", rf"\{side + 1}", text)
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> test {own}')
        for name, weight in weights.items():
            array = np.asarray(weight[side] if isinstance(weight, list) else weight)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return paths


def rows(body, result="float[] y"):
    return f"(float[n, 12] x) => ({result}) {{ {body} }}"


W, TABLE = dense(12, 12), dense(20_000, 4)
NEAR = np.repeat(dense(12, 1), 12, 1) * (1 + 1e-7 * dense(12, 12))
BYTES = {"step": F(0.02), "zero": np.int8(0)}
# The target sums in the opposite order.
PRODUCT = "[h = MatMul(x, w)|a = Gather <axis = 1> (x, back)  b = Gather(w, back)  h = MatMul(a, b)]"
BACK = {"back": np.arange(12)[::-1]}
CHOICE = (
    "If (c) <then_branch = a () => (float[] p) { p = [Sin|%s](x) }, else_branch = b () => (float[] q) { q = Tanh(x) }>"
)
RARE = "h = MatMul(x, w)  s = Sin(h)  m = ReduceSum <keepdims = 0> (s)  c = Greater(m, far) "
STUMP = """ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1, nodes_treeids = [0, 0, 0, 0, 0],
    nodes_nodeids = [0, 1, 2, 3, 4],
    nodes_featureids = [3, 0, 7, 0, 0], nodes_modes = ["BRANCH_LT", "LEAF", "BRANCH_LT", "LEAF", "LEAF"],
    nodes_values = [7000.0, 0.0, -9000.0, 0.0, 0.0], nodes_truenodeids = [1, 0, 3, 0, 0],
    nodes_falsenodeids = [2, 0, 4, 0, 0], target_treeids = [0, 0, 0], target_nodeids = [1, 3, 4],
    target_ids = [0, 0, 0], target_weights = [1.0, [2.0|4.0], 3.0]>"""

WRONG = {
    "small values beside a masked one": (
        rows("h = MatMul(x, w)  y = Add(h, mask)"),
        {"w": [W, W * F(1.02)], "mask": changed(np.zeros(12, F), 5, -1e9)[1]},
    ),
    "outputs near 1e-7": (rows("h = MatMul(x, w)  y = Mul(h, tiny)"), {"w": changed(W, (2, 3)), "tiny": F(1e-7)}),
    "behind a saturated sigmoid": (
        rows("h = MatMul(x, w)  t = Tanh(h)  b = Add(t, bias)  y = Sigmoid(b)"),
        {"w": W, "bias": [F(-40), F(-45)]},
    ),
    "behind an ArgMax that a bias decides": (
        rows("h = MatMul(x, w)  t = Tanh(h)  b = Add(t, bias)  y = ArgMax <axis = 1> (b)", "int64[] y"),
        {"w": changed(W, np.s_[:, 4]), "bias": changed(np.zeros(12, F), 0, 9)[1]},
    ),
    "an epsilon deep inside": (
        rows("h = MatMul(x, w)  b = Add(h, bias)  y = LayerNormalization <epsilon = [1e-6|1e-5]> (b, gain)"),
        {"w": W, "bias": 40 * dense(12), "gain": np.ones(12, F)},
    ),
    "a clip that no sample reaches": (
        rows("h = MatMul(x, w)  g = MatMul(h, w)  y = Min(g, top)"),
        {"w": W / 100, "top": [F(2000), F(3000)]},
    ),
    "the edge of a threshold": (rows("y = [Less|LessOrEqual](x, edge)", "bool[] y"), {"edge": F(17.25)}),
    "one row of an embedding": ("(int64[1, 4] i) => (float[] y) { y = Gather(e, i) }", {"e": changed(TABLE, 12_345)}),
    "a row behind arithmetic": (
        "(int64[n] i) => (float[] y) { k = Mul(i, i)  j = Mod(k, size)  y = Gather(e, j) }",
        {"e": changed(TABLE, 11_881), "size": np.int64(len(TABLE))},
    ),
    "a rare leaf": (rows(f"y = {STUMP} (x)"), {}),
    "a branch that no sample takes": (rows(RARE + "y = " + CHOICE % "Cos"), {"w": W, "far": F(500)}),
    "a length past a constant": (
        "(float[n, t] x) => (float[] y) { y = Slice(x, start, stop, axis) }",
        {"start": np.int64([0]), "stop": [np.int64([700]), np.int64([600])], "axis": np.int64([1])},
    ),
    "a length past a constant, behind a maximum": (
        "(float[n, t] x) => (float[] y) { s = Slice(x, start, stop, axis)  y = ReduceMax(s, axis) }",
        {"start": np.int64([0]), "stop": [np.int64([10**9]), np.int64([3000])], "axis": np.int64([1])},
    ),
    "the side of a selection that no sample takes": (
        rows(RARE + "a = MatMul(x, v)  y = Where(c, a, h)"),
        {"w": W, "v": [2 * W, -W], "far": F(500)},
    ),
    "a row behind a one-hot": (
        "(int64[n] i) => (float[] y) { o = OneHot(i, depth, values)  y = MatMul(o, e) }",
        {"e": changed(TABLE[:2000], 1234), "depth": np.int64(2000), "values": F([0, 1])},
    ),
    "the row for unknown ids": (
        "(int64[n] i) => (float[] y) { c = Less(i, size)  j = Where(c, i, other)  y = Gather(e, j) }",
        {"e": TABLE, "size": np.int64(len(TABLE)), "other": [np.int64(1), np.int64(0)]},
    ),
    "a negative index": (
        "(int64[n] i) => (float[] y) { j = [Identity(i)|Max(i, zero)]  y = Gather(e, j) }",
        {"e": TABLE, "zero": np.int64(0)},
    ),
    "a far edge of a bucket": (rows("y = Less(x, edge)", "bool[] y"), {"edge": [F(3e7), F(4e7)]}),
    "the way of a missing value through a tree": (
        rows(
            "y = "
            + STUMP.replace("[2.0|4.0], 3.0]", "2.0, 3.0], nodes_missing_value_tracks_true = [0, 0, [0|1], 0, 0]")
            + " (x)"
        ),
        {},
    ),
    "infinity that the source replaces": (rows("n = IsInf(x)  y = Where(n, fill, x)"), {"fill": [F(0), F(1)]}),
    "the highest bit": (
        "(uint32[n] x) => (uint32[] y) { y = BitwiseAnd(x, mask) }",
        {"mask": [np.uint32(2**32 - 1), np.uint32(2**31 - 1)]},
    ),
    "a limit on the number of boxes": (
        "(float[1, b, 4] x, float[1, 1, b] s) => (int64[] y) { y = NonMaxSuppression(x, s, most, iou) }",
        {"most": [np.int64(400), np.int64(350)], "iou": F(0.5)},
    ),
    "NaN that the source replaces": (
        rows("n = IsNaN(x)  y = Where(n, fill, x)"),
        {"fill": [F(0), F(1)]},
    ),
    "a threshold of overlap": (
        "(float[1, b, 4] x, float[1, 1, b] s) => (int64[] y) { y = NonMaxSuppression(x, s, most, iou) }",
        {"most": np.int64(500), "iou": [F(0.6), F(0.63)]},
    ),
    "a quantiser's scale, layers before the output": (
        rows(
            "p = QuantizeLinear(x, first, zero)  d = DequantizeLinear(p, step, zero)  h = MatMul(d, w)"
            "  q = QuantizeLinear(h, step, zero)  y = DequantizeLinear(q, step, zero)"
        ),
        {"w": W, "first": [F(0.02), F(0.0201)], **BYTES},
    ),
}
RIGHT = {
    "a sum that cancels": (rows(f"{PRODUCT}  m = ReduceMean(h, one)  c = Sub(h, m)  y = ReduceSum(c, one)"), {"w": W}),
    "large phases": (rows(f"{PRODUCT}  y = Cos(h)"), {"w": 3000 * W}),
    "near ties": (rows(f"{PRODUCT}  y = ArgMin <axis = 1> (h)", "int64[] y"), {"w": NEAR}),
    "steps of quantisation": (rows(f"{PRODUCT}  y = QuantizeLinear(h, step, zero)", "int8[] y"), {"w": W, **BYTES}),
    "float16 that is computed in float32, near 0": (
        rows(
            "a = Mul(x, k)  h = Cast <to = 10> (a)  [n = Neg(h)  m = MatMul(n, w)  y = Cast <to = 1> (m)"
            "|f = Cast <to = 1> (h)  n = Neg(f)  y = MatMul(n, v)]"
        ),
        {"k": F(1e-5), "w": W.astype("float16"), "v": W.astype("float16").astype(F)},
    ),
    "a fused normalisation beside its own steps": (
        rows(
            "m = ReduceMean(x, one)  d = Sub(x, m)  q = Mul(x, x)  a = ReduceMean(q, one)  b = Mul(m, m)  v = Sub(a, b)"
            "  e = Add(v, tiny)  z = Sqrt(e)  [n = Div(d, z)|n = LayerNormalization(x, ones)]  y = Mul(n, w)",
            "float[] y, float[] z",
        ),
        {"tiny": F(1e-5), "ones": np.ones(12, F), "w": W[0]},
    ),
    "a shift before a softmax": (rows("h = MatMul(x, w)  s = Add(h, k)  y = Softmax(s)"), {"w": W, "k": [F(0), F(3)]}),
    "a scale before an ArgMax": (
        rows("h = MatMul(x, w)  y = ArgMax <axis = 1> (h)", "int64[] y"),
        {"w": [W, 2 * W]},
    ),
    "a clip that cannot be reached": (
        rows("s = Sigmoid(x)  [c = Min(s, top)|c = Identity(s)]  y = Neg(c)"),
        {"top": F(6)},
    ),
    "a branch that no sample takes": (rows(RARE + "y = " + CHOICE % "Sin"), {"w": W, "far": F(500)}),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_target_differs(tmp_path, name):
    report = graphferry.verify(*written(tmp_path, *WRONG[name]))
    assert report.verdict == "differs", str(report)
    assert report.divergence.kind == "jump"


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_target_is_verified(tmp_path, name):
    text, weights = RIGHT[name]
    report = graphferry.verify(*written(tmp_path, text, weights | BACK | {"one": np.int64([1])}))
    assert report.verified, str(report)
    assert report.coverage.nodes.exercised == report.coverage.nodes.total


def test_no_tolerance_excuses_no_tie(tmp_path):
    text, weights = RIGHT["near ties"]
    paths = written(tmp_path, text, weights | BACK)
    assert str(graphferry.verify(*paths)).endswith("up to ties")
    assert graphferry.verify(*paths, rtol=0, atol=0).verdict == "differs"


def test_what_nothing_reaches_is_named_and_strict_refuses_it(tmp_path):
    inner = RARE + "r = " + CHOICE.replace("[Sin|%s](x)", "[Sin(x)|Cos(x)]") + "  d = Identity(go)"
    text = rows(
        f"y = Loop(two, , x) <body = step (int64 i, bool go, float[n, 12] z) => (bool d, float[] r) {{ {inner} }}>"
    )
    paths = written(tmp_path, text, {"w": W, "far": F(500), "two": np.int64(2)})
    result = cli("verify", *paths, "--json", "--strict")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["verdict"]) == (3, "inconclusive")
    assert report["coverage"]["branches"] == {"exercised": 2, "total": 3}
    assert re.match(r"A branch of 'r' \(If\) was never taken. Give --data", report["coverage"]["gaps"][0])


def test_outputs_that_never_vary_vouch_for_nothing(tmp_path):
    text = rows("h = MatMul(x, w)  s = Sin(h)  t = Mul(s, zero)  y = Sub(t, t)")
    report = graphferry.verify(*written(tmp_path, text, {"w": [W, 2 * W], "zero": F(0)}), data={"x": W})
    assert report.verdict in ("inconclusive", "differs"), str(report)


def test_strict_leaves_no_target_without_a_proof(tmp_path):
    source, _ = written(tmp_path, rows("y = RandomUniformLike(x)"), {})
    with pytest.raises(graphferry.Mismatch, match="inconclusive"):
        graphferry.convert(source, tmp_path / "new.onnx", strict=True)
    assert cli("convert", source, tmp_path / "new.onnx", "--strict", "--no-verify").exit_code == 3
    assert not (tmp_path / "new.onnx").exists()
