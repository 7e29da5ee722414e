"""The ops of com.microsoft.nchwc, which ONNX Runtime leaves in a model that it saves fully optimised.

They keep channels in blocks: a tensor of shape [N, C, H, W] holds the elements of [N, C / block, H, W, block]. Each
rule takes plain tensors out of its inputs and blocks its result, so ordinary ops between them see what they would in
ONNX Runtime. Where only these rules read a blocked tensor, it is never computed. The importer adds `block`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.errors import InvalidModel
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value
from graphferry.mappings.onnx_runtime.fusions import fused_conv
from graphferry.mappings.onnx_runtime.registry import BLOCKED, runtime_op

_INTO_BLOCKS = (0, 1, 3, 4, 2)
_DEEPEST = 64  # ordinary ops in a row that are redone on plain tensors


def _blocked(b: Builder, block: int, x: Value) -> Value:
    batch, channels, height, width = b.dims(x)
    split = b.reshape(x, [batch, channels / block, block, height, width])
    return b.reshape(b.Transpose(split, perm=_INTO_BLOCKS), b.Shape(x))


def _plain(b: Builder, block: int, x: Value) -> Value:
    redone: dict[Value, Value] = {}

    def plain(x: Value, depth: int) -> Value:
        node = x.producer
        if x in redone:
            return redone[x]
        turned = node.input(0).produced_by("Transpose") if node and node.op == "Reshape" else None
        split = turned.input(0).produced_by("Reshape") if turned and turned.attrs["perm"] == _INTO_BLOCKS else None
        if split is not None and split.input(0).type == x.type:
            return split.input(0)
        if node is not None and depth < _DEEPEST and _ignores_blocks(x):
            operands = [y if y is None or y.maybe_shape == () else plain(y, depth + 1) for y in node.inputs]
            return redone.setdefault(x, b.repeat(node, operands)[0])
        batch, channels, height, width = b.dims(x)
        blocks = b.reshape(x, [batch, channels / block, height, width, block])
        return redone.setdefault(x, b.reshape(b.Transpose(blocks, perm=(0, 1, 4, 2, 3)), b.Shape(x)))

    return plain(x, 0)


def _ignores_blocks(x: Value) -> bool:
    """Whether the op that makes `x` does the same to blocked tensors as to plain ones."""
    node = x.producer
    assert node is not None
    if node.op == "Concat":
        return node.attrs["axis"] == 1 and all(
            y and isinstance(y.shape[1], int) and y.shape[1] % 8 == 0 for y in node.inputs
        )
    return has_trait(node.op, Trait.ELEMENTWISE) and all(not y or y.maybe_shape in ((), x.shape) for y in node.inputs)


@runtime_op("ReorderInput", domain=BLOCKED)
def reorder_input(b: Builder, x: Value, *, block: int, channels_last: int = 0) -> Value:
    x = b.move_axis(x, -1, 1) if channels_last else x
    missing = b.Mod(-b.dim(x, 1), block)
    return _blocked(b, block, x if missing.ints() == [0] else b.Pad(x, [0, missing], None, [1]))


@runtime_op("ReorderOutput", domain=BLOCKED)
def reorder_output(b: Builder, x: Value, *, block: int, channels: int, channels_last: int = 0) -> Value:
    x = _plain(b, block, x)
    x = x if x.shape[1] == channels else b.narrow(x, 1, 0, channels)
    return b.move_axis(x, 1, -1) if channels_last else x


@runtime_op("Conv", domain=BLOCKED)
def conv(
    b: Builder, x: Value, w: Value, bias: Value | None = None, addend: Value | None = None, *, block: int, **attrs: Any
) -> Value:
    """With fewer input channels than a block, only a filter's outputs are blocked; and unless grouped, `x` is plain."""
    shape = w.static_shape
    if shape is None or len(shape) != 4 or shape[0] % block or (shape[1] > block and shape[1] % block):
        raise InvalidModel(f"its filter, {w.type}, is not in blocks of {block} channels")
    outputs, inputs, height, width = shape
    inner = 1 if inputs < block else block
    stored = b.reshape(w, [outputs // block, inputs // inner, height, width, inner, block])
    filters = b.reshape(b.Transpose(stored, perm=(0, 5, 1, 4, 2, 3)), shape)
    x = x if inputs < block and attrs.get("group", 1) == 1 else _plain(b, block, x)
    return _blocked(b, block, fused_conv(b, x, filters, bias, addend and _plain(b, block, addend), **attrs))


@runtime_op("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", domain=BLOCKED)
def pool(b: Builder, x: Value, *, block: int, op: str, **attrs: Any) -> Value:
    return _blocked(b, block, b.emit(op, [_plain(b, block, x)], attrs)[0])


@runtime_op("Upsample", domain=BLOCKED)
def upsample(
    b: Builder,
    x: Value,
    *,
    block: int,
    scales: Sequence[int],
    mode: str = "nearest",
    coordinate_transformation_mode: str = "asymmetric",
) -> Value:
    y = b.Resize(
        _plain(b, block, x),
        None,
        np.array(scales, np.float32),
        mode=mode,
        coordinate_transformation_mode=coordinate_transformation_mode,
        nearest_mode="floor",
    )
    return _blocked(b, block, y)
