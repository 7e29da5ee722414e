"""The sizes that dynamic dims have until an input is resized. The model must be sound at them too."""

from graphferry.ir import dims
from graphferry.ir.dims import Dim
from graphferry.ir.graph import Graph
from graphferry.ir.types import symbols_in

_TRIED = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 4096, 16384)


def initial_sizes(graph: Graph) -> dict[str, int]:
    """1 for each dim, or else a power of two that leaves every window something to slide over."""
    names = sorted(set().union(*(symbols_in(x.type) for x in graph.inputs)))
    if not names:
        return {}
    found: set[Dim] = {size for node in graph.walk() for y in node.outputs for size in y.maybe_shape or ()}
    computed = [size for size in found if not isinstance(size, int)]

    def count_unsound(sizes: dict[str, int]) -> int:
        return sum((number := dims.evaluate(size, sizes)) is not None and number < 1 for size in computed)

    sizes = dict.fromkeys(names, 1)
    if count_unsound(sizes):
        sizes = min((dict.fromkeys(names, size) for size in _TRIED), key=count_unsound)
        for name in names:
            sizes = min((sizes | {name: size} for size in _TRIED), key=count_unsound)
    return sizes
