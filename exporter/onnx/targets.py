"""An opset as a `Target`, and what a runtime adds to that."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from graphferry.exporter.onnx.bindings import Binding, binding_of, is_allowed
from graphferry.exporter.onnx.casting import cast_around
from graphferry.exporter.onnx.custom import is_custom
from graphferry.exporter.onnx.extensions import EXTENSION_OPS
from graphferry.exporter.onnx.substitutes import SUBSTITUTES
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import DType
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.schemas import Schema
from graphferry.ir.target import Target
from graphferry.mappings.onnx_versions.before_13 import BEFORE_13
from graphferry.mappings.onnx_versions.downgrades import DOWNGRADES
from graphferry.mappings.onnx_versions.forms import form_at

OLDEST_OPSET = 11
# Decomposed, these are many times slower, so they are rather computed in float32 than in float64.
_COSTLY = frozenset({"Conv", "ConvTranspose", "DeformConv"})

Kernels = Callable[[str, Schema, Binding], bool]  # whether there is one for this version of an op, and these types


@dataclass(frozen=True, eq=False)
class Profile:
    """What a runtime takes of ONNX."""

    title: str
    opsets: range
    kernels: Kernels
    narrow: Callable[[Target], Target]  # by the limits of its kernels, with its own rewrites and guards
    repairs: Rules  # guards that come last, and that even the nodes of an ONNX source get
    ports: Mapping[DType, DType] = field(default_factory=dict)  # what stands for a dtype in inputs and outputs
    has_only_tensors: bool = False  # as inputs and outputs
    needs_ranks: bool = False


@functools.cache
def target_of(opset: int, profile: Profile | None = None) -> Target:
    """All that `opset` allows, or what a runtime takes of that."""

    downgrades = Rules.joined(BEFORE_13, DOWNGRADES) if opset < 13 else DOWNGRADES

    @functools.lru_cache(4096)
    def takes(op: str, schema: Schema, binding: Binding) -> bool:
        return is_allowed(binding) and (profile is None or profile.kernels(op, schema, binding))

    def supports(node: Node) -> bool:
        if (form := form_at(node, opset)) is None:
            return node.op in EXTENSION_OPS or is_custom(node)
        return takes(node.op, form.schema, binding_of(node, form))

    def restate(b: Builder, node: Node) -> Replacement:
        return (SUBSTITUTES if form_at(node, opset) else downgrades)(b, node)

    plain = Target(f"opset {opset}", supports, (restate,))
    target = plain if profile is None else profile.narrow(plain)
    cast = functools.partial(cast_around, target=target, opset=opset)

    def cast_exactly(b: Builder, node: Node) -> Replacement:
        return cast(b, node, may_round=node.op in _COSTLY)

    def cast_roughly(b: Builder, node: Node) -> Replacement:
        return cast(b, node, may_round=True)

    return replace(target, rewrites=(cast_exactly, *target.rewrites), last_resorts=(cast_roughly, *target.last_resorts))
