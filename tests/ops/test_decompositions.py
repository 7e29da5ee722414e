"""ONNX's node tests, on the decompositions of the ops that the executor would run by a kernel."""

import pytest

from graphferry.importer.onnx import import_onnx
from graphferry.ir.registry import OPS
from harness.onnx_nodes import assert_same, execute, select
from harness.single_op import decomposed

HAVE_BOTH = sorted(name for name, op in OPS.loaded().items() if op.kernel and op.decompose and op.schema)
HAVE_BOTH.remove("DFT")  # its node tests expect one FFT's rounding noise; test_arithmetic holds it instead


@pytest.mark.parametrize("op", HAVE_BOTH)
def test_decomposition_passes_the_node_tests(op):
    cases = select(op)
    assert cases
    for case in cases:
        graph = decomposed(import_onnx(case.model), op)
        assert op not in {node.op for node in graph.walk()}
        for got, want in zip(execute(graph, case.inputs), case.outputs, strict=True):
            assert_same(got, want, case.rtol, case.atol)
