"""Runs graphs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphferry.executor.feeds import arrange_feeds
from graphferry.executor.numpy_backend import compile_graph
from graphferry.ir.errors import BadArgument, Error
from graphferry.ir.graph import Graph


def run(graph: Graph, feeds: Mapping[str, Any], *, backend: str = "numpy") -> dict[str, Any]:
    """Run `graph` on `feeds`, which are arrays by input name, and return arrays by output name."""
    if backend != "numpy":
        raise BadArgument(f"there is no backend {backend!r}", remedy="Choose from: 'numpy'.")
    try:
        arguments = arrange_feeds(graph, feeds)
        if backend not in graph.cache:
            graph.cache[backend] = compile_graph(graph)
        results = graph.cache[backend](*arguments)
    except Error as error:
        error.locate(file=graph.source)
        raise
    return {str(output.name): _owned(result) for output, result in zip(graph.outputs, results, strict=True)}


def _owned(result: Any) -> Any:
    """A result may be a view of a weight or of a feed; the caller gets one that is safe to write to."""
    if isinstance(result, list):
        return [_owned(item) for item in result]
    return np.array(result, order="C") if isinstance(result, np.ndarray) else result
