"""Writing for the runtime that the user names."""

import json
import platform
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner

import graphferry
from graphferry.cli import main
from graphferry.exporter.onnx.runtimes import kernels
from graphferry.ir.errors import BadArgument, Unsupported
from harness.onnx_models import normal, one_node
from harness.onnx_written import written

ROOT = Path(__file__).parents[2]
CNN = ROOT / "fixtures/onnx_cnn/model.onnx"
WORDS = np.array(["a", "b"], object)


def rewritten(op, *inputs, runtime, **attrs):
    return written(graphferry.import_graph(one_node(op, *inputs, opset=28, **attrs)[0]), runtime=runtime)[0]


def command(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_kernel_table_is_that_of_the_installed_runtime():
    minor = int(onnxruntime.__version__.split(".")[1])
    if minor > kernels.NEWEST or platform.machine() != "x86_64":
        pytest.skip("the table does not hold this build")
    newest, installed = runpy.run_path(str(ROOT / "scripts/generate_runtime_kernels.py"))["ask"]()
    assert kernels.release(minor) == kernels.Release(minor, **newest)
    for key, rows in installed.items():
        op, since = key.split("-")
        stored = kernels.kernels_of(op, int(since), minor)
        assert [{name: " ".join(sorted(types)) for name, types in row.items()} for row in stored] == rows


@pytest.mark.parametrize(
    ("runtime", "opset", "ir_version"), [("onnxruntime-1.16", 19, 9), ("onnxruntime-1.17.3", 20, 9)]
)
def test_versions_follow_the_release(runtime, opset, ir_version):
    model = rewritten("RMSNormalization", normal(2), normal(2), runtime=runtime)
    assert model.opset_import[0].version <= opset and model.ir_version <= ir_version


def test_refusal_names_the_runtime_and_the_node():
    with pytest.raises(Unsupported, match=r"ONNX Runtime 1.16 cannot.*\n  StringConcat \(string\): 1.*'y0'"):
        rewritten("StringConcat", WORDS, WORDS, runtime="onnxruntime-1.16")


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("m.onnx", {"runtime": "onnxruntime-1.15"}, r"'onnxruntime-1.15'[\s\S]*onnxruntime-1.N \(from 1.16\)"),
        ("m.pb", {"runtime": "onnxruntime-1.17"}, "loads ONNX, not GraphDef"),
        ("m.onnx", {"runtime": "onnxruntime-1.17", "opset": 21}, r"for ONNX Runtime 1.17[\s\S]* to 20\."),
    ],
)
def test_what_does_not_go_together(tmp_path, target, options, message):
    with pytest.raises(BadArgument, match=message):
        graphferry.convert(CNN, tmp_path / target, verify=False, **options)


def test_verdict_names_what_ran(tmp_path):
    report = graphferry.convert(CNN, tmp_path / "m.onnx", runtime="onnxruntime-1.16")
    assert report.verified and onnxruntime.__version__ in report.target_runtime
    assert any("is for ONNX Runtime 1.16, but was not run there" in note for note in report.notes)


def test_inspect_and_ops_ask_the_runtime(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(one_node("StringConcat", WORDS, WORDS, opset=20)[0].SerializeToString())
    for runtime, blocked in [("onnxruntime-1.16", ["StringConcat"]), ("onnxruntime-1.17", [])]:
        facts = command("inspect", path, "--runtime", runtime)
        assert [blocker["op"] for blocker in facts["targets"]["ONNX"]["blockers"]] == blocked
        listed = command("ops", "StringConcat", "--from", "onnx", "--runtime", runtime)["runtime"]
        assert listed == ([] if blocked else [{"op": "StringConcat", "takes": "string"}])


def test_batch_writes_the_runtimes_format(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/m.onnx").write_bytes(one_node("Gelu", normal(2), opset=20)[0].SerializeToString())
    command("batch", tmp_path / "in", tmp_path / "out", "--runtime", "onnxruntime-1.16", "--no-verify")
    assert "Gelu" not in command("inspect", tmp_path / "out/m.onnx")["ops"]
