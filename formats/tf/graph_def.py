"""Read the nodes and functions of a GraphDef into records."""

from collections.abc import Callable, Iterable
from functools import partial

from graphferry.formats.files import OpenFile
from graphferry.formats.tf.attributes import FunctionRef, read_attr
from graphferry.formats.tf.op_defs import OpDef, op_def, read_op_def
from graphferry.formats.tf.records import ARGUMENT, Attrs, Function, NodeDef, Ref, parse_ref
from graphferry.formats.tf.schemas import VERSIONS, Message
from graphferry.ir.errors import Error, InvalidModel, Unsupported, suggest

_FIRST_WITH_SCALAR_PLACEHOLDERS = 22  # before this version an empty shape meant an unknown one


class GraphDef:
    """Attributes and functions are decoded, and checked, only when they are used.

    A node that calls a function by its name reads as a PartitionedCall.
    """

    def __init__(self, proto: Message, file: OpenFile | None, custom_ops: Iterable[Message] = ()) -> None:
        if proto.versions.min_consumer > VERSIONS["graph_def"]:
            cause = f"the graph needs GraphDef version {proto.versions.min_consumer}, which is newer than"
            raise Unsupported(f"{cause} {VERSIONS['graph_def']}", remedy="Upgrade graphferry.")
        self.needs_shapes: Callable[[str], bool] | None = None  # of the ops that keep their `_output_shapes`
        self._file = file
        self.producer = proto.versions.producer
        self._custom_ops = {op.name: op for op in custom_ops}
        self._functions: dict[str, Message] = {}
        for function in proto.library.function:
            if self._functions.setdefault(function.signature.name, function) != function:
                raise InvalidModel(f"duplicate name: two functions are called {function.signature.name!r}")
        self._protos = _by_name(proto.node)
        self.nodes = {name: self._node(name, node) for name, node in self._protos.items()}
        for node in self.nodes.values():
            node.inputs, node.controls = _split_inputs(self._protos[node.name], parse_ref)

    def implementations(self) -> list[str]:
        """The names of the functions that claim to implement an interface."""
        return [name for name, function in self._functions.items() if "api_implements" in function.attr]

    def op_def(self, op: str) -> OpDef | None:
        """TensorFlow's definition of `op`, else the model's own."""
        return op_def(op) or (read_op_def(self._custom_ops[op]) if op in self._custom_ops else None)

    def recorded_shape(self, ref: Ref) -> tuple[int | None, ...] | None:
        """The shape that TensorFlow inferred for a tensor of the main graph, if the file has it."""
        proto = self._protos.get(ref[0])
        if proto is None or "_output_shapes" not in proto.attr:
            return None
        shapes = read_attr(proto.attr["_output_shapes"], None, "list(shape)")
        return shapes[ref[1]] if ref[1] < len(shapes) else None

    def function(self, name: str) -> Function:
        if name not in self._functions:
            raise InvalidModel(f"the function {name!r} is missing from the model's library")
        proto = self._functions[name]
        signature = proto.signature
        if any(arg.number_attr or arg.type_list_attr for arg in (*signature.input_arg, *signature.output_arg)):
            raise Unsupported(f"the function {name!r} is a template, with a list among its arguments")
        protos = _by_name(proto.node_def)
        arguments = [arg.name for arg in signature.input_arg]
        nodes = {argument: NodeDef(argument, ARGUMENT, (), {}) for argument in arguments}
        nodes.update((key, self._node(key, node)) for key, node in protos.items())
        if len(nodes) != len(arguments) + len(protos):
            raise InvalidModel(f"duplicate name among the arguments and nodes of the function {name!r}")
        resolve = partial(self._resolve, nodes)
        for key, node in protos.items():
            nodes[key].inputs, nodes[key].controls = _split_inputs(node, resolve)
        if missing := [arg.name for arg in signature.output_arg if arg.name not in proto.ret]:
            raise InvalidModel(f"the function {name!r} does not say what its result {missing[0]!r} is")
        results = [resolve(proto.ret[arg.name]) for arg in signature.output_arg]
        return Function(name, nodes, arguments, results, sorted(proto.control_ret.values()))

    def _resolve(self, nodes: dict[str, NodeDef], text: str) -> Ref:
        """In a function, a tensor is "argument" or "node:output_name:index"."""
        qualified, index = parse_ref(text)
        name, _, output = qualified.partition(":")
        node = nodes.get(name)
        if not output or node is None:
            return name, index
        if node.op == "PartitionedCall" and "Tin" not in node.attrs:  # a call by name
            outputs = [arg.name for arg in self._function_outputs(node)]
            return name, outputs.index(output) if output in outputs else len(outputs)
        definition = self.op_def(node.op)
        if definition is None:
            node.attrs.setdefault("_output_name", output)
            if node.attrs["_output_name"] != output:
                raise Unsupported(f"the order of the outputs of the unknown op {node.op} cannot be told", node=name)
            return name, index
        offset = 0
        for arg in definition.outputs:
            if arg.name == output and (index == 0 or index < arg.count(node.attrs)):
                return name, offset + index
            offset += arg.count(node.attrs) if arg.is_list else 1
        raise InvalidModel(f"dangling input: {node.op} has no output {text!r}", node=name)

    def _function_outputs(self, call: NodeDef) -> list[Message]:
        function = self._functions.get(call.attrs["f"].name)
        return list(function.signature.output_arg) if function is not None else []

    def _node(self, name: str, proto: Message) -> NodeDef:
        op = proto.op
        if op in self._functions:
            types = tuple(arg.dtype for arg in read_op_def(self._functions[op].signature).outputs)
            return NodeDef(name, "PartitionedCall", (), {"f": FunctionRef(op), "Tout": types})
        if not isinstance(op, str) or op == ARGUMENT:
            raise InvalidModel(f"{op!r} is not the name of an op", node=name)
        return NodeDef(name, op, (), partial(self._attrs, proto))

    def _attrs(self, proto: Message) -> Attrs:
        try:
            definition = self.op_def(proto.op)
            attrs = dict(definition.defaults) if definition else {}
            stored = proto.attr
            for name in stored:
                if name[:1] != "_":
                    self._read_into(attrs, name, stored[name], definition)
            if definition:
                _check(definition, attrs, sum(text[:1] != "^" for text in proto.input))
            if self.needs_shapes and "_output_shapes" in stored and self.needs_shapes(proto.op):
                attrs["_output_shapes"] = read_attr(stored["_output_shapes"], None, "list(shape)")
        except Error as error:
            error.locate(node=f"'{proto.name}' ({proto.op})")
            raise
        if proto.op == "Placeholder" and attrs["shape"] == () and self.producer < _FIRST_WITH_SCALAR_PLACEHOLDERS:
            attrs["shape"] = self.recorded_shape((proto.name, 0))
        return attrs

    def _read_into(self, attrs: Attrs, name: str, value: Message, definition: OpDef | None) -> None:
        try:
            if definition is None:
                attrs[name] = read_attr(value, self._file)
            elif name in definition.attr_types:
                attrs[name] = read_attr(value, self._file, definition.attr_types[name])
            elif self.producer > VERSIONS["graph_def"] and read_attr(value, self._file):
                raise Unsupported(f"it is newer than TensorFlow {VERSIONS['tensorflow']}", remedy="Upgrade graphferry.")
        except Error as error:
            raise type(error)(f"attribute {name!r}: {error.cause}", remedy=error.remedy, file=error.file) from None


def _by_name(protos: Iterable[Message]) -> dict[str, Message]:
    found: dict[str, Message] = {}
    for proto in protos:
        name = proto.name
        if name in found:
            raise InvalidModel(f"duplicate name: two nodes are called {name!r}")
        found[name] = proto
    return found


def _split_inputs(proto: Message, resolve: Callable[[str], Ref]) -> tuple[list[Ref], list[str]]:
    texts = proto.input[:]
    return [resolve(text) for text in texts if text[:1] != "^"], [text[1:] for text in texts if text[:1] == "^"]


def _check(definition: OpDef, attrs: Attrs, input_count: int) -> None:
    if len(attrs) != len(definition.attr_types):
        raise InvalidModel(f"attribute {min(definition.attr_types.keys() - attrs.keys())!r} is missing")
    for name, choices in definition.choices.items():
        if attrs[name] not in choices:
            raise InvalidModel(f"attribute {name!r} cannot be {attrs[name]!r}", remedy=suggest(attrs[name], choices))
    for name, minimum in definition.minimums.items():
        if (len(attrs[name]) if isinstance(attrs[name], tuple) else attrs[name]) < minimum:
            raise InvalidModel(f"attribute {name!r} is {attrs[name]!r}, but its value or length is at least {minimum}")
    if input_count != (expected := sum([arg.count(attrs) for arg in definition.inputs])):
        raise InvalidModel(f"wrong input count: {definition.name} takes {expected} here, not {input_count}")
