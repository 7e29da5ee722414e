"""An observer for the executor that holds inferred dtypes, shapes and contents against real values."""

import numpy as np

from graphferry.ir.dims import Sym, evaluate
from graphferry.ir.types import OptionalType, SequenceType, TensorType


class InferenceCheck:
    """A symbol takes the first value that it is seen with, and must keep it for as long as one run of its graph."""

    def __init__(self):
        self._runs = {}

    def __call__(self, node, inputs, outputs):
        seen, sizes = self._runs.setdefault(node.graph, (set(), {}))
        if node in seen:  # the next turn of a loop
            seen.clear()
            sizes.clear()
        seen.add(node)
        for value, actual in zip((*node.inputs, *node.outputs), (*inputs, *outputs), strict=True):
            if value is not None:
                _check_value(value, actual, sizes, f"at {node.op} {node}")

    def interface(self, graph, arguments, results):
        sizes = {}
        for value, actual in zip((*graph.inputs, *graph.outputs), (*arguments, *results), strict=True):
            _check_value(value, actual, sizes, f"the graph's {value.name}")


def _check_value(value, actual, sizes, where):
    _check_type(value.type, actual, sizes, f"{where}: inferred {value.type}")
    if value.symbolic is not None:
        for dim, element in zip(value.symbolic.flat, actual.ravel().tolist(), strict=True):
            _check_dim(dim, element, sizes, f"{where}: inferred the content {value.symbolic}, but got {actual}")


def _check_type(type, actual, sizes, where):
    if isinstance(type, OptionalType):
        if actual is not None:
            _check_type(type.content, actual, sizes, where)
    elif isinstance(type, SequenceType):
        assert isinstance(actual, list), f"{where}, but got {actual!r}"
        _check_dim(type.length, len(actual), sizes, f"{where} of length {type.length}, but got {len(actual)}")
        for element in actual:
            _check_tensor(type, element, sizes, where)
    elif isinstance(type, TensorType):
        _check_tensor(type, actual, sizes, where)


def _check_tensor(type, actual, sizes, where):
    assert isinstance(actual, np.ndarray), f"{where}, but got {actual!r}"
    where = f"{where}, but got {actual.dtype}{list(actual.shape)}"
    assert actual.dtype == type.dtype, where
    if type.shape is not None:
        assert len(type.shape) == actual.ndim, where
        for dim, size in zip(type.shape, actual.shape, strict=True):
            _check_dim(dim, size, sizes, where)


def _check_dim(dim, size, sizes, where):
    if dim is None:
        return
    expected = evaluate(dim, sizes)
    if expected is None and isinstance(dim, Sym):
        expected = sizes.setdefault(dim.text, size)
    assert expected == size, f"{where} ({dim} is {expected})"
