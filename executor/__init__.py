"""Runs graphs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphferry.executor.feeds import arrange_feeds, names_agree
from graphferry.executor.numpy_backend import compile_for_speed, compile_graph
from graphferry.ir.errors import BadArgument, Error, ExecutionFailed
from graphferry.ir.graph import Graph


def run(graph: Graph, feeds: Mapping[str, Any], *, backend: str = "numpy") -> dict[str, Any]:
    """Run `graph` on `feeds`, which are arrays by input name, and return arrays by output name."""
    if backend != "numpy":
        raise BadArgument(f"there is no backend {backend!r}", remedy="Choose from: 'numpy'.")
    return execute(graph, feeds, may_optimize=True)


def execute(graph: Graph, feeds: Mapping[str, Any], *, may_optimize: bool) -> dict[str, Any]:
    try:
        arguments = arrange_feeds(graph, feeds)
        # Rewrites rely on a named dim having one size, which exporters do not always mean and runtimes do not check.
        compile = compile_for_speed if may_optimize and names_agree(graph, arguments) else compile_graph
        if compile not in graph.cache:
            graph.cache[compile] = compile(graph)
        results = graph.cache[compile](*arguments)
        return {str(output.name): _owned(result) for output, result in zip(graph.outputs, results, strict=True)}
    except MemoryError as fault:
        raise ExecutionFailed(f"a result does not fit in memory: {fault}", file=graph.source) from fault
    except Error as error:
        error.locate(file=graph.source)
        raise


def _owned(result: Any) -> Any:
    """A result may be a view of a weight or of a feed; the caller gets one that is safe to write to."""
    if isinstance(result, list):
        return [_owned(item) for item in result]
    return np.array(result, order="C") if isinstance(result, np.ndarray) else result
