"""Reads one feature from serialized tf.train.Example messages."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import FLOAT32, INT64, STRING, Array
from graphferry.ir.ops.text.string_bytes import strings_of
from graphferry.ir.registry import declare, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType, tensor_type
from graphferry.ir.value import Value

declare(Trait.NO_GRADIENT, "ExampleFeature")
_LISTS = {STRING: "bytes", FLOAT32: "float", INT64: "int64"}  # in the order of their field numbers


@functools.cache
def _example_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field, file = descriptor_pb2.FieldDescriptorProto, descriptor_pb2.FileDescriptorProto(name="example")
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    for number, kind in enumerate(_LISTS.values(), 1):
        item = getattr(field, f"TYPE_{kind.upper()}")
        file.message_type.add(name=kind).field.add(name="value", number=1, type=item, label=field.LABEL_REPEATED)
        feature.field.add(name=kind, number=number, type_name=f".{kind}", oneof_index=0)
    entry = file.message_type.add(name="Entry")
    entry.field.add(name="key", number=1, type=field.TYPE_BYTES)
    entry.field.add(name="feature", number=2, type_name=".Feature")
    features = file.message_type.add(name="Features")
    features.field.add(name="entries", number=1, type_name=".Entry", label=field.LABEL_REPEATED)
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name=".Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def serialized_example(features: Mapping[str, Array]) -> bytes:
    example = _example_class()()
    for key, values in features.items():
        items = list(map(dtypes.encode, values)) if values.dtype == STRING else values.tolist()
        listed = getattr(example.features.entries.add(key=dtypes.encode(key)).feature, _LISTS[values.dtype])
        listed.SetInParent()
        listed.value.extend(items)
    return bytes(example.SerializeToString())


@infer("ExampleFeature")
def feature_types(x: Value, *, dtype: int) -> list[TensorType]:
    return [tensor_type(dtypes.from_onnx(dtype), [None]), tensor_type(INT64, [x.shape[0] + 1])]


@kernel("ExampleFeature")
def example_feature(x: Array, *, key: str, dtype: int, count: int, is_required: int) -> tuple[Array, ...]:
    """The rows of values and their splits. Where the feature is present it has `count` values, unless that is -1."""
    kind = _LISTS[dtypes.from_onnx(dtype)]
    rows = [_values(dtypes.encode(example), key, kind) for example in x.tolist()]
    for row in rows:
        if row is None and is_required:
            raise ValueError(f"an example lacks the feature {key!r}")
        if row is not None and 0 <= count != len(row):
            raise ValueError(f"the feature {key!r} has {len(row)} values, not {count}")
    values = [value for row in rows for value in row or ()]
    splits = np.cumsum([0, *(len(row or ()) for row in rows)])
    return strings_of(values) if kind == "bytes" else np.array(values), splits


def _values(serialized: bytes, key: str, kind: str) -> Any:
    from google.protobuf.message import DecodeError

    try:
        entries = _example_class().FromString(serialized).features.entries
    except DecodeError:
        raise ValueError("an input is no serialized tf.train.Example") from None
    wanted = dtypes.encode(key)
    feature = next((entry.feature for entry in reversed(entries) if entry.key == wanted), None)
    found = None if feature is None else feature.WhichOneof("kind")
    if found not in (None, kind):
        raise ValueError(f"the feature {key!r} holds {found}, not {kind}")
    return found and getattr(feature, kind).value
