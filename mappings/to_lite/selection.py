"""Chooses the builtin op for a node. One op may also do the work of the nodes before it, which are then left out."""

from dataclasses import dataclass, replace

from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import either_order
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import BuiltinCall
from graphferry.mappings.to_lite.kernels import KernelSet
from graphferry.mappings.to_lite.nn.activations import CLAMPS
from graphferry.mappings.to_lite.quantized.kernels import integer_kernel, with_dynamic_range
from graphferry.mappings.to_lite.quantized.weights import is_stored
from graphferry.mappings.to_lite.registry import calls_for

_ACTIVATION = "fused_activation_function"
_ACTIVATING = frozenset(
    ["ADD", "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MUL", "SUB", "TRANSPOSE_CONV"]
)


def plain_call(node: Node, kernels: KernelSet) -> BuiltinCall | None:
    return next((call for call in calls_for(node) if kernels.takes(call, node)), None)


@dataclass(frozen=True)
class Selector:
    """For a graph whose every node has a plain call."""

    kernels: KernelSet
    has_dynamic_range: bool = False

    def __call__(self, node: Node) -> BuiltinCall:
        call = self._fused(node)
        if call.op == "QUANTIZE":
            better = integer_kernel(call, node, self._before(node.input(0)))
        else:
            better = with_dynamic_range(call) if self.has_dynamic_range else None
        return better if better and self.kernels.takes(better, node) else call

    def _before(self, x: Value, *, may_clamp: bool = True) -> BuiltinCall | None:
        """The call that gives `x`, if one node alone needs it."""
        producer = x.producer
        if producer is None or len(producer.outputs) > 1 or x.only_user is None or x.dtype != FLOAT32:
            return None
        return self._fused(producer, may_clamp=may_clamp)

    def _fused(self, node: Node, *, may_clamp: bool = True) -> BuiltinCall:
        call = plain_call(node, self.kernels)
        assert call is not None
        if call.op in CLAMPS.values() and may_clamp:
            inner = self._before(node.input(0), may_clamp=False)
            if inner and inner.op in _ACTIVATING:
                fused = replace(inner, options={**inner.options, _ACTIVATION: call.op})
                return fused if inner.op != "TRANSPOSE_CONV" or self.kernels.admits(fused, node) else call
        for x, bias in either_order(node) if node.op == "Add" else ():
            is_bias = x.maybe_shape and bias.maybe_shape == x.shape[-1:] and is_stored(bias)
            inner = plain_call(x.producer, self.kernels) if is_bias and x.producer and x.only_user else None
            if inner and inner.op == "FULLY_CONNECTED" and inner.inputs[2] is None:
                return replace(inner, inputs=[*inner.inputs[:2], bias])
        return call
