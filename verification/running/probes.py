"""Asks either kind of runner for what lies inside its model."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphferry.executor import run
from graphferry.executor.backends import NUMPY
from graphferry.executor.openvino_session import OpenVinoSession
from graphferry.ir.graph import Graph
from graphferry.ir.types import TensorType
from graphferry.verification.locating.replay import Replay, traced
from graphferry.verification.running.process import RuntimeProcess
from graphferry.verification.running.runners import ExecutorRunner, Runner


def inner_tensors(runner: Runner, graph: Graph, feeds: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Those of `names` that the runner can give. `graph` is its model, imported."""
    if isinstance(runner, RuntimeProcess) and runner.framework == "openvino":
        return dict(runner.ask(OpenVinoSession.tensors, dict(feeds), list(dict.fromkeys(names))))
    if isinstance(runner, RuntimeProcess):
        return dict(runner.ask(runner.probe.tensors, dict(feeds), list(dict.fromkeys(names))))
    wanted = set(names)
    if isinstance(runner, ExecutorRunner) and runner.backend != NUMPY:
        exposed = graph.copy()
        inner = {str(x.origin): x for x in traced(exposed) if x.origin in wanted and isinstance(x.type, TensorType)}
        for name in inner.keys() - {output.name for output in exposed.outputs}:
            exposed.add_output(inner[name], name)
        results = run(exposed, feeds, backend=runner.backend, device=runner.device)
        return {name: results[name] for name in inner}
    return {step.tensor: step.own for step in Replay(graph, dict(feeds), {}, {}).steps if step.tensor in wanted}
