"""A TensorFlow Lite file as a source: its interface, its state, and what it carries."""

import zipfile

import numpy as np
import onnx
import pytest
from flatbuffers import flexbuffers

import graphferry
from graphferry.executor.lite_session import LiteSession
from graphferry.formats.options import Reading
from graphferry.inspection import as_text, inspect_model
from harness.lite_cases import CASES, fed
from harness.lite_models import (
    CONVERTED,
    LiteFile,
    Port,
    differences,
    feeds_for,
    in_litert,
    options,
    result,
    schema,
    single,
)


def names(values):
    return [value.name for value in values]


def successive_calls(path, signature, calls):
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(path).get_signature_runner(signature)
    return [runner(**feeds) for feeds in calls]


def test_ports_have_the_signatures_names_in_the_order_of_litert():
    from ai_edge_litert.interpreter import Interpreter

    interpreter, graph = Interpreter(CONVERTED / "images.tflite"), graphferry.import_graph(CONVERTED / "images.tflite")
    keys = {x["index"]: key for key, x in interpreter.get_signature_runner().get_output_details().items()}
    assert names(graph.outputs) == [keys[x["index"]] for x in interpreter.get_output_details()]
    assert sorted(names(graph.inputs)) == ["corners", "scores", "volume", "x"]


def test_tensors_without_a_name_of_their_own_get_one(tmp_path):
    file = single("SUB", [fed(2), fed(1, 2)])
    for tensor, name in zip(file.graph.tensors, ("x", "x", ""), strict=True):
        tensor.name = name
    path = file.save(tmp_path / "model.tflite")
    graph, feeds = graphferry.import_graph(path), {"x": np.float32([5, 7]), "x_1": np.float32([[1, 2]])}
    assert differences(in_litert(path, feeds), graphferry.run(graph, feeds)) == {}
    assert names(graph.outputs) == ["tensor_2"]


def test_a_fixed_size_may_be_changed_as_in_litert(tmp_path):
    path = CASES["l2_pool"][0].save(tmp_path / "model.tflite")
    graph = graphferry.import_graph(path, shapes={"t0": ["N", 9, None, None]})
    assert str(graph.outputs[0].type) == "float32[N, 9, 3, 2]"
    assert differences(in_litert(path, feeds := feeds_for(graph, 3)), graphferry.run(graph, feeds)) == {}


def test_weights_stay_as_small_as_they_were():
    for name, dtype in (("layers_float16", np.float16), ("layers_hybrid", np.int8)):
        graph = graphferry.import_graph(CONVERTED / f"{name}.tflite", outputs=["conv"])
        (conv,) = (node for node in graph.nodes if node.op == "Conv")
        stored = conv.input(1).producer.input(0)
        assert (stored.is_literal, stored.dtype, stored.shape) == (True, dtype, (32, 4, 3, 3))


def test_an_int8_layer_lies_between_quantise_nodes(tmp_path):
    graph = graphferry.import_graph(CONVERTED / "layers_int8.tflite", outputs=["depthwise"])
    graphferry.export_graph(graph, tmp_path / "model.onnx")
    (conv,) = (node for node in graphferry.import_graph(tmp_path / "model.onnx").nodes if node.op == "Conv")
    assert [value.producer.op for value in conv.inputs] == ["DequantizeLinear"] * 3
    assert conv.output.only_user.output.only_user.op == "QuantizeLinear"


def test_a_cut_is_checked_against_litert(tmp_path):
    file = single("SIN", [fed(2, 3)], [middle := result(np.float32, 2, 3)]).add(
        "EXP", [middle], [last := result(np.float32, 2, 3)]
    )
    path = file.add("NEG", [last]).save(tmp_path / "model.tflite")
    report = graphferry.convert(path, tmp_path / "model.onnx", inputs=["t1"], outputs=["t2"])
    assert report.verdict == "verified" and "LiteRT" in str(report)
    assert [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node] == ["Exp"]


def test_a_wrong_conversion_is_traced_to_its_operator(tmp_path):
    for name, op in (("right", "COS"), ("wrong", "SIN")):
        file = single("EXP", [fed(2, 3)], [first := result(np.float32, 2, 3)]).add(
            op, [first], [second := result(np.float32, 2, 3)]
        )
        file.add("NEG", [second]).save(tmp_path / f"{name}.tflite")
    graphferry.convert(tmp_path / "wrong.tflite", tmp_path / "wrong.onnx", verify=False)
    report = graphferry.verify(tmp_path / "right.tflite", tmp_path / "wrong.onnx", repro=tmp_path / "repro")
    assert report.verdict == "differs" and "'t2' (COS)" in str(report)
    assert [node.op for node in graphferry.import_graph(tmp_path / "repro" / "model.tflite").nodes] == ["Cos"]


def test_variable_tensors_are_state_on_request(tmp_path):
    path = CONVERTED / "recurrent.tflite"
    graph, plain = graphferry.import_graph(path, state=True), graphferry.import_graph(path)
    calls = [feeds_for(plain, 1, seed) for seed in (1, 2)]
    state = {value.name: np.zeros(value.shape, value.dtype) for value in graph.inputs[2:]}
    assert len(state) == 4 and "--state" in plain.notes[0]
    for feeds, want in zip(calls, successive_calls(path, None, calls), strict=True):
        got = graphferry.run(graph, feeds | state)
        assert differences(want, got) == {}
        state = {name: got[f"{name}_next"] for name in state}


def test_a_variable_that_lasts_needs_state():
    path = CONVERTED / "resources.tflite"
    with pytest.raises(graphferry.Error, match=r"(?s)keeps state between calls.*--state"):
        graphferry.import_graph(path, signature="accumulate")
    graph = graphferry.import_graph(path, signature="accumulate", state=True)
    calls = [{"x": np.float32([1, 0, -1]), "k": np.array(k, np.int32)} for k in (2, 0)]
    name, total = graph.inputs[-1].name, np.float32([1, 2, 3])
    for feeds, want in zip(calls, successive_calls(path, "accumulate", calls), strict=True):
        got = graphferry.run(graph, feeds | {name: total})
        assert differences(want, got) == {}
        total = got[f"{name}_next"]


@pytest.mark.parametrize(("name", "signature"), [("recurrent", None), ("resources", "accumulate")])
def test_state_is_checked_against_litert(name, signature, tmp_path):
    report = graphferry.convert(CONVERTED / f"{name}.tflite", tmp_path / "model.onnx", signature=signature, state=True)
    assert report.verdict == "verified" and "LiteRT" in str(report)


def test_each_run_of_a_session_is_a_first_call():
    session = LiteSession(CONVERTED / "resources.tflite", signature="accumulate")
    feeds = {"x": np.float32([1, 1, 1]), "k": np.array(0, np.int32)}
    assert [session.run(feeds, ["sum"])[0].tolist() for _ in range(2)] == [[4, 6, 8]] * 2


def test_metadata_and_labels_survive_onnx(tmp_path):
    file = single("SIN", [fed(3)])
    for name, data in (("TFLITE_METADATA", b"\0\xffM001"), ("min_runtime_version", b"9.9")):
        file.model.metadata = [*(file.model.metadata or ()), schema.MetadataT(name, len(file.model.buffers))]
        file.model.buffers.append(schema.BufferT(list(data)))
    with zipfile.ZipFile(file.save(tmp_path / "model.tflite"), "a") as archive:
        archive.writestr("labels.txt", "cat\nchien\n")
    graphferry.convert(tmp_path / "model.tflite", tmp_path / "model.onnx", verify=False)
    graphferry.convert(tmp_path / "model.onnx", tmp_path / "again.tflite", verify=False)
    with zipfile.ZipFile(tmp_path / "again.tflite") as archive:
        assert archive.read("labels.txt") == b"cat\nchien\n"
    again = schema.ModelT.InitFromPackedBuf((tmp_path / "again.tflite").read_bytes())
    entries = {entry.name: bytes(again.buffers[entry.buffer].data) for entry in again.metadata}
    assert entries[b"TFLITE_METADATA"] == b"\0\xffM001" and entries.get(b"min_runtime_version") != b"9.9"


def test_unknown_ops_are_all_named_or_else_kept(tmp_path):
    file = single(
        "Mystery", [fed(3)], [first := result(np.float32, 3)], flexbuffers.Dumps({"gain": 1.5, "taps": [1, 2]})
    )
    path = file.add("edgetpu-custom-op", [first], [result(np.float32, 3)], b"\xff").save(tmp_path / "model.tflite")
    with pytest.raises(graphferry.Error, match=r"(?s)2 ops are not supported.*Mystery.*edgetpu.*--keep-unknown"):
        graphferry.import_graph(path)
    graphferry.convert(path, tmp_path / "model.onnx", keep_unknown="com.example")
    mystery, _ = onnx.load(tmp_path / "model.onnx").graph.node
    assert {x.name: onnx.helper.get_attribute_value(x) for x in mystery.attribute} == {"gain": 1.5, "taps": [1, 2]}


def test_inspect_shows_what_xnnpack_leaves(tmp_path):
    file = single("EXP", [fed(2, 3)], [first := result(np.float32, 2, 3)])
    file.add("CUMSUM", [first, np.array(1, np.int32)], [second := result(np.float32, 2, 3)])
    facts = inspect_model(
        file.add("LOGISTIC", [second], [result(np.float32, 2, 3)]).save(tmp_path / "model.tflite"), Reading()
    )
    assert facts["ops"] == {"CUMSUM": 1, "EXP": 1, "LOGISTIC": 1}
    assert facts["delegation"] == {"delegate": "XNNPACK", "parts": 2, "left": {"CUMSUM": 1}}
    assert "XNNPACK takes 2 parts, and leaves 1 op\n  CUMSUM  1" in as_text(facts)


def test_a_hybrid_layer_with_a_scale_for_each_channel_is_verified(tmp_path):
    """ONNX Runtime's option for exact integer sums cannot run it."""
    weights = Port(np.int8([[127, -90, 3], [5, 127, -127]]), "constant", [0.01, 0.03])
    file = single(
        "FULLY_CONNECTED", [fed(4, 3), weights, None], [result(np.float32, 4, 2)], options("FullyConnected"), version=12
    )
    assert graphferry.convert(file.save(tmp_path / "model.tflite"), tmp_path / "model.onnx").verdict == "verified"


def test_a_detector_that_finds_few_boxes_is_verified(tmp_path):
    """LiteRT leaves the rows past the last detection as it found them in its memory."""
    codes, anchors = [fed(1, 20, 4)], np.float32([[y, x, 1.5, 1.5] for y in range(5) for x in range(4)])
    settings = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 4, "nms_iou_threshold": 0.3}
    settings |= {"nms_score_threshold": 2.0, **{f"{axis}_scale": 5.0 for axis in "yxhw"}}
    file = LiteFile()
    for op in ("ROUND", "SIGN", "SIN"):
        file.add(op, codes[-1:], [made := result(np.float32, 1, 20, 4)])
        codes.append(made)
    file.add("CUMSUM", [codes[-1], np.array(2, np.int32)], [scores := result(np.float32, 1, 20, 4)])
    file.add(
        "TFLite_Detection_PostProcess", [codes[-1], scores, anchors], [np.float32] * 4, flexbuffers.Dumps(settings)
    )
    assert graphferry.convert(file.save(tmp_path / "model.tflite"), tmp_path / "model.onnx").verdict == "verified"
