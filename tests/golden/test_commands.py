import json
import shutil

import numpy as np
import pytest

import graphferry
from graphferry.testing import assert_golden
from graphferry.verification.golden.record import read_record
from harness.pairs import FIXTURES, cli, hide_tensorflow, saved

DENSE = "(float[n, 3] x) => (float[n, 2] y) { h = MatMul(x, w) \n y = Tanh(h) }"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_record_moves_with_its_model_and_notices_a_change(tmp_path):
    (tmp_path / "a").mkdir()
    assert cli("golden", "record", saved(tmp_path / "a/m.onnx", DENSE, w=(3, 2)), tmp_path / "a/r").exit_code == 0
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert "verified: ONNX Runtime" in cli("golden", "check", moved / "r").stdout
    saved(moved / "m.onnx", DENSE, w=np.ones((3, 2), np.float32))
    result = cli("golden", "check", moved / "r", "--json")
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (3, "differs")
    with pytest.raises(AssertionError, match="values differ"):
        assert_golden(moved / "r")
    (moved / "m.onnx").unlink()
    assert "'../m.onnx' from here, is missing" in cli("golden", "check", moved / "r").stderr


def test_a_cut_on_given_data_replaces_an_earlier_record(tmp_path):
    model, folder = saved(tmp_path / "m.onnx", DENSE, w=(3, 2)), tmp_path / "r"
    shutil.copytree(FIXTURES / "onnx_cnn/golden", folder)
    np.save(tmp_path / "h.npy", np.float32([[0.5, -1]]))
    assert cli("golden", "record", model, folder, "--inputs", "h", "--data", tmp_path / "h.npy").exit_code == 0
    assert sorted(contents(folder)) == ["golden.json", "sample_0.npz"]
    np.testing.assert_allclose(read_record(folder).trials[0].expected["y"], np.tanh([[0.5, -1]]), rtol=1e-6)
    assert assert_golden(folder).verified


def test_without_tensorflow_a_source_and_its_conversions_are_checked_but_not_recorded(tmp_path, monkeypatch):
    hide_tensorflow(monkeypatch)
    source, record = FIXTURES / "keras_cnn/saved_model", FIXTURES / "keras_cnn/golden"
    assert assert_golden(record).verdict == "consistent"
    edits = {"channels_first": ["image"], "rename": {"image": "pixels"}}
    graphferry.convert(source, tmp_path / "m.onnx", verify=False, **edits)
    assert assert_golden(record, tmp_path / "m.onnx", **edits).verified
    assert "Did you mean 'image'" in cli("golden", "check", record, "--channels-first", "imag").stderr
    result = cli("golden", "record", source, tmp_path / "r")
    assert (result.exit_code, "TensorFlow is not installed" in result.stderr) == (1, True)
    assert not (tmp_path / "r").exists()


def test_the_signature_is_applied_to_the_source_and_not_to_its_conversion(tmp_path, monkeypatch):
    source, folder = FIXTURES / "tf2_two_signatures/saved_model", tmp_path / "r"
    assert "recorded: TensorFlow" in cli("golden", "record", source, folder, "--signature", "affinity").stdout
    hide_tensorflow(monkeypatch)
    graphferry.convert(source, tmp_path / "copy", signature="affinity", verify=False)
    for model in (None, source, tmp_path / "copy"):
        assert [output.name for output in assert_golden(folder, model).outputs] == ["affinity"]


def test_recording_leaves_other_files_and_an_earlier_record_alone(tmp_path):
    model = saved(tmp_path / "m.onnx", DENSE, w=(3, 2))
    for name in ("other", "mixed", "earlier"):
        shutil.copytree(FIXTURES / "onnx_cnn/golden", tmp_path / name)
    (tmp_path / "other/golden.json").unlink()
    (tmp_path / "mixed/notes.txt").write_text("mine")
    wrong_data = ["--data", FIXTURES / "keras_cnn/golden"]
    for name, flags, message in [
        ("other", [], "is no golden record"),
        ("mixed", [], "'notes.txt'"),
        ("earlier", wrong_data, "there is no input 'image'"),
    ]:
        before = contents(tmp_path / name)
        result = cli("golden", "record", model, tmp_path / name, *flags)
        assert (result.exit_code, message in result.stderr, contents(tmp_path / name)) == (1, True, before)
    assert len(list(tmp_path.iterdir())) == 4
