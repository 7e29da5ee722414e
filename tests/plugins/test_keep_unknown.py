import numpy as np
import onnx
import onnxruntime
import pytest

import graphferry
from graphferry.mappings.from_tf.registry import MAPPERS
from harness.graph_text import FLOAT, dims, function, graph_def, library, node, placeholder
from harness.onnx_models import parse
from harness.pairs import cli


def written(source, tmp_path):
    report = graphferry.convert(source, tmp_path / "m.onnx", keep_unknown="com.mine")
    assert (report.verdict, report.verified) == ("unchecked", False)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    return onnx.load(tmp_path / "m.onnx")


def custom_nodes(graph):
    return [x for x in graph.node if x.domain]


def attributes(proto):
    return {x.name: onnx.helper.get_attribute_value(x) for x in proto.attribute}


def test_a_tensorflow_op_without_a_definition(tmp_path):
    attrs = {"T": FLOAT, "mode": 's: "a"', "on": "b: true", "steps": "list { i: 1 i: 2 }", "none": "list {}"}
    text = placeholder("x") + node("two", "Twin", "x", **attrs) + node("y", "Neg", "two:1", T=FLOAT)
    (tmp_path / "m.pbtxt").write_text(text)
    result = cli("convert", tmp_path / "m.pbtxt", tmp_path / "m.onnx", "--keep-unknown", "com.mine")
    assert result.exit_code == 0
    assert "verified" not in result.stdout
    assert all(text in result.stdout for text in ("unchecked", "com.mine.Twin", "dtype of the first input"))
    twin, negation = onnx.load(tmp_path / "m.onnx").graph.node
    assert (twin.domain, twin.op_type, negation.input[0]) == ("com.mine", "Twin", twin.output[1])
    assert attributes(twin) == {"T": onnx.TensorProto.FLOAT, "mode": b"a", "on": 1, "steps": [1, 2], "none": []}


def test_a_tensorflow_op_has_the_types_that_its_definition_and_the_file_give(tmp_path):
    del MAPPERS.entries["Fingerprint"]
    shapes = f"list {{ shape {{ {dims([2, 8])} }} }}"
    method = node("m", "Const", dtype="type: DT_STRING", value='tensor { dtype: DT_STRING string_val: "farmhash64" }')
    source = graph_def(placeholder("x"), method, node("y", "Fingerprint", "x", "m", T=FLOAT, _output_shapes=shapes))
    graph = written(source, tmp_path).graph
    assert onnx.helper.printable_type(graph.output[0].type) == "UINT8, 2x8"
    assert attributes(custom_nodes(graph)[0]) == {}


def test_a_tensorflow_op_in_a_function(tmp_path):
    body = function("f", node("n", "Twin", "a", field="node_def"), result="n:out:1")
    (twin,) = custom_nodes(written(graph_def(placeholder("x"), node("y", "f", "x"), library(body)), tmp_path).graph)
    assert len(twin.output) == 2


def test_an_onnx_op_keeps_its_domain_and_runs_where_that_is_known(tmp_path):
    source = parse("""g(float[2, 2] x) => (float[2, 2] y) <float[2, 2] inverse> {
        inverse = com.microsoft.Inverse(x)  y = Neg(inverse) }""")
    assert [x.domain for x in custom_nodes(written(source, tmp_path).graph)] == ["com.microsoft"]
    x = np.array([[2, 1], [1, 3]], "f")
    (y,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x})
    np.testing.assert_allclose(y, -np.linalg.inv(x), 1e-6)


def test_onnx_ops_are_neither_merged_nor_folded_and_keep_their_attributes(tmp_path):
    source = parse("""g(bool c) => (float[1] y) <float[1] k = {2.0}> {
        a = Noise<table = float[2] {1.0, 2.0}, names = ["p", "q"]>(k, "", k)
        y = If(c) <then_branch = t() => (float[1] z) { p = local.Noise(a)  q = local.Noise(a)  z = Sub(p, q) },
                   else_branch = e() => (float[1] w) { w = Neg(a) }> }""")
    source.graph.node[0].attribute.add(name="empty", type=onnx.AttributeProto.FLOATS)
    first, branch = written(source, tmp_path).graph.node
    assert (first.domain, first.input[1]) == ("com.mine", "")
    assert {x.name: x.type for x in first.attribute} == {x.name: x.type for x in source.graph.node[0].attribute}
    assert onnx.numpy_helper.to_array(attributes(first)["table"]).tolist() == [1, 2]
    assert len(custom_nodes(attributes(branch)["then_branch"])) == 2


def test_a_model_without_unknown_ops_is_still_verified(tmp_path):
    source = parse("g(float[2] x) => (float[2] y) { y = Neg(x) }")
    assert graphferry.convert(source, tmp_path / "m.onnx", keep_unknown="com.mine").verified


def test_what_cannot_be_done_is_refused(tmp_path):
    source = parse("g(float[2] x) => (float[2] y) { y = local.Noise(x) }")
    with pytest.raises(graphferry.Error, match="Noise is unknown"):
        graphferry.run(graphferry.import_graph(source, keep_unknown="com.mine"), {"x": [1, 2]})
    with pytest.raises(graphferry.Error, match="only an ONNX target"):
        graphferry.convert(source, tmp_path / "m.pb", keep_unknown="com.mine")
    for domain in ("", "ai.onnx", "a b"):
        with pytest.raises(graphferry.Error, match="cannot be the domain"):
            graphferry.import_graph(source, keep_unknown=domain)
    calling = graph_def(placeholder("x"), node("y", "Invoke", "x", f='func { name: "f" }'))
    with pytest.raises(graphferry.Error, match="cannot be kept"):
        graphferry.import_graph(calling, keep_unknown="com.mine")
