"""Whatever a model's files are called, TensorFlow is given the graph that graphferry read."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

import graphferry
from graphferry.detection import detect
from graphferry.formats.options import Reading
from graphferry.formats.tf import schemas
from harness.saved_models import assert_same, v1
from harness.tensorflow import tf

FIXTURES = Path(__file__).parents[2] / "fixtures"
FEEDS = {"x": np.float32([[1, -2, 3]]), "word": np.array("two", object)}


def assert_tensorflow_agrees(source, feeds):
    results, found = graphferry.run(graphferry.import_graph(source), feeds), detect(source)
    session = found.format.loader(found, Reading(), None, runtime="tensorflow", device=None, trusted=False).open()
    assert_same(results, dict(zip(results, session.run(feeds, list(results)), strict=True)))


@pytest.mark.parametrize("name", ["mon modèle", "model [1]"])
def test_a_folder_of_any_name(own_copy, name):
    assert_tensorflow_agrees(own_copy.rename(own_copy.with_name(name)), FEEDS)


def test_text_beside_another_graph(own_copy):
    text = text_format.MessageToString(schemas.parse("SavedModel", (own_copy / "saved_model.pb").read_bytes()))
    (own_copy / "Edited.TXT").write_text(text, encoding="utf-8-sig", newline="\r\n")
    shutil.copy(FIXTURES / "keras_cnn/saved_model/saved_model.pb", own_copy)
    assert_tensorflow_agrees(own_copy / "Edited.TXT", FEEDS)


def test_two_graphs_with_one_tag(own_copy):
    other = (FIXTURES / "keras_cnn/saved_model/saved_model.pb").read_bytes()
    (own_copy / "saved_model.pb").write_bytes((own_copy / "saved_model.pb").read_bytes() + other)
    assert_tensorflow_agrees(own_copy, FEEDS)


@pytest.mark.parametrize("name", ["run", "run [1]"])
def test_a_meta_file_that_was_written_once(tmp_path, name):
    with tf.Graph().as_default(), v1.Session() as session:
        table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [0.5]), 0.0)
        tf.add(table.lookup(v1.placeholder("int32", [], "key")), w := v1.Variable(2.0), "y")
        session.run(w.initializer)
        v1.train.Saver().save(session, str(tmp_path / "saved" / "model"), 10)
    (tmp_path / "saved" / "model-10.meta").rename(tmp_path / "saved" / "graph.META")
    assert_tensorflow_agrees((tmp_path / "saved").rename(tmp_path / name), {"key:0": np.array(1, "int32")})


def test_the_first_imports_of_a_process_from_several_threads():
    code = """
import gc, sys, graphferry
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
def size(path):
    return len(graphferry.import_graph(path).nodes)
together = list(ThreadPoolExecutor(12).map(size, sys.argv[1:] * 3))
assert together == list(map(size, sys.argv[1:])) * 3 and gc.isenabled()
"""
    models = ["frozen_pooling/model.pb", "keras_cnn/saved_model", "onnx_cnn/model.onnx", "tf1_saved_model/saved_model"]
    subprocess.run([sys.executable, "-c", code, *models], cwd=FIXTURES, check=True, timeout=120)
