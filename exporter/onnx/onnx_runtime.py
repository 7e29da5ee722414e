"""ONNX Runtime on a CPU."""

from graphferry.exporter.onnx import kernels
from graphferry.exporter.onnx.bindings import Binding, variables_of
from graphferry.exporter.onnx.runtime_faults import GUARDS
from graphferry.exporter.onnx.runtime_limits import LIMITS
from graphferry.exporter.onnx.runtime_rewrites import REWRITES
from graphferry.exporter.onnx.targets import OLDEST_OPSET, Profile
from graphferry.ir.schemas import Schema
from graphferry.ir.target import Target

_TITLE = "ONNX Runtime"
# It has no kernel for these, but expands or fuses them well.
_EXPANDED = frozenset({"GroupNormalization", "HardSwish", "Mish"})
_HALF, _FLOAT = "tensor(float16)", "tensor(float)"


def _has_kernel(op: str, schema: Schema, binding: Binding) -> bool:
    types = variables_of(binding)
    if op in _EXPANDED and not kernels.has_any_kernel(op, schema.since):
        return set(types.values()) <= {_HALF, _FLOAT}
    if kernels.has_kernel(op, schema.since, types):
        return True
    # It computes float16 in float32 by itself, and a GPU then keeps the narrow type.
    takes_half = any(type == _HALF and parameter in schema.inputs for parameter, type in binding)
    widened = {variable: _FLOAT if type == _HALF else type for variable, type in types.items()}
    return takes_half and kernels.has_kernel(op, schema.since, widened)


def _narrow(opset: Target) -> Target:
    return opset.narrowed(_TITLE, LIMITS.admit, rewrites=[REWRITES], guards=GUARDS)


ONNX_RUNTIME = Profile(_TITLE, range(OLDEST_OPSET, kernels.NEWEST_RUNTIME_OPSET + 1), _has_kernel, _narrow)
