"""Which nodes make, pass on and change variables and tables."""

import re
from collections.abc import Mapping
from functools import lru_cache

from graphferry.formats.tf.records import NodeDef, Ref

REF_VARIABLES = frozenset({"Variable", "VariableV2"})
_TABLES = ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
SHARED_HANDLES = frozenset({"VarHandleOp", *REF_VARIABLES, *_TABLES, *(f"{op}V2" for op in _TABLES)})
TABLE_INITIALIZER = re.compile("InitializeTable|LookupTableImport")
TEXT_FILE_READERS = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
LOOPS = frozenset({"While", "StatelessWhile"})
BRANCHES = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
XLA_MODULE = "XlaCallModule"

_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # the shared name that TensorFlow reserves for "not shared"
_WRITER = re.compile(
    r"Assign|(Resource)?((Sparse)?Apply|Scatter(?!Nd$|NdNonAliasing)|StridedSliceAssign|CountUpTo)"
    r"|LookupTable(Import|Insert|Remove)|InitializeTable|DestroyResourceOp|Rng|Stateful(?!PartitionedCall)"
    r"|StackP(ush|op)|TensorArray(Write|Scatter|Split)"
)


@lru_cache(maxsize=4096)
def is_writer(op: str) -> bool:
    """Whether `op` changes the resource that is its first input. Ops without a mapper count too: none is dropped."""
    return bool(_WRITER.match(op))


def resource_key(node: NodeDef) -> tuple[bool, str, str] | None:
    """What the handles of one resource have in common; None unless `node` makes such a handle."""
    if node.op not in SHARED_HANDLES or node.attrs["shared_name"] == _ANONYMOUS:
        return None
    return "Table" in node.op, node.attrs["container"], node.attrs["shared_name"] or node.name


def source_of(ref: Ref, nodes: Mapping[str, NodeDef]) -> tuple[NodeDef, int]:
    """The output that `ref` is a copy of, behind the nodes that pass a handle on."""
    node, index = nodes[ref[0]], ref[1]
    while index < len(node.inputs) and (node.op in _PASSING or is_writer(node.op)):
        name, index = node.inputs[index]
        node = nodes[name]
    return node, index


_PASSING = LOOPS | {"Identity", "IdentityN", "RefIdentity"}
