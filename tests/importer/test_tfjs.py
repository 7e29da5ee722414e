"""TensorFlow.js models. scripts/make_tfjs_fixtures.js wrote those in tfjs/, with TensorFlow.js's results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphferry
from graphferry.executor import node
from graphferry.formats.options import Reading
from graphferry.inspection import inspect_model
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.model_search import find_models
from harness.saved_models import assert_same

MODELS = Path(__file__).with_name("tfjs")


def expected(name):
    sides = json.loads((MODELS / name / "expected.txt").read_bytes())
    return [{key: np.array(x, dtype.replace("string", "O")) for key, (dtype, x) in side.items()} for side in sides]


def edited(tmp_path, name, edit):
    path = Path(shutil.copytree(MODELS / name, tmp_path / name), "model.json")
    content = json.loads(path.read_bytes())
    edit(content)
    path.write_text(json.dumps(content))
    return path


@pytest.mark.parametrize("name", ["graph", "text", "vision"])
def test_names_and_results_are_those_of_tensorflow_js(name):
    feeds, results = expected(name)
    graph = graphferry.import_graph(MODELS / name)
    assert_same(graphferry.run(graph, feeds), results)
    assert sum("TensorFlow.js ignores" in note for note in graph.notes) == 2 * (name == "vision")


def test_without_a_signature_nodes_go_by_their_names(tmp_path):
    def edit(content):
        del content["signature"], content["modelInitializer"]
        nodes = content["modelTopology"]["node"]
        nodes[:] = [x for x in nodes if x["name"] not in ("table", "words", "score")]

    graph = graphferry.import_graph(edited(tmp_path, "graph", edit))
    assert [x.name for x in graph.inputs] == ["x", "ids"]
    assert {x.name for x in graph.outputs} == {"best", "rest", "quotient"}


def test_without_node_tensorflow_verifies_and_the_report_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(node, "find_package", lambda name: None)
    report = graphferry.convert(MODELS / "graph", tmp_path / "model.onnx")
    assert report.verified
    assert report.source_runtime.startswith("TensorFlow 2")
    assert any("npm install @tensorflow/tfjs" in note for note in report.notes)


@pytest.mark.skipif(not node.find_package("@tensorflow/tfjs"), reason="needs Node and TensorFlow.js")
@pytest.mark.parametrize(("name", "outputs"), [("graph", None), ("graph", ["depthwise"]), ("text", None)])
def test_tensorflow_js_verifies(name, outputs, tmp_path):
    report = graphferry.convert(MODELS / name / "model.json", tmp_path / "model.onnx", outputs=outputs)
    assert report.verified
    assert report.source_runtime.startswith("TensorFlow.js")


def test_batch_and_inspect_know_them():
    assert [path.parent.name for path in find_models(MODELS)] == ["graph", "text", "vision"]
    facts = inspect_model(MODELS / "graph", Reading())
    assert (facts["format"], facts["inputs"]["the_ids"]) == ("TensorFlow.js", "int32[3]")
    assert facts["bytes"] == sum(x.stat().st_size for x in (MODELS / "graph").iterdir() if x.suffix != ".txt")


def shard(name):
    return lambda content: content["weightsManifest"][0]["paths"].__setitem__(0, name)


def first_weight(**changes):
    return lambda content: content["weightsManifest"][0]["weights"][0].update(changes)


def first_node(**changes):
    return lambda content: content["modelTopology"]["node"][0].update(changes)


def last_layer(**changes):
    return lambda content: content["modelTopology"]["config"]["layers"][-1].update(changes)


@pytest.mark.parametrize(
    ("name", "edit", "error", "message"),
    [
        ("graph", shard("../outside.bin"), InvalidModel, "points outside the model's folder"),
        ("graph", shard(str(MODELS / "graph/shard1.bin")), InvalidModel, "points outside the model's folder"),
        ("graph", shard("absent.bin"), InvalidModel, "'absent.bin' is missing"),
        ("graph", shard("shard2.bin"), InvalidModel, "names a shard twice"),
        ("graph", first_weight(shape=[2**40, 2**40]), InvalidModel, "end inside the weight 'w'"),
        ("graph", first_weight(shape=[2**60], dtype="string"), InvalidModel, "end inside the weight 'w'"),
        ("graph", first_weight(shape=[-1]), InvalidModel, "has the shape"),
        ("graph", first_weight(dtype="O"), InvalidModel, "has the dtype"),
        ("graph", first_weight(name="other"), InvalidModel, "manifest has no 'w'"),
        ("graph", first_node(attr=3), InvalidModel, "no valid TensorFlow.js model"),
        ("graph", lambda content: content.update(modelTopology=None), InvalidModel, "no graph and no layers"),
        ("text", last_layer(class_name="Lambda"), Unsupported, "is a Lambda, which is no part of TensorFlow.js"),
        ("text", last_layer(config={}), InvalidModel, "its layers cannot be built"),
        ("text", first_weight(shape=[3, 5]), InvalidModel, r"has the shape \(3, 5\), not \(5, 3\)"),
    ],
)
def test_bad_models(name, edit, error, message, tmp_path):
    (tmp_path / "outside.bin").write_bytes(bytes(999))
    with pytest.raises(error, match=f"model.json.*{message}"):
        graphferry.import_graph(edited(tmp_path, name, edit))


@pytest.mark.parametrize("text", ['{"modelTopology": {"node": [', '{"modelTopology": ' + "[" * 100_000])
def test_bad_json(text, tmp_path):
    (tmp_path / "model.json").write_text(text)
    with pytest.raises(InvalidModel, match=r"no valid TensorFlow\.js model"):
        graphferry.import_graph(tmp_path)
