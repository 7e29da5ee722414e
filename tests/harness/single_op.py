"""Holds one drawn ONNX op against ONNX Runtime: by its kernel, by its decomposition, and by its inferred types.

GRAPHFERRY_DRAWS sets the number of draws for each op, and GRAPHFERRY_SEED the first seed.
"""

import os
import zlib
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytest

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import to_onnx
from graphferry.ir.passes.legalize import legalize
from graphferry.ir.registry import definition
from graphferry.ir.schemas import OPSET
from graphferry.ir.target import Target
from harness.onnx_nodes import assert_same, execute

DRAWS = int(os.environ.get("GRAPHFERRY_DRAWS", "12"))
FIRST_SEED = int(os.environ.get("GRAPHFERRY_SEED", "0"))
_NEWEST_OPSET = 28
# ONNX Runtime stops earlier for these.
_NEWEST_KERNELS = {"GlobalLpPool": 21, "MaxRoiPool": 21, "RoiAlign": 21}
_NEWEST_KERNELS |= {
    "TreeEnsembleClassifier": 3,
    "TreeEnsembleRegressor": 3,
    "QuantizeLinear": 23,
    "DequantizeLinear": 23,
}


class Fixed(NamedTuple):
    """An input whose shape is always static, and which is a constant half of the time."""

    array: np.ndarray


class Draw:
    def __init__(self, op, seed):
        self.op = op
        self.rng = np.random.default_rng([zlib.crc32(op.encode()), seed])

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def flag(self):
        return self.integer(0, 1)

    def maybe(self, value):
        return self.choice(value, None)

    def integer(self, low, high):
        """Both ends are included."""
        return int(self.rng.integers(low, high + 1))

    def integers(self, low, high, count):
        return [self.integer(low, high) for _ in range(count)]

    def real(self, low, high):
        return float(np.float32(self.rng.uniform(low, high)))

    def floats(self, *shape, low=-2, high=2):
        return self.rng.uniform(low, high, shape).astype(np.float32)

    def shape(self, fewest_axes=0, least=0):
        """Unless `least` forbids it, about one shape in five is empty."""
        return [self.integer(1 if self.integer(0, 2) else least, 4) for _ in range(self.integer(fewest_axes, 3))]

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def axes(self, rank, fewest=0):
        """Distinct axes in any order, some counted from the end."""
        chosen = self.rng.permutation(rank)[: self.integer(fewest, rank)]
        return chosen - rank * self.rng.integers(0, 2, len(chosen))

    def array(self, shape, dtype="f4"):
        kind, numbers = np.dtype(dtype).kind, self.rng.uniform(-5, 5, shape)
        if kind == "O":
            return np.array(numbers.astype(int).astype(str), object)
        return np.asarray(numbers > 0 if kind == "b" else abs(numbers) if kind == "u" else numbers).astype(dtype)

    def check(self, *inputs, outputs=1, expected=None, tolerance=1e-4, **attrs):
        """`expected` stands in where ONNX Runtime lacks the op, or this form of it."""
        attrs = {name: attr for name, attr in attrs.items() if attr is not None}
        expected = expected or runtime(self.op, *inputs, outputs=outputs, **attrs)
        for is_dynamic in (False, True):
            graph, feeds = self._graph(inputs, attrs, outputs, is_dynamic)
            for variant in [graph, decomposed(graph, self.op)] if definition(self.op).kernel else [graph]:
                for got, want in zip(execute(variant, feeds), expected, strict=True):
                    try:
                        assert_same(got, want, tolerance, tolerance)
                    except AssertionError as error:
                        error.add_note(f"{'as it is' if variant is graph else 'decomposed'}:\n{graph}")
                        raise

    def _graph(self, inputs, attrs, outputs, is_dynamic):
        feeds = []

        def operand(x):
            array = _array(x)
            if isinstance(x, Fixed) and not is_dynamic:
                return b.constant(array)
            feeds.append(array)
            is_static = isinstance(x, Fixed) or not is_dynamic
            shape = [size if is_static or not self.integer(0, 3) else None for size in array.shape]
            return b.input(f"x{len(feeds)}", array.dtype, shape)

        with Builder() as b:
            operands = [None if x is None else operand(x) for x in inputs]
            for index, result in enumerate(b.emit(self.op, operands, attrs, outputs)):
                b.output(f"y{index}", result)
        return b.graph, feeds


def _array(x):
    return np.asarray(x.array if isinstance(x, Fixed) else x)


def decomposed(graph, op):
    """A copy in which `op` is replaced by its decomposition, if it has one."""
    copy = graph.copy()
    legalize(copy, Target("this test", lambda node: node.op != op or definition(op).decompose is None))
    return copy


def single_node_model(op, types, inputs, outputs, attrs):
    """A model of one node, at the newest version of `op` that ONNX Runtime has, if it has any."""
    helper, domain = onnx.helper, definition(op).schema.domain
    newest = _NEWEST_KERNELS.get(op, _NEWEST_OPSET)
    version = onnx.defs.get_schema(op, newest if onnx.defs.has(op, newest, domain) else OPSET, domain).since_version
    names = [f"y{index}" for index in range(outputs)]
    attrs = {name: onnx.numpy_helper.from_array(x) if isinstance(x, np.ndarray) else x for name, x in attrs.items()}
    graph = helper.make_graph(
        [helper.make_node(op, inputs, names, domain=domain, **attrs)],
        op,
        [helper.make_value_info(name, type) for name, type in types.items()],
        [helper.make_empty_tensor_value_info(name) for name in names],
    )
    opsets = [helper.make_opsetid(*pair) for pair in ({"": 18} | {domain: version}).items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _model_and_feeds(op, inputs, outputs, attrs):
    feeds = {f"x{index}": _array(x) for index, x in enumerate(inputs) if x is not None}
    types = {name: onnx.helper.make_tensor_type_proto(to_onnx(x.dtype), None) for name, x in feeds.items()}
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    return single_node_model(op, types, names, outputs, attrs), feeds


def runtime(op, *inputs, outputs=1, **attrs):
    """What ONNX Runtime computes."""
    model, feeds = _model_and_feeds(op, inputs, outputs, attrs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def reference(op, *inputs, outputs=1, **attrs):
    """What ONNX's reference implementation computes. It is for what ONNX Runtime cannot run."""
    from onnx.reference import ReferenceEvaluator

    model, feeds = _model_and_feeds(op, inputs, outputs, {name: x for name, x in attrs.items() if x is not None})
    return [np.asarray(result) for result in ReferenceEvaluator(model).run(None, feeds)]


def drawn(*ops):
    """Turn `check(draw)` into one test for each of `ops`; `draw.op` tells which."""

    def decorate(check):
        @pytest.mark.parametrize("op", ops)
        def test(op):
            for seed in range(FIRST_SEED, FIRST_SEED + DRAWS):
                try:
                    check(Draw(op, seed))
                except Exception as error:
                    error.add_note(f"GRAPHFERRY_SEED={seed}")
                    raise

        return test

    return decorate
