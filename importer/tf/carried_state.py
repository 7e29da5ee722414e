"""Carry the variables and tables that a branch or a loop changes through it, as further inputs and outputs.

The mappers of If, Case and While therefore see pure functions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from graphferry.formats.tf.records import Attrs, NodeDef
from graphferry.importer.tf.effects import LOOPS, resource_key
from graphferry.importer.tf.program import Program
from graphferry.ir.errors import Unsupported
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.state.resources import Resource, Variable

Resources = Callable[[], Iterable[Resource]]  # gives all that exist so far


class NodeMapper(Protocol):
    """What is needed of the translator."""

    program: Program

    def map(self, node: NodeDef, inputs: list[Any]) -> Sequence[Any]: ...

    def apply(self, op: str, inputs: list[Any], attrs: Attrs, /) -> list[Any]: ...


def map_with_state(
    translator: NodeMapper, resources: Resources, node: NodeDef, inputs: list[Any], attrs: Attrs
) -> list[Any]:
    positions, handles = translator.program.written_inside(node)
    found = [inputs[position] for position in positions]
    found += [translator.map(handle, [])[0] for handle in handles if resource_key(handle) and not handle.inputs]
    carried = [resource for resource in dict.fromkeys(found) if isinstance(resource, Resource)]
    inputs = [x.value if isinstance(x, Variable) and x.is_ref and x not in carried else x for x in inputs]
    if not positions and not handles:
        return translator.apply(node.op, inputs, attrs)

    state = _contents(carried)
    dtypes = tuple(value.dtype for value in state)
    attrs = {key: _extended(resources, key, value, carried) for key, value in attrs.items()}
    for key in ("T",) if node.op in LOOPS else ("Tin", "Tout"):
        attrs[key] += dtypes
    if attrs["output_shapes"]:
        attrs["output_shapes"] += (None,) * len(state)
    return _unload(carried, translator.apply(node.op, [*inputs, *state], attrs))


def _extended(resources: Resources, key: str, attr: Any, carried: list[Resource]) -> Any:
    if isinstance(attr, tuple):
        return tuple(_extended(resources, key, item, carried) for item in attr)
    return _carrying(resources, attr, carried, is_condition=key == "cond") if callable(attr) else attr


def _carrying(
    resources: Resources, function: Callable[..., list[Any]], carried: list[Resource], *, is_condition: bool
) -> Callable[..., list[Any]]:
    def call(*arguments: Any) -> list[Any]:
        own = _unload(carried, arguments)
        before = {x: x.content for x in resources() if is_condition or x not in carried}
        results = function(*own)
        for resource, content in before.items():
            if resource.content is not content:
                raise Unsupported(f"{resource.name!r} is changed by a loop's condition, or through a computed handle")
        return results if is_condition else [*results, *_contents(carried)]

    return call


def _contents(resources: list[Resource]) -> list[Value]:
    return [value for resource in resources for value in resource.read()]


def _unload(resources: list[Resource], values: Sequence[Any]) -> list[Any]:
    """Move the last of `values` into `resources`, and return the others."""
    count = len(values) - sum(len(resource.PARTS) for resource in resources)
    state = iter(values[count:])
    for resource in resources:
        resource.content = tuple(next(state) for _ in resource.PARTS)
    return list(values[:count])
