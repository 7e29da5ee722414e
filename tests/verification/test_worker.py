"""The process that a runtime lives in, and the interpreter that it runs in."""

import ast
import io
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import graphferry
from graphferry.executor.worker import wire
from graphferry.verification.running.onnx_probe import onnx_loader
from graphferry.verification.running.process import RuntimeLost, RuntimeProcess
from harness.pairs import FIXTURES, saved

ROOT = Path(__file__).parents[2]
PORTABLE = [
    *(ROOT / "executor/worker").glob("*.py"),
    *map(ROOT.joinpath, ("executor/devices.py", "executor/lite_session.py", "formats/lite/names.py", "ir/errors.py")),
]


@pytest.mark.parametrize("path", PORTABLE, ids=lambda path: path.stem)
def test_the_worker_needs_only_python_3_9_numpy_and_a_framework(path):
    own = {".".join(["graphferry", *x.relative_to(ROOT).with_suffix("").parts]) for x in PORTABLE}
    tree = ast.parse(path.read_text(), feature_version=(3, 9))
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None) or node.names[0].name
            is_own = module in own or all(f"{module}.{alias.name}" in own for alias in node.names)
            assert is_own or module.partition(".")[0] in {*sys.stdlib_module_names, "numpy"}


def test_values_survive_the_pipe():
    arrays = [
        np.float32([[1, np.nan], [-0.0, 4]]).T,
        np.array(True),
        np.zeros((0, 3), np.int64),
        np.array([1.5, -2], ml_dtypes.bfloat16),
        np.array([-8, 7], ml_dtypes.int4),
        np.array([["é\n", "\udcff\0"]], object),
    ]
    others = [None, b"\0\n", {3: 0.5, "array": [float("inf")]}, ROOT]
    wire.send(pipe := io.BytesIO(), [arrays, others])
    got, got_others = wire.receive(io.BytesIO(pipe.getvalue()))
    assert got_others == others
    assert [(x.dtype, x.shape, repr(x.tolist())) for x in got] == [(x.dtype, x.shape, repr(x.tolist())) for x in arrays]


def test_a_crash_costs_one_request(tmp_path):
    with RuntimeProcess("onnxruntime") as process:
        process.open(onnx_loader(saved(tmp_path / "a.onnx", "(float[1] x) => (float[1] y) { y = Neg(x) }"), "cpu"))
        process.wait()
        with pytest.raises(RuntimeLost):
            process.call(sys.exit)
        assert process.run({"x": np.float32([2])}, ["y"]) == [-2]


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """One that has NumPy and ONNX Runtime, and neither graphferry nor what it depends on."""
    if sys.platform == "win32":
        pytest.skip("it is made of symbolic links")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    for name in ("numpy", "numpy.libs", "onnxruntime"):
        os.symlink(Path(sysconfig.get_path("platlib"), name), packages / name)
    return tmp_path / "env"


def test_each_side_runs_in_an_interpreter_without_graphferry(environment, tmp_path):
    text = "(bfloat16[n, 3] x) => (bfloat16[n, 3] y) { f = Cast <to = 1> (x)  h = Tanh(f)  y = Cast <to = 16> (h) }"
    source, python = saved(tmp_path / "a.onnx", text), environment / "bin/python"
    assert subprocess.run([python, "-I", "-c", "import ml_dtypes"], capture_output=True).returncode
    assert graphferry.convert(source, tmp_path / "b.onnx", source_python=python, target_python=environment).verified


def test_an_interpreter_that_cannot_serve_is_refused(environment, tmp_path):
    source, target = FIXTURES / "keras_cnn/saved_model", tmp_path / "model.onnx"
    (junk := tmp_path / "junk").write_text("#!/bin/sh\necho hello")
    junk.chmod(0o755)
    for python, message in [(environment, "has no TensorFlow"), (junk, "as a Python"), (tmp_path, "no Python")]:
        with pytest.raises(graphferry.Error, match=message):
            graphferry.convert(source, target, source_python=python)
    assert not target.exists()
