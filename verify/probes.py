"""Asks either kind of runner for what lies inside its model."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from graphferry.ir.graph import Graph
from graphferry.verification import onnx_probe, tensorflow_probe
from graphferry.verification.process import RuntimeProcess
from graphferry.verification.replay import Replay
from graphferry.verification.runners import Runner


def probe_of(process: RuntimeProcess) -> ModuleType:
    return tensorflow_probe if process.framework == "tensorflow" else onnx_probe


def inner_tensors(runner: Runner, graph: Graph, feeds: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Those of `names` that the runner can give. `graph` is its model, imported."""
    if isinstance(runner, RuntimeProcess):
        return dict(runner.ask(probe_of(runner).tensors, dict(feeds), list(dict.fromkeys(names))))
    wanted = set(names)
    return {step.tensor: step.own for step in Replay(graph, dict(feeds), {}, {}).steps if step.tensor in wanted}
