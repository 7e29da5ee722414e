"""What an op of a standard domain looks like at one version of that domain."""

import functools
from typing import Any, NamedTuple

import onnx

from graphferry.ir.schemas import DOMAIN_VERSIONS, Schema


class OpSignature(NamedTuple):
    schema: Schema
    kinds: dict[str, int]  # the AttributeProto type of each attribute


@functools.lru_cache(maxsize=4096)
def signature_of(op: str, domain: str, version: int) -> OpSignature | None:
    if domain not in DOMAIN_VERSIONS or version < 1 or not op.isidentifier():
        return None
    if not onnx.defs.has(op, version, domain):
        return None
    source: Any = onnx.defs.get_schema(op, version, domain)
    return OpSignature(Schema(source), {name: int(attr.type) for name, attr in source.attributes.items()})
