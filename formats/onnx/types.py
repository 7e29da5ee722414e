"""TypeProto to the IR's types and back."""

from collections.abc import Callable

import onnx

from graphferry.formats.onnx.tensors import text
from graphferry.ir import dims, dtypes
from graphferry.ir.dims import Dim, Sym
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.types import MapType, OptionalType, SequenceType, TensorType, Type, tensor_type

# Exporters write these for "any size", so two dims of such a name need not be equal.
_NAMELESS = frozenset({"", "*", "-1", "None", "none", "null", "unk", "unknown", "dynamic"})
# Marks a scalar that stands for a tensor of unknown rank: the checker demands a shape, and runtimes take any feed.
ANY_RANK = "ANY_RANK"


def declared_dims(proto: onnx.TypeProto.Tensor) -> list[int | str | None] | None:
    return [_declared_dim(dim) for dim in proto.shape.dim] if proto.HasField("shape") else None


def _declared_dim(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    name = text(dim.dim_param)
    return None if name in _NAMELESS or name.startswith(dims.ANONYMOUS) else name


def read_type(proto: onnx.TypeProto) -> Type:
    kind = proto.WhichOneof("value")
    if kind is None:
        raise InvalidModel("its type is missing")
    if kind == "tensor_type":
        sizes = None if proto.denotation == ANY_RANK else declared_dims(proto.tensor_type)
        return tensor_type(dtypes.from_onnx(proto.tensor_type.elem_type), sizes)
    if kind == "optional_type":
        return OptionalType(read_type(proto.optional_type.elem_type))
    if kind == "map_type" and isinstance(item := read_type(proto.map_type.value_type), TensorType):
        return MapType(dtypes.from_onnx(proto.map_type.key_type), item.dtype)
    if kind == "sequence_type":
        element = read_type(proto.sequence_type.elem_type)
        if isinstance(element, TensorType):  # a named dim may differ between the elements
            fixed = tuple(dim if isinstance(dim, int) else None for dim in element.shape or ())
            return SequenceType(element.dtype, None if element.shape is None else fixed)
        if isinstance(element, MapType) and not element.is_list:
            return MapType(element.key, element.item, is_list=True)
    raise Unsupported(f"its type, a {kind.removesuffix('_type').replace('_', ' ')} of this kind, is not supported")


def type_proto(type: Type, name_dim: Callable[[int, Sym], str | None] = lambda axis, dim: None) -> onnx.TypeProto:
    """`name_dim` gives the name of the dynamic dim at an axis, if it is to have one."""
    helper = onnx.helper
    if isinstance(type, OptionalType):
        return helper.make_optional_type_proto(type_proto(type.content, name_dim))
    if isinstance(type, MapType):
        item = helper.make_tensor_type_proto(dtypes.to_onnx(type.item), None)
        mapping = helper.make_map_type_proto(dtypes.to_onnx(type.key), item)
        return helper.make_sequence_type_proto(mapping) if type.is_list else mapping

    def spelt(axis: int, dim: Dim | None) -> int | str | None:
        if isinstance(dim, Sym):
            return name_dim(axis, dim)
        return dim if dim is None or dim >= 0 else None

    shape = None if type.shape is None else [spelt(axis, dim) for axis, dim in enumerate(type.shape)]
    tensor = helper.make_tensor_type_proto(dtypes.to_onnx(type.dtype), shape)
    return helper.make_sequence_type_proto(tensor) if isinstance(type, SequenceType) else tensor
