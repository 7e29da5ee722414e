"""Write graphs and functions as GraphDef and FunctionDef."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from graphferry.formats import wire
from graphferry.formats.tf.dtypes import to_tf
from graphferry.formats.tf.op_defs import OpDef, op_def
from graphferry.formats.tf.records import ARGUMENT, Function, NodeDef, Ref
from graphferry.formats.tf.schemas import VERSIONS, Message, message_class
from graphferry.formats.tf.tensors import Shape
from graphferry.ir.dtypes import STRING, encode
from graphferry.ir.errors import Unsupported
from graphferry.ir.tensors import Tensor, row_major_bytes

LARGEST_MESSAGE = 2**31 - 1  # bytes; protobuf's limit
_OLDEST_CONSUMER = 12  # the first version with a function library
_HINT_TYPES = {"_output_shapes": "list(shape)", "_read_only_resource_inputs": "list(int)"}
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b", "type": "type"}


def set_shape(proto: Message, shape: Shape | None) -> None:
    proto.SetInParent()
    proto.unknown_rank = shape is None
    for size in shape or ():
        proto.dim.add(size=-1 if size is None else size)


def _set_tensor(proto: Message, tensor: Tensor) -> None:
    proto.dtype = to_tf(tensor.dtype)
    set_shape(proto.tensor_shape, tensor.shape)
    if tensor.dtype == STRING:
        proto.string_val.extend(map(encode, tensor.numpy().flat))
    else:
        proto.tensor_content = tensor.numpy().tobytes()


def _plain(kind: str, value: Any) -> Any:
    return encode(value) if kind == "string" else to_tf(value) if kind == "type" else value


def _set_attr(proto: Message, kind: str, value: Any) -> None:
    if kind in _FIELDS:
        setattr(proto, _FIELDS[kind], _plain(kind, value))
    elif kind == "shape":
        set_shape(proto.shape, value)
    elif kind == "tensor":
        _set_tensor(proto.tensor, value)
    elif kind == "func":
        proto.func.name = value.name
    else:
        item_kind = kind.removeprefix("list(").removesuffix(")")
        proto.list.SetInParent()
        for item in value:
            if item_kind == "shape":
                set_shape(proto.list.shape.add(), item)
            else:
                getattr(proto.list, _FIELDS[item_kind]).append(_plain(item_kind, item))


def _definition(node: NodeDef) -> OpDef:
    definition = op_def(node.op)
    assert definition is not None
    return definition


def _set_node(proto: Message, node: NodeDef, spell: Callable[[Ref], str]) -> None:
    proto.name, proto.op = node.name, node.op
    proto.input.extend([*map(spell, node.inputs), *(f"^{name}" for name in node.controls)])
    kinds = _definition(node).attr_types
    for name, value in node.attrs.items():
        _set_attr(proto.attr[name], kinds.get(name) or _HINT_TYPES[name], value)


def _spell_in_graph(ref: Ref) -> str:
    return f"{ref[0]}:{ref[1]}" if ref[1] else ref[0]


def _spell_in_function(nodes: Mapping[str, NodeDef], ref: Ref) -> str:
    """A function's body says `node:output_name:index`."""
    node, index = nodes[ref[0]], ref[1]
    if node.op == ARGUMENT:
        return node.name
    for output in _definition(node).outputs:
        if index < (count := output.count(node.attrs)):
            break
        index -= count
    return f"{node.name}:{output.name}:{index}"


def _set_function(proto: Message, function: Function) -> None:
    """An argument's attributes are `T`, `shape`, and for a variable `handle`: its dtype and shape."""
    nodes, signature = function.nodes, proto.signature
    signature.name = function.name
    for index, name in enumerate(function.arguments):
        attrs = nodes[name].attrs
        argument = signature.input_arg.add(name=name, type=to_tf(attrs["T"]))
        if "handle" in attrs:
            dtype, shape = attrs["handle"]
            set_shape(argument.handle_data.add(dtype=to_tf(dtype)).shape, shape)
        elif attrs["shape"] is not None:
            _set_attr(proto.arg_attr[index].attr["_output_shapes"], "list(shape)", [attrs["shape"]])
    for node in nodes.values():
        if node.op != ARGUMENT:
            _set_node(proto.node_def.add(), node, lambda ref: _spell_in_function(nodes, ref))
            signature.is_stateful |= _definition(node).is_stateful
    for index, result in enumerate(function.results):
        signature.output_arg.add(name=f"result_{index}", type=to_tf(_dtype_of(nodes[result[0]], result[1])))
        proto.ret[f"result_{index}"] = _spell_in_function(nodes, result)


def _dtype_of(node: NodeDef, index: int) -> Any:
    if node.op == ARGUMENT:
        return node.attrs["T"]
    return [dtype for output in _definition(node).outputs for dtype in output.dtypes(node.attrs)][index]


def graph_message(nodes: Iterable[NodeDef], library: Sequence[Function]) -> Message:
    proto = message_class("GraphDef")()
    proto.versions.producer, proto.versions.min_consumer = VERSIONS["graph_def"], _OLDEST_CONSUMER
    for node in nodes:
        _set_node(proto.node.add(), node, _spell_in_graph)
    for function in library:
        _set_function(proto.library.function.add(), function)
    return proto


def write_graph_def(stream: BinaryIO, nodes: Sequence[NodeDef], library: Sequence[Function]) -> None:
    """Write node by node, so that one weight at a time is in memory."""
    size = sum(node.attrs["value"].nbytes for node in nodes if node.op == "Const")
    if size <= LARGEST_MESSAGE:
        size = sum(stream.write(piece) for piece in _pieces(nodes, library))
    if size > LARGEST_MESSAGE:
        raise Unsupported(
            f"a GraphDef holds at most 2 GB, and this model needs {size / 2**30:.2f} GB",
            remedy="Write a SavedModel instead: give a target with no suffix.",
        )


def _pieces(nodes: Sequence[NodeDef], library: Sequence[Function]) -> Iterator[Any]:
    for node in nodes:
        if node.op == "Const" and node.attrs["dtype"] != STRING and node.attrs["value"].nbytes >= wire.LARGE:
            tensor = node.attrs["value"]
            yield _weight_header(node.name, tensor)
            yield row_major_bytes(tensor.numpy())
        else:
            proto = message_class("GraphDef")()
            _set_node(proto.node.add(), node, _spell_in_graph)
            yield proto.SerializeToString(deterministic=True)
    yield graph_message((), library).SerializeToString(deterministic=True)


def _weight_header(name: str, tensor: Tensor) -> bytes:
    """All the bytes of a Const node that come before its elements."""
    node = message_class("NodeDef")(name=name, op="Const")
    node.attr["dtype"].type = to_tf(tensor.dtype)
    described = message_class("TensorProto")(dtype=to_tf(tensor.dtype))
    set_shape(described.tensor_shape, tensor.shape)
    header = _open_field(described.SerializeToString(), 4, b"", tensor.nbytes)  # TensorProto.tensor_content
    header = _open_field(b"", 8, header, tensor.nbytes)  # AttrValue.tensor
    header = _open_field(_open_field(b"", 1, b"value", 0), 2, header, tensor.nbytes)  # the map's key and value
    header = _open_field(node.SerializeToString(), 5, header, tensor.nbytes)  # NodeDef.attr
    return _open_field(b"", 1, header, tensor.nbytes)  # GraphDef.node


def _open_field(before: bytes, number: int, start: bytes, missing: int) -> bytes:
    """A field that begins with `start` and whose last `missing` bytes are yet to come."""
    return before + wire.varint(number << 3 | wire.DELIMITED) + wire.varint(len(start) + missing) + start
