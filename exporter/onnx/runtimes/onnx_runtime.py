"""The releases of ONNX Runtime, on a CPU."""

import functools
from dataclasses import replace

from graphferry.exporter.onnx.bindings import Binding, variables_of
from graphferry.exporter.onnx.runtimes import kernels, old_faults
from graphferry.exporter.onnx.runtimes.faults import GUARDS
from graphferry.exporter.onnx.runtimes.int8_faults import INT8_GUARDS
from graphferry.exporter.onnx.runtimes.limits import LIMITS
from graphferry.exporter.onnx.runtimes.rewrites import REWRITES
from graphferry.exporter.onnx.targets import OLDEST_OPSET, Profile
from graphferry.ir.dtypes import BFLOAT16, FLOAT32
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Rules
from graphferry.ir.schemas import Schema
from graphferry.ir.target import Target

# It has no kernel for these, but expands or fuses them well.
_EXPANDED = frozenset({"GroupNormalization", "HardSwish", "Mish"})
_WEB = 31  # the newest release on npm
_HALF, _FLOAT = "tensor(float16)", "tensor(float)"


@functools.cache
def onnx_runtime(minor: int | None = None) -> Profile:
    """Release 1.`minor`; by default the newest that is known, which stands for later ones too."""
    title = "ONNX Runtime" if minor is None else f"ONNX Runtime 1.{minor}"
    release = kernels.release(min(minor or kernels.NEWEST, kernels.NEWEST))

    def admits(node: Node) -> bool:
        return LIMITS.admit(node) and old_faults.admits(release.minor, node)

    def narrow(opset: Target) -> Target:
        return opset.narrowed(title, admits, rewrites=[REWRITES], guards=Rules.joined(GUARDS, INT8_GUARDS))

    opsets, has_kernel = range(OLDEST_OPSET, release.opset + 1), functools.partial(_has_kernel, release.minor)
    return Profile(title, opsets, has_kernel, narrow, old_faults.repairs_for(release.minor))


@functools.cache
def onnx_runtime_web() -> Profile:
    """Its WebAssembly build has the CPU's kernels. JavaScript has arrays of the usual dtypes, and no sequences."""
    return replace(onnx_runtime(_WEB), title="ONNX Runtime Web", ports={BFLOAT16: FLOAT32}, has_only_tensors=True)


def _has_kernel(minor: int, op: str, schema: Schema, binding: Binding) -> bool:
    types, listed = variables_of(binding), kernels.kernels_of(op, schema.since, minor)
    if op in _EXPANDED and not listed:
        return set(types.values()) <= {_HALF, _FLOAT}
    if kernels.serves(listed, types):
        return True
    # It computes float16 in float32 by itself, and a GPU then keeps the narrow type.
    takes_half = any(type == _HALF and parameter in schema.inputs for parameter, type in binding)
    widened = {variable: _FLOAT if type == _HALF else type for variable, type in types.items()}
    return takes_half and kernels.serves(listed, widened)
