"""Runs graphs."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from graphferry.executor.backends import KERNELS, NUMPY, RegisteredBackend, find_backend
from graphferry.executor.compiled import Compiled
from graphferry.executor.devices import CPU, choose
from graphferry.executor.feeds import arrange_feeds, fits, names_agree
from graphferry.executor.numpy_backend import compile_for_speed, compile_graph
from graphferry.executor.partition import partitioned
from graphferry.ir.builder import Builder
from graphferry.ir.errors import Error, ExecutionFailed
from graphferry.ir.graph import Body, Graph
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value
from graphferry.ir.weights import feeding_weights

T = TypeVar("T")


def run(graph: Graph, feeds: Mapping[str, Any], *, backend: str = NUMPY, device: str = CPU) -> dict[str, Any]:
    """Run `graph` on `feeds`, which are arrays by input name, and return arrays by output name.

    The first call for a `backend` and `device` compiles the graph, and later calls reuse that.
    """
    graph, feeds = feeding_weights(graph, feeds)
    return execute(graph, feeds, may_optimize=True, backend=backend, device=device)


def execute(
    graph: Graph, feeds: Mapping[str, Any], *, may_optimize: bool, backend: str = NUMPY, device: str = CPU
) -> dict[str, Any]:
    found = find_backend(backend)
    try:
        arguments = arrange_feeds(graph, feeds)
        if found is None:
            choose(device, [CPU], "NumPy")
            results = _on_numpy(graph, arguments, may_optimize)
        else:
            results = _on_backend(graph, arguments, found, device)
        return {str(output.name): _owned(result) for output, result in zip(graph.outputs, results, strict=True)}
    except MemoryError as fault:
        raise ExecutionFailed(f"a result does not fit in memory: {fault}", file=graph.source) from fault
    except Error as error:
        error.locate(file=graph.source)
        raise


def _on_numpy(graph: Graph, arguments: Sequence[Any], may_optimize: bool) -> list[Any]:
    # Rewrites would pass by a kernel that replaces a standard op's. They also rely on a named dim having one size,
    # which exporters do not always mean and runtimes do not check.
    is_standard = all(op.schema is None for op in KERNELS.get(NUMPY, {}).values())
    compile = compile_for_speed if may_optimize and names_agree(graph, arguments) and is_standard else compile_graph
    return _cached(graph, (compile, _kernels(NUMPY)), lambda: compile(graph))(*arguments)


def _on_backend(graph: Graph, arguments: Sequence[Any], backend: RegisteredBackend, device: str) -> list[Any]:
    """Runtimes want ranks, and trust names: a graph whose feeds tell more, or otherwise, is typed anew."""
    agree = names_agree(graph, arguments)
    ranks = {
        value: argument.ndim
        for value, argument in zip(graph.inputs, arguments, strict=True)
        if isinstance(value.type, TensorType) and (value.type.shape is None or not agree)
    }

    def compile() -> Compiled:
        own, kernels = graph.copy(), KERNELS.get(backend.name, {})
        own = _retyped(own, [ranks.get(value) for value in graph.inputs]) if ranks else own
        if any(node.op in kernels for node in own.walk()):
            return partitioned(own, kernels, partial(run, backend=backend.name, device=device))
        return backend.compile(own, device)

    compiled = _cached(graph, (backend, device, _kernels(backend.name), *ranks.values()), compile)
    results = compiled({str(value.name): argument for value, argument in zip(graph.inputs, arguments, strict=True)})
    if missing := [output.name for output in graph.outputs if output.name not in results]:
        raise ExecutionFailed(f"the backend {backend.name!r} gives no output {missing[0]!r}")
    return [_typed(results[str(output.name)], output, backend) for output in graph.outputs]


def _kernels(backend: str) -> Hashable:
    return tuple(op.kernel for op in KERNELS.get(backend, {}).values())


def _cached(graph: Graph, key: Hashable, compile: Callable[[], T]) -> T:
    if key not in graph.cache:
        with graph.cache.setdefault((key, "lock"), threading.Lock()):
            if key not in graph.cache:
                graph.cache[key] = compile()
    compiled: T = graph.cache[key]
    return compiled


def _retyped(graph: Graph, ranks: Sequence[int | None]) -> Graph:
    """Each input that has an entry in `ranks` gets that many dims, of which only the fixed ones stay."""
    with Builder() as b:
        for value, rank in zip(graph.inputs, ranks, strict=True):
            shape = [dim if isinstance(dim, int) else None for dim in value.maybe_shape or [None] * (rank or 0)]
            b.typed_input(str(value.name), value.type if rank is None else value.typed(shape))
        for output, result in zip(graph.outputs, b.inline(Body(graph, ()), b.graph.inputs), strict=True):
            b.output(str(output.name), result)
    b.graph.metadata = graph.metadata
    return b.graph


def _typed(result: Any, output: Value, backend: RegisteredBackend) -> Any:
    if not isinstance(output.type, TensorType):
        return result
    array = np.asarray(result, output.dtype)
    if not fits(array.shape, output.type):
        cause = f"the backend {backend.name!r} gives {output.name!r} the shape {list(array.shape)}, not {output.type}"
        raise ExecutionFailed(cause, remedy="Choose another backend.")
    return array


def _owned(result: Any) -> Any:
    """A result may be a view of a weight or of a feed; the caller gets one that is safe to write to."""
    if isinstance(result, list):
        return [_owned(item) for item in result]
    return np.array(result, order="C") if isinstance(result, np.ndarray) else result
