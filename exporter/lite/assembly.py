"""Lowered graphs to the records of a TensorFlow Lite model."""

import importlib.metadata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphferry.exporter.lite.sizes import initial_sizes
from graphferry.exporter.lite.tables import look_up
from graphferry.exporter.lite.versions import version_of
from graphferry.formats.lite.records import (
    OMITTED,
    TYPE_NAMES,
    LiteModel,
    LiteOperator,
    LiteQuantization,
    LiteSignature,
    LiteSubgraph,
    LiteTensor,
)
from graphferry.formats.lite.schema import FlatTable
from graphferry.ir import dims
from graphferry.ir.dtypes import BOOL, FLOAT32, INT16, INT32, INT64, STRING, DType
from graphferry.ir.graph import Body, Graph, Node
from graphferry.ir.passes.interface import InterfaceEdits
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import TensorType, tensor_type
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import LARGEST_INT32, SAME, BuiltinCall, Operand, Scaled, Scaling, ints
from graphferry.mappings.to_lite.kernels import KERNELS, KernelSet, carrier
from graphferry.mappings.to_lite.quantized.operators import DYNAMIC_RANGE
from graphferry.mappings.to_lite.selection import Selector

_SHARED_UP_TO = 4096  # elements of a constant that is stored once, however many ops have it
_BLIND_TO_SCALES = ("BITCAST", "CAST", "SHAPE")


def assembled(graphs: Mapping[str, Graph], kernels: KernelSet) -> LiteModel:
    """With a signature for each of `graphs`."""
    kept = next(iter(graphs.values())).metadata.get("lite", {})
    description = kept.get("description") or f"graphferry {importlib.metadata.version('graphferry')}"
    model = LiteModel([], [], description, kept.get("metadata", {}), kept.get("files", {}))
    contents: dict[object, Tensor] = {}
    for key, graph in graphs.items():
        select = Selector(kernels, bool(graph.metadata.get(DYNAMIC_RANGE)))
        writer = _SubgraphWriter(model, key, select, initial_sizes(graph), contents)
        names = _output_names(graph)
        writer.fill(graph, graph.inputs, names)
        inputs, outputs = (
            {str(x.name): index for x, index in zip(values, indices, strict=True)}
            for values, indices in ((graph.inputs, writer.subgraph.inputs), (graph.outputs, writer.subgraph.outputs))
        )
        outputs |= dict(zip(names, writer.subgraph.outputs, strict=True))
        model.signatures.append(LiteSignature(key, writer.index, inputs, outputs))
    return model


def _output_names(graph: Graph) -> list[str]:
    """Of their tensors. One that would have an input's name is KEY_out, as in ONNX; the signature knows it by both."""
    edits = InterfaceEdits().fitted(graph, has_one_namespace=True)
    names = [edits.output_name(str(x.name)) for x in graph.outputs]
    for output, name in zip(graph.outputs, names, strict=True):
        if name != output.name:
            graph.notes.append(
                f"An input is named {output.name!r} too, so that output is {name!r}. The signature takes either name."
            )
    return names


def _values_of(call: BuiltinCall) -> list[Value]:
    return [x.levels if isinstance(x, Scaled) else x for x in call.inputs if isinstance(x, Value | Scaled)]


class _SubgraphWriter:
    def __init__(
        self, model: LiteModel, name: str, select: Selector, sizes: dict[str, int], contents: dict[object, Tensor]
    ) -> None:
        self.index, self.subgraph = len(model.subgraphs), LiteSubgraph(name)
        model.subgraphs.append(self.subgraph)
        self._model, self._select, self._sizes, self._contents = model, select, sizes, contents
        self._tensors: dict[object, int] = {}  # by value, and by value or content and scaling
        self._scalings: dict[int, Scaling | None] = {}
        self._names: dict[str, int] = {}
        self._aliases: dict[Value, Value] = {}  # a branch may capture a value twice

    def _inner(self, name: str) -> "_SubgraphWriter":
        return _SubgraphWriter(
            self._model, f"{name}_{len(self._model.subgraphs)}", self._select, self._sizes, self._contents
        )

    def fill(self, graph: Graph, inputs: Sequence[Value], output_names: Sequence[str] = ()) -> None:
        calls = self._calls(graph)
        scalings = {
            x.levels: x.scaling for call in reversed(calls.values()) for x in call.inputs if isinstance(x, Scaled)
        }
        names = dict(zip(graph.results, output_names, strict=False))
        self._names.update(dict.fromkeys([*output_names, *(x.name for x in inputs if x.name)], 0))
        self.subgraph.inputs = [self._declare(x, x.name, scalings.get(x)) for x in inputs]
        for node, call in calls.items():
            self._write(node, call, names)
        self.subgraph.outputs = [self._tensors[x] for x in graph.results]

    def _calls(self, graph: Graph) -> dict[Node, BuiltinCall]:
        """Of the nodes that no other's call stands for, in the order in which they run."""
        needed, calls = {x.producer for x in graph.results}, {}
        for node in reversed(graph.nodes):
            if node in needed:
                calls[node] = self._select(node)
                needed.update(x.producer for x in _values_of(calls[node]))
        return dict(reversed(calls.items()))

    def _write(self, node: Node, call: BuiltinCall, names: Mapping[Value, str]) -> None:
        if call.op == "HASHTABLE_FIND":
            words, keys = self._operand(call.inputs[0], call.op), node.input(1).tensor
            assert keys is not None
            look_up(self._model, self.subgraph, words, keys, self._declare(node.output, names.get(node.output), None))
            return
        inputs = [self._operand(x, call.op) for x in call.inputs]
        if call.op == SAME:
            self._tensors[node.output] = inputs[0]
            return
        options = {
            name: TYPE_NAMES[self._written(x)] if isinstance(x, np.dtype) else x for name, x in call.options.items()
        }
        outputs = [self._declare(y, names.get(y), call.scaling) for y in node.outputs]
        if call.op == "IF":
            options = {name: self._branch(body, _values_of(call)[1:]) for name, body in call.options.items()}
        elif call.op == "WHILE":
            options, outputs = self._loop(node, call, outputs)
        version = version_of(call, self._select.kernels)
        if call.op == "CAST":
            version = max(version, KERNELS["CAST"].versions[self._written(node.output.dtype).name])
        elif call.op == "QUANTIZE" and node.output.dtype == INT16:
            version = 2
        table = KERNELS[call.op].options
        stored = FlatTable(table, options) if table else None
        self.subgraph.operators.append(LiteOperator(call.op, inputs, outputs, stored, version))

    def _branch(self, body: Body, captured: Sequence[Value]) -> int:
        """Both branches take all that either captures."""
        own = dict(zip(body.captured, body.graph.captures, strict=True))
        writer = self._inner("branch")
        writer._aliases = {inner: own[x] for x, inner in zip(body.captured, body.graph.captures, strict=True)}
        writer.fill(body.graph, [own.get(x) or Value(x.type, None) for x in captured])
        return writer.index

    def _loop(self, node: Node, call: BuiltinCall, outputs: list[int]) -> tuple[dict[str, Any], list[int]]:
        """The state is the condition, ONNX's state, and the captures, which pass through."""
        graph = node.subgraphs[0]
        state = [*graph.inputs[1:], *graph.captures]
        test, step = self._inner("condition"), self._inner("body")
        test.subgraph.inputs = [test._declare(x, None, None) for x in state]
        test.subgraph.outputs = [test._declare(Value(TensorType(BOOL, ()), None), None, None)]
        test.subgraph.operators.append(LiteOperator("LOGICAL_AND", test.subgraph.inputs[:1] * 2, test.subgraph.outputs))
        step.fill(graph, state)
        step.subgraph.outputs = [*step.subgraph.outputs, *step.subgraph.inputs[len(graph.results) :]]
        if any(x.maybe_shape != y.maybe_shape for x, y in zip(state, graph.results, strict=False)):
            step._make_dynamic(step.subgraph.inputs[0])
        first, *rest = (self._declare(Value(x.type, None), None, None) for x in (state[0], *graph.captures))
        return {"cond_subgraph_index": test.index, "body_subgraph_index": step.index}, [first, *outputs, *rest]

    def _make_dynamic(self, flag: int) -> None:
        """WHILE takes a state that grows from no row to one for a state of fixed size, unless some shape is dynamic."""
        row, found = (
            self._declare(Value(tensor_type(*type), None), None, None) for type in ((BOOL, [1]), (INT64, [None, 1]))
        )
        self.subgraph.operators.append(LiteOperator("RESHAPE", [flag, self._operand(ints([1]), SAME)], [row]))
        self.subgraph.operators.append(LiteOperator("WHERE", [row], [found]))

    def _written(self, dtype: DType) -> DType:
        return INT32 if dtype == INT64 and not self._select.kernels.has_int64 else carrier(dtype)

    def _unused_name(self, wish: str) -> str:
        name = wish
        while name in self._names:
            self._names[wish] += 1
            name = f"{wish}_{self._names[wish]}"
        self._names[name] = 0
        return name

    def _add(self, tensor: LiteTensor, scaling: Scaling | None) -> int:
        if scaling is not None:
            details = None
            if (scales := scaling.block_scales) is not None:
                block = {
                    "scales": self._operand(scales, SAME),
                    "zero_points": -1,
                    "block_size": tensor.shape[1] // scales.shape[1],
                }
                details = FlatTable("BlockwiseQuantization", block)
            scale, zero_point = np.array(scaling.scale, FLOAT32), np.array(scaling.zero_point, INT64)
            tensor.quantization = LiteQuantization(scale, zero_point, scaling.axis, details)
        self._scalings[len(self.subgraph.tensors)] = scaling
        self.subgraph.tensors.append(tensor)
        return len(self.subgraph.tensors) - 1

    def _declare(self, x: Value, name: str | None, scaling: Scaling | None) -> int:
        """A tensor that is given or computed. It has the name of the source's tensor that it equals."""
        origin = x.producer and x.producer.origin
        reals = (user.output.origin for user in x.users if scaling and user.op == "DequantizeLinear")
        equal = x.origin or next(filter(None, reals), None)
        name = name or self._unused_name(equal or f"{origin.name if origin else 'tensor'}/{len(self.subgraph.tensors)}")
        sizes = x.maybe_shape or ()
        shape = [size if isinstance(size, int) else max(dims.evaluate(size, self._sizes) or 1, 1) for size in sizes]
        signature = (
            None if x.static_shape is not None or not sizes else [n if isinstance(n, int) else -1 for n in sizes]
        )
        tensor = LiteTensor(name, TYPE_NAMES[self._written(x.dtype)], shape, signature, x.maybe_shape is not None)
        self._tensors[x] = self._add(tensor, scaling)
        return self._tensors[x]

    def _operand(self, operand: Operand, op: str) -> int:
        if operand is None:
            return OMITTED
        if isinstance(operand, np.ndarray):
            return self._constant(Tensor.of(operand), None, None)
        x, scaling = operand if isinstance(operand, Scaled) else (operand, None)
        if x.is_literal and x.tensor is not None:
            return self._constant(x.tensor, x.name or x.origin, scaling)
        index = self._tensors[self._aliases.get(x, x)]
        if self._scalings[index] == scaling or (scaling is None and op in _BLIND_TO_SCALES):
            return index
        if (x, scaling) not in self._tensors:  # a tensor has one scale, so the same integers need another
            self._tensors[x, scaling] = self._declare(Value(x.type, None), None, scaling)
            self.subgraph.operators.append(LiteOperator("BITCAST", [index], [self._tensors[x, scaling]]))
        return self._tensors[x, scaling]

    def _constant(self, source: Tensor, name: str | None, scaling: Scaling | None) -> int:
        dtype = source.dtype if scaling else self._written(source.dtype)
        key: object = (source, dtype)
        if source.size <= _SHARED_UP_TO and dtype != STRING:
            key = (source.dtype, dtype, source.shape, source.numpy().tobytes())

        def load() -> Any:
            array = source.numpy()
            return (array.clip(-LARGEST_INT32 - 1, LARGEST_INT32) if source.dtype == INT64 else array).astype(dtype)

        content = self._contents.setdefault(key, source if dtype == source.dtype else Tensor(dtype, source.shape, load))
        if (content, scaling) not in self._tensors:
            tensor = LiteTensor(self._unused_name(name or "constant"), TYPE_NAMES[dtype], source.shape, content=content)
            self._tensors[content, scaling] = self._add(tensor, scaling)
        return self._tensors[content, scaling]
