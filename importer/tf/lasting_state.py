"""Variables and tables that a call changes for the next one."""

from collections.abc import Collection

from graphferry.importer.tf.effects import resource_key
from graphferry.importer.tf.program import Schedule
from graphferry.importer.tf.translator import Outputs, TfTranslator
from graphferry.ir.builder import Builder
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Origin
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.state.resources import Resource


def open_state(translator: TfTranslator, schedule: Schedule, steady: Collection[str]) -> dict[Resource, list[Value]]:
    """Make each resource that `schedule` changes, but for the `steady`, start from inputs, and return those."""
    b = translator.b
    resources: dict[Resource, str] = {}
    for handle in reversed(schedule.written):
        if resource_key(handle):
            with b.at(Origin(handle.name, handle.op)):
                outputs: Outputs = {}
                translator.run([*(schedule.nodes[name] for name, _ in handle.inputs), handle], outputs)
                resources.setdefault(outputs[handle.name][0], handle.name)
    state = {}
    for resource, handle_name in resources.items():
        if handle_name in steady:
            continue
        resource.handle = handle_name
        parts = zip(resource.PARTS, resource.types(), strict=True)
        state[resource] = [b.typed_input(resource.name + part, type) for part, type in parts]
        resource.content = tuple(state[resource])
    return state


def unchanged_state(state: dict[Resource, list[Value]]) -> list[str]:
    """The handles of the resources that end as they began."""

    def copied(x: Value) -> Value:
        while node := x.produced_by("Identity", "PreventGradient", "StopGradient"):
            x = node.input(0)
        return x

    return [resource.handle for resource, inputs in state.items() if list(map(copied, resource.read())) == inputs]


def expose_state(b: Builder, state: dict[Resource, list[Value]]) -> None:
    graph = b.graph
    starts = {value for inputs in state.values() for value in inputs}
    taken = {value.name for value in (*graph.inputs, *graph.outputs) if value not in starts}
    for resource, inputs in state.items():
        for start, end in zip(inputs, resource.read(), strict=True):
            while start.name in taken or f"{start.name}_next" in taken:
                start.name = f"{start.name}_state"
            taken.update((start.name, b.output(f"{start.name}_next", end).name))
            graph.state[str(start.name)] = resource.handle


def drop_state(b: Builder, state: dict[Resource, list[Value]]) -> None:
    """Remove the inputs again. That is exact only if no output depends on what an earlier call left."""
    graph = b.graph
    used = {value for node in (*graph.nodes, graph.sink) for value in node.inputs}
    if lasting := [resource.name for resource, inputs in state.items() if not used.isdisjoint(inputs)]:
        names = ", ".join(map(repr, lasting[:10])) + (f" and {len(lasting) - 10} more" if len(lasting) > 10 else "")
        remedy = "To make it extra inputs and outputs, pass --state, or state=True in Python."
        raise Unsupported(f"the model keeps state between calls, in {names}", remedy=remedy)
    dropped = {value for inputs in state.values() for value in inputs}
    graph.inputs = [value for value in graph.inputs if value not in dropped]
    names = ", ".join(repr(resource.name) for resource in list(state)[:10])
    b.note(f"Updates that no output depends on were dropped: of {names}.")
