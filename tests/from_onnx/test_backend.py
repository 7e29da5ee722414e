"""ONNX's own test suite: through `graphferry.backend`, and with every inferred type held against execution."""

import unittest
import warnings

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper

import graphferry
from graphferry import backend
from graphferry.importer.onnx import import_onnx
from harness.onnx_models import parse
from harness.onnx_nodes import all_cases, check, execute, select

LEFT_OUT = {
    "It demands the digits that log1p keeps, of a graph that calls Log. onnx.reference fails it too.": [
        f"logsoftmax_small_log_probability_float{bits}_axis_{axis}_expanded{version}"
        for bits in (16, 32, 64)
        for axis in (0, 1, -1)
        for version in ("", "_ver18")
    ],
    "Two of its 192 results are off by more than the one float16 step that it allows.": [
        "attention_4d_causal_fp16_expanded"
    ],
    "The runner cannot compare a sequence that holds a scalar.": ["loop16_seq_none"],
    "The training op Gradient is not supported.": ["gradient_of_add", "gradient_of_add_and_mul"],
    "It expects particular random draws.": [
        f"bernoulli{kind}{form}" for kind in ("", "_double", "_seed") for form in ("", "_expanded")
    ],
}


@pytest.mark.parametrize(("suite", "fewest"), [("OnnxBackendNodeModelTest", 2200), ("OnnxBackendSimpleModelTest", 1)])
def test_onnx_backend_suite(suite, fewest):
    with warnings.catch_warnings(action="ignore"):
        cases = onnx.backend.test.BackendTest(backend).test_cases[suite]
    left_out = {f"test_{name}_cpu" for names in LEFT_OUT.values() for name in names}
    names = [name for name in dir(cases) if name.endswith("_cpu") and name not in left_out]
    result = unittest.TestSuite(map(cases, names)).run(unittest.TestResult())
    assert {test.id(): trace[-300:] for test, trace in (*result.failures, *result.errors, *result.skipped)} == {}
    assert result.testsRun >= fewest


def test_inferred_types_hold_in_execution():
    for case in all_cases():
        try:
            execute(import_onnx(case.model), case.inputs)
        except Exception as error:
            error.add_note(case.name)
            raise


def test_the_sequence_that_the_runner_cannot_compare():
    (case,) = select("^loop16_seq_none$")
    check(case)


def test_inputs_and_outputs_go_by_name_or_in_order():
    prepared = backend.prepare(parse("g (float[2] a, float[2] b) => (y, z) { y = Sub(a, b) z = Neg(a) }"))
    a, b = np.float32([5, 7]), np.float32([1, 2])
    assert prepared.run([a, b])[0].tolist() == prepared.run({"b": b, "a": a})["y"].tolist() == [4, 5]
    with pytest.raises(graphferry.Error, match="2 inputs, but is fed 3"):
        prepared.run([a, b, b])


def test_run_node():
    clip = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert backend.run_node(clip, [np.int32([1, 9]), np.int32(4)])[0].tolist() == [1, 4]
    squeeze = helper.make_node("Squeeze", ["x"], ["y"], axes=[0])
    assert backend.run_node(squeeze, [np.ones((1, 1))], opset_version=11).y.shape == (1,)


def test_only_the_cpu_is_a_device():
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    with pytest.raises(graphferry.Error, match="no device 'CUDA'"):
        backend.prepare(onnx.ModelProto(), "CUDA")
