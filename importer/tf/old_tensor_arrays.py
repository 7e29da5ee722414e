"""Read TensorArrayV2 as V3, which differs in that the array itself gives the first flow, and not a constant."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from graphferry.formats.tf.records import Function, NodeDef
from graphferry.importer.tf.v1_regions import KINDS

_USES = {f"TensorArray{op}V2" for op in ("Write", "Scatter", "Split", "Read", "Gather", "Concat", "Size")}
_PASSING = {"Identity", *KINDS}


def upgrade_tensor_arrays(function: Function) -> Function:
    old = function.nodes
    if not any(node.op == "TensorArrayV2" for node in old.values()):
        return function
    nodes = {name: _upgraded(node) for name, node in old.items()}
    arrays: dict[str, str | None] = {}
    seen: set[str] = set()
    for user in old.values():
        array = _array_of(user.inputs[0][0], old, arrays) if user.op in _USES and user.inputs else None
        pending = [user]
        while pending and array:  # back along the flow
            node = pending.pop()
            inputs = [*nodes[node.name].inputs]
            for at in _flow_positions(node):
                source = old[node.inputs[at][0]]
                if source.op == "Const":
                    inputs[at] = array, 1
                elif source.op in _PASSING and source.name not in seen:
                    seen.add(source.name)
                    pending.append(source)
            nodes[node.name].inputs = inputs
    return replace(function, nodes=nodes)


def _flow_positions(node: NodeDef) -> range:
    positions = range(len(node.inputs))
    if KINDS.get(node.op) == "Merge":
        return positions
    return positions[-1:] if node.op in _USES else positions[:1]


def _upgraded(node: NodeDef) -> NodeDef:
    if node.op == "TensorArrayV2":
        return NodeDef(
            node.name, "TensorArrayV3", node.inputs, node.attrs | {"identical_element_shapes": False}, node.controls
        )
    op = node.op.replace("V2", "V3") if node.op in _USES or node.op == "TensorArrayCloseV2" else node.op
    return NodeDef(node.name, op, node.inputs, partial(getattr, node, "attrs"), node.controls)


def _array_of(name: str, nodes: Mapping[str, NodeDef], known: dict[str, str | None]) -> str | None:
    """The TensorArrayV2 whose handle the node `name` passes on."""
    path = []
    while name not in known and nodes[name].op in _PASSING and nodes[name].inputs:
        known[name] = None  # ends a cycle
        path.append(name)
        name = nodes[name].inputs[0][0]
    array = known.get(name, name if nodes[name].op == "TensorArrayV2" else None)
    known.update(dict.fromkeys(path, array))
    return array
