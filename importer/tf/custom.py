"""Passes a node without a mapper through, as a custom node."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.formats.tf.attributes import FunctionRef
from graphferry.formats.tf.dtypes import RESOURCE, VARIANT
from graphferry.formats.tf.op_defs import OpDef
from graphferry.formats.tf.records import NodeDef
from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.custom import keep
from graphferry.ir.types import Type, tensor_type
from graphferry.ir.value import Value


def keep_node(
    b: Builder, domain: str, node: NodeDef, definition: OpDef | None, inputs: Sequence[Any], used: int
) -> list[Value]:
    """`used` counts the outputs up to the last that is read, which is all that tells their number without an OpDef."""
    shapes = node.attrs.get("_output_shapes", ())
    if definition is None:
        stated = node.attrs.get("Tout", ())
        found = [*(stated if isinstance(stated, tuple) else [stated])]
        found += [None] * (max(used, len(shapes)) - len(found))
    else:
        found = [dtype for arg in definition.outputs for dtype in arg.dtypes(node.attrs)]
    has_handle = any(dtype is RESOURCE or dtype is VARIANT for dtype in found)
    if has_handle or not all(isinstance(x, Value) for x in inputs) or any(node.functions()):
        raise Unsupported(f"{node.op} cannot be kept: it takes or gives a handle or a function, which ONNX has not")
    shapes = shapes if len(shapes) == len(found) else [None] * len(found)
    types: list[Type | None] = [
        None if dtype is None else tensor_type(dtype, shape) for dtype, shape in zip(found, shapes, strict=True)
    ]
    arguments = definition.inputs if definition else ()
    implied = {name for x in arguments for name in (x.type_attr, x.type_list_attr, x.number_attr)}
    attrs = {
        name: _spelt(attr)
        for name, attr in node.attrs.items()
        if name not in implied and name[:1] != "_" and attr is not None and not isinstance(attr, FunctionRef)
    }
    results = keep(b, domain, node.op, inputs, attrs, types)
    for result, shape in zip(results, shapes, strict=True):
        result.refine(shape)
    return results


def _spelt(attr: Any) -> Any:
    """A dtype goes by ONNX's number for it, and an unknown dim is -1."""
    if isinstance(attr, tuple):
        if any(isinstance(item, tuple) for item in attr):
            raise Unsupported("it cannot be kept: ONNX has no attribute for a list of shapes")
        return tuple(map(_spelt, attr))
    return dtypes.to_onnx(attr) if isinstance(attr, np.dtype) else -1 if attr is None else attr
