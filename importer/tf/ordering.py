"""Put nodes in an order in which they can run."""

from collections.abc import Iterable, Mapping

from graphferry.formats.tf.records import NodeDef
from graphferry.ir.errors import InvalidModel


def ancestors(nodes: Mapping[str, NodeDef], roots: Iterable[str]) -> dict[str, NodeDef]:
    """The roots and all that they take data or control from, in the order of `nodes`. Cycles are fine."""
    seen = set(roots)
    if missing := seen - nodes.keys():
        raise InvalidModel(f"dangling reference: there is no node {min(missing)!r}")
    pending = list(seen)
    while pending:
        node = nodes[pending.pop()]
        for name in node.sources():
            if name not in seen:
                if name not in nodes:
                    raise InvalidModel(f"dangling input: there is no node {name!r}", node=f"'{node.name}' ({node.op})")
                seen.add(name)
                pending.append(name)
    return {name: node for name, node in nodes.items() if name in seen}


def topological(nodes: Mapping[str, NodeDef]) -> list[NodeDef]:
    """Each node after its sources, which must all be among `nodes`, and otherwise in the order given."""
    done: dict[str, NodeDef] = {}
    for first in nodes.values():
        if first.name in done:
            continue
        path = {first.name: iter(first.sources())}
        while path:
            current = next(reversed(path))
            for name in path[current]:
                if name in path:
                    raise _cycle([*path], name)
                if name not in done:
                    path[name] = iter(nodes[name].sources())
                    break
            else:
                done[path.popitem()[0]] = nodes[current]
    return list(done.values())


def _cycle(path: list[str], name: str) -> InvalidModel:
    ring = path[path.index(name) :]
    shown = ring if len(ring) <= 6 else [*ring[:5], "..."]
    return InvalidModel(f"the graph has a cycle: {' <- '.join([*shown, name])}")
