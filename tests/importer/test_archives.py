"""Models as hubs hand them out, and archives that are bad."""

import gc
import io
import re
import shutil
import tarfile
import tempfile
import zipfile

import numpy as np
import onnx
import pytest

import graphferry
from graphferry.batch.planning import plan
from graphferry.formats import archives
from harness.refusals import refusal
from harness.saved_models import assert_same
from harness.tensorflow import tf

NEG = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Neg(x) }')
FEEDS = {"x": np.ones((1, 3), "float32"), "word": np.array("one", object)}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def tarred(path, *members):
    """Each member is a name with its content, or a TarInfo's fields."""
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            for field, value in (content if isinstance(content, dict) else {"size": len(content)}).items():
                setattr(member, field, value)
            archive.addfile(member, None if isinstance(content, dict) else io.BytesIO(content))
    return path


def zipped(path, *members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(("kind", "inner"), [("gztar", "."), ("zip", "hub/model"), ("xztar", "model/12")])
def test_a_saved_model(everything, kind, inner, tmp_path, scratch):
    shutil.copytree(everything, tmp_path / "tree" / inner)
    (tmp_path / "tree" / "._model.onnx").write_bytes(b"\0\5\x16\7")
    graph = graphferry.import_graph(archive := shutil.make_archive(tmp_path / "model", kind, tmp_path / "tree"))
    assert (graph.source, list(scratch.iterdir())) == (archive, [])
    assert graph.notes == ["Version 12 was read, the highest in the folder."] * inner.endswith("12")
    loaded = tf.saved_model.load(str(everything))
    assert_same(graphferry.run(graph, FEEDS), loaded.signatures["serving_default"](x=FEEDS["x"], word="one"))


def test_an_onnx_zoo_archive_is_verified_and_never_overwritten(tmp_path):
    members = [("net\\model.onnx", NEG.SerializeToString()), ("net\\test_data_set_0\\input_0.pb", b"\x08\x02")]
    archive = zipped(tmp_path / "net.onnx", *members)
    assert graphferry.convert(archive, tmp_path / "out.onnx").verdict == "verified"
    with pytest.raises(graphferry.Error, match="the target is the source"):
        graphferry.convert(archive, archive, verify=False)


def test_one_of_several_models_is_named_by_its_path(tmp_path):
    link = {"type": tarfile.SYMTYPE, "linkname": "../a.onnx"}
    archive = tarred(tmp_path / "two.tgz", ("new/b.onnx", link), ("a.onnx", NEG.SerializeToString()))
    offered = re.search("holds 2 models\nGive one of them: (.*)\\.", refusal(archive))[1].split(", ")
    assert offered == [f"{archive}/a.onnx", f"{archive}/new/b.onnx"]
    assert graphferry.run(graphferry.import_graph(offered[1]), {"x": np.float32([1, 2])})["y"].tolist() == [-1, -2]


def test_an_error_names_the_archive(tmp_path):
    archive = tarred(tmp_path / "cut.tgz", ("a/model.onnx", NEG.SerializeToString()))
    assert refusal(archive, "--outputs", "z").startswith(f"error: {archive}/a/model.onnx: ")


BAD = {
    "points outside": [(tarred, ("../escaped.onnx", b"x")), (zipped, ("a\\..\\..\\escaped.onnx", b"x"))],
    "links outside": [
        (tarred, ("up", {"type": tarfile.SYMTYPE, "linkname": ".."}), ("up/escaped.onnx", b"x")),
        (tarred, ("model.onnx", {"type": tarfile.LNKTYPE, "linkname": "../kept"})),
    ],
    "no plain file": [(tarred, ("model.onnx", {"type": tarfile.FIFOTYPE}))],
    "100 times its size": [(make, ("model.onnx", bytes(2 << 20))) for make in (tarred, zipped)],
    "more than 5 entries": [(make, *((f"{i}.onnx", b"x") for i in range(6))) for make in (tarred, zipped)],
    "no model in this archive": [(zipped, ("README", b"x"), ("labels.txt", b"x"))],
}


@pytest.mark.parametrize(
    ("cause", "recipe"), [(cause, x) for cause in BAD for x in BAD[cause]], ids=lambda x: str(x)[:20]
)
def test_a_bad_archive_leaves_nothing(cause, recipe, tmp_path, scratch, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 1 << 20)
    monkeypatch.setattr(archives, "MOST_MEMBERS", 5)
    (scratch / "kept").touch()
    assert re.match(f"error: {tmp_path}/bad: .*{cause}", refusal(recipe[0](tmp_path / "bad", *recipe[1:])))
    gc.collect()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["bad", "kept", "temporary"]


@pytest.mark.parametrize("make", [tarred, zipped])
def test_damage(make, tmp_path):
    content = make(path := tmp_path / "model", ("model.onnx", np.random.default_rng(0).bytes(50_000))).read_bytes()
    for damaged in (content[:200], content[:-30], content[:9000] + b"flip" + content[9004:]):
        path.write_bytes(damaged)
        assert "the archive is truncated or damaged" in refusal(path)


def test_an_archive_in_an_archive(tmp_path):
    inner = tarred(tmp_path / "inner.tgz", ("model.onnx", NEG.SerializeToString())).read_bytes()
    assert "inside another" in refusal(zipped(tmp_path / "outer.zip", ("inner.tgz", inner)))


def test_batch_takes_archives_of_models_and_no_others(everything, tmp_path):
    (models := tmp_path / "models").mkdir()
    shutil.make_archive(models / "hub", "gztar", everything)
    zipped(models / "net.zip", ("model.onnx", NEG.SerializeToString()))
    zipped(models / "images.zip", ("cat.jpg", b"x"))
    for name in ("old.hdf5", "._old.hdf5", "history.json"):
        (models / name).write_text("{}")
    (models / "cut.tgz").write_bytes((models / "hub.tar.gz").read_bytes()[:100])
    found = {str(job.model): str(job.target) for job in plan(models, tmp_path / "out", None, {}, 9)}
    assert found == {"cut.tgz": "cut.onnx", "hub.tar.gz": "hub.onnx", "net.zip": "net", "old.hdf5": "old.onnx"}
