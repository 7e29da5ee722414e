"""Mutated models must import, or be refused with a graphferry.Error.

GRAPHFERRY_FUZZ_RUNS sets the number of mutants for each target, and GRAPHFERRY_SEED the first seed.
"""

import contextlib
import os
import random
import shutil
from pathlib import Path

import pytest

import graphferry
from graphferry.formats import wire
from graphferry.formats.tf import schemas
from graphferry.formats.tf.bundle_index import FOOTER_SIZE, masked_crc
from graphferry.importer.detection import detect
from graphferry.importer.tf.hazards import hazardous_ops
from graphferry.importer.tf.model import open_model
from harness.saved_models import v1
from harness.tensorflow import tf

FIXTURES = Path(__file__).parents[2] / "fixtures"
FIRST_SEED = int(os.environ.get("GRAPHFERRY_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("GRAPHFERRY_FUZZ_RUNS", "40")))
NUMBERS = [0, 1, 2, 3, 7, 9, 20, 21, 101, -1, -2, 2**31 - 1, 10**12, 2**63 - 1]
OPS = "Identity IdentityN Const NoOp VariableV2 Assign AssignVariableOp RestoreV2 If While Switch Merge Placeholder"


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        span = rng.choice([1, 1, 2, 8, 200])
        data[at : at + span] = rng.choice(
            [rng.randbytes(span), rng.randbytes(span), b"\xff" * span, bytes(span), data[other : other + span], b""]
        )
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.05 else data)


def places(message):
    """Every field that is set, at any depth, with the message that holds it."""
    for field, value in message.ListFields():
        if field.name in ("object_graph_def", "meta_info_def"):
            continue
        yield message, field
        if field.message_type is None:
            continue
        if field.message_type.GetOptions().map_entry:
            children = [value[key] for key in sorted(value) if not str(key).startswith("_output")]
        else:
            children = value if field.is_repeated else [value]
        for child in children:
            yield from places(child) if hasattr(child, "ListFields") else ()


def mutate_fields(rng, message):
    """Mutants that still parse, and so reach the importer."""
    found = list(places(message))
    words = [getattr(holder, field.name) for holder, field in found if field.name == "name"]

    def other(old):
        if isinstance(old, str):
            return rng.choice(
                [rng.choice(words), rng.choice(words), rng.choice(OPS.split()), f"^{old}", f"{old}:1", ""]
            )
        return mutate_bytes(rng, old) if isinstance(old, bytes) else type(old)(rng.choice(NUMBERS))

    for holder, field in rng.sample(found, rng.choice([1, 1, 2, 4])):
        value = getattr(holder, field.name)
        with contextlib.suppress(ValueError, IndexError):  # out of the field's range, or emptied already
            if field.is_repeated:
                key = rng.choice(sorted(value) if hasattr(value, "keys") else range(len(value)))
                if field.message_type is None and rng.random() < 0.7:
                    value[key] = other(value[key])
                elif hasattr(value, "append") and rng.random() < 0.4:
                    value.append(value[key])
                else:
                    del value[key]
            elif field.message_type is None:
                setattr(holder, field.name, other(value))
            else:
                holder.ClearField(field.name)
    return message.SerializeToString()


def mutate_index(rng, data):
    """With the checksum of its first block made right again, so that the entries are parsed."""
    footer = data[-FOOTER_SIZE:]
    size = wire.read_varint(footer, 0)[0] - 5
    block = mutate_bytes(rng, data[:size]).ljust(size, b"\0")[:size] + b"\0"
    return block + masked_crc(block).to_bytes(4, "little") + data[size + 5 :]


def assert_survives(path, mutate, source=None):
    original, outcomes = path.read_bytes(), set()
    graphferry.import_graph(source or path)
    for seed in SEEDS:
        path.write_bytes(mutate(random.Random(seed), original))
        try:
            with contextlib.suppress(graphferry.Error):
                if (found := detect(source or path)).format != "ONNX":
                    hazardous_ops(open_model(found), None, None)
            for node in graphferry.import_graph(source or path).walk():
                for value in node.inputs:
                    if value and value.is_literal and value.tensor.size < 10_000:
                        assert value.constant().shape == value.shape
            outcomes.add("imported")
        except graphferry.Error as error:
            outcomes.add(str(error))
        except Exception as error:
            error.add_note(f"GRAPHFERRY_SEED={seed}")
            raise
    assert len(outcomes) > 1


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
    return lambda rng, data: mutate_fields(rng, schemas.parse(message, data))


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
