"""Float arithmetic straight through NumPy's ufuncs, into the memory of an input that nothing needs afterwards."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from graphferry.ir.dtypes import FLOAT32, FLOAT64, Array
from graphferry.ir.graph import Node
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value

Call = Callable[..., list[Any]]
_UFUNCS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Clip": lambda x, low, high, out=None: x.clip(low.reshape(()), high.reshape(()), out=out),
    "Div": np.divide,
    "Exp": np.exp,
    "Mul": np.multiply,
    "Relu": lambda x, out=None: x.clip(0, np.inf, out=out),  # twice as fast as a maximum with a scalar
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Tanh": np.tanh,
}
_ALWAYS_ALLOCATE = frozenset({"Conv", "Erf", "MatMul", "Sigmoid", "Softmax"})


def _has_shortcut(node: Node) -> bool:
    if node.op not in _UFUNCS or (node.op == "Clip" and (len(node.inputs) < 3 or None in node.inputs)):
        return False
    type = node.output.type
    return isinstance(type, TensorType) and type.dtype in (FLOAT32, FLOAT64) and bool(type.shape)


def _keeps_memory_apart(node: Node | None) -> bool:
    """Whether the node's result is never a view of an input."""
    return node is not None and (node.op in _ALWAYS_ALLOCATE or _has_shortcut(node))


def _is_spare(value: Value) -> bool:
    return _keeps_memory_apart(value.producer) and all(map(_keeps_memory_apart, value.users))


def shortcut(node: Node, dying: Collection[Value | None]) -> Call | None:
    """A faster call for `node`, if there is one. `dying` are the values that no later node reads."""
    if not _has_shortcut(node):
        return None
    function = _UFUNCS[node.op]
    spare = [at for at, x in enumerate(node.inputs) if x in dying and x and x.type == node.output.type and _is_spare(x)]
    if not spare:
        return lambda *inputs: [function(*inputs)]
    return lambda *inputs: [function(*inputs, out=inputs[spare[0]])]
