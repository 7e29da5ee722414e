"""Report all the ops without a mapper at once."""

from collections.abc import Iterable

from graphferry.formats.tf.records import ARGUMENT, NodeDef
from graphferry.importer.tf.decoding.forms import suggest_decoding
from graphferry.importer.tf.endpoints import PLACEHOLDERS
from graphferry.ir.errors import Blocker, Unsupported
from graphferry.ir.ops.custom import UNKNOWN_OPS_REMEDY
from graphferry.mappings.from_tf.registry import MAPPERS


class UnsupportedOps(Unsupported):
    def __init__(self, ops: dict[str, list[str]]) -> None:
        self.ops = ops  # the names of the nodes, by op
        self.blockers = [Blocker(op, names, "the op is not supported") for op, names in sorted(ops.items())]
        lines = [
            f"  {op}: {len(names)} node{'s' * (len(names) > 1)}, such as {names[0]!r}"
            for op, names in sorted(ops.items())
        ]
        count = f"{len(ops)} ops are" if len(ops) > 1 else "1 op is"
        super().__init__("\n".join([f"{count} not supported:", *lines]), remedy=UNKNOWN_OPS_REMEDY)
        suggest_decoding(self)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.ops,), self.__dict__


def is_unmapped(op: str) -> bool:
    return op != ARGUMENT and op not in PLACEHOLDERS and MAPPERS.get(op) is None


def refuse_unmapped(nodes: Iterable[NodeDef]) -> None:
    ops: dict[str, list[str]] = {}
    for node in nodes:
        if is_unmapped(node.op):
            ops.setdefault(node.op, []).append(node.name)
    if ops:
        raise UnsupportedOps(ops) from None
