"""Flips of the time axis, and the two halves of a bidirectional layer."""

from graphferry.ir.builder import END, Builder
from graphferry.ir.graph import Graph, Node
from graphferry.ir.ops.nn.recurrent_cells import FAMILIES
from graphferry.ir.passes.matching import permutation
from graphferry.ir.passes.rewriter import Replacement, Rules, rewrite
from graphferry.ir.value import Value

FLIPS = Rules("cancel flips")
_SHARED_INPUTS = (0, 4)  # the sequences and their lengths
_DEEPEST_FLIP = 4  # layout ops that a flip is looked for behind


def _flipped_axis(x: Value) -> int | None:
    node = x.produced_by("Slice")
    if node is None:
        return None
    starts, ends, axes, steps = (each and each.ints() for each in map(node.optional_input, range(1, 5)))
    return axes[0] % x.rank if starts == steps == [-1] and axes and ends and ends[0] <= -END else None


def unflipped(b: Builder, x: Value, axis: int = 0, depth: int = _DEEPEST_FLIP) -> Value | None:
    """`x` flipped along `axis`, if that only takes leaving out the flip that it comes from."""
    node = x.producer
    if node is None or not depth:
        return None
    if _flipped_axis(x) == axis:
        return node.input(0)
    if node.op == "Transpose":
        axis = permutation(node)[axis]
    elif node.op != "Unsqueeze" or node.input(1).ints() not in ([-1], [x.rank - 1]) or axis == x.rank - 1:
        return None
    source = unflipped(b, node.input(0), axis, depth - 1)
    return source and b.repeat(node, [source, *node.inputs[1:]])[0]


@FLIPS.rule("Slice")
def cancel_flips(b: Builder, node: Node) -> Replacement:
    axis = _flipped_axis(node.output)
    return None if axis is None else unflipped(b, node.input(0), axis)


def join_directions(graph: Graph) -> None:
    """Make one bidirectional node of a forward and a reverse one on the same input."""
    joined: dict[Node, list[Value]] = {}  # by half

    def share(b: Builder, half: Node) -> list[Value]:
        index, (y, *finals) = int(half.attrs["direction"] == "reverse"), joined[half]
        return [b.Unsqueeze(b.Gather(x, index, axis=int(x is y)), [int(x is y)]) for x in (y, *finals)]

    def join(b: Builder, node: Node) -> Replacement:
        if node.op not in FAMILIES or node in joined:
            return share(b, node) if node in joined else None
        other = next((x for x in node.input(0).users if x not in joined and _are_halves(node, x)), None)
        if other is None:
            return None
        halves = (node, other) if node.attrs["direction"] == "forward" else (other, node)
        pairs = enumerate(zip(halves[0].inputs, halves[1].inputs, strict=True))
        inputs = [x if x is None or at in _SHARED_INPUTS else b.Concat(x, y, axis=0) for at, (x, y) in pairs]
        attrs = {key: [*x, *x] if key.startswith("activation") else x for key, x in node.attrs.items()}
        if "activations" in attrs:  # RNN's default lists two even for one direction
            attrs["activations"] = attrs["activations"][: len(FAMILIES[node.op].default_activations)] * 2
        joined[node] = joined[other] = b.emit(
            node.op, inputs, attrs | {"direction": "bidirectional"}, len(node.outputs)
        )
        return share(b, node)

    rewrite(graph, "join directions", join)


def _are_halves(one: Node, other: Node) -> bool:
    if one.op != other.op or one.graph is not other.graph or one.attrs["layout"]:
        return False
    if (len(one.inputs), len(one.outputs)) != (len(other.inputs), len(other.outputs)):
        return False
    if {one.attrs["direction"], other.attrs["direction"]} != {"forward", "reverse"}:
        return False
    pairs = enumerate(zip(one.inputs, other.inputs, strict=True))
    return one.attrs | {"direction": ""} == other.attrs | {"direction": ""} and all(
        x is y if at in _SHARED_INPUTS or x is None or y is None else x.type == y.type and _is_given(x) and _is_given(y)
        for at, (x, y) in pairs
    )


def _is_given(x: Value) -> bool:
    """Whether `x` cannot depend on the other half."""
    source = node.input(0) if (node := x.produced_by("Unsqueeze")) and node.input(1).is_literal else x
    return source.producer is None
