"""Keeps from OpenVINO what it would narrow or miscompute without a word."""

from collections.abc import Callable

import numpy as np

from graphferry.ir.dtypes import Array
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.legalize import legalize
from graphferry.ir.passes.optimize import optimize
from graphferry.ir.target import Target
from graphferry.ir.types import TensorType

REMEDY = "Choose another backend."
_SATURATING = ("Slice", "Loop")  # a huge end or trip count means "no limit", and still does once it is clipped
# The nodes that OpenVINO 2026.5 gets wrong.
_MISCOMPUTED: dict[str, Callable[[Node], object]] = {
    "BitShift": lambda node: node.output.dtype.kind == "i",
    "DFT": lambda node: True,  # it ignores the axis input, and adds an axis to a one-sided result
    "DynamicQuantizeLinear": lambda node: True,
    "GRU": lambda node: node.optional_input(4),  # it ignores the lengths of sequences
    "LSTM": lambda node: node.optional_input(4) or node.optional_input(7),  # and peepholes
    "RNN": lambda node: node.optional_input(4),
    "Resize": lambda node: (
        node.attrs["antialias"] or node.attrs["exclude_outside"] or node.attrs["keep_aspect_ratio_policy"] != "stretch"
    ),
    "RoiAlign": lambda node: node.attrs["mode"] == "max",
    "Tile": lambda node: None in (node.input(1).sizes() or [None]),  # with repeats from data, it leaves memory unset
    "Unique": lambda node: not node.attrs["sorted"],
}
_OPENVINO = Target("OpenVINO", lambda node: node.op not in _MISCOMPUTED or not _MISCOMPUTED[node.op](node))


def check_types(graph: Graph) -> None:
    for value in (*graph.inputs, *graph.outputs):
        if not isinstance(value.type, TensorType) or value.dtype.kind not in "biufc" or value.dtype.isbuiltin != 1:
            raise Unsupported(f"OpenVINO cannot take or give {value.name!r}, which is {value.type}", remedy=REMEDY)
    for node in (*graph.walk(), graph.sink):
        for value in (x for x in (*node.inputs, *node.outputs) if x and isinstance(x.type, TensorType)):
            if value.dtype in (np.float64, np.complex128):
                raise Unsupported("OpenVINO computes float64 in float32", node=node.origin and str(node), remedy=REMEDY)


def fit_to_openvino(graph: Graph) -> None:
    """Rewrite `graph`, which holds no complex values, in place; or refuse it."""
    optimize(graph)  # now, as it may bring such nodes back
    try:
        legalize(graph, _OPENVINO)
    except Unsupported as error:
        error.remedy = REMEDY
        raise
    for node in (node for node in graph.walk() if node.op not in _SATURATING):
        for value in (x for x in node.inputs if x and x.is_literal and x.dtype.kind in "iu"):
            if exceeds_int32(value.require_constant("a constant")):
                raise Unsupported("OpenVINO computes integers in 32 bits", node=str(node), remedy=REMEDY)


def exceeds_int32(array: Array) -> bool:
    return array.dtype.kind in "iu" and not np.array_equal(array, array.astype(np.int32))
