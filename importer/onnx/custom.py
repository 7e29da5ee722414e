"""Nodes that no schema describes: those of a plug-in's ops, and unknown ones that are passed through."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from graphferry.formats.onnx.records import NodeRecord
from graphferry.formats.onnx.signatures import signature_of
from graphferry.formats.onnx.types import read_type
from graphferry.ir.builder import Builder
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.custom import keep
from graphferry.ir.registry import OPS, Op
from graphferry.ir.schemas import DOMAIN_VERSIONS
from graphferry.ir.types import Type, restrict
from graphferry.ir.value import Value
from graphferry.mappings.onnx_versions.registry import Subgraph


def plugged_op(node: NodeRecord) -> Op | None:
    return OPS.loaded().get(f"{node.domain}.{node.op}")


def can_keep(node: NodeRecord) -> bool:
    """A standard op that the model's opset lacks is a fault of the model, and no custom op."""
    return signature_of(node.op, node.domain, DOMAIN_VERSIONS.get(node.domain, 0)) is None


def emit_plugged(
    b: Builder, op: Op, node: NodeRecord, inputs: Sequence[Value | None], attrs: Mapping[str, Any]
) -> list[Value]:
    """An attribute that none of the op's rules names would be lost, unless the op is only ever written."""
    _check_plain(node, attrs)
    named = [rule.keywords for rule in (op.infer, op.kernel, op.decompose) if rule is not None]
    if (op.kernel or op.decompose) and None not in named:
        for name in sorted(attrs.keys() - {name for names in named for name in names or ()}):
            remedy = f"Its plug-in's rules must take {name!r} as a keyword."
            raise Unsupported(f"{op.name} with {name}={attrs[name]!r} is not supported", remedy=remedy)
    return b.emit(op.name, inputs, attrs, len(node.outputs))


def keep_node(
    b: Builder,
    domain: str,
    node: NodeRecord,
    inputs: Sequence[Value | None],
    attrs: Mapping[str, Any],
    kinds: Mapping[str, int],
    declared: Mapping[str, onnx.ValueInfoProto],
) -> list[Value]:
    """`domain` is for a node that has none of its own: a runtime finds its kernel by that."""
    _check_plain(node, attrs)
    types = [_declared_type(declared.get(name)) for name in node.outputs]
    return keep(b, domain if node.domain in DOMAIN_VERSIONS else node.domain, node.op, inputs, attrs, types, kinds)


def _declared_type(info: onnx.ValueInfoProto | None) -> Type | None:
    """Names of dims are dropped, as they are often stale, and the optimiser would rely on them."""
    return restrict(read_type(info.type), set()) if info is not None and info.type.WhichOneof("value") else None


def _check_plain(node: NodeRecord, attrs: Mapping[str, Any]) -> None:
    for name, attr in attrs.items():
        if attr is None or isinstance(attr, Subgraph | Type):
            raise Unsupported(f"the attribute {name!r} of the custom op {node.op} holds no numbers, text or tensor")
