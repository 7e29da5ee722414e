"""Turn TF1's Switch, Merge, Enter and Exit into If and While nodes.

Loops and conditions are first marked, then closed from the inside out: each takes its nodes into functions.
"""

from collections.abc import Iterator, Mapping

from graphferry.formats.tf.records import Function, NodeDef
from graphferry.importer.tf.old_tensor_arrays import upgrade_tensor_arrays
from graphferry.importer.tf.v1_regions import KINDS, Regions


def structure_control_flow(function: Function) -> Function:
    function = upgrade_tensor_arrays(function)
    if not any(node.op in KINDS for node in function.nodes.values()):
        return function
    from graphferry.importer.tf.v1_conditions import Conditions
    from graphferry.importer.tf.v1_loops import Loops

    regions = Regions(function)
    loops = Loops(regions)
    conditions = Conditions(regions)
    for names in _inside_out(regions.nodes, conditions.groups):
        if names[0] in conditions.groups:
            conditions.close(names)
        elif names[0] in loops.frames:
            loops.close(names[0])
    return regions.outermost()


def _inside_out(nodes: Mapping[str, NodeDef], groups: Mapping[str, object]) -> Iterator[list[str]]:
    """Each node after its sources. The Merges of a group come together, unless one of them needs another."""
    users: dict[str, list[str]] = {name: [] for name in nodes}
    waits = {}
    for name, node in nodes.items():
        waits[name] = len(sources := node.sources())
        for source in sources:
            users[source].append(name)
    missing: dict[object, int] = {}
    for group in groups.values():
        missing[group] = missing.get(group, 0) + 1
    held: dict[object, list[str]] = {}
    ready = [name for name, count in waits.items() if not count]
    while ready or held:
        if not ready:
            names = held.popitem()[1]
        elif (name := ready.pop()) in groups:
            held.setdefault(groups[name], []).append(name)
            missing[groups[name]] -= 1
            if missing[groups[name]]:
                continue
            names = held.pop(groups[name])
        else:
            names = [name]
        yield names
        for user in [user for name in names for user in users[name]]:
            waits[user] -= 1
            if not waits[user]:
                ready.append(user)
