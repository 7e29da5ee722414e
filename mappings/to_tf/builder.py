"""The builder that emitters write TensorFlow graphs with."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from graphferry.ir.dtypes import INT32, INT64, STRING, DType, is_float
from graphferry.ir.errors import Error
from graphferry.ir.graph import Graph, Node
from graphferry.ir.operands import as_array
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import Type
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.kernels import carrier, dtype_of, kernel_dtype
from graphferry.mappings.to_tf.program import PARAMETER, TfFunction, TfNode, TfShape, TfTensor, shape_of
from graphferry.mappings.to_tf.registry import EMITTERS

Operand = Value | TfTensor
LARGEST_INT32 = 2**31 - 1
_LARGEST_INLINE = 4096  # bytes of a constant that is not a weight of the source


class TfBuilder:
    """`t.MatMul(x, y, transpose_b=True)` adds any TensorFlow op and returns its first output; `t.many` returns all.

    Inputs are IR values, TensorFlow tensors, or plain Python, which takes the dtype that the other inputs imply.
    Type and length attributes are filled in, and an op that has no kernel for a dtype gets casts around it.
    """

    def __init__(self, op_def: Callable[[str], Any]) -> None:
        self.root = self.function = TfFunction("serve")
        self.weights: dict[TfNode, bool] = {}  # the Const nodes that deserve a variable, and whether it is trainable
        self.shapes: dict[TfTensor, TfShape] = {}
        self._op_def = op_def
        self._tensors: dict[Value, TfTensor] = {}
        self._prefix = ""

    def __getattr__(self, op: str) -> Callable[..., TfTensor]:
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *inputs, **attrs: self.many(op, *inputs, **attrs)[0]

    def many(self, op: str, *inputs: Any, **attrs: Any) -> list[TfTensor]:
        definition = self._op_def(op)
        groups = [
            (arg, [self.tensor(x) if isinstance(x, Value) else x for x in (given if arg.is_list else [given])])
            for arg, given in zip(definition.inputs, inputs, strict=True)
        ]
        for arg, group in groups:
            if arg.number_attr:
                attrs[arg.number_attr] = len(group)
            for x in group:
                if arg.type_attr and isinstance(x, TfTensor):
                    attrs.setdefault(arg.type_attr, x.dtype)
        variable = "T" if "T" in attrs or not groups else groups[0][0].type_attr
        given_dtype = attrs.get(variable)
        if given_dtype is not None:
            attrs[variable] = kernel_dtype(op, given_dtype)
        operands = [x for arg, group in groups for x in self._conform(arg, group, attrs)]
        complete = definition.defaults | attrs
        dtypes = [dtype for output in definition.outputs for dtype in output.dtypes(complete)]
        node = TfNode(op, operands, attrs, dtypes, self._prefix + op, self.function, definition.is_stateful)
        results = [TfTensor(node, position) for position in range(len(dtypes))]
        if given_dtype is not None and given_dtype != attrs[variable] and definition.outputs[0].type_attr == variable:
            results[0] = self.cast(results[0], given_dtype)
        return results

    def _conform(self, arg: Any, group: Sequence[Any], attrs: dict[str, Any]) -> list[TfTensor]:
        dtype = attrs.get(arg.type_attr) if arg.dtype is None else arg.dtype
        tensors = [self.constant(x, dtype) if not isinstance(x, TfTensor) else self.cast(x, dtype) for x in group]
        if arg.type_list_attr:
            attrs[arg.type_list_attr] = [x.dtype for x in tensors]
        elif arg.type_attr:
            attrs[arg.type_attr] = tensors[0].dtype
        return tensors

    def constant(self, data: Any, dtype: DType | None = None) -> TfTensor:
        """Python ints become int32 where they fit, as TensorFlow likes its shapes."""
        array = as_array(data, dtype)
        if dtype is None and array.dtype == INT64 and (array == array.astype(INT32)).all():
            array = array.astype(INT32)
        key = (array.dtype, array.shape, tuple(array.flat) if array.dtype == STRING else array.tobytes())
        if key not in self.function.shared:
            self.function.shared[key] = self._const(Tensor.of(array), "Const", self.function)
        return self.function.shared[key]

    @staticmethod
    def _const(tensor: Tensor, name: str, function: TfFunction) -> TfTensor:
        return TfTensor(TfNode("Const", (), {"dtype": tensor.dtype, "value": tensor}, [tensor.dtype], name, function))

    def tensor(self, x: Operand) -> TfTensor:
        if isinstance(x, TfTensor):
            return x
        return self._literal(x) if x.is_literal else self._tensors[x]

    def _literal(self, value: Value) -> TfTensor:
        source, dtype = value.tensor, carrier(value.dtype)
        assert source is not None
        is_trainable = is_float(value.dtype) and value.name is not None and bool(source.shape) and source.size > 0
        if not is_trainable and source.nbytes <= _LARGEST_INLINE:
            return self.constant(source.numpy(), dtype)
        if source not in self.root.shared:
            held = Tensor(dtype, source.shape, lambda: source.numpy().astype(dtype, copy=False))
            weight = self.root.shared[source] = self._const(held, value.name or "constant", self.root)
            self.shapes[weight] = source.shape
            if dtype != STRING:
                self.weights[weight.node] = is_trainable and dtype == value.dtype
        return self.root.shared[source]

    def cast(self, x: Operand, dtype: DType | None) -> TfTensor:
        x = self.tensor(x)
        return x if dtype is None or x.dtype == dtype else self.Cast(x, DstT=dtype)

    def index(self, x: Value) -> TfTensor:
        """Sizes, axes or positions: int32 if they are constants that fit."""
        content = x.constant() if x.tensor is not None and x.tensor.nbytes <= _LARGEST_INLINE else None
        return self.tensor(x) if content is None else self.constant(content.astype(INT64))

    def scalar(self, x: Value) -> TfTensor:
        """ONNX lets a vector of one element stand for a scalar."""
        if (content := x.constant()) is not None:
            return self.constant(content.reshape(()), carrier(x.dtype))
        return self.tensor(x) if x.maybe_shape == () else self.Reshape(x, [])

    def flat(self, x: Value) -> TfTensor:
        if (content := x.constant()) is not None:
            return self.constant(content.astype(INT64).ravel())
        return self.tensor(x) if x.maybe_shape is not None and x.rank == 1 else self.Reshape(x, [-1])

    def shape(self, x: Operand, dtype: DType = INT64) -> TfTensor:
        if isinstance(x, Value) and x.static_shape is not None:
            return self.constant(x.static_shape, dtype)
        key = ("Shape", self.tensor(x), dtype)
        if key not in self.function.shared:
            self.function.shared[key] = self.Shape(x, out_type=dtype)
        return self.function.shared[key]

    def dim(self, x: Operand, axis: int, dtype: DType = INT64) -> TfTensor:
        if isinstance(x, Value) and x.maybe_shape is not None and isinstance(x.shape[axis], int):
            return self.constant(x.shape[axis], dtype)
        return self.StridedSlice(self.shape(x, dtype), [axis], [axis + 1], [1], shrink_axis_mask=1)

    def rank(self, x: Value, dtype: DType = INT64) -> TfTensor:
        return self.cast(self.Rank(x), dtype) if x.maybe_shape is None else self.constant(x.rank, dtype)

    def parameter(self, type: Type) -> TfTensor:
        tensor = TfTensor(TfNode(PARAMETER, (), {}, [dtype_of(type)], "input", self.function))
        self.function.parameters.append(tensor)
        self.shapes[tensor] = shape_of(type)
        return tensor

    @contextmanager
    def inside(self, name: str) -> Iterator[TfFunction]:
        """Add nodes to a new function."""
        outer, self.function = self.function, TfFunction(name)
        try:
            yield self.function
        finally:
            self.function = outer

    def translate(self, graph: Graph, arguments: Sequence[Operand]) -> list[TfTensor]:
        """Emit the nodes of `graph`, given its inputs and then its captures, and return its results."""
        self._tensors.update(zip((*graph.inputs, *graph.captures), map(self.tensor, arguments), strict=True))
        outer = self._prefix
        for node in graph.nodes:
            try:
                self._emit(node)
            except Error as error:
                error.locate(node=str(node))
                raise
        self._prefix = outer
        return [self.tensor(result) for result in graph.results]

    def _emit(self, node: Node) -> None:
        name = node.origin.name if node.origin else ""
        self._prefix = prefix = f"{name}/" if name else ""
        rule = EMITTERS.loaded()[node.op].rule
        attrs: Mapping[str, Any] = node.arguments()
        results = rule.function(self, *node.operands, **rule.select(attrs, node=node))
        for value, result in zip(node.outputs, [results] if isinstance(results, Operand) else results, strict=False):
            tensor = self._tensors[value] = self.tensor(result)
            self.shapes.setdefault(tensor, shape_of(value.type))
            if value.origin and tensor.position == 0 and tensor.node.name == prefix + tensor.node.op:
                tensor.node.name = value.origin
