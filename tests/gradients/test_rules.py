"""Each gradient rule against finite differences. GRAPHFERRY_DRAWS runs the later tests on all cases too."""

import os

import numpy as np
import pytest

import graphferry
from graphferry.ir.registry import OPS
from graphferry.ir.traits import Trait
from harness.finite_differences import assert_matches_differences, in_a_loop, with_loss
from harness.gradient_cases import CASES

IS_THOROUGH = bool(os.environ.get("GRAPHFERRY_DRAWS"))
OFTEN_TWICE = ("Conv", "MaxPool", "MatMul", "Gather", "Softmax", "ReduceProd", "Mul", "counted_loop", "branches")


def over(cases):
    return pytest.mark.parametrize("case", list(cases), ids=lambda case: case.name)


def is_built_in(op):
    return op.kernel is not None and op.kernel.function.__module__.startswith("graphferry.")


def test_each_op_with_a_kernel_says_what_its_gradient_is():
    ops = [op for op in OPS.loaded().values() if is_built_in(op) and op.name not in ("If", "Loop")]
    assert [
        x.name
        for x in ops
        if not (x.gradient or x.decompose or x.traits & (Trait.PIECEWISE_CONSTANT | Trait.NO_GRADIENT))
    ] == []


def test_each_rule_has_a_case():
    tried = {node.op for case in CASES for node in case.graph("static").walk()}
    ruled = {x.name for x in OPS.loaded().values() if x.gradient and "graphferry" in x.gradient.function.__module__}
    assert ruled - tried == {"OnGrid"}  # which is no derivative; TensorFlow's is what it is held against


@over(CASES)
def test_gradient(case):
    for shapes in ("static", "dynamic", *([] if case.is_ranked else ["unranked"])):
        assert_matches_differences(case.graph(shapes), case)


@over(case for case in CASES if IS_THOROUGH or case.name.endswith(("Gelu", "Gemm", "Gather", "scan", "sequences")))
def test_gradient_inside_a_loop(case):
    assert_matches_differences(in_a_loop(case.graph("dynamic")), case)


@over(case for case in CASES if IS_THOROUGH or case.name.endswith(OFTEN_TWICE))
def test_second_derivative(case):
    assert_matches_differences(with_loss(graphferry.grad(case.graph("dynamic"), "loss", case.wrt)), case)


@pytest.mark.parametrize("backend", ["onnxruntime", "tensorflow"])
@over(
    case for case in CASES if IS_THOROUGH or case.name in ("0-Mul", "1-Conv", "0-MaxPool", "0-LSTM", "0-growing_state")
)
def test_written_gradient(case, backend):
    gradients = graphferry.grad(case.graph("dynamic"), "loss", case.wrt)
    found = graphferry.run(gradients, case.feeds, backend=backend)
    for name, wanted in graphferry.run(gradients, case.feeds).items():
        # ONNX Runtime has only float32 kernels for some ops.
        np.testing.assert_allclose(found[name], wanted, 1e-4, 1e-5, strict=True)
