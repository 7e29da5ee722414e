"""A signature that uses one key for an input and an output."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

import graphferry
from harness.onnx_models import in_runtime
from harness.saved_models import save, spec
from harness.tensorflow import tf


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    def serve(ids, mask, kept):
        return {"ids": ids + 1, "mask": mask * 2, "kept": kept}

    folder = tmp_path_factory.mktemp("step")
    save(tf.Module(), folder, serving_default=(serve, *(spec(name, [2]) for name in ("ids", "mask", "kept"))))
    return folder


@pytest.mark.parametrize(
    ("rename", "inputs", "outputs"),
    [
        ({}, "ids mask kept", "ids_out kept mask_out"),
        ({"in:ids": "a", "out:mask": "b"}, "a mask kept", "ids kept b"),
        ({"ids": "a", "mask_out": "a_out"}, "a mask kept", "a_out_out kept a_out"),
    ],
)
def test_each_side_has_its_name(step, tmp_path, rename, inputs, outputs):
    graphferry.convert(step, target := tmp_path / "model.onnx", rename=rename, verify=False)
    assert [x.name for x in onnx.load(target).graph.output] == outputs.split()
    feeds = dict(zip(inputs.split(), np.float32([[1, 2], [3, 4], [5, 6]]), strict=True))
    assert np.array(in_runtime(str(target), feeds)).tolist() == [[2, 3], [5, 6], [6, 8]]


@pytest.mark.parametrize("name", ["model.onnx", "model.pb", "model.tflite"])
def test_it_is_noted_and_verified(step, tmp_path, name):
    report = graphferry.convert(step, tmp_path / name)
    assert report.verified
    assert sum("'mask_out'" in note for note in report.notes) == 1


def test_a_tflite_signature_keeps_the_key_too(step, tmp_path):
    graphferry.convert(step, tmp_path / "model.tflite", verify=False)
    interpreter, x = Interpreter(str(tmp_path / "model.tflite")), np.float32([1, 2])
    assert [port["name"] for port in interpreter.get_output_details()][::2] == ["ids_out", "mask_out"]
    results = interpreter.get_signature_runner()(ids=x, mask=x, kept=x)
    assert results["ids"].tolist() == results["ids_out"].tolist() == [2, 3]


def test_an_exported_graph_is_valid_and_can_be_checked_later(step, tmp_path):
    graphferry.export_graph(graphferry.import_graph(step), tmp_path / "model.onnx")
    assert graphferry.verify(step, tmp_path / "model.onnx").verified


def test_a_rename_may_not_make_a_clash(step, tmp_path):
    with pytest.raises(graphferry.Error, match="both be named 'mask'"):
        graphferry.convert(step, tmp_path / "model.onnx", rename={"out:ids": "mask", "out:mask": "m"}, verify=False)
