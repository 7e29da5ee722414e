"""ONNX nodes to IR nodes: names are resolved, functions inlined, subgraphs traced and old opsets upgraded."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from onnx import AttributeProto, ValueInfoProto

from graphferry.formats.onnx.records import Attribute, GraphRecord, ModelRecord, NodeRecord, check_depth
from graphferry.formats.onnx.signatures import OpSignature, signature_of
from graphferry.formats.onnx.types import read_type
from graphferry.importer.onnx.custom import emit_plugged, keep_node, plugged_op
from graphferry.importer.onnx.ordering import Planner
from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.graph import Origin
from graphferry.ir.progress import tracked
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import Type, restrict
from graphferry.ir.value import Value
from graphferry.mappings.onnx_runtime.registry import runtime_op_for
from graphferry.mappings.onnx_versions.registry import Subgraph, upgrade_for

# The body of a loop is traced until its types settle, so the work can double with each level of nesting.
_MOST_TRACES, _SPARE_NODES = 32, 5_000


class Scope(NamedTuple):
    values: ChainMap[str, Value | None]
    opsets: Mapping[str, int]
    arguments: Mapping[str, Attribute]  # the attributes of the function call that this scope is in
    declared: Mapping[str, ValueInfoProto]
    prefix: str = ""  # the names of the calls that lead here
    depth: int = 0  # of calls and subgraphs


class OnnxTranslator:
    def __init__(self, b: Builder, model: ModelRecord, planner: Planner, size: int, keep_unknown: str | None) -> None:
        self._keep_unknown = keep_unknown
        self.b = b
        self.model = model
        self.planner = planner
        self._budget = _SPARE_NODES + _MOST_TRACES * size
        self._named_inside: set[Value] = set()

    def constants(self, graph: GraphRecord) -> dict[str, Value | None]:
        values: dict[str, Value | None] = {}
        for name, tensor in graph.constants.items():
            value = values[name] = self.b.constant(tensor, name=name if dtypes.is_float(tensor.dtype) else None)
            value.origin = name
        return values

    def run(self, nodes: Sequence[NodeRecord], scope: Scope, cuts: Mapping[str, Value] | None = None) -> None:
        """Translate `nodes` into `scope`. The names in `cuts` keep the values that they have."""
        check_depth(scope.depth)
        self._budget -= len(nodes) + 1
        if self._budget < 0:
            raise Unsupported("its subgraphs are nested so that they would take too long to translate")
        for node in tracked("Reading nodes", nodes):
            with self.b.at(Origin(scope.prefix + node.origin.name, node.op)):
                inputs = [self.lookup(name, scope) if name else None for name in node.inputs]
                translate = self._call if node.function_key in self.model.functions else self._op
                results = translate(node, inputs, scope)
                if len(results) < len(node.outputs):
                    raise InvalidModel(f"{node.op} cannot have {len(node.outputs)} outputs")
            for name, value in zip(node.outputs, results, strict=False):
                if name and not (cuts and name in cuts):
                    scope.values[name] = value
                    if value is not None and not scope.prefix:
                        self._label(value, name, node, is_inside=scope.depth > 0)

    def _label(self, value: Value, name: str, node: NodeRecord, *, is_inside: bool) -> None:
        """The first name stays, but one of the main graph, where a runtime can show it, goes before any other."""
        if value.origin is not None and (is_inside or value not in self._named_inside):
            return
        value.origin = name
        (self._named_inside.add if is_inside else self._named_inside.discard)(value)
        if (
            node.op == "Constant"
            and value.tensor is not None
            and value.tensor.size > 1
            and dtypes.is_float(value.dtype)
        ):
            value.name = name  # some exporters keep all their weights in Constant nodes
        if node.annotations and value.producer is not None:
            value.producer.metadata = {"onnx": node.annotations}

    def lookup(self, name: str, scope: Scope) -> Value | None:
        try:
            return scope.values[name]
        except KeyError:
            raise InvalidModel(f"dangling input: nothing in the graph is called {name!r}") from None

    def results(self, names: Sequence[str], scope: Scope) -> list[Value]:
        values = [value for name in names if (value := self.lookup(name, scope)) is not None]
        if len(values) < len(names):
            raise InvalidModel("a graph returns an optional input that was left out")
        return values

    def _op(self, node: NodeRecord, inputs: list[Value | None], scope: Scope) -> Sequence[Value | None]:
        version = scope.opsets.get(node.domain, 0)
        given = _resolved(node, scope)
        attrs = {name: self._argument(attr.value, scope) for name, attr in given.items()}
        if node.op != "Constant":  # which may hold a weight, to be left on disk
            attrs = {name: x.numpy() if isinstance(x, Tensor) else x for name, x in attrs.items()}
        signature = signature_of(node.op, node.domain, version)
        if signature is None:
            if (op := plugged_op(node)) is not None:
                return emit_plugged(self.b, op, node, inputs, attrs)
            if (runtime_op := runtime_op_for(node.domain, node.op)) is not None:
                return runtime_op.emit(self.b, node.op, inputs, attrs, len(node.outputs))
            assert self._keep_unknown is not None  # or the survey would have refused it
            kinds = {name: attr.kind for name, attr in given.items()}
            return keep_node(self.b, self._keep_unknown, node, inputs, attrs, kinds, scope.declared)
        while len(inputs) < signature.schema.fewest_inputs and not signature.schema.input(len(inputs)).is_required:
            inputs.append(None)  # a Loop may end in a condition that is left out
        _check(node, signature, given, inputs)
        attrs = signature.schema.defaults | attrs
        rule = upgrade_for(node.domain, node.op, version)
        if rule is None:
            bodies = {name: x.body(self.b, x.declared()) for name, x in attrs.items() if isinstance(x, Subgraph)}
            return self.b.emit(node.op, inputs, attrs | bodies, len(node.outputs))
        results = rule.function(self.b, *inputs, **rule.select(attrs, outputs=len(node.outputs), op=node.op))
        return [results] if isinstance(results, Value) else list(results)

    def _argument(self, content: Any, scope: Scope) -> Any:
        if not isinstance(content, GraphRecord):
            return content

        def trace(*arguments: Value) -> list[Value]:
            if len(arguments) != len(content.inputs):
                raise InvalidModel(f"its subgraph has {len(content.inputs)} inputs, but is given {len(arguments)}")
            local = self.constants(content) | dict(zip(content.inputs, arguments, strict=True))
            inner = scope._replace(
                values=scope.values.new_child(local), declared=content.declared, depth=scope.depth + 1
            )
            self.run(self.planner.whole(content).nodes, inner)
            return self.results(content.outputs, inner)

        def declared() -> list[Type]:
            return [restrict(read_type(content.declared[name].type), set()) for name in content.inputs]

        def declared_rank(index: int) -> int:
            names = content.inputs[index : index + 1]
            return sum(len(content.declared[name].type.tensor_type.shape.dim) for name in names)

        return Subgraph(trace, declared, declared_rank)

    def _call(self, node: NodeRecord, inputs: list[Value | None], scope: Scope) -> Sequence[Value | None]:
        graph, opsets, defaults = self.model.functions[node.function_key]
        if len(inputs) > len(graph.inputs):
            raise InvalidModel(f"the function {node.op} cannot take {len(inputs)} inputs")
        values = dict.fromkeys(graph.inputs) | dict(zip(graph.inputs, inputs, strict=False))
        arguments = {
            x: attr._replace(value=self._argument(attr.value, scope)) for x, attr in _resolved(node, scope).items()
        }
        prefix = f"{scope.prefix}{node.origin.name}/"
        inner = Scope(ChainMap(values), {**scope.opsets, **opsets}, defaults | arguments, {}, prefix, scope.depth + 1)
        self.run(self.planner.whole(graph).nodes, inner)
        return [self.lookup(name, inner) for name in graph.outputs]


def _resolved(node: NodeRecord, scope: Scope) -> dict[str, Attribute]:
    """An attribute that refers to one that the call leaves out is left out too."""
    found = {name: scope.arguments.get(x.reference) if x.reference else x for name, x in node.attrs.items()}
    # ONNX reserves names that begin with two underscores for runtimes.
    return {name: attr for name, attr in found.items() if attr is not None and not name.startswith("__")}


def _check(node: NodeRecord, signature: OpSignature, attrs: Mapping[str, Attribute], inputs: Sequence[object]) -> None:
    schema, kinds = signature
    if not schema.fewest_inputs <= len(inputs) <= schema.most_inputs:
        raise InvalidModel(f"{node.op} cannot take {len(inputs)} inputs")
    for name, attr in attrs.items():
        if name not in kinds:
            raise InvalidModel(f"{node.op} has no attribute {name!r} at this opset")
        if kinds[name] != attr.kind:
            wanted, found = (AttributeProto.AttributeType.Name(kind).lower() for kind in (kinds[name], attr.kind))
            raise InvalidModel(f"the attribute {name!r} has the wrong type: it must be {wanted}, but is {found}")
    if missing := schema.required - attrs.keys():
        raise InvalidModel(f"{node.op} lacks its attribute {min(missing)!r}")
