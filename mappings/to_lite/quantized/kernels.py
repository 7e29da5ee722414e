"""A float op between DequantizeLinear and QuantizeLinear as an integer kernel, and layers that quantise in the run."""

from dataclasses import replace

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT8, INT32, UINT8, Array
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.tensors import Tensor
from graphferry.ir.value import Value
from graphferry.ir.weights import constant_named
from graphferry.mappings.to_lite.calls import (
    SAME,
    BuiltinCall,
    Operand,
    Scaled,
    Scaling,
    builtin,
    builtin_like,
    made_by,
)
from graphferry.mappings.to_lite.quantized.pairs import FIXED_SCALINGS
from graphferry.mappings.to_lite.quantized.scalings import INT4, activations_of, levels_of, real_values
from graphferry.mappings.to_lite.quantized.weights import stored

BLOCK_LAYERS = Rules("layers with scales by block")
# The places of the data, the weights and the bias, and the weights' axis of output channels.
_LAYERS = {
    "CONV_2D": (0, 1, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 1, 2, 3),
    "FULLY_CONNECTED": (0, 1, 2, 0),
    "TRANSPOSE_CONV": (2, 1, 3, 0),
}
_RESCALING = frozenset(
    ["ADD", "BATCH_MATMUL", "GELU", "HARD_SWISH", "LEAKY_RELU", "MEAN", "MUL", "RELU", "RELU6", "RELU_N1_TO_1", "SUB"]
)
_WIDEST_RATIO = 2**8  # of scales, beyond which the kernels' multipliers overflow
_BLOCK = 32  # a block's size is a multiple of this


def _symmetric_weights(call: BuiltinCall) -> Scaled | None:
    _, at, _, axis = _LAYERS[call.op]
    found = levels_of(call.inputs[at])
    if found is None or not found.levels.is_literal or found.levels.dtype not in (INT8, INT4):
        return None
    is_by_channel = len(found.scaling.scale) == 1 or found.scaling.axis == axis
    return found if is_by_channel and not any(found.scaling.zero_point) else None


def _by_channel(weights: Scaled, axis: int) -> Scaled:
    count = weights.levels.require_constant("a weight").shape[axis] if len(weights.scaling.scale) == 1 else 1
    return weights._replace(scaling=Scaling(weights.scaling.scale * count, weights.scaling.zero_point * count, axis))


def _levels(numbers: Array, scaling: Scaling, name: str | None = None) -> Scaled:
    return Scaled(constant_named(name or "constant", Tensor.of(numbers)), scaling)


def _integer_layer(call: BuiltinCall, result: Scaling) -> list[Operand] | None:
    data_at, weights_at, bias_at, _ = _LAYERS[call.op]
    data, weights, bias = activations_of(call.inputs[data_at]), _symmetric_weights(call), call.inputs[bias_at]
    if data is None or weights is None or (weights.levels.dtype == INT4 and call.op != "FULLY_CONNECTED"):
        return None
    scales = np.array(weights.scaling.scale, np.float32) * np.float32(data.scaling.scale[0])
    if scales.max() >= result.scale[0] * _WIDEST_RATIO:
        return None
    inputs = list(call.inputs)
    inputs[data_at], inputs[weights_at] = data, weights
    if isinstance(bias, Value):
        found = levels_of(bias)
        real = real_values(found) if found and found.levels.tensor is not None else bias.constant()
        if real is None or np.abs(sums := np.rint(real.astype(FLOAT64) / scales)).max() >= 2**31:
            return None
        name = (found.levels if found else bias).name
        inputs[bias_at] = _levels(sums.astype(INT32), Scaling(tuple(scales.tolist()), (0,) * scales.size), name)
    return inputs


def _integer_operands(call: BuiltinCall, result: Scaling) -> list[Operand] | None:
    inputs = [activations_of(x) or x for x in call.inputs]
    if call.op == "PADV2" and isinstance(fill := inputs[2], Value) and fill.constant() == -np.inf:
        inputs[2] = _levels(np.array(-128, INT8), result)
    scalings = [x.scaling for x in inputs if isinstance(x, Scaled)]
    if not scalings or any(isinstance(x, Value | np.ndarray) and x.dtype == FLOAT32 for x in inputs):
        return None
    if call.op in FIXED_SCALINGS:
        return inputs if result == FIXED_SCALINGS[call.op] else None
    if call.op not in _RESCALING:
        return inputs if set(scalings) == {result} else None
    scales = [each.scale[0] for each in scalings]
    ratio = (np.prod(scales) if call.op in ("MUL", "BATCH_MATMUL") else max(scales)) / result.scale[0]
    return inputs if ratio < _WIDEST_RATIO / 2 else None


def integer_kernel(quantize: BuiltinCall, node: Node, inner: BuiltinCall | None) -> BuiltinCall | None:
    """`inner` computes, in float32, what `node` quantises."""
    scaling, given = quantize.scaling, levels_of(node.input(0))
    assert scaling is not None
    if given and given.levels.dtype in (INT8, UINT8) and len(given.scaling.scale) == 1 and given.levels.tensor is None:
        return replace(quantize, inputs=[given])
    if inner is None or node.output.dtype != INT8:
        return None
    inputs = (_integer_layer if inner.op in _LAYERS else _integer_operands)(inner, scaling)
    return None if inputs is None else replace(inner, inputs=inputs, scaling=scaling)


def with_dynamic_range(call: BuiltinCall) -> BuiltinCall | None:
    """The layer with its integer weights, for which it quantises its input as it runs."""
    if call.op not in _LAYERS or call.op == "TRANSPOSE_CONV":
        return None
    data, given, bias = call.inputs
    assert isinstance(data, Value) and isinstance(given, Value)
    is_dense = call.op == "FULLY_CONNECTED"
    if blocks := made_by(given, SAME):
        weights: Scaled | None = Scaled(blocks.input(0), Scaling((), (), 0, blocks.input(1)))
    elif weights := _symmetric_weights(call):
        weights = weights if is_dense and weights.levels.dtype == INT8 else _by_channel(weights, _LAYERS[call.op][3])
    is_grouped = call.op == "CONV_2D" and data.shape[3] != given.shape[3]
    if weights is None or is_grouped or (weights.levels.dtype == INT4 and not is_dense):
        return None
    options = {**call.options, "asymmetric_quantize_inputs": True} if is_dense else call.options
    return replace(call, inputs=[data, weights, bias], options=options)


@BLOCK_LAYERS.rule("MatMul", "Gemm")
def block_layer(b: Builder, node: Node) -> Replacement:
    x, source, attrs = node.input(0), node.input(1).produced_by("DequantizeLinear"), node.attrs
    size = source.attrs["block_size"] if source else 0
    if (
        source is None
        or not size
        or size % _BLOCK
        or x.dtype != FLOAT32
        or attrs.get("transA")
        or attrs.get("alpha", 1) != 1
    ):
        return None
    levels, scale, zero, depth_axis = (
        source.input(0),
        source.input(1).constant(),
        source.optional_input(2),
        attrs.get("transB", 0),
    )
    if (
        levels.tensor is None
        or levels.dtype != INT4
        or levels.rank != 2
        or source.attrs["axis"] % 2 != depth_axis
        or x.rank < 2
    ):
        return None
    if (
        scale is None
        or levels.shape[depth_axis] % size
        or (zero and (zero.tensor is None or zero.tensor.numpy().astype(INT8).any()))
    ):
        return None
    rows = stored(b, levels if depth_axis else b.Transpose(levels), levels.name)
    weights = builtin(b, SAME, [rows, (scale if depth_axis else scale.T).astype(FLOAT16)], FLOAT32, rows.shape)
    y = builtin_like(b, "FULLY_CONNECTED", [x, weights, None], node.output, keep_num_dims=x.rank > 2)
    bias = node.optional_input(2)
    return y if bias is None else y + bias * attrs["beta"]
