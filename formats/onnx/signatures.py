"""What an op of a standard domain looks like at one version of that domain."""

import functools
from typing import NamedTuple

import onnx

from graphferry.ir.schemas import Schema


class Signature(NamedTuple):
    schema: Schema
    kinds: dict[str, int]  # the AttributeProto type of each attribute


@functools.cache
def signature_of(op: str, domain: str, version: int) -> Signature | None:
    if not op.isidentifier() or not onnx.defs.has(op, version, domain):
        return None
    source = onnx.defs.get_schema(op, version, domain)
    return Signature(Schema(source), {name: int(attr.type) for name, attr in source.attributes.items()})
