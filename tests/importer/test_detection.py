"""Files that are no models, and models in unusual places."""

import gzip
import io
import os
import pickle
import re
import shutil
import zipfile

import numpy as np
import onnx
import pytest

import graphferry
from graphferry.detection import detect
from harness.graph_text import FLOAT, graph_def, node, placeholder
from harness.refusals import refusal
from harness.saved_models import v1

TEXT = placeholder("é x") + node("y", "Neg", "é x", T=FLOAT)
BINARY = graph_def(TEXT).SerializeToString()


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "content")
    return buffer.getvalue()


NOT_MODELS = {
    "is empty": b"",
    "truncated": BINARY[:-7],
    "truncated or no valid GraphDef": TEXT[:-9].encode(),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "HTML page": b"\n\n<!DOCTYPE html>\n<html><body>Sign in</body></html>",
    "error page": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "compressed with gzip": gzip.compress(BINARY),
    "archive is truncated": zipped("model.pb")[:40],
    "PyTorch checkpoint": zipped("model/data.pkl", "model/version"),
    "pickle": pickle.dumps({"weights": [1]}),
    "safetensors": (8).to_bytes(8, "little") + b'{"a":{}}',
    "damaged or cut short": b"\x1c\0\0\0TFL3" + bytes(40),
    "Caffe": b'name: "LeNet"\nlayer {\n  type: "Input"\n}',
    "UTF-16": TEXT.encode("utf-16"),
    "TensorBoard": bytes(12) + b"\x09" + bytes(8) + b"\x1a\x0dbrain.Event:2",
    "GGUF": b"GGUF\3\0\0\0",
    "NumPy archive": zipped("x.npy"),
    "not a model": bytes(5000),
    "graphferry reads ONNX": b"Some notes on the model.\n",
}


@pytest.mark.parametrize("cause", NOT_MODELS)
def test_what_is_not_a_model_is_named(cause, tmp_path):
    (tmp_path / "model.pb").write_bytes(NOT_MODELS[cause])
    assert re.search(f"(?s)model.pb: .*{cause}", refusal(tmp_path / "model.pb"))


def test_paths_without_a_model(tmp_path):
    (tmp_path / "net.onnx").touch()
    (tmp_path / "._net.onnx").touch()
    (tmp_path / "weights.index").touch()
    (tmp_path / "keras_metadata.pb").touch()
    os.mkfifo(tmp_path / "pipe")
    causes = {
        "keras_metadata.pb": "Give the model's folder",
        "gone": "no such file",
        "pipe": "not a regular file",
        "": "in it: keras_metadata.pb, net.onnx",
        "weights": "no graph",
        "a\0": "no such",
    }
    for name, cause in causes.items():
        with pytest.raises(graphferry.Error, match=cause):
            graphferry.import_graph(tmp_path / name)
    with pytest.raises(graphferry.Error, match="dict is not a model"):
        graphferry.import_graph({})


@pytest.mark.parametrize(
    "content", [BINARY, ("\ufeff# a comment\n\n" + TEXT + "# é").replace("\n", "\r\n").encode()], ids=["binary", "text"]
)
def test_a_graph_def_under_any_name(content, tmp_path):
    (path := tmp_path / "mon modèle.ONNX").write_bytes(content)
    path.chmod(0o444)
    assert graphferry.run(graphferry.import_graph(str(path)), {"é x:0": np.float32([1, 2])})["y:0"].tolist() == [-1, -2]


def test_onnx_under_any_name(tmp_path):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 18]> g (float x) => (float y) { y = Neg(x) }')
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    assert detect(tmp_path / "saved_model.pb").format.name == detect(model).format.name == "ONNX"


def test_the_newest_version_folder_and_the_file_itself(everything, tmp_path):
    for version in ("9", "10"):
        shutil.copytree(everything, tmp_path / version)
    (tmp_path / "11").mkdir()
    (tmp_path / "10" / "saved_model.pb").rename(newest := tmp_path / "10" / "Saved_Model.PB")
    assert graphferry.import_graph(tmp_path).source == graphferry.import_graph(newest).source == str(newest)


def test_links_as_in_the_hugging_face_cache(everything, tmp_path):
    (tmp_path / "blobs").mkdir()
    for index, file in enumerate(path for path in everything.rglob("*") if path.is_file()):
        link = tmp_path / "snapshots" / "abc" / file.relative_to(everything)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(shutil.copy(file, tmp_path / "blobs" / str(index)))
    graph = graphferry.import_graph(tmp_path / "snapshots" / "abc" / "saved_model.pb")
    assert graphferry.run(graph, {"x": np.ones((1, 3), "float32"), "word": np.array("one", object)})["id"] == 1


def test_a_v1_checkpoint_is_named_and_its_remedy_works(tmp_path):
    with v1.Graph().as_default(), v1.Session() as session:
        v1.multiply(v1.placeholder("float32", [], "x"), v1.Variable(3.0, use_resource=False), "y")
        session.run(v1.global_variables_initializer())
        old = v1.train.Saver(write_version=1).save(session, str(tmp_path / "old"))
    for source in (old, f"{old}.meta"):
        assert "old: this is a V1 checkpoint" in refusal(source)
    with v1.Graph().as_default(), v1.Session() as session:
        v1.train.import_meta_graph(f"{old}.meta").restore(session, old)
        new = v1.train.Saver().save(session, str(tmp_path / "new"))
    assert graphferry.run(graphferry.import_graph(new), {"x:0": np.float32(2)})["y:0"] == 6


@pytest.mark.parametrize("name", ["resnet_v1.5", "mobilenet_1.0_224", "model.final/"])
def test_a_saved_model_may_have_a_dot_in_its_name(name, tmp_path):
    for _ in range(2):  # the second replaces the first
        graphferry.convert(graph_def(TEXT), f"{tmp_path}/{name}", verify=False)
    assert detect(tmp_path / name).format.name == "SavedModel"
