"""Each op gives what LiteRT gives: in the executor, and as ONNX in ONNX Runtime."""

import math

import numpy as np
import pytest

import graphferry
from graphferry.formats.lite.reading import read_lite_model
from graphferry.formats.lite.schema import ENUMS
from graphferry.mappings.from_lite.registry import LITE_MAPPERS
from harness.lite_cases import CASES
from harness.lite_models import CONVERTED, LiteFile, assert_like_litert, differences, feeds_for, in_litert, in_onnx

# A hybrid kernel rounds its input to 8 bits. The other integer kernels round their results in fixed point, and those
# of 16 bits look up sigmoids and exponentials in short tables.
COMPARED = {
    **{name: {} for name in ("arithmetic", "arrays", "control_flow", "images", "layers", "layers_float16")},
    **{name: {} for name in ("recurrent", "resources", "sparse")},
    "layers_hybrid": {"rtol": 0.02},
    "layers_int8": {"steps": 1},
    "layers_uint8": {"steps": 1},
    "layers_int16": {"steps": 8},
    "recurrent_int8": {"steps": 2},
}


@pytest.mark.parametrize("name", COMPARED)
def test_what_the_converter_writes(name, tmp_path):
    path = CONVERTED / f"{name}.tflite"
    graph = graphferry.import_graph(path)
    run_onnx = in_onnx(graph, tmp_path)
    for size in (1, 2, 3):
        feeds = feeds_for(graph, size, seed=size)
        want = in_litert(path, feeds)
        assert differences(want, graphferry.run(graph, feeds), **COMPARED[name]) == {}
        assert differences(want, run_onnx(feeds), **COMPARED[name]) == {}


@pytest.mark.parametrize("name", CASES)
def test_what_only_other_tools_write(name, tmp_path):
    file, limits = CASES[name]
    assert_like_litert(file, tmp_path, **limits)


def test_random_ops_draw_from_the_same_distribution():
    path, feeds = CONVERTED / "noise.tflite", {"x": np.float32([[0, 1, 2], [3, 0, 0]])}
    want, got = in_litert(path, feeds), graphferry.run(graphferry.import_graph(path), feeds)
    for name, numbers in want.items():
        assert (got[name].shape, got[name].dtype) == (numbers.shape, numbers.dtype)
        for moment in (np.mean, np.std):
            np.testing.assert_allclose(moment(got[name], -1), moment(numbers, -1), atol=0.12)


def test_flex_and_custom_ops_are_tensorflows():
    """No released interpreter has their kernels, so the expected values are the ops' definitions."""
    x, erf = np.random.default_rng(0).normal(size=(1, 3, 3)).astype(np.float32), np.vectorize(math.erf, "f")
    product = np.cumprod(np.concatenate([np.ones_like(x[:, :1]), x[:, :2]], 1), 1)
    got = graphferry.run(graphferry.import_graph(CONVERTED / "flex.tflite"), {"x": x, "k": np.int32(2)})
    want = {"items": np.stack([erf(x * turn) for turn in range(3)]), "band": np.triu(np.tril(x, 1)), "product": product}
    assert differences(want, got) == {}
    got = graphferry.run(graphferry.import_graph(CONVERTED / "custom.tflite"), {"x": x})
    assert differences({"erf": erf(x), "product": product}, got) == {}


def has_kernel(op, folder):
    from ai_edge_litert.interpreter import Interpreter

    for version in (1, 2):
        file = LiteFile().add(op, [], version=version)
        file.graph.operators = []
        try:
            return bool(Interpreter(file.save(folder / "empty.tflite")))
        except ValueError:
            continue
    return False


def test_every_builtin_that_litert_runs_is_read_and_tested(tmp_path):
    models = map(read_lite_model, CONVERTED.glob("*.tflite"))
    tested = {operator.op for model in models for graph in model.subgraphs for operator in graph.operators}
    tested = tested.union(*(file.ops for file, _ in CASES.values()))
    runnable = {op for op in ENUMS["BuiltinOperator"] if op != "CUSTOM" and has_kernel(op, tmp_path)}
    assert len(runnable) > 160
    assert runnable - LITE_MAPPERS.loaded().keys() == set()
    assert LITE_MAPPERS.loaded().keys() - tested == set()
