"""What a written .tflite looks like to an app: its ports, signatures, layout and speed."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner

import graphferry
from graphferry.cli import main
from graphferry.executor.lite_session import LiteSession
from graphferry.formats.lite import writing
from graphferry.formats.lite.flatbuffer import FlatbufferReader
from graphferry.formats.lite.reading import read_lite_model
from harness.rewrites import feeds_for, in_onnxruntime, model_of
from harness.to_lite import assert_lite_agrees, ops_of, plan_of
from harness.to_tensorflow import assert_close, export

FIXTURES = Path(__file__).parents[2] / "fixtures"
CNN = """(float[N, 3, H, W] x) => (y) {
    a = Conv <strides = [2, 2]> (x, w, bias)  b = Relu (a)
    c = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]> (b)
    d = Conv <group = 4, pads = [1, 1, 1, 1]> (c, depthwise)  e = Add (c, d)  f = Clip (e, zero, six)
    g = GlobalAveragePool (f)  h = Flatten (g)  i = MatMul (h, dense)  y = Add (i, bias) }"""


def cnn():
    bounds = {"zero": np.float32(0), "six": np.float32(6)}
    return model_of(CNN, w=(4, 3, 5, 5), bias=(4,), depthwise=(4, 1, 3, 3), dense=(4, 4), **bounds)


def test_ports_have_the_sources_names_in_its_order(tmp_path):
    text = """(float[2] z, float[2] "a:0", float[2] unused) => (q, "b/1", z, twin, fixed) {
        q = Sub (z, "a:0")  "b/1" = Neg (z)  twin = Identity (q)  fixed = Identity (w) }"""
    model = model_of(text, w=(2,))
    assert_lite_agrees(model, feeds_for(model, 1), tmp_path)
    interpreter = Interpreter(str(tmp_path / "model.tflite"))
    inputs, outputs = ["z", "a:0", "unused"], ["q", "b/1", "z", "twin", "fixed"]
    assert [x["name"] for x in interpreter.get_input_details()] == inputs
    assert [x["name"] for x in interpreter.get_output_details()] == outputs
    assert interpreter.get_signature_list() == {
        "serving_default": {"inputs": sorted(inputs), "outputs": sorted(outputs)}
    }


def test_a_cnn_is_one_fused_part_that_resizes(tmp_path):
    model = cnn()
    session = LiteSession(export(model, tmp_path / "model.tflite"))
    for size in (9, 16):
        feeds = feeds_for(model, size)
        assert_close(session.run(feeds, ["y"])[0], in_onnxruntime(model, feeds)["y"])
    assert plan_of(tmp_path) == (1, [])  # which allocates it at the sizes in the file
    ops = {op.split()[0]: count for op, count in ops_of(tmp_path).items()}
    assert (ops["TRANSPOSE"], ops["ADD"], "RELU" in ops, "RELU6" in ops) == (1, 1, False, False)
    assert {x.version for x in read_lite_model(tmp_path / "model.tflite").subgraphs[0].operators} == {1}


def test_litert_reads_the_tables_and_buffers_are_aligned(tmp_path):
    data = export(cnn(), tmp_path / "model.tflite").read_bytes()
    theirs = schema_py_generated.ModelT.InitFromPackedBuf(data)
    assert list(theirs.subgraphs[0].tensors[0].shapeSignature) == [-1, 3, -1, -1]
    buffers = [buffer.fields["data"] for buffer in FlatbufferReader(data).root("Model").fields["buffers"][1:]]
    assert [bytes(x.data) for x in theirs.buffers[1:]] == [data[at : at + size] for at, size in buffers]
    assert {at % 16 for at, _ in buffers} == {0}


def test_weights_past_the_limit_of_a_flatbuffer_follow_it(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "LARGEST_FLATBUFFER", 100)
    model = cnn()
    assert_lite_agrees(model, feeds_for(model, 9), tmp_path)
    buffers = schema_py_generated.ModelT.InitFromPackedBuf((tmp_path / "model.tflite").read_bytes()).buffers
    assert all(x.offset > 1 and x.data is None for x in buffers[1:])


def test_metadata_and_appended_files_survive(tmp_path):
    records = read_lite_model(export(cnn(), tmp_path / "plain.tflite"))
    records.metadata, records.files = {"TFLITE_METADATA": b"\x01\x02"}, {"labels.txt": b"cat\ndog\n"}
    writing.write_lite_model(tmp_path / "rich.tflite", records)
    back = read_lite_model(export(tmp_path / "rich.tflite", tmp_path / "model.tflite"))
    assert (back.metadata, back.files, plan_of(tmp_path)) == (records.metadata, records.files, (1, []))


def test_complex_ports_stay_complex(tmp_path):
    with graphferry.Builder() as b:
        x = b.input("x", np.complex64, ["N"])
        b.output("y", x * x)
    graphferry.export_graph(b.graph, tmp_path / "model.tflite")
    assert LiteSession(tmp_path / "model.tflite").run({"x": np.complex64([1 + 2j])}, ["y"])[0].tolist() == [-3 + 4j]


def test_float64_is_noted_only_where_it_loses_digits(tmp_path):
    moved, added = (
        model_of(f"(double[2, 2] x) => (y) {{ y = {op} }}") for op in ("Concat <axis = 0> (x, x)", "Add (x, x)")
    )
    assert "float32" in graphferry.convert(added, tmp_path / "model.tflite", verify=False).notes[0]
    assert not graphferry.convert(moved, tmp_path / "model.tflite", verify=False).notes
    x = np.full((2, 2), np.pi)
    assert (LiteSession(tmp_path / "model.tflite").run({"x": x}, ["y"])[0] == np.pi).all()


def test_a_refusal_names_the_node_and_its_remedy_works(tmp_path):
    model = model_of("(string[2] s, float[2] x) => (string[2] y, float[2] z) { y = StringConcat (s, s)  z = Neg (x) }")
    with pytest.raises(graphferry.Error, match=r"(?s)StringConcat: 1, such as node 'y'.*strings can.*--outputs"):
        export(model, tmp_path / "model.tflite")
    assert not list(tmp_path.iterdir())
    graphferry.export_graph(graphferry.import_graph(model, outputs=["z"]), tmp_path / "model.tflite")


def test_it_is_written_and_verified_without_tensorflow(tmp_path):
    onnx.save(cnn(), tmp_path / "m.onnx")
    program = "import sys, graphferry; assert graphferry.convert('m.onnx', 'm.tflite')"
    program += "; assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_tensorflow_verifies_it_where_litert_is_missing(tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "ai_edge_litert" else find(name))
    report = graphferry.convert(cnn(), tmp_path / "m.tflite")
    assert report.verified and report.target_runtime.startswith("TensorFlow Lite")
    assert report.coverage.inner_tensors > 0


def test_all_signatures_share_one_file(tmp_path):
    source, target = FIXTURES / "tf2_two_signatures/saved_model", tmp_path / "model.tflite"
    result = CliRunner().invoke(main, ["convert", str(source), str(target), "--all-signatures"])
    assert result.exit_code == 0 and result.output.count("verified") == 2, result.output
    assert list(tmp_path.iterdir()) == [target]
    assert len(Interpreter(str(target)).get_signature_list()) == 2
