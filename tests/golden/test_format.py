import json
import pickle
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import graphferry
from graphferry.formats.npz import read_arrays, write_arrays
from graphferry.ir import dtypes
from graphferry.testing import assert_golden
from graphferry.verification.golden.record import read_record
from graphferry.verification.golden.values import pack, unpack
from graphferry.verification.sampling.data import read_samples
from harness.pairs import cli, hide_tensorflow

FROZEN = Path(__file__).parent / "version_1"


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, np.ndarray):
        assert (got.dtype, got.shape, repr(got.tolist())) == (want.dtype, want.shape, repr(want.tolist()))
    else:
        assert got == want


def test_version_1_opens_with_the_values_that_were_stored():
    (trial,) = read_record(FROZEN / "containers").trials
    assert_same(trial.feeds["a/b ü"], np.float32([[1, 2], [3, 4.5]]))
    assert_same(trial.feeds["items"], [np.int64([1, 2]), np.int64([3])])
    assert_same(trial.expected["scores"], [{"cat": 1.0, "dog": 2.0}, {"cat": 3.0, "dog": 4.5}])
    assert trial.random == {"noise"}
    (trial,) = read_record(FROZEN / "narrow").trials
    assert_same(trial.feeds["q"], np.array([-8, 7, 1], ml_dtypes.int4))
    assert_same(trial.expected["y"], np.array([1.5, -3, 0.25], ml_dtypes.float8_e4m3fn))
    record = read_record(FROZEN / "bytes")
    assert list(map(dtypes.encode, record.trials[0].expected["twice:0"]))[:3] == [b"\xff\xfe" * 2, b"a\0" * 2, b""]
    assert_same(record.trials[0].expected["conjugate:0"], np.complex64([1 - 2j]))
    assert (record.framework, record.reading.shapes) == ("TensorFlow", {"text": ["n"], "z": [1]})


@pytest.mark.parametrize(
    ("name", "verdict"), [("containers", "inconclusive"), ("narrow", "verified"), ("bytes", "consistent")]
)
def test_version_1_replays(name, verdict, monkeypatch):
    hide_tensorflow(monkeypatch)
    assert assert_golden(FROZEN / name).verdict == verdict


def test_a_sample_file_serves_as_data_with_its_true_names_and_strings():
    graph = graphferry.import_graph(FROZEN / "bytes.pbtxt")
    for data in (FROZEN / "bytes", FROZEN / "bytes/sample_0.npz"):
        (feeds,) = read_samples(data, graph)
        assert list(map(dtypes.encode, feeds["text:0"])) == [b"\xff\xfe", b"a\0", b"", "é".encode()]


def test_any_value_under_any_name_comes_back_as_it_was(tmp_path):
    every_byte = np.arange(256, dtype=np.uint8)
    values = [
        *(np.arange(2).astype(dtype).reshape(2, 1) for dtype in dtypes.ALL if dtype != dtypes.STRING),
        *(every_byte.view(dtype) for dtype in dtypes.ALL if dtype.name.startswith("float8")),
        np.array(np.iinfo(np.uint64).max, np.uint64),
        np.array([[dtypes.decode(b"\xff\0"), ""], ["\0", "é"]], object),
        np.array("", object),
        np.empty((0, 2), object),
        [[], np.float32([1]), None],
        [{"a\0": 0.1, "b": 2.0}, {}, {2**60 + 1: "x"}],
    ]
    names = ["../x", ".._x", "a\0b", "a", "a.npy", "\udcff", "", "x" * 70000]
    arrays = {}  # the values are pickled, as they come from a runtime's process
    described = [
        pack(pickle.loads(pickle.dumps(value)), names[index % len(names)], arrays) for index, value in enumerate(values)
    ]
    write_arrays(tmp_path / "sample.npz", arrays)
    arrays = read_arrays(tmp_path / "sample.npz", remedy="")
    assert not any("/" in key for key in arrays)
    assert_same([unpack(entry, arrays) for entry in json.loads(json.dumps(described))], values)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda x: x.update(version=2, samples="of another shape"), "format version 2.*\nUpgrade"),
        (lambda x: x.update(format="other"), "no golden record"),
        (lambda x: x.update(samples=[]), "nothing to compare"),
        (lambda x: x.pop("outputs"), "damaged: 'outputs' is missing"),
        (lambda x: x["samples"][0].update(file="../narrow.onnx"), "not the name of a file in it"),
        (lambda x: x["samples"][0].update(file="sample_9.npz"), "sample_9.npz: cannot be read"),
        (lambda x: x["samples"][0]["inputs"]["x"].update(shape=[4]), r"has the shape \[3\]"),
    ],
)
def test_a_newer_or_damaged_record_is_refused(edit, message, tmp_path):
    manifest = shutil.copytree(FROZEN / "narrow", tmp_path / "record") / "golden.json"
    content = json.loads(manifest.read_text())
    edit(content)
    manifest.write_text(json.dumps(content))
    with pytest.raises(graphferry.Error, match=message):
        read_record(manifest.parent)


def test_a_sample_that_git_lfs_has_not_fetched_is_named(tmp_path):
    folder = shutil.copytree(FROZEN / "narrow", tmp_path / "record")
    (folder / "sample_0.npz").write_text("version https://git-lfs.github.com/spec/v1\n")
    result = cli("golden", "check", folder)
    assert (result.exit_code, "git lfs pull" in result.stderr) == (1, True)
