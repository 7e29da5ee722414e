import numpy as np
import pytest

import graphferry
from harness.differential import COVERED, case
from harness.saved_models import assert_same, v1
from harness.tensorflow import tf

ops = tf.raw_ops
PAIRS = [("string", v) for v in ("int64", "int32", "float32", "float64", "bool")]
PAIRS += [("int64", v) for v in ("string", "int64", "float32")] + [("int32", "int32"), ("int32", "float32")]


def sibling(draw, name):
    """The op `name` in the generation of the table under test."""
    return getattr(ops, name + "V2" * (draw.op.endswith("V2") or draw.op.startswith("Anonymous")))


def distinct_keys(draw, dtype):
    return np.array(
        sorted(set(draw.array([draw.integer(1, 6)], dtype).tolist())), object if dtype == "string" else dtype
    )


def look_up(draw, handle, key, default):
    keys = draw.tensor(draw.shape((0, 2)), key)
    find = sibling(draw, "LookupTableFind")(table_handle=handle, keys=keys, default_value=default)
    return find, sibling(draw, "LookupTableSize")(table_handle=handle)


def static_table(draw):
    key, value = draw.choice([*PAIRS, ("string", "string")])
    handle, keys = draw.call(key_dtype=key, value_dtype=value), distinct_keys(draw, key)
    fill = sibling(draw, draw.choice(["InitializeTable", "LookupTableImport"]))
    filled = fill(table_handle=handle, keys=keys, values=draw.array(keys.shape, value))
    is_anonymous = draw.op.startswith("Anonymous")  # such a table lasts for one call
    if not is_anonymous:
        v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, filled)
    with tf.control_dependencies([filled] if is_anonymous else []):
        return look_up(draw, handle, key, draw.operand(draw.array([], value)))


STATIC_OPS = ("InitializeTable", "LookupTableImport", "LookupTableFind", "LookupTableSize")
test_static_v1 = case("HashTable", also=STATIC_OPS)(static_table)
test_static_v2 = case("HashTableV2", "AnonymousHashTable", also=[f"{op}V2" for op in STATIC_OPS])(static_table)


def mutable_table(draw):
    key, value = draw.choice(PAIRS)
    options = {"value_shape": [2]} if "OfTensors" in draw.op else {}
    if "Dense" in draw.op:
        reserved = np.array(["empty", "deleted"], object) if key == "string" else np.array([100, 101], key)
        options = {"empty_key": reserved[0], "deleted_key": reserved[1], "initial_num_buckets": 16}
    else:
        options["key_dtype"] = key
    handle, inner = draw.call(value_dtype=value, **options), options.get("value_shape", [])

    def entries():
        count = draw.integer(0, 6)
        return {
            "keys": draw.operand(draw.array([count], key), static=()),
            "values": draw.tensor([count, *inner], value),
        }

    # An anonymous table starts empty in each call. Importing makes any other forget the last call too.
    start = [] if "Anonymous" in draw.op else [sibling(draw, "LookupTableImport")(table_handle=handle, **entries())]
    with tf.control_dependencies(start):
        done = sibling(draw, "LookupTableInsert")(table_handle=handle, **entries())
    if handle.dtype == tf.resource:
        with tf.control_dependencies([done]):
            done = ops.LookupTableRemoveV2(table_handle=handle, keys=draw.tensor([2], key))
    with tf.control_dependencies([done]):
        return look_up(draw, handle, key, draw.operand(draw.array(inner, value)))


MUTABLE = ("MutableHashTable", "MutableHashTableOfTensors")
test_mutable_v1 = case(*MUTABLE, also=["LookupTableInsert"])(mutable_table)
test_mutable_v2 = case(
    *(f"{op}V2" for op in MUTABLE),
    *(f"Anonymous{op}" for op in (*MUTABLE, "MutableDenseHashTable")),
    also=["LookupTableInsertV2", "LookupTableRemoveV2"],
)(mutable_table)


@case("LookupTableExport", "LookupTableExportV2")
def test_export(draw):
    handle, keys = (
        sibling(draw, "MutableHashTable")(key_dtype="int64", value_dtype="float32"),
        distinct_keys(draw, "int64"),
    )
    with tf.control_dependencies(
        [sibling(draw, "LookupTableImport")(table_handle=handle, keys=keys, values=draw.tensor(keys.shape))]
    ):
        keys, values = draw.call(handle, "int64", "float32")
    return tf.reduce_sum(tf.cast(keys, "float32") * values), tf.size(keys)  # their order is not defined


@case("MutableDenseHashTableV2")
def test_dense(draw):
    handle = draw.call(*np.int64([100, 101]), "float32")
    buckets = np.full((8, 1), 100)
    buckets[[1, 2, 5], 0] = [1, 101, 5]  # an integer is its own hash
    keys = v1.placeholder_with_default(buckets, None)  # the op's shape rule wants a vector, its kernel this matrix
    values = v1.placeholder_with_default(draw.tensor([8, 1]), None)
    filled = ops.LookupTableImportV2(table_handle=handle, keys=keys, values=values)
    with tf.control_dependencies([filled]):
        return look_up(draw, handle, "int64", 0.5)


# The differential test imports graphs from memory, where there is no folder for a vocabulary to be in.
COVERED.update(["InitializeTableFromTextFile", "InitializeTableFromTextFileV2"])


@pytest.mark.parametrize("version", ["", "V2"])
@pytest.mark.parametrize(
    ("key", "value", "options"),
    [
        ("string", "int64", {"key_index": -2, "value_index": -1, "offset": 5}),
        ("int64", "string", {"key_index": -1, "value_index": 0, "vocab_size": 2}),
        ("string", "int64", {"key_index": 0, "value_index": 1, "offset": 1}),
        ("string", "int32", {"key_index": 0, "value_index": 1, "offset": 1}),
        ("int64", "float32", {"key_index": 1, "value_index": 2}),
    ],
)
def test_vocabulary_files(version, key, value, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "words.tsv").write_bytes("é\t2\t0.5\r\nb\t0\t-1e3\n c\t7\t2".encode())
    keys = np.array(["é", "b\t0\t-1e3", " c", "x"], object) if key == "string" else np.int64([0, 1, 2, 7])
    with tf.Graph().as_default() as graph, v1.Session() as session:
        handle = getattr(ops, f"HashTable{version}")(key_dtype=key, value_dtype=value)
        session.run(
            getattr(ops, f"InitializeTableFromTextFile{version}")(table_handle=handle, filename="words.tsv", **options)
        )
        find = getattr(ops, f"LookupTableFind{version}")
        y = find(
            table_handle=handle, keys=v1.placeholder(key, [None], "x"), default_value=tf.zeros([], value), name="y"
        )
        expected = session.run({"y:0": y}, {"x:0": keys})
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert_same(graphferry.run(graphferry.import_graph(tmp_path / "model.pb"), {"x:0": keys}), expected)
