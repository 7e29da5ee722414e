"""Which part of a graph is imported: its inputs, its outputs and the nodes between them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from graphferry.formats.tf.records import Function, NodeDef, Ref, parse_ref, tensor_name
from graphferry.importer.tf.endpoints import BATCH_READERS, PLACEHOLDERS, infer_outputs
from graphferry.importer.tf.program import CALLS, Program, Schedule
from graphferry.importer.tf.signatures import Signature
from graphferry.ir.errors import BadArgument, suggest


@dataclass(frozen=True, slots=True)
class Input:
    name: str
    ref: Ref  # the tensor that it feeds
    producer: NodeDef  # of that tensor
    placeholder: str  # the node of the schedule that stands for it


@dataclass(frozen=True, slots=True)
class Boundary:
    inputs: list[Input]
    outputs: list[str]  # the names of the schedule's results
    schedule: Schedule


def find_boundary(
    program: Program,
    signature: Signature | None,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    shaped: Collection[str] = (),
) -> Boundary:
    """`inputs` and `outputs` name tensors or keys of the signature. `shaped` names inputs that were given a shape."""
    nodes = program.graph.nodes
    feeds = signature.inputs if signature else {}
    fetches = signature.outputs if signature else {}
    if inputs is not None:
        feeds = _named(inputs, feeds, nodes)
    if outputs is not None:
        fetches = _named(outputs, fetches, nodes)
    elif signature is None:
        fetches = {tensor_name(ref): ref for ref in infer_outputs(program.graph, {name for name, _ in feeds.values()})}
    if not fetches:
        raise BadArgument("there are no outputs to compute")

    if inputs is None:
        feeds = feeds | _batches(nodes, set(feeds.values()), list(fetches.values()))
    producers, schedule = _between(program, list(feeds.values()), list(fetches.values()))
    found = [Input(name, ref, producers[ref], _stand_in(ref, producers[ref])) for name, ref in feeds.items()]
    if inputs is None and outputs is not None:
        found = [feed for feed in found if feed.placeholder in schedule.nodes]
    fed = {feed.placeholder for feed in found}
    unfed = [node for node in schedule.nodes.values() if node.op in PLACEHOLDERS and node.name not in fed]
    if unfed and inputs is not None:
        names = ", ".join(repr(f"{node.name}:0") for node in unfed[:10])
        raise BadArgument(f"the outputs also depend on {names}", remedy="Add that to the inputs.")
    found += [Input(f"{node.name}:0", (node.name, 0), node, node.name) for node in unfed]
    if inputs is None and signature is None:
        wanted = {parse_ref(name)[0] for name in shaped}
        optional = [node.name for node in schedule.nodes.values() if node.op == "PlaceholderWithDefault"]
        if chosen := [name for name in optional if name in wanted or not found]:
            return find_boundary(program, None, [*(feed.name for feed in found), *chosen], list(fetches))
    return Boundary(found, list(fetches), schedule)


def _batches(nodes: dict[str, NodeDef], fed: set[Ref], fetches: list[Ref]) -> dict[str, Ref]:
    """The tensors of iterators and queues that the fetches need, by name."""
    found: set[Ref] = set()
    pending = fetches[:] if any(node.op in BATCH_READERS for node in nodes.values()) else []
    seen = set(fed)
    while pending:
        if (ref := pending.pop()) in seen or (name := top_level(ref[0], nodes)) is None:
            continue
        seen.add(ref)
        if nodes[name].op in BATCH_READERS:
            found.add(ref)
        else:
            pending += nodes[name].inputs
    return {tensor_name(ref): ref for ref in sorted(found)}


def _named(names: Sequence[str], keys: dict[str, Ref], nodes: dict[str, NodeDef]) -> dict[str, Ref]:
    key_of = {ref: key for key, ref in keys.items()}
    refs: dict[str, Ref] = {}
    for name in names:
        ref = keys.get(name) or parse_ref(name)
        if top_level(ref[0], nodes) is None:
            raise BadArgument(f"the model has no tensor {name!r}", remedy=suggest(ref[0], [*keys, *nodes]))
        key = name if name in keys else key_of.get(ref, tensor_name(ref))
        if key in refs:
            raise BadArgument(f"{name!r} is named twice")
        refs[key] = ref
    return refs


def top_level(name: str, nodes: dict[str, NodeDef]) -> str | None:
    """The node of the main graph that is `name`, or the call that it is inside of."""
    if name in nodes:
        return name
    prefixes = (name[:end] for end, char in enumerate(name[:1000]) if char == "/")
    return next((prefix for prefix in prefixes if prefix in nodes and nodes[prefix].op in CALLS), None)


def _between(program: Program, feeds: list[Ref], fetches: list[Ref]) -> tuple[dict[Ref, NodeDef], Schedule]:
    """The producers of the feeds, and what computes the fetches from the feeds."""
    nodes = program.graph.nodes
    producers = {ref: nodes[ref[0]] for ref in feeds if ref[0] in nodes}
    outer, results = _cut(nodes, producers, fetches)
    calls = [top_level(name, nodes) or name for name, _ in (*feeds, *fetches) if name not in nodes]
    flat, renamed = program.flatten(Function("", outer, [], [ref for ref in results if ref[0] in outer], calls))
    remaining = iter(renamed)
    results = [next(remaining) if ref[0] in outer else ref for ref in results]
    for name, _ in (*feeds, *fetches):
        if name not in nodes and name not in flat:
            raise BadArgument(f"the model has no tensor {name!r}", remedy=suggest(name, flat))
    inner = {ref: flat[ref[0]] for ref in feeds if ref not in producers}
    flat, results = _cut(flat, inner, results)
    return producers | inner, program.prune(flat, [], results)


def _stand_in(ref: Ref, producer: NodeDef) -> str:
    return ref[0] if producer.op in PLACEHOLDERS else tensor_name(ref)


def _cut(
    nodes: dict[str, NodeDef], producers: dict[Ref, NodeDef], results: list[Ref]
) -> tuple[dict[str, NodeDef], list[Ref]]:
    """Put a placeholder in place of each tensor of `producers`."""
    cuts = {ref: (tensor_name(ref), 0) for ref, producer in producers.items() if producer.op not in PLACEHOLDERS}
    if not cuts:
        return nodes, results

    def rerouted(refs: Iterable[Ref]) -> list[Ref]:
        return [cuts.get(ref, ref) for ref in refs]

    cut = {name: NodeDef(name, "Placeholder", (), {}) for name, _ in cuts.values()}
    for name, node in nodes.items():
        cut[name] = NodeDef(name, node.op, rerouted(node.inputs), partial(getattr, node, "attrs"), node.controls)
    return cut, rerouted(results)
