"""TensorFlow's protobuf messages, in a private pool that coexists with TensorFlow's own."""

import json
import threading
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError, EncodeError

from graphferry.formats import wire
from graphferry.formats.files import DOWNLOAD_AGAIN, OpenFile
from graphferry.ir.errors import InvalidModel

Message = Any  # the classes are made at run time

FOLDER = Path(__file__).parent
VERSIONS = json.loads((FOLDER / "version.json").read_bytes())  # of the TensorFlow that the schemas come from

_MAKING_CLASSES = threading.Lock()  # protobuf shows a class to other threads before its fields have theirs
_POOL = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString((FOLDER / "descriptors.binpb").read_bytes()).file:
    _POOL.Add(_file)


@cache
def message_class(name: str) -> Any:
    """The class of a message in the package `tensorflow`, such as "GraphDef"."""
    with _MAKING_CLASSES:
        return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"tensorflow.{name}"))


def enum_names(name: str) -> dict[int, str]:
    return {value.number: value.name for value in _POOL.FindEnumTypeByName(f"tensorflow.{name}").values}


def parse(name: str, data: bytes) -> Message:
    try:
        return message_class(name).FromString(data)
    except DecodeError:
        raise InvalidModel(f"a {name} record is damaged", remedy=DOWNLOAD_AGAIN) from None


def parse_file(name: str, file: OpenFile, *, text: bool) -> Message:
    """Read a message; the large tensors of a binary one stay in `file`."""
    if not text:
        return wire.parse_file(file, message_class(name), "tensorflow.TensorProto.tensor_content")
    try:
        source = file.read(0, file.size).decode("utf-8-sig")
        message = text_format.Parse(source, message_class(name)(), descriptor_pool=_POOL)
        return message.FromString(message.SerializeToString())  # which holds it to the binary form's limit on nesting
    except (DecodeError, EncodeError, RecursionError):
        raise InvalidModel(f"the {name} is nested too deep", file=file.path) from None
    except (text_format.ParseError, ValueError) as error:
        raise InvalidModel(f"the text is truncated or no valid {name}: {str(error)[:300]}", file=file.path) from None
