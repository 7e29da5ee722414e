"""Asks either kind of runner for what lies inside its model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphferry.executor import run
from graphferry.executor.backends import NUMPY
from graphferry.executor.feeds import arrange_feeds
from graphferry.executor.numpy_backend import compile_graph
from graphferry.formats.runtime import Feeds, Rejected
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import ExecutionFailed, Unsupported
from graphferry.ir.graph import Graph, Node
from graphferry.ir.types import TensorType
from graphferry.verification.running.process import RuntimeProcess
from graphferry.verification.running.runners import ExecutorRunner, Runner


def inner_tensors(
    runner: Runner, graph: Graph, feeds: Feeds, names: Sequence[str], fed: Mapping[str, Array] | None = None
) -> dict[str, Array]:
    """Those of `names` that the runner can give, with the inner tensors `fed` overridden. `graph` is its model."""
    if isinstance(runner, RuntimeProcess):
        return runner.probe.tensors(feeds, names, fed)
    if isinstance(runner, ExecutorRunner) and runner.backend != NUMPY:
        if fed:
            raise Unsupported(f"{runner.runtime} cannot be fed at inner tensors")
        return _on_backend(runner, graph, feeds, set(names))
    return _observed(graph, feeds, set(names), fed or {})


def _on_backend(runner: ExecutorRunner, graph: Graph, feeds: Feeds, wanted: set[str]) -> dict[str, Array]:
    exposed = graph.copy()
    values = (x for node in exposed.nodes for x in node.outputs if x.tensor is None)
    inner = {str(x.origin): x for x in values if x.origin in wanted and isinstance(x.type, TensorType)}
    for name in inner.keys() - {output.name for output in exposed.outputs}:
        exposed.add_output(inner[name], name)
    results = run(exposed, feeds, backend=runner.backend, device=runner.device)
    return {name: results[name] for name in inner}


def _observed(graph: Graph, feeds: Feeds, wanted: set[str], fed: Mapping[str, Array]) -> dict[str, Array]:
    found: dict[str, Array] = {}

    def observe(node: Node, _: object, results: Any) -> None:
        for index, value in enumerate(node.outputs if node.graph is program.graph else ()):
            if (name := value.origin) is not None:
                results[index] = fed.get(name, results[index])
                if name in wanted and isinstance(results[index], np.ndarray):
                    found[name] = results[index]

    program = compile_graph(graph, observe)
    try:
        program(*arrange_feeds(graph, feeds))
    except ExecutionFailed as error:
        raise Rejected(error.cause, node=error.node) from error
    return found
