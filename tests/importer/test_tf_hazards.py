"""Ops that reach files, the network or Python are found wherever a session would run them."""

import re

import pytest

import graphferry
from graphferry.detection import detect
from graphferry.formats.tf import schemas
from graphferry.importer.tf.hazards import hazardous_ops
from graphferry.importer.tf.model import open_model
from harness.refusals import refusal
from harness.saved_models import v1
from harness.tensorflow import tf


def hazards(source, outputs=None, inputs=None):
    return list(hazardous_ops(open_model(detect(source)), None, outputs, inputs))


def test_saving_restoring_and_own_assets_are_harmless(everything):
    assert hazards(everything) == []


def test_only_what_the_outputs_run_counts(tmp_path):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder("float32", [], "x")
        tf.negative(x, "harmless")
        write = tf.function(lambda a: (tf.io.write_file(str(tmp_path / "written"), "text"), a)[1])
        with tf.control_dependencies([tf.print(x, output_stream=f"file://{tmp_path}/log"), tf.print(x)]):
            y = tf.cond(x > 0, lambda: write(x), lambda: x)
        tf.identity(tf.numpy_function(abs, [y], "float32"), "y")
    assert hazards(graph.as_graph_def(), ["harmless"]) == []
    assert hazards(graph.as_graph_def(), ["y"]) == hazards(graph.as_graph_def()) == ["PrintV2", "PyFunc", "WriteFile"]


def test_what_is_cut_away_does_not_count():
    with tf.Graph().as_default() as graph:
        tf.strings.length(tf.io.read_file(v1.placeholder("string", [], "path"), "content"))
    assert hazards(graph.as_graph_def()) == ["ReadFile"]
    assert hazards(graph.as_graph_def(), inputs=["content"]) == []


def test_only_a_trusted_model_is_run(tmp_path):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder("float32", [2], "x")
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "mark"), "text")]):
            tf.negative(x, "y")
    (source := tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert re.search("(?s)WriteFile.*--trust", refusal(source))
    graphferry.convert(source, tmp_path / "model.onnx", verify=False)
    assert not (tmp_path / "mark").exists()
    assert graphferry.convert(source, tmp_path / "model.onnx", trust=True).verdict == "verified"
    assert (tmp_path / "mark").exists()


def function_with(meta, op):
    return next((f, node) for f in meta.graph_def.library.function for node in f.node_def if node.op == op)


def write_on(op):
    def edit(meta):
        function, _ = function_with(meta, op)
        function.node_def.add(name="extra", op="WriteFile", input=[function.signature.input_arg[0].name] * 2)

    return edit


def restore_elsewhere(meta):
    _, restore = function_with(meta, "RestoreV2")
    restore.input[0] = restore.input[1]


def asset_elsewhere(meta):
    meta.asset_file_def[0].filename = "../../words.txt"


def restore_on_init(meta):
    meta.signature_def["__saved_model_init_op"].outputs["__saved_model_init_op"].name = meta.saver_def.restore_op_name


def asset_not_fed(meta):
    del meta.asset_file_def[:]


@pytest.mark.parametrize(
    ("edit", "op"),
    [
        (write_on("RestoreV2"), "WriteFile"),
        (write_on("LookupTableImportV2"), "WriteFile"),
        (restore_elsewhere, "RestoreV2"),
        (restore_on_init, "RestoreV2"),
        (asset_elsewhere, "InitializeTableFromTextFileV2"),
        (asset_not_fed, "InitializeTableFromTextFileV2"),
    ],
)
def test_the_restore_and_init_graphs_count(own_copy, edit, op):
    proto = schemas.parse("SavedModel", (own_copy / "saved_model.pb").read_bytes())
    edit(proto.meta_graphs[0])
    (own_copy / "saved_model.pb").write_bytes(proto.SerializeToString())
    assert hazards(own_copy) == [op]


def test_a_restore_op_without_inputs(own_copy):
    proto = schemas.parse("SavedModel", (own_copy / "saved_model.pb").read_bytes())
    del function_with(proto.meta_graphs[0], "RestoreV2")[1].input[:]
    (own_copy / "saved_model.pb").write_bytes(proto.SerializeToString())
    with pytest.raises(graphferry.Error, match="wrong input count"):
        hazards(own_copy)
