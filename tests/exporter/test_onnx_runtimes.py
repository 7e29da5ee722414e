"""Writing for the runtime that the user names."""

import json
import platform
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner

import graphferry
from graphferry.cli import main
from graphferry.executor.node import find_package
from graphferry.exporter.onnx.runtimes import kernels
from graphferry.ir.builder import Builder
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


@pytest.fixture(scope="module")
def old_python(tmp_path_factory):
    """An interpreter with ONNX Runtime 1.17.3 and the NumPy that it needs: two wheels, from pip's cache."""
    folder = tmp_path_factory.mktemp("old")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-compile",
        "--only-binary=:all:",
    ]
    if subprocess.run([*pip, "onnxruntime==1.17.3", "numpy<2"], capture_output=True).returncode:
        pytest.skip("pip cannot install ONNX Runtime 1.17.3 for this Python")
    return python


def test_an_old_release_runs_what_it_lacks_or_gets_wrong(tmp_path, old_python):
    with Builder() as b:
        x, wide = b.input("x", "f", ["batch", "time"]), b.input("wide", "d", [2, 2])
        small, heads = b.input("small", "b", [4]), b.input("heads", "f", [1, 2, 3, 4])
        results = {
            "causal": b.Attention(heads, heads, heads, is_causal=1),
            "bright": b.cast(small, np.uint8) > 127,
            "sum": small + small,
            "large": b.cast(small, np.uint64) / 3 >= 2**62,
            "fused": b.Tanh(b.Gemm(wide, wide)) + b.Transpose(wide) @ wide * b.Sigmoid(wide) * wide,
            "max": b.ReduceMax(x, [-1]),
            "all": b.ReduceMin(x > 0, [1]),
            "total": b.ReduceSum(x, [-1], keepdims=0),
            "top": b.TopK(b.Concat(x, b.full([b.dim(x, 0), 1], 0, x.dtype), axis=1), [1]),
            "erf": b.Erf(x) + b.Sqrt(b.Abs(x)),
            "reversed": b.ReverseSequence(b.Reshape(heads, [2, 12]), [0, 5], batch_axis=0, time_axis=1),
        }
        for name, result in results.items():
            b.output(name, result)
    graphferry.export_graph(b.graph, tmp_path / "new.onnx")
    fixed = {"wide": normal(2, 2, dtype="d"), "small": np.int8([-128, -1, 5, 127]), "heads": normal(1, 2, 3, 4)}
    data = [fixed | {"x": x} for x in (normal(2, 0), normal(0, 3), np.tile(np.float32([[np.inf], [np.nan], [1]]), 16))]
    options = {"runtime": "onnxruntime-1.17", "target_python": old_python, "data": data}
    report = graphferry.convert(tmp_path / "new.onnx", tmp_path / "old.onnx", **options)
    assert (report.verdict, report.target_runtime) == ("verified", "ONNX Runtime 1.17.3")
    assert not any("not run there" in note for note in report.notes)


def test_the_web_runs_the_file_if_it_is_installed(tmp_path):
    if find_package("onnxruntime-web") is None:
        pytest.skip("needs Node, and onnxruntime-web from npm")
    report = graphferry.convert(CNN, tmp_path / "m.onnx", runtime="onnxruntime-web")
    assert report.verified and report.target_runtime.startswith("ONNX Runtime Web")
    assert not any("not run there" in note for note in report.notes)


def test_without_node_the_verdict_says_what_ran(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    report = graphferry.convert(CNN, tmp_path / "m.onnx", runtime="onnxruntime-web")
    assert report.target_runtime == f"ONNX Runtime {onnxruntime.__version__}"
    assert "npm install onnxruntime-web" in report.notes[-1]


def test_tensorrt_gets_only_its_ops_and_dtypes(tmp_path):
    with Builder() as b:
        image, small, x = b.input("image", "B", [1, 4]), b.input("small", "h", [2, 5]), b.input("x", "f", [1, 2, 9])
        b.output("doubled", image + image)
        b.output("squares", small * small)
        b.output("running", b.CumSum(b.cast(small, np.int64), 1, reverse=1, exclusive=1))
        b.output("pooled", b.MaxPool(x, kernel_shape=[2], pads=[1, 0]))
        b.output("positive", b.Compress(x, b.Reshape(x, [-1]) > 0))
        b.output("levels", b.DequantizeLinear(b.QuantizeLinear(x, 0.1, np.uint8(3)), 0.1, np.uint8(3)))
    graphferry.export_graph(b.graph, tmp_path / "plain.onnx")
    report = graphferry.convert(tmp_path / "plain.onnx", tmp_path / "m.onnx", runtime="tensorrt")
    assert report.verified and report.target_runtime.startswith("ONNX Runtime")
    assert "'small' is int32 in the file, as TensorRT cannot take or give int16." in report.notes
    assert any("is for TensorRT, but was not run there" in note for note in report.notes)
    graph = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "m.onnx")).graph
    inner = {onnx.TensorProto.DataType.Name(info.type.tensor_type.elem_type) for info in graph.value_info}
    assert inner <= {"FLOAT", "INT32", "INT64", "BOOL"}
    assert {node.op_type for node in graph.node}.isdisjoint({"Compress", "CumSum", "QuantizeLinear"})


def test_int8_for_tensorrt_is_symmetric(tmp_path):
    data = CNN.parent / "golden/sample_0.npz"
    report = graphferry.convert(CNN, tmp_path / "m.onnx", runtime="tensorrt", precision="int8", calibrate=data)
    graph = onnx.load(tmp_path / "m.onnx").graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert len(zeros) >= 6 and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    assert report.verdict == "approximate" and not any("float ops" in note for note in report.notes)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Det", [normal(2, 2)], r"TensorRT cannot express.*\n  Det \(float32\): 1, such as node 'y0'"),
        ("SequenceConstruct", [normal(2)], "TensorRT takes and gives only tensors, but 'y0'"),
    ],
)
def test_what_tensorrt_lacks_is_refused(op, inputs, message):
    with pytest.raises(Unsupported, match=message):
        rewritten(op, *inputs, runtime="tensorrt")


def test_the_summary_states_the_opset_and_unknown_ranks(tmp_path):
    with Builder() as b:
        b.output("y", b.Gelu(b.input("x", "f", None)))
    graphferry.export_graph(b.graph, tmp_path / "a.onnx")
    lines = str(graphferry.convert(tmp_path / "a.onnx", tmp_path / "m.onnx", verify=False)).splitlines()
    assert lines[0].endswith("m.onnx (opset 20)") and lines[1].startswith("note: Gelu raised the opset to 20")
    assert lines[2].startswith("note: The rank of 'x' is unknown")
    pinned = graphferry.convert(tmp_path / "a.onnx", tmp_path / "m.onnx", verify=False, shapes={"x": [None]}, opset=21)
    assert (pinned.opset, pinned.notes) == (21, [])
