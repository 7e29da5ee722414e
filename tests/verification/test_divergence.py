"""Faults are planted at known depths, and the verifier has to name them."""

import importlib.util
import json

import numpy as np
import onnx
import onnxruntime
import pytest

import graphferry
from harness.pairs import FIXTURES, cli, saved
from harness.rewrites import model_of

DEPTH = 5


def deep_model():
    blocks = "\n".join(
        f"""[conv{i}] c{i} = Conv <pads = [1, 1, 1, 1]> (x{i}, w{i})
            [gate{i}] g{i} = Softmax <axis = 1> (c{i})
            [join{i}] x{i + 1} = Add(g{i}, x{i})"""
        for i in range(DEPTH)
    )
    rng = np.random.default_rng(0)
    weights = {f"w{i}": rng.standard_normal((4, 4, 3, 3), np.float32) / 4 for i in range(DEPTH)}
    return model_of(f"(float[n, 4, 6, 6] x0) => (float[n, 4, 6, 6] x{DEPTH}) {{ {blocks} }}", **weights)


def node_of(model, op, index):
    return [node for node in model.graph.node if node.op_type == op][index]


def plant_weight(model, index):
    name = node_of(model, "Conv", index).input[1]
    (stored,) = (tensor for tensor in model.graph.initializer if tensor.name == name)
    weight = onnx.numpy_helper.to_array(stored).copy()
    weight.flat[4] += 0.5
    stored.CopyFrom(onnx.numpy_helper.from_array(weight, name))


def plant_pad(model, index):
    node_of(model, "Conv", index).attribute[0].ints[:] = [2, 2, 0, 0]


def plant_axis(model, index):
    node_of(model, "Softmax", index).attribute[0].i = 2


def anonymise(model):
    kept = {value.name for value in (*model.graph.input, *model.graph.output, *model.graph.initializer)}
    made = [name for node in model.graph.node for name in node.output if name not in kept]
    names = {name: f"t{index}" for index, name in enumerate(made)}
    for node in model.graph.node:
        node.name = ""
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
    del model.graph.value_info[:]


def pair(folder, source, target):
    onnx.save(source, folder / "source.onnx")
    onnx.save(target, folder / "target.onnx")
    return folder / "source.onnx", folder / "target.onnx"


@pytest.mark.parametrize(
    ("plant", "depth", "node", "has_names"),
    [
        (plant_weight, 0, "conv0", True),
        (plant_weight, 3, "conv3", False),
        (plant_pad, 2, "conv2", True),
        (plant_pad, 1, "conv1", False),
        (plant_axis, 4, "gate4", True),
        (plant_axis, 2, "gate2", False),
    ],
)
def test_a_planted_fault_is_named(tmp_path, plant, depth, node, has_names):
    target = deep_model()
    plant(target, depth)
    if not has_names:
        anonymise(target)
    report = graphferry.verify(*pair(tmp_path, deep_model(), target))
    assert (report.verdict, report.divergence.kind, report.divergence.node) == ("differs", "jump", node)
    assert report.divergence.max_error > 0.01
    assert "verified" not in str(report)


def test_the_repro_is_the_node_alone_with_its_real_inputs(tmp_path):
    target = deep_model()
    plant_pad(target, 2)
    result = cli("verify", *pair(tmp_path, deep_model(), target), "--repro", tmp_path / "repro", "--json")
    assert result.exit_code == 3
    assert json.loads(result.stdout)["divergence"]["attributes"] == {"pads": "[1, 1, 1, 1]"}
    excerpt, sample = onnx.load(tmp_path / "repro/model.onnx"), np.load(tmp_path / "repro/sample.npz")
    onnx.checker.check_model(excerpt)
    assert [node.name for node in excerpt.graph.node] == ["conv2"]
    (got,) = onnxruntime.InferenceSession(excerpt.SerializeToString()).run(None, {"x2": sample["in:x2"]})
    np.testing.assert_allclose(got, sample["out:c2"], atol=1e-5)


def test_repro_leaves_a_folder_of_other_files_alone(tmp_path):
    paths = pair(tmp_path, deep_model(), deep_model())
    with pytest.raises(graphferry.Error, match="holds other files"):
        graphferry.verify(*paths, repro=tmp_path)


def test_a_fault_is_found_inside_a_saved_model_s_functions(tmp_path):
    from harness.tensorflow import tf

    source, target = FIXTURES / "keras_cnn/saved_model", tmp_path / "model.onnx"
    graphferry.convert(source, target, verify=False)
    model = onnx.load(target)
    plant_weight(model, 1)
    anonymise(model)
    onnx.save(model, target)
    report = graphferry.verify(source, target, repro=tmp_path / "repro")
    divergence = report.divergence
    assert (divergence.kind, report.source_runtime[:10]) == ("jump", "TensorFlow")
    assert "depthwise_conv2d" in divergence.node
    assert "DepthwiseConv2dNative" in str(divergence)
    excerpt = tf.compat.v1.GraphDef.FromString((tmp_path / "repro/model.pb").read_bytes())
    sample = dict(np.load(tmp_path / "repro/sample.npz"))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(excerpt, name="")
        got = session.run(divergence.tensor, {key[3:]: x for key, x in sample.items() if key[:3] == "in:"})
    np.testing.assert_allclose(got, sample[f"out:{divergence.tensor}"], atol=1e-5)
    assert sum("Conv" in node.op for node in excerpt.node) == 1


def test_a_tensor_in_another_layout_is_paired_by_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *_: None if name == "tensorflow" else True)
    source, target = FIXTURES / "keras_cnn/saved_model", tmp_path / "model.onnx"
    graphferry.convert(source, target, verify=False)
    model = onnx.load(target)
    plant_weight(model, 2)
    onnx.save(model, target)
    divergence = graphferry.verify(source, target).divergence
    assert "conv2d_1" in divergence.node
    assert all("conv2d_1" in node for node in divergence.merged)


def test_a_fault_within_the_tolerance_that_grows_later_is_a_jump(tmp_path):
    text = "(float[n, 50] x) => (float[n, 50] y) { [scale] s = Mul(x, k)  big = Mul(s, m)  y = Sin(big) }"
    source, target = (model_of(text, k=np.float32(k), m=np.float32(500)) for k in (1.5, 1.5003))
    divergence = graphferry.verify(*pair(tmp_path, source, target)).divergence
    assert (divergence.kind, divergence.node) == ("jump", "scale")


def test_accumulated_rounding_is_told_from_a_jump(tmp_path):
    def logistic_map(step):
        turns = " ".join(step.format(i=i, j=i + 1) for i in range(40))
        text = f"(float[n, 20] x) => (float[n, 20] x40) {{ x0 = Sigmoid(x) {turns} }}"
        return model_of(text, r=np.float32(3.9), one=np.float32(1))

    source = logistic_map("a{i} = Sub(one, x{i})  b{i} = Mul(a{i}, x{i})  x{j} = Mul(b{i}, r)")
    target = logistic_map("c{i} = Sub(one, x{i})  d{i} = Mul(r, x{i})  x{j} = Mul(c{i}, d{i})")
    report = graphferry.verify(*pair(tmp_path, source, target))
    assert report.verified
    assert "amplifies rounding" in str(report)
    report = graphferry.verify(*pair(tmp_path, source, target), rtol=1e-3)
    assert (report.verdict, report.divergence.kind) == ("differs", "rounding")


ARG_MAX = "(float[n, 4] x) => (int64[n, 1] y) {{ [pick] y = {} (x) }}"


def test_another_rule_for_equals_is_no_tie(tmp_path):
    source = saved(tmp_path / "a.onnx", ARG_MAX.format("ArgMax <axis = 1>"))
    target = saved(tmp_path / "b.onnx", ARG_MAX.format("ArgMax <axis = 1, select_last_index = 1>"))
    report = graphferry.verify(source, target, data={"x": [[1.0, 3, 3, 0], [5, 1, 2, 0]]})
    assert (report.verdict, report.divergence.kind) == ("differs", "jump")


def test_a_wrong_choice_is_no_tie(tmp_path):
    source = saved(tmp_path / "a.onnx", ARG_MAX.format("ArgMax <axis = 1>"))
    target = saved(tmp_path / "b.onnx", ARG_MAX.format("ArgMin <axis = 1>"))
    report = graphferry.verify(source, target)
    assert (report.verdict, report.divergence.kind, report.divergence.node) == ("differs", "jump", "pick")


@pytest.mark.parametrize(("factor", "verdict"), [(2, "verified"), (3, "differs")])
def test_a_near_tie_in_top_k_excuses_nothing_after_it(tmp_path, factor, verdict):
    text = """(float[2, 4] x) => (float[2, 2] y) {
        s = Mul(x, nudge)  v, i = TopK(s, k)  f = Cast <to = 1> (i)  y = Mul(f, factor) }"""
    weights = {"k": [2], "nudge": np.float32([1, 1, 1.0000002, 1]), "factor": np.float32(factor)}
    source = saved(tmp_path / "a.onnx", text, k=[2], nudge=np.float32([1, 1.0000002, 1, 1]), factor=np.float32(2))
    target = saved(tmp_path / "b.onnx", text, **weights)
    assert graphferry.verify(source, target, data={"x": [[1.0, 3, 3, 0], [5, 1, 2, 0]]}).verdict == verdict


@pytest.mark.parametrize(("offset", "verdict", "kind"), [(0, "verified", "quantisation"), (0.03, "differs", "jump")])
def test_one_step_of_quantisation_is_told_from_a_fault(tmp_path, offset, verdict, kind):
    text = (
        "(float[40] x) => (float[40] y) {{ {} q = QuantizeLinear(s, step, zero)  y = DequantizeLinear(q, step, zero) }}"
    )
    common = {"step": np.float32(0.125), "zero": np.int8(0)}
    source = saved(tmp_path / "a.onnx", text.format("s = Add(x, c)"), c=np.float32(0), **common)
    target = saved(tmp_path / "b.onnx", text.format("s = Add(x, c)"), c=np.float32(offset + 1e-6), **common)
    x = np.random.default_rng(0).uniform(-5, 5, 40)
    x[0] = 0.0625  # halfway between two steps
    report = graphferry.verify(source, target, data={"x": x})
    assert (report.verdict, report.divergence.kind) == (verdict, kind)


def test_a_fault_is_found_behind_a_swish_that_tensorflow_fuses(tmp_path):
    pytest.importorskip("tensorflow")
    text = "(float[n, 8] x) => (float[n, 8] y) { s = Sigmoid(x)  m = Mul(x, s)  [last] y = %s(m) }"
    graphferry.convert(saved(tmp_path / "b.onnx", text % "Cos"), tmp_path / "target", verify=False)
    report = graphferry.verify(saved(tmp_path / "a.onnx", text % "Sin"), tmp_path / "target")
    assert (report.verdict, report.divergence.node) == ("differs", "last")


def test_the_source_runtime_s_integer_kernels_are_no_fault_of_the_target(tmp_path):
    """ONNX Runtime fuses the source's layer, and rounds its bias. It cannot fuse the target's."""
    text = """(float[1, 4, 9, 9] x) => (float[1, 4, 9, 9] y) {{
        q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)  w = DequantizeLinear(levels, step, zero)
        {}  r = QuantizeLinear(c, step, zero)  y = DequantizeLinear(r, step, zero) }}"""
    rng = np.random.default_rng(0)
    weights = {"levels": rng.integers(124, 133, (4, 4, 1, 1), np.uint8), "bias": np.float32([0.007, 0.023, 0.1, 0.2])}
    weights |= {"step": np.float32(0.125), "zero": np.uint8(128)}
    source = saved(tmp_path / "a.onnx", text.format("c = Conv(d, w, bias)"), **weights)
    unfused = text.format("s = Conv(d, w, bias)  c = Max(s, s)")
    report = graphferry.verify(source, saved(tmp_path / "b.onnx", unfused, **weights))
    assert (report.verdict, report.divergence.kind) == ("verified", "quantisation")


def test_a_tie_excuses_no_other_output(tmp_path):
    text = "(float[n, 4] x) => (int64[n, 1] y, seq(float[n, 4]) s) {{ y = ArgMax <axis = 1{}> (x)  s = {} }}"
    source = saved(tmp_path / "a.onnx", text.format("", "SequenceConstruct(x)"))
    target = saved(tmp_path / "b.onnx", text.format(", select_last_index = 1", "SequenceConstruct(x, x)"))
    assert graphferry.verify(source, target, data={"x": [[1.0, 3, 3, 0]]}).verdict == "differs"
