"""Mutated ONNX models must import, or be refused with a graphferry.Error."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphferry
from graphferry.formats import wire
from harness.fuzzing import FIRST_SEED, SEEDS, fuzz, mutate_bytes, mutate_fields, read_constants
from harness.onnx_models import parse
from harness.onnx_nodes import all_cases

FIXTURE = Path(__file__).parents[2] / "fixtures" / "onnx_cnn" / "model.onnx"
OTHER_WORDS = "local com.microsoft ai.onnx.ml Scaled MatMulNBits GroupQueryAttention SkipLayerNormalization .. /x"
VOCABULARY = [*sorted({schema.name for schema in onnx.defs.get_all_schemas()}), *OTHER_WORDS.split() * 9]
STRUCTURED = """
g (float[N, 4] x, int64 n, seq(float[4]) items, optional(bool) flag) => (y, stacked, item, word)
<float[4] w = {1, 2, 3, 4}, int64[2] shape = {-1, 2}, string[2] words = {"a", "b"}> {
    scaled = local.Scaled <by = 2.0> (x, w)
    normal = com.microsoft.SkipLayerNormalization(scaled, x, w)
    has = OptionalHasElement(flag)
    last, stacked = Loop <body = turn (int64 i, bool go, float[N, 4] state) => (again, next, row) {
        again = Identity(go)
        next = If <then_branch = a () => (p) { p = Add(state, w) }, else_branch = b () => (q) { q = Neg(x) }> (has)
        row = Gather(next, i)
    }> (n, "", normal)
    total = Scan <num_scan_inputs = 1, body = each (float[4] s, float[4] e) => (t) { t = Mul(s, e) }> (sparse, last)
    y = Reshape(total, shape)
    item = SequenceAt(items, n)
    word = Gather(words, n)
}
<domain: "local", opset_import: ["": 13]>
Scaled <by, alpha: float = 0.5> (a, b) => (c) {
    factor = Constant <value_float: float = @by> ()
    product = Mul(a, factor)
    leaky = LeakyRelu <alpha: float = @alpha> (product)
    c = Add(leaky, b)
}
"""


def structured(folder):
    model = parse(STRUCTURED)
    values, indices = numpy_helper.from_array(np.float32([5]), "sparse"), numpy_helper.from_array(np.int64([2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.float32([1, 2, 3, 4]), "w"))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    return (folder / "model.onnx").read_bytes()


def fields(rng, data):
    return mutate_fields(rng, onnx.ModelProto.FromString(data), VOCABULARY)


def read(path, data):
    path.write_bytes(data)
    read_constants(graphferry.import_graph(path))


@pytest.mark.parametrize("mutate", [mutate_bytes, fields])
@pytest.mark.parametrize("make", [structured, lambda folder: FIXTURE.read_bytes()], ids=["structured", "cnn"])
def test_model(make, mutate, tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "SMALL_FILE", 0)  # scan even this file, and leave its tensors on disk
    monkeypatch.setattr(wire, "LARGE", 8)
    original = make(tmp_path)
    read(tmp_path / "model.onnx", original)
    fuzz(lambda rng: read(tmp_path / "model.onnx", mutate(rng, original)))


def test_single_ops(tmp_path):
    """Half of their inputs are constants, so that kernels run during the import."""
    cases = [case for case in all_cases() if len(case.serialized) < 2000]

    def attempt(rng):
        case = rng.choice(cases)
        model = case.model
        for declared, feed in zip(model.graph.input, case.inputs, strict=True):
            if isinstance(feed, np.ndarray) and feed.size < 200 and rng.random() < 0.5:
                model.graph.initializer.append(numpy_helper.from_array(feed, declared.name))
        read(tmp_path / "model.onnx", mutate_fields(rng, model, VOCABULARY))

    fuzz(attempt, range(FIRST_SEED, FIRST_SEED + 8 * len(SEEDS)))
