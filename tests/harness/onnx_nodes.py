"""Runs ONNX's node tests through import and run, and holds every inferred type against what execution produced.

cd tests && python -m harness.onnx_nodes Conv MaxPool 'resize_.*cubic'    # ops, or patterns of test names
cd tests && python -m harness.onnx_nodes --opset 13 --opset 0 Conv        # also written and run; 0 is the default
"""

import argparse
import collections
import functools
import pickle
import re
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from graphferry.executor.feeds import arrange_feeds
from graphferry.executor.numpy_backend import compile_graph
from graphferry.importer.onnx import import_onnx
from graphferry.ir import dtypes
from graphferry.ir.errors import Error
from harness.inferred import InferenceCheck

CACHE = Path(sys.prefix, f"onnx-{onnx.__version__}-node-tests.pickle")  # building them takes many seconds
RANDOM = re.compile(r"bernoulli|training_dropout(?!_zero_ratio)")


class Case(NamedTuple):
    name: str
    ops: frozenset
    serialized: bytes
    inputs: list
    outputs: list
    rtol: float
    atol: float

    @property
    def model(self):
        return onnx.ModelProto.FromString(self.serialized)


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    if value is None:
        return None
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    return dtypes.as_strings(array) if array.dtype.kind in "OSUT" else array


@functools.cache
def all_cases():
    if not CACHE.exists():
        from onnx.backend.test.loader import load_model_tests

        with warnings.catch_warnings(action="ignore"):
            tests = load_model_tests(kind="node")
        rows = []
        for test in tests:
            ops = frozenset(node.op_type for node in test.model.graph.node)
            data = plain([list(side) for side in test.data_sets[0]])
            rows.append((test.name[5:], ops, test.model.SerializeToString(), *data, test.rtol, test.atol))
        with tempfile.NamedTemporaryFile(dir=CACHE.parent, delete=False) as file:
            pickle.dump(rows, file)
        Path(file.name).replace(CACHE)
    return [Case(*row) for row in pickle.loads(CACHE.read_bytes())]


def select(*patterns):
    """An op's name picks the tests of that op alone; anything else is searched for in the tests' names."""
    ops = {pattern for pattern in patterns if pattern[0].isupper()}
    names = [re.compile(pattern) for pattern in patterns if pattern not in ops]

    def is_picked(case):
        return (case.ops & ops and "expanded" not in case.name) or any(name.search(case.name) for name in names)

    return [case for case in all_cases() if not patterns or is_picked(case)]


def assert_same(got, want, rtol, atol, values=True):
    if want is None or isinstance(want, list):
        assert type(got) is type(want) and len(got or ()) == len(want or ()), f"got {got}, expected {want}"
        for pair in zip(got or (), want or (), strict=True):
            assert_same(*pair, rtol, atol, values)
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{got.dtype}{got.shape}, not {want.dtype}{want.shape}"
    if values and dtypes.is_float(want.dtype):
        rtol = max(rtol, 2**-6) if want.dtype == dtypes.BFLOAT16 else rtol  # as ONNX's own runner allows
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)
    elif values:
        np.testing.assert_array_equal(got, want)


def execute(graph, inputs):
    """Run a graph on inputs in order, checking each value against its inferred type."""
    check = InferenceCheck()
    program = compile_graph(graph, check)
    arguments = arrange_feeds(graph, {x.name: feed for x, feed in zip(graph.inputs, inputs, strict=True)})
    results = program(*arguments)
    check.interface(graph, arguments, results)
    return results


def check(case):
    for got, want in zip(execute(import_onnx(case.model), case.inputs), case.outputs, strict=True):
        assert_same(got, want, case.rtol, case.atol, values=not RANDOM.search(case.name))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--opset", type=int, action="append", default=[], help="write it, and run what is written")
    parser.add_argument("-v", "--traceback", action="store_true")
    options = parser.parse_args()
    tally = collections.Counter()
    for case in select(*options.patterns):
        stage = "import and run"
        try:
            check(case)
            for opset in options.opset:
                from harness.onnx_written import check_written

                stage = f"opset {opset or 'default'}"
                check_written(case, opset or None)
            tally["passed"] += 1
        except Exception as error:
            verdict = "refused" if isinstance(error, Error) else "FAILED"
            tally[verdict] += 1
            print(f"{verdict} {case.name} ({stage}): {type(error).__name__}: {' '.join(str(error).split())[:300]}")
            if options.traceback:
                traceback.print_exc()
    print(dict(tally))
    return int(set(tally) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
