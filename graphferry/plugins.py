"""Add ops and backends to graphferry. The guide is docs/plugins.md.

These are the decorators of the built-in ops, but what they register takes precedence, whenever it is imported.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np

from graphferry.executor import backends
from graphferry.executor.devices import CPU, choose
from graphferry.ir import registry, types
from graphferry.ir.errors import BadArgument
from graphferry.ir.graph import Graph
from graphferry.ir.passes.legalize import legalize
from graphferry.ir.plugin_loading import blamed, load_installed
from graphferry.ir.target import Target
from graphferry.ir.traits import Trait
from graphferry.mappings.from_tf import registry as mappers

__all__ = ["backend", "decomposition", "from_tf", "gradient", "infer", "kernel", "tensor_type"]

F = TypeVar("F", bound=Callable[..., Any])


def from_tf(*ops: str, ignores: Collection[str] = ()) -> Callable[[F], F]:
    """Map TensorFlow ops: `(b, *inputs, **attrs) -> Value | list[Value]`.

    A node with an attribute that the mapper does not name is refused, unless that is a dtype, is at its default,
    or is among `ignores`.
    """
    return _decorator(mappers.MAPPERS, ops, mappers.from_tf(*ops, ignores=ignores, is_strict=True))


def infer(*ops: str) -> Callable[[F], F]:
    """Give the types of an op's outputs: `(*inputs, **attrs) -> type | list of types`. See `tensor_type`."""
    return _decorator(registry.OPS, ops, registry.infer(*ops))


def decomposition(*ops: str) -> Callable[[F], F]:
    """Define an op by other ops: `(b, *inputs, **attrs) -> Value | list[Value]`."""
    return _decorator(registry.OPS, ops, registry.decomposition(*ops))


def gradient(*ops: str) -> Callable[[F], F]:
    """Differentiate an op: `(b, dy, y, *inputs, **attrs)` gives a Value, 0 or None (no gradient) for each input."""
    return _decorator(registry.OPS, ops, registry.gradient(*ops))


def kernel(*ops: str, backend: str = backends.NUMPY, is_random: bool = False) -> Callable[[F], F]:
    """Evaluate an op on `backend`: `(*arrays, **attrs) -> array | tuple of arrays`. It never writes to its inputs.

    Unless `is_random`, nodes that are alike may be merged, and those on constants computed ahead.
    """

    def register(function: Callable[..., Any]) -> None:
        for name in ops:
            op, rule = registry.OPS.entries.setdefault(name, registry.Op(name)), registry.Rule(function)
            backends.KERNELS.setdefault(backend, {})[name] = registry.Op(name, kernel=rule)
            if is_random:
                op.traits, op.folds = op.traits | Trait.RANDOM, False
            if backend == backends.NUMPY:
                op.kernel, op.widens = rule, False

    return _decorator(registry.OPS, ops, register)


def backend(name: str, *, devices: Sequence[str] = (CPU,), ops: Collection[str] | None = None) -> Callable[[F], F]:
    """Add a backend: `(graph, device)` compiles, and gives a function from feeds to results, both by name.

    With `ops`, the graph holds only those: the others are decomposed, or refused.
    """
    if not isinstance(name, str) or name == backends.NUMPY or name in backends.BUILT_IN:
        raise BadArgument(f"a new backend cannot be called {name!r}", remedy='Give it a name: @backend("mine").')

    def decorate(function: F) -> F:
        label = f"the backend {name!r}"

        def compile(graph: Graph, device: str) -> backends.Compiled:
            chosen = choose(device, devices, label)
            if (known := ops) is not None:
                legalize(graph, Target(label, lambda node: node.op in known))
            return _accountable(_accountable(function, label)(graph, chosen), label)

        load_installed()
        backends.BACKENDS[name] = backends.RegisteredBackend(name, compile)
        return function

    return decorate


def tensor_type(dtype: Any, shape: Sequence[Any] | None) -> types.TensorType:
    """For `infer`. A dim is an int, one from an input's `shape`, or None if it is unknown; so may `shape` be."""
    return types.tensor_type(np.dtype(dtype), shape)


def _decorator(table: registry.Table[Any], ops: Sequence[str], register: Callable[[Any], object]) -> Callable[[F], F]:
    if not ops or not all(isinstance(op, str) for op in ops):
        raise BadArgument("a plug-in's decorator takes the names of ops", remedy='Write it as @decorator("Name").')

    def decorate(function: F) -> F:
        load_installed()  # first, so that a plug-in that the user names has the last word
        rule = _accountable(function, f"the plug-in's {function.__name__}")
        table.amend(lambda: register(rule))
        return function

    return decorate


def _accountable(function: Callable[..., Any], label: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with blamed(f"{label} failed"):
            return function(*arguments, **keywords)

    return call
