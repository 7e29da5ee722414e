import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import graphferry
from graphferry import conversion
from harness.pairs import FIXTURES, cli, saved

CNN = FIXTURES / "keras_cnn/saved_model"
FROZEN = FIXTURES / "frozen_text_format/model.pbtxt"
ONNX = FIXTURES / "onnx_cnn/model.onnx"


def interface(path):
    session = onnxruntime.InferenceSession(path)
    return {info.name: info.shape for info in (*session.get_inputs(), *session.get_outputs())}


def test_a_saved_model_is_verified_against_tensorflow_with_its_interface_edited(tmp_path):
    edits = ["--shape", "image=batch,16,?,3", "--channels-first", "image", "--rename", "image=pixels,probabilities=p"]
    result = cli("convert", CNN, tmp_path / "m.onnx", *edits)
    assert result.exit_code == 0
    assert "max error" in result.stdout
    assert "verified: ONNX Runtime" in result.stdout
    assert "against TensorFlow" in result.stdout
    shapes = interface(tmp_path / "m.onnx")
    assert (shapes["pixels"][:3], shapes["p"]) == (["batch", 3, 16], ["batch", 5])


def test_no_verify_loads_no_runtime(tmp_path):
    script = f"""
import sys, graphferry.cli
assert not {{"numpy", "onnx", "rich"}} & set(sys.modules)
graphferry.cli.main(["convert", {str(CNN)!r}, {str(tmp_path / "m.onnx")!r}, "--no-verify"], standalone_mode=False)
assert not {{"tensorflow", "onnxruntime", "rich"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "verified" not in result.stdout
    assert result.stderr == ""
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)


@pytest.mark.parametrize("keep", [False, True])
def test_a_mismatch_exits_3_and_spares_the_old_target_unless_kept(tmp_path, monkeypatch, keep):
    text = "(float[n] x) => (float[n] y) { [curve] y = %s(x) }"
    wrong, write = graphferry.import_graph(saved(tmp_path / "wrong.onnx", text % "Cos")), conversion.write
    monkeypatch.setattr(conversion, "write", lambda _, *rest: write(wrong, *rest))
    target = tmp_path / "target.onnx"
    target.write_bytes(b"old")
    result = cli("convert", saved(tmp_path / "a.onnx", text % "Sin"), target, *["--keep"] * keep)
    assert result.exit_code == 3
    assert "first divergence: node 'curve' (Sin)" in result.stdout
    assert (target.read_bytes() == b"old") != keep
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("form", ["npz", "npy"])
def test_given_data_is_used_and_may_be_float64(tmp_path, form):
    image = np.random.default_rng(0).standard_normal((1, 3, 7, 7))
    np.savez(tmp_path / "x.npz", image=image)
    np.save(tmp_path / "x.npy", image)
    report = json.loads(cli("convert", ONNX, tmp_path / "m.onnx", "--data", tmp_path / f"x.{form}", "--json").stdout)
    assert (report["verdict"], report["samples"]) == ("verified", 1)


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--rename", "imag=x"], 1, "Did you mean 'image'?"),
        (["--outputs", "poled"], 1, "Did you mean 'pooled'?"),
        (["--shape", "image=1x3x8x8"], 2, "is no dim"),
        (["--shape", "image=1,3,8"], 1, "image"),
        (["--data", "missing.npz"], 1, "missing.npz: cannot be read"),
        (["--opset", "5"], 1, "opset"),
        (["third"], 2, "one SOURCE and one TARGET"),
    ],
)
def test_a_wrong_flag_is_explained(tmp_path, flags, code, message):
    result = cli("convert", ONNX, tmp_path / "m.onnx", *flags)
    assert (result.exit_code, list(tmp_path.iterdir())) == (code, [])
    assert message in result.stderr


def test_tf2onnx_s_flags_work(tmp_path):
    flags = "--inputs x:0[7,4] --outputs hidden:0 --rename-inputs a --rename-outputs b --opset 15 --large_model"
    result = cli("convert", "--graphdef", FROZEN, "--output", tmp_path / "m.onnx", *flags.split(), "--no-verify")
    assert result.exit_code == 0
    assert interface(tmp_path / "m.onnx") == {"a": [7, 4], "b": [7, 3]}
    assert onnx.load(tmp_path / "m.onnx").opset_import[0].version == 15
    flags = "--tag serve --signature_def serving_default --inputs-as-nchw image --no-verify"
    assert cli("convert", "--saved-model", CNN, "--output", tmp_path / "m.onnx", *flags.split()).exit_code == 0
    assert interface(tmp_path / "m.onnx")["image"][1] == 3


def test_all_signatures_in_one_run(tmp_path):
    source = FIXTURES / "tf2_two_signatures/saved_model"
    assert cli("convert", source, tmp_path / "m.onnx", "--all-signatures", "--no-verify").exit_code == 0
    assert list(interface(tmp_path / "m_affinity.onnx")) == ["user", "affinity"]
    assert list(interface(tmp_path / "m_serving_default.onnx"))[:2] == ["user", "boost"]


def test_run_saves_the_outputs(tmp_path):
    sample = FIXTURES / "onnx_cnn/golden/sample_0.npz"
    assert cli("run", ONNX, "--data", sample, "--output", tmp_path / "out.npz").exit_code == 0
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["logits"], np.load(sample)["out:logits"], rtol=1e-4)
