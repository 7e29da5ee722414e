"""Hand the nodes of a schedule to their mappers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from graphferry.formats.tf.attributes import FunctionRef
from graphferry.formats.tf.op_defs import OpDef
from graphferry.formats.tf.records import ARGUMENT, Attrs, Function, NodeDef, Ref, tensor_name
from graphferry.importer.tf.carried_state import map_with_state
from graphferry.importer.tf.custom import keep_node
from graphferry.importer.tf.effects import BRANCHES, LOOPS, SHARED_HANDLES, TEXT_FILE_READERS, XLA_MODULE
from graphferry.importer.tf.program import MOST_INLINED_NODES, UNUSED, Program
from graphferry.importer.tf.unsupported import is_unmapped
from graphferry.ir.builder import Builder
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.graph import Origin
from graphferry.ir.progress import tracked
from graphferry.ir.ranks import at_any_rank
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import MAPPERS
from graphferry.mappings.from_tf.state.resources import Resource, Variable

Outputs = dict[str, Sequence[Any]]  # by node: values, resources, or what else its mapper gave

# Hints on speed, devices and gradients, which no forward result depends on.
_HINTS = frozenset({"use_cudnn_on_gpu", "use_locking", "grad_a", "grad_b", "grad_x", "grad_y"})


class Store(Protocol):
    """Where variables, tables and asset files come from."""

    def adopt(self, node: NodeDef, fresh: Resource) -> Resource: ...
    def asset(self, name: Value) -> bytes: ...
    def resources(self) -> Iterable[Resource]: ...


@dataclass(frozen=True, slots=True)
class InlinedFunction:
    """What a mapper gets for a function attribute. Calling it adds the body to the builder's current graph."""

    translator: TfTranslator
    callee: FunctionRef | Function
    prefix: str

    def __call__(self, *arguments: Any) -> list[Any]:
        return self.translator.call(self.callee, arguments, self.prefix)


class TfTranslator:
    def __init__(self, b: Builder, program: Program, store: Store, keep_unknown: str | None = None) -> None:
        self.b = b
        self.program = program
        self.store = store
        self._traced = 0
        self._keep_unknown = keep_unknown

    def call(self, callee: FunctionRef | Function, arguments: Sequence[Any], prefix: str) -> list[Any]:
        schedule = self.program.schedule(callee)
        if len(arguments) != len(schedule.arguments):
            raise InvalidModel(
                f"wrong input count: {callee.name!r} takes {len(schedule.arguments)}, not {len(arguments)}"
            )
        self._traced += len(schedule.nodes)  # a loop's body is traced until its types settle
        if self._traced > MOST_INLINED_NODES:
            raise Unsupported(f"its functions expand to more than {MOST_INLINED_NODES:,} nodes")
        outputs: Outputs = {name: [x] for name, x in zip(schedule.arguments, arguments, strict=True)}
        self.run(schedule.nodes.values(), outputs, prefix, schedule.results)
        return [_fetch(outputs, ref) for ref in schedule.results]

    def run(self, nodes: Collection[NodeDef], outputs: Outputs, prefix: str = "", wanted: Sequence[Ref] = ()) -> None:
        """Add to `outputs` those of each node that is not there yet. `wanted` are the tensors that the caller reads."""
        last_used = dict(sorted({*wanted, *(x for node in nodes for x in node.inputs)})) if self._keep_unknown else {}
        for node in tracked("Reading nodes", nodes):
            if node.name in outputs:
                continue
            name = prefix + node.name
            with self.b.at(Origin(name, node.op)):
                inputs = [_fetch(outputs, ref) for ref in node.inputs]
                results = outputs[node.name] = self.map(node, inputs, prefix, last_used.get(node.name, 0) + 1)
            for index, result in enumerate(results):
                if isinstance(result, Value) and result.origin is None:
                    result.origin = f"{name}:{index}"

    def map(self, node: NodeDef, inputs: list[Any], prefix: str = "", used: int = 1) -> Sequence[Any]:
        op = node.op
        if op == "IdentityN":  # the ends of an inlined call have no attributes to go by
            return [_dereferenced(x) for x in inputs]
        if self._keep_unknown and is_unmapped(op):
            values = [_dereferenced(x) for x in inputs]
            return keep_node(self.b, self._keep_unknown, node, self.program.graph.op_def(op), values, used)
        if MAPPERS.get(op) is None:
            raise Unsupported(f"the op {op} is not supported") if op != ARGUMENT else InvalidModel("nothing feeds it")
        attrs = node.attrs
        definition = self.program.graph.op_def(op)
        if definition is None or not {"func", "list(func)"}.isdisjoint(definition.attr_types.values()):
            attrs = {key: self._callable(node, key, value, prefix) for key, value in attrs.items()}
        if op == XLA_MODULE:
            from graphferry.importer.stablehlo import ModuleTranslator

            attrs["module"] = ModuleTranslator(self.b, attrs["module"], prefix + node.name)
        if op in LOOPS:
            attrs["unchanged"] = self.program.schedule(node.attrs["body"]).unchanged()
        if op in LOOPS or op in BRANCHES:
            return map_with_state(self, self.store.resources, node, inputs, attrs)
        if op in TEXT_FILE_READERS:
            inputs[1] = self.store.asset(inputs[1])
        results = at_any_rank(self.b, inputs, lambda operands: self.apply(op, operands, attrs))
        return [self.store.adopt(node, results[0])] if op in SHARED_HANDLES else results

    def apply(self, op: str, inputs: list[Any], attrs: Attrs) -> list[Any]:
        definition = self.program.graph.op_def(op)
        mapper = MAPPERS.get(op)
        assert mapper is not None
        undefaulted = _without_default(definition, attrs) if mapper.is_strict else []
        if definition is None:
            return mapper(self.b, op, [_dereferenced(x) for x in inputs], attrs, undefaulted)
        return mapper(self.b, op, _grouped(definition, inputs, attrs), attrs, _changed(definition, attrs) + undefaulted)

    def _callable(self, node: NodeDef, key: str, value: Any, prefix: str) -> Any:
        if isinstance(value, tuple):
            return tuple(self._callable(node, f"{key}_{i}", item, prefix) for i, item in enumerate(value))
        if isinstance(value, FunctionRef):
            return InlinedFunction(self, value, f"{prefix}{node.name}/{key}/")
        # A function that was made on import holds nodes of the enclosing one, under their own names.
        return InlinedFunction(self, value, prefix) if isinstance(value, Function) else value


def _fetch(outputs: Outputs, ref: Ref) -> Any:
    if ref is UNUSED:
        return None
    results = outputs[ref[0]]
    if ref[1] >= len(results) or results[ref[1]] is None:
        raise InvalidModel(f"dangling input: {tensor_name(ref)!r} does not exist, or is one that only gradients use")
    return results[ref[1]]


def _dereferenced(x: Any) -> Any:
    return x.value if isinstance(x, Variable) and x.is_ref else x


def _grouped(definition: OpDef, inputs: list[Any], attrs: Attrs) -> list[Any]:
    grouped: list[Any] = []
    position = 0
    keeps_refs = definition.name in LOOPS or definition.name in BRANCHES
    for arg in definition.inputs:
        if arg.is_list:
            items = inputs[position : (position := position + arg.count(attrs))]
            grouped.append(items if keeps_refs else [_dereferenced(x) for x in items])
        else:
            grouped.append(inputs[position] if arg.is_ref else _dereferenced(inputs[position]))
            position += 1
    return grouped


def _without_default(definition: OpDef | None, attrs: Attrs) -> list[str]:
    """But for dtypes, and the lengths of lists, which show in the inputs."""
    settled = {*definition.defaults, *definition.count_attrs} if definition else ()
    first_items = {name: x[0] if isinstance(x, tuple) and x else x for name, x in attrs.items() if name[:1] != "_"}
    return [name for name, item in first_items.items() if name not in settled and not isinstance(item, np.dtype)]


def _changed(definition: OpDef, attrs: Attrs) -> list[str]:
    return [
        name
        for name, default in definition.defaults.items()
        if "type" not in definition.attr_types[name]
        and attrs[name] != default
        and name not in _HINTS
        and name not in definition.count_attrs
    ]
