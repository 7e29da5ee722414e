"""The call of a StableHLO module, and the XLA ops that Keras and hand-written models use outside one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf


@from_tf(
    "XlaCallModule",
    ignores=["disabled_checks", "has_token_input_output", "use_shardy_partitioner"],
    limits="needs the jax extra; of several platforms, the CPU's code is taken",
)
def call_module(
    b: Builder, inputs: list[Value], *, module: Callable[..., list[Value]], platforms: Sequence[str], function_list: Any
) -> list[Value]:
    """The importer has made `module` callable. Code for several platforms is told first which one it runs on."""
    chosen = platforms.index("CPU") if "CPU" in platforms else 0
    return module(inputs, chosen if len(platforms) > 1 else None, function_list)


def _clamped(b: Builder, x: Value, starts: Value, sizes: Value) -> Value:
    """A window that would stick out of `x` moves back inside."""
    return b.Max(b.Min(b.vector([starts]), b.Shape(x) - sizes), 0)


@from_tf("XlaDynamicSlice")
def dynamic_slice(b: Builder, x: Value, starts: Value, sizes: Value) -> Value:
    sizes = b.vector([sizes])
    starts = _clamped(b, x, starts, sizes)
    return b.reshape(b.Slice(x, starts, starts + sizes), sizes)  # which tells the sizes to inference


@from_tf("XlaDynamicUpdateSlice")
def update_dynamic_slice(b: Builder, x: Value, update: Value, starts: Value) -> Value:
    if x.rank == 0:
        return update
    starts = _clamped(b, x, starts, b.Shape(update))
    ends = starts + b.Shape(update)

    def is_covered(axis: int) -> Value:
        positions = b.reshape(b.arange(b.dim(x, axis)), [b.dim(x, axis)] + [1] * (x.rank - axis - 1))
        return (positions >= b.Gather(starts, axis)) & (positions < b.Gather(ends, axis))

    placed = b.reshape(b.Pad(update, b.vector([starts, b.Shape(x) - ends])), b.Shape(x))
    return b.Where(functools.reduce(b.And, map(is_covered, range(x.rank))), placed, x)


@from_tf("XlaSharding", "XlaOptimizationBarrier")
def compiler_hint(b: Builder, inputs: Value | list[Value], **_: Any) -> Value | list[Value]:
    return inputs
