"""Tells which protobuf message a file holds, as none of them starts with a mark."""

import re
from itertools import islice

from google.protobuf.message import DecodeError

from graphferry.formats import wire
from graphferry.formats.files import OpenFile

HEAD_SIZE = 65536
_FIRST_TEXT_FIELDS = {
    b"node": "GraphDef",
    b"library": "GraphDef",
    b"versions": "GraphDef",
    b"saved_model_schema_version": "SavedModel",
    b"meta_graphs": "SavedModel",
    b"meta_info_def": "MetaGraphDef",
    b"graph_def": "MetaGraphDef",
}
_FIRST_TEXT_FIELD = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*\n)*+(\w+)\s*[:{<]")


def message_in(file: OpenFile) -> tuple[str | None, bool]:
    """The name of its format if the message is whole, and whether it is text."""
    if (word := _FIRST_TEXT_FIELD.match(file.peek(0, HEAD_SIZE))) and word[1] in _FIRST_TEXT_FIELDS:
        return _FIRST_TEXT_FIELDS[word[1]], True
    return binary_message_in(file) if _is_whole_message(file) else None, False


def _first_fields(file: OpenFile, start: int, end: int) -> dict[int, tuple[int, int, int]]:
    """The wire type, start and end of the first few fields of a message, by number, as far as they can be read."""
    found: dict[int, tuple[int, int, int]] = {}
    try:
        for number, kind, value_start, value_end in islice(wire.fields(file, start, min(end, file.size)), 16):
            found.setdefault(number, (kind, value_start, value_end))
    except DecodeError:
        pass
    return found


def _is_whole_message(file: OpenFile) -> bool:
    try:
        return all(end <= file.size for *_, end in islice(wire.fields(file, 0, file.size), 16))
    except DecodeError:
        return False


def binary_message_in(file: OpenFile) -> str | None:
    """Going by its first fields alone, so a truncated file is still told."""
    top = _first_fields(file, 0, file.size)
    kinds = {number: kind for number, (kind, _, _) in top.items()}

    def inside(number: int) -> dict[int, tuple[int, int, int]]:
        return _first_fields(file, *top[number][1:]) if kinds.get(number) == wire.DELIMITED else {}

    if kinds.get(1) == wire.DELIMITED:  # a node with its op, or a meta graph's header
        kind, start, end = inside(1).get(2, (wire.VARINT, 0, 0))
        if kind == wire.DELIMITED and re.fullmatch(rb"[\w>./-]+", file.peek(start, min(end - start, 256))):
            return "GraphDef"
        return "MetaGraphDef" if kinds.get(2) == wire.DELIMITED or {2, 4, 5} & inside(1).keys() else None
    if kinds.get(4) == wire.DELIMITED and kinds.keys() <= {2, 4} and 1 in inside(4):  # its version, but no nodes
        return "GraphDef"
    if wire.DELIMITED in (kinds.get(7), kinds.get(8)) and kinds.get(1, wire.VARINT) == wire.VARINT:
        return "ONNX"
    if kinds.keys() <= {1, 2} and inside(2) and all(kind == wire.DELIMITED for kind, _, _ in inside(2).values()):
        return "SavedModel" if {1, 2} & inside(2).keys() else None
    return None
