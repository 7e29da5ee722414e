"""Computes an op in another dtype, where a target does not have it for its own."""

import itertools

from graphferry.exporter.onnx.bindings import parameters
from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT16, INT32, INT64, UINT8, UINT64, DType
from graphferry.ir.graph import Node
from graphferry.ir.registry import has_trait
from graphferry.ir.target import Target
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value
from graphferry.mappings.onnx_versions.forms import form_at

_SIGN_BLIND = Trait.MOVES_DATA | Trait.MODULAR | Trait.ORDERS  # so int64 can stand for uint64
_DTYPE_ATTRIBUTES = ("dtype", "output_datatype")
_HALF_RANGE = 2**63


def cast_around(b: Builder, node: Node, *, target: Target, opset: int, may_round: bool) -> list[Value] | None:
    """With `may_round`, float32 may stand for float64. Integers never lose a bit."""
    form = form_at(node, opset)
    if form is None or form.schema.domain or has_trait(node.op, Trait.BOUND_TO_DTYPE):
        return None
    slots = list(parameters(node, form))
    if not all(isinstance(value.type, TensorType) for _, value in slots):
        return None
    is_written = [value is not None for value in form.inputs]
    # Inputs of one variable and dtype change together.
    groups = list(dict.fromkeys((parameter.variable, value.dtype) for parameter, value in slots))
    choices = [[dtype, *_stand_ins(node, dtype, may_round)] for _, dtype in groups]
    for choice in sorted(itertools.product(*choices), key=lambda x: sum(map(list.index, choices, x))):
        chosen = dict(zip(groups, choice, strict=True))
        changes = [chosen[parameter.variable, value.dtype] for parameter, value in slots]
        if target.supports(_trial(node, changes, is_written)):
            if any(old == FLOAT64 and new == FLOAT32 for (_, old), new in chosen.items()):
                b.note(f"{node.op} is computed in float32, as {target.name} lacks it for float64: precision is lost.")
            return _retyped(b, node, changes, is_written)
    return None


def _stand_ins(node: Node, dtype: DType, may_round: bool) -> list[DType]:
    if dtypes.is_float(dtype):
        return [FLOAT64] if dtype == FLOAT32 else [FLOAT32] if dtype != FLOAT64 or may_round else []
    if dtype == UINT64:
        return [INT64] if has_trait(node.op, _SIGN_BLIND) else []
    if dtype != BOOL and not dtypes.is_integer(dtype):
        return []
    low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
    wider = [x for x in (UINT8, INT32, INT64) if x != dtype and dtypes.lowest(x) <= low and high <= dtypes.highest(x)]
    if has_trait(node.op, Trait.ORDERS) or (node.op == "Resize" and node.attrs["mode"] == "nearest"):
        wider += [x for x, digits in ((FLOAT32, 24), (FLOAT64, 53)) if high < 2**digits]
    return wider


def _trial(node: Node, changes: list[DType], is_written: list[bool]) -> Node:
    """`node` as it would be after the changes, apart from the graph."""
    remaining = iter(changes)
    inputs = [value and value.copy(value.graph, value.producer) for value in node.operands]
    trial = Node(node.graph, node.op, inputs, node.attrs, None)
    trial.outputs = [value.copy(node.graph, trial) for value in node.outputs]
    for value in (*(trial.input(at) for at, written in enumerate(is_written) if written), *trial.outputs):
        value.type = TensorType(next(remaining), value.maybe_shape)
    return trial


def _retyped(b: Builder, node: Node, changes: list[DType], is_written: list[bool]) -> list[Value]:
    remaining = iter(changes)
    inputs = list(node.operands)
    for at, written in enumerate(is_written):
        if written:
            inputs[at] = _convert(b, node, node.input(at), next(remaining))
    results_as = list(remaining)
    attrs = node.attrs | {name: results_as[0] for name in _DTYPE_ATTRIBUTES if name in node.attrs}
    results = b.emit(node.op, inputs, attrs, len(node.outputs))
    if node.op in ("ReduceMax", "ReduceMin") and node.output.dtype == INT16:  # that of no elements is the type's end
        results = [b.Clip(results[0], dtypes.lowest(INT16), dtypes.highest(INT16))]
    return [_convert(b, node, result, old.dtype) for result, old in zip(results, node.outputs, strict=True)]


def _convert(b: Builder, node: Node, x: Value, dtype: DType) -> Value:
    if not has_trait(node.op, Trait.ORDERS) or {x.dtype, dtype} != {UINT64, INT64}:
        return b.cast(x, dtype)
    # Shifted by half the range, the two types have the same order.
    return b.cast(x, INT64) + -_HALF_RANGE if dtype == INT64 else b.cast(x + -_HALF_RANGE, UINT64)
