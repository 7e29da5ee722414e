import json
import subprocess
import sys

import onnx
import pytest

from graphferry.formats.files import OpenFile
from harness.pairs import FIXTURES, cli, saved


def inspected(*arguments):
    result = cli("inspect", *arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def blockers(facts, target):
    return {(x["stage"], x["op"], *x["nodes"]) for x in facts["targets"][target]["blockers"]}


def graph_def(path, *nodes):
    """Each node is its name, op, inputs and attributes in protobuf's text form."""
    lines = []
    for name, op, inputs, attrs in nodes:
        fields = [f'input: "{x}"' for x in inputs] + [
            f'attr {{ key: "{x}" value {{ {y} }} }}' for x, y in attrs.items()
        ]
        lines.append(f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}')
    path.write_text("\n".join(lines))
    return path


def test_a_saved_model_is_described_in_its_own_terms():
    folder = FIXTURES / "tf2_two_signatures/saved_model"
    facts = inspected(folder)
    assert (facts["format"], facts["signature"], facts["parameters"]) == ("SavedModel", "serving_default", 40)
    assert facts["producer"].startswith("TensorFlow 2.")
    assert facts["bytes"] == sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    assert facts["signatures"][1] == {
        "name": "affinity",
        "tag": "serve",
        "inputs": {"user": "float32[?, 4]"},
        "outputs": {"affinity": "float32[?, 10]"},
    }
    assert (facts["ops"]["TopKV2"], facts["ops"]["MatMul"], "RestoreV2" in facts["ops"]) == (1, 1, False)
    assert facts["targets"] == {
        x: {"blockers": [], "complete": True} for x in ("ONNX", "SavedModel", "GraphDef", "TFLite")
    }
    assert "TopKV2" not in inspected(folder, "--signature", "affinity")["ops"]


def test_no_runtime_is_imported():
    script = f"""
import sys, graphferry.cli
graphferry.cli.main(["inspect", {str(FIXTURES / "tf1_saved_model/saved_model")!r}], standalone_mode=False)
assert not {{"tensorflow", "onnxruntime"}} & set(sys.modules)"""
    assert (
        "prediction" in subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.decode()
    )


def test_weights_are_counted_but_not_read(tmp_path, monkeypatch):
    path = saved(tmp_path / "m.onnx", "(float[n, 600] x) => (float[n, 500] y) { y = MatMul(x, w) }", w=(600, 500))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights")
    monkeypatch.setattr(OpenFile, "read_array", lambda *_: pytest.fail("a weight was read"))
    monkeypatch.setattr("graphferry.exporter.tf.graph_def.LARGEST_MESSAGE", 10**6)
    facts = inspected(path)
    assert (facts["parameters"], facts["bytes"]) == (300_000, 1_200_000 + path.stat().st_size)
    assert [len(x["blockers"]) for x in facts["targets"].values()] == [0, 0, 1, 0]
    assert "2 GB" in facts["targets"]["GraphDef"]["blockers"][0]["reason"]


def test_blockers_behind_other_blockers_are_found(tmp_path):
    text = {"dtype": "type: DT_STRING", "shape": "shape {}"}
    path = graph_def(
        tmp_path / "m.pbtxt",
        ("path", "Placeholder", [], text),
        ("first", "ReadFile", ["path"], {}),
        ("second", "ReadFile", ["first"], {}),
        ("decoded", "DecodeBase64", ["second"], {}),
        ("found", "MatchingFiles", ["decoded"], {}),
    )
    facts = inspected(path)
    unread = {("read", "ReadFile", "first", "second"), ("read", "MatchingFiles", "found")}
    assert blockers(facts, "ONNX") == unread | {("write", "DecodeBase64", "decoded")}
    assert blockers(facts, "SavedModel") >= unread
    assert (facts["inputs"], facts["outputs"]) == ({"path:0": "string[...]"}, {"found:0": "string[...]"})
    assert facts["targets"]["ONNX"]["complete"]
    assert "ReadFile (2 nodes, such as 'first'): the op is not supported" in cli("inspect", path).stdout


def test_refusals_that_come_one_at_a_time_are_all_found(tmp_path):
    text = """(float[2, 4] x) => (float[2, 4] y) {
        a = Cast <to = 8> (x) \n y = Cast <to = 1> (a) }"""
    facts = inspected(saved(tmp_path / "m.onnx", text))
    assert (blockers(facts, "TFLite"), blockers(facts, "ONNX")) == ({("write", "Cast", "a", "y")}, set())
    assert facts["targets"]["TFLite"]["complete"]


def test_custom_ops_are_listed_and_their_names_stay_text(tmp_path):
    path = saved(tmp_path / "m.onnx", "(float[2] x) => (float[2] y) { a = acme.A(x) \n b = Relu(a) \n y = acme.B(b) }")
    model = onnx.load(path)
    model.opset_import.add(domain="acme", version=1)
    model.producer_name = model.graph.node[0].name = "\x1b[2J"
    onnx.save(model, path)
    facts = inspected(path)
    assert facts["ops"] == {"Relu": 1, "acme.A": 1, "acme.B": 1}
    assert blockers(facts, "TFLite") == {("read", "acme.A", "\x1b[2J"), ("read", "acme.B", "y")}
    assert (facts["outputs"], facts["targets"]["ONNX"]["complete"]) == ({"y": "float32[2]"}, False)
    assert "\x1b" not in cli("inspect", path).stdout


def test_each_output_that_tensorflow_cannot_give_is_a_blocker(tmp_path):
    text = (
        "(float[2] x) => (seq(float[2]) a, seq(float[2]) b) { a = SequenceConstruct(x) \n b = SequenceConstruct(x, x) }"
    )
    targets = inspected(saved(tmp_path / "m.onnx", text))["targets"]
    assert targets["ONNX"]["blockers"] == []
    assert [x["reason"].split()[2] for x in targets["SavedModel"]["blockers"]] == ["'a'", "'b'"]


def test_a_damaged_model_is_an_error(tmp_path):
    (tmp_path / "m.onnx").write_bytes((FIXTURES / "onnx_cnn/model.onnx").read_bytes()[:300])
    result = cli("inspect", tmp_path / "m.onnx")
    assert (result.exit_code, "truncated" in result.stderr) == (1, True)
