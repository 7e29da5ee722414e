"""Ops of other people's domains: those that a plug-in defines as DOMAIN.Name, and unknown ones that are kept."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import DType
from graphferry.ir.errors import BadArgument, Unsupported
from graphferry.ir.graph import Graph
from graphferry.ir.registry import declare, decomposition, infer
from graphferry.ir.schemas import DOMAIN_VERSIONS
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType, Type
from graphferry.ir.value import Value

KEPT = "Kept"
UNKNOWN_OPS_REMEDY = (
    "Cut the model around them with --inputs and --outputs, add them with a plug-in (docs/plugins.md),"
    " or pass them through with --keep-unknown DOMAIN."
)


@dataclass(frozen=True, eq=False)
class Unknown:
    """A node that is written as it was read."""

    domain: str
    op: str
    attrs: Mapping[str, Any]
    types: Sequence[Type]
    kinds: Mapping[str, int]  # ONNX's types of the attributes, which an empty list does not show


@infer(KEPT)
def kept_types(*inputs: Value | None, unknown: Unknown) -> list[Type]:
    return list(unknown.types)


@decomposition(KEPT)
def refuse(b: Builder, *inputs: Value | None, unknown: Unknown) -> Value:
    remedy = "Write the model as ONNX, or define the op with a plug-in: see docs/plugins.md."
    raise Unsupported(f"{unknown.op} is unknown, and is only passed through", remedy=remedy)


declare(Trait.RANDOM, KEPT)  # for all that is known; so two are never merged


def keep(
    b: Builder,
    domain: str,
    op: str,
    inputs: Sequence[Value | None],
    attrs: Mapping[str, Any],
    types: Sequence[Type | None],
    kinds: Mapping[str, int] | None = None,
) -> list[Value]:
    """Add an unknown node. An output without an entry in `types` is taken to have the first input's dtype."""
    known = [type or TensorType(_assumed_dtype(b, op, inputs), None) for type in types]
    return b.many(KEPT, *inputs, outputs=len(known), unknown=Unknown(domain, op, attrs, known, kinds or {}))


def _assumed_dtype(b: Builder, op: str, inputs: Sequence[Value | None]) -> DType:
    first = next(filter(None, inputs), None)
    if first is None:
        raise Unsupported(f"the model does not tell the type of {op}'s result", remedy="See docs/plugins.md.")
    b.note(f"The model does not tell the type of {op}'s result. It is taken to have the dtype of the first input.")
    return first.dtype


def kept_ops(graph: Graph) -> list[str]:
    found = (node.attrs["unknown"] for node in graph.walk() if node.op == KEPT)
    return sorted({f"{unknown.domain}.{unknown.op}" for unknown in found})


def check_domain(domain: str) -> None:
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", domain) or domain in (*DOMAIN_VERSIONS, "ai.onnx"):
        raise BadArgument(
            f"{domain!r} cannot be the domain of custom ops", remedy="Name your own, such as com.example."
        )
