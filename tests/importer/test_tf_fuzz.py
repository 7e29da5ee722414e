"""Mutated TensorFlow models must import, or be refused with a graphferry.Error."""

import contextlib
import shutil
from pathlib import Path

import pytest

import graphferry
from graphferry.detection import detect
from graphferry.formats import wire
from graphferry.formats.tf import schemas
from graphferry.formats.tf.bundle_index import FOOTER_SIZE, masked_crc
from graphferry.importer.tf.hazards import hazardous_ops
from graphferry.importer.tf.model import open_model
from harness.fuzzing import fuzz, mutate_bytes, mutate_fields, read_constants
from harness.saved_models import v1
from harness.tensorflow import tf

FIXTURES = Path(__file__).parents[2] / "fixtures"
OPS = "Identity IdentityN Const NoOp VariableV2 Assign AssignVariableOp RestoreV2 If While Switch Merge Placeholder"


def mutate_index(rng, data):
    """With the checksum of its first block made right again, so that the entries are parsed."""
    footer = data[-FOOTER_SIZE:]
    size = wire.read_varint(footer, 0)[0] - 5
    block = mutate_bytes(rng, data[:size]).ljust(size, b"\0")[:size] + b"\0"
    return block + masked_crc(block).to_bytes(4, "little") + data[size + 5 :]


def assert_survives(path, mutate, source=None):
    original = path.read_bytes()
    graphferry.import_graph(source or path)

    def attempt(rng):
        path.write_bytes(mutate(rng, original))
        with contextlib.suppress(graphferry.Error):
            if (found := detect(source or path)).format.name != "ONNX":
                hazardous_ops(open_model(found), None, None)
        read_constants(graphferry.import_graph(source or path))

    fuzz(attempt)


@pytest.fixture(scope="module")
def frozen():
    with tf.Graph().as_default() as graph:
        x, word = v1.placeholder("float32", [None, 2], "x"), v1.placeholder("string", [], "word")
        table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1.0, 2.0]), 0.0)
        v = v1.Variable([0.0, 0.0], use_resource=False)
        y = tf.function(lambda a: tf.concat(tf.split(a @ tf.ones([2, 2]), 2, 1), 0))(x * v1.assign(v, [1.0, 2.0]))
        tf.cond(table.lookup(word) > 1, lambda: y, lambda: -y)
    return schemas.parse("GraphDef", graph.as_graph_def().SerializeToString())


def fields_of(message):
    return lambda rng, data: mutate_fields(rng, schemas.parse(message, data), OPS.split())


@pytest.mark.parametrize("mutate", [mutate_bytes, fields_of("GraphDef")], ids=["bytes", "fields"])
@pytest.mark.parametrize("fixture", [None, "frozen_pooling"])
def test_graph_def(frozen, fixture, mutate, tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "SMALL_FILE", 0)  # scan even this file, and leave its tensors on disk
    monkeypatch.setattr(wire, "LARGE", 8)
    data = (FIXTURES / fixture / "model.pb").read_bytes() if fixture else frozen.SerializeToString(deterministic=True)
    (tmp_path / "model").write_bytes(data)
    assert_survives(tmp_path / "model", mutate)


def test_text(tmp_path):
    shutil.copy(FIXTURES / "frozen_text_format" / "model.pbtxt", tmp_path / "model")
    assert_survives(tmp_path / "model", mutate_bytes)


@pytest.mark.parametrize(
    ("name", "mutate"),
    [
        ("saved_model.pb", mutate_bytes),
        ("saved_model.pb", fields_of("SavedModel")),
        ("variables/variables.index", mutate_bytes),
        ("variables/variables.index", mutate_index),
    ],
    ids=["bytes", "fields", "index", "entries"],
)
@pytest.mark.parametrize("fixture", [None, "tf1_saved_model", "keras_video"])
def test_saved_model(everything, fixture, name, mutate, tmp_path):
    folder = shutil.copytree(FIXTURES / fixture / "saved_model" if fixture else everything, tmp_path / "model")
    assert_survives(folder / name, mutate, folder)
