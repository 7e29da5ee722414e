"""Reads off a graph which of its dims must be equal."""

import itertools
from collections.abc import Iterable, Iterator

from graphferry.ir import dims
from graphferry.ir.dims import Atom, Dim, Sym
from graphferry.ir.graph import Node
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import RankUnknown, Value

Equality = tuple[Dim, Dim]


def equalities(nodes: Iterable[Node]) -> list[Equality]:
    """Pairs of dims that the ops accept when they are equal, in the order of the nodes."""
    pairs: list[Equality] = []
    computed: dict[Sym, None] = {}
    for node in nodes:
        try:
            pairs += _of_node(node)
        except (RankUnknown, IndexError):  # a branch that is never taken may be ill-shaped
            continue
        computed.update((dim, None) for x in node.outputs for dim in x.maybe_shape or () if isinstance(dim, Sym))
    for atom in dict.fromkeys(atom for dim in computed for atom in _atoms(dim)):
        # A min of two dynamic dims comes of slicing one tensor to the length of another.
        if atom.function == "broadcast" or (atom.function == "min" and _are_unrelated(atom.arguments)):
            pairs += itertools.pairwise(atom.arguments)
    return [pair for pair in dict.fromkeys(pairs) if pair[0] != pair[1]]


def _atoms(dim: Dim) -> Iterator[Atom]:
    for atom in itertools.chain.from_iterable(dim.terms if isinstance(dim, Sym) else ()):
        yield atom
        for argument in atom.arguments:
            yield from _atoms(argument)


def _are_unrelated(arguments: Iterable[Dim]) -> bool:
    names = [dims.symbols(x) for x in arguments]
    return all(names) and not set.intersection(*names)


def _of_node(node: Node) -> Iterator[Equality]:
    inputs = [x for x in node.operands if x is not None and isinstance(x.type, TensorType)]
    if has_trait(node.op, Trait.ELEMENTWISE):
        for a, b in itertools.combinations(inputs, 2):
            yield from (pair for pair in zip(a.shape[::-1], b.shape[::-1], strict=False) if 1 not in pair)
    elif node.op == "Concat":
        axis = node.attrs["axis"] % inputs[0].rank
        for other in inputs[1:]:
            yield from (x for at, x in enumerate(zip(inputs[0].shape, other.shape, strict=False)) if at != axis)
    elif node.op == "MatMul":
        yield inputs[0].shape[-1], inputs[1].shape[max(inputs[1].rank - 2, 0)]
    elif node.op == "Gemm":
        yield inputs[0].shape[1 - node.attrs["transA"]], inputs[1].shape[node.attrs["transB"]]
    elif node.op == "Conv":
        yield inputs[0].shape[1], inputs[1].shape[1] * node.attrs["group"]
    elif node.op == "Einsum":
        yield from _of_einsum(node.attrs["equation"], inputs)
    elif node.op == "Attention":
        yield from _of_attention(node)
    elif node.op in ("Gather", "GatherElements"):
        yield from _of_lookup([inputs[0].shape[node.attrs["axis"]]], inputs[1])
    elif node.op == "GatherND":
        yield from _of_lookup(inputs[0].shape, inputs[1])
    elif node.op == "ScatterND":
        yield from zip(inputs[1].shape[:-1], inputs[2].shape, strict=False)
    elif node.op == "ScatterElements":
        yield from zip(inputs[1].shape, inputs[2].shape, strict=False)
    elif node.op == "NonMaxSuppression":
        yield from zip(inputs[0].shape[:2], inputs[1].shape[::2], strict=False)
    elif node.op == "RoiAlign":
        yield inputs[1].shape[0], inputs[2].shape[0]
    elif node.op in ("LSTM", "GRU", "RNN"):
        axis = 1 - node.attrs["layout"]
        given = ((node.optional_input(at), along) for at, along in ((4, 0), (5, axis), (6, axis)))
        yield from ((inputs[0].shape[axis], x.shape[along]) for x, along in given if x is not None)
    elif has_trait(node.op, Trait.RESHAPES) and inputs:
        yield dims.product(inputs[0].shape), dims.product(node.output.shape)


def _of_einsum(equation: str, inputs: list[Value]) -> Iterator[Equality]:
    labelled: dict[str, Dim] = {}
    for term, x in zip(equation.replace(" ", "").partition("->")[0].split(","), inputs, strict=False):
        head, _, tail = term.partition("...")
        for label, dim in (*zip(head, x.shape, strict=False), *zip(tail[::-1], x.shape[::-1], strict=False)):
            if dim != 1:
                yield labelled.setdefault(label, dim), dim


def _of_attention(node: Node) -> Iterator[Equality]:
    key, mask, past = node.input(1), node.optional_input(3), node.optional_input(4)
    yield key.shape[-2], node.input(2).shape[-2]
    if mask is not None and mask.shape and mask.shape[-1] != 1:
        yield mask.shape[-1], key.shape[-2] + (past.shape[-2] if past is not None else 0)


def _of_lookup(indexed: Iterable[Dim], indices: Value) -> Iterator[Equality]:
    """A tensor that is read at counted positions, as a decoder's mask is, must be as long as the count."""
    own = set().union(*map(dims.symbols, indexed))
    counts = list(_counts(indices)) if own else []
    foreign = [count for count in counts if not dims.symbols(count) <= own]
    unread = own.difference(*map(dims.symbols, counts))
    if foreign and len(unread) == 1:
        yield dims.named(unread.pop()), max(foreign, key=lambda count: len(dims.symbols(count)))


def _counts(indices: Value) -> Iterator[Dim]:
    """The lengths of the ranges that `indices` are computed from."""
    pending, seen = [indices], {indices}
    while pending:
        node = pending.pop().producer
        if node is not None and node.op == "Range":
            yield node.output.shape[0]
        elif node is not None and has_trait(node.op, Trait.ELEMENTWISE | Trait.MOVES_DATA):
            pending += (fresh := [x for x in node.operands if x is not None and x not in seen])
            seen.update(fresh)
