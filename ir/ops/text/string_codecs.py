"""Ops that show tensors as text, and that read encoded text and audio."""

import base64
import codecs
import io
import wave
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphferry.ir import dims, dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT32, INT64, STRING, Array
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.arrays.rows import chosen, kept_splits, places
from graphferry.ir.ops.text.string_bytes import each_string, starts_character, to_bytes
from graphferry.ir.registry import declare, decomposition, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType, tensor_type
from graphferry.ir.value import Value

declare(Trait.NO_GRADIENT, "DecodeBase64", "DecodeWav", "EncodeBase64", "Summarize")
_CODECS = ("utf-8", "utf-16-be", "utf-16-le", "utf-32-be", "utf-32-le", "iso8859-1", "ascii")
_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | str.maketrans(
    {"\n": "\\n", "\r": "\\r", "\t": "\\t", '"': '\\"', "'": "\\'", "\\": "\\\\"}
)


@infer("EncodeBase64", "DecodeBase64")
def text_type(x: Value) -> TensorType:
    return TensorType(STRING, x.maybe_shape)


@infer("Summarize")
def summary_type(x: Value) -> TensorType:
    return TensorType(STRING, ())


@kernel("Summarize", widens=True)
def summarize(x: Array, *, edge: int) -> str:
    """As tf.print shows a tensor: `edge` entries at either end of each axis, or all if it is negative."""
    if x.size == 0 and len(x):
        raise ValueError(f"it cannot show an empty tensor of the shape {x.shape}")

    def shown(part: Any, depth: int) -> str:
        if depth == x.ndim:
            return _shown(part)
        entries = [shown(each, depth + 1) for each in part]
        if 0 <= 2 * edge < len(entries):
            entries[edge : len(entries) - edge] = ["..."]
        gap = " " if depth == x.ndim - 1 else "\n" * (x.ndim - depth - 1) + " " * (depth + 1)
        return f"[{gap.join(entries)}]"

    return shown(x[()], 0)


def _shown(item: Any) -> str:
    if isinstance(item, str):
        return f'"{item.translate(_ESCAPES)}"'
    if not isinstance(item, np.floating):
        return str(int(item))
    short, full = (f"{item:.{digits}g}" for digits in ((6, 9) if item.itemsize == 4 else (15, 17)))
    return short if item.dtype.type(short) == item else full


@kernel("EncodeBase64")
def encode_base64(x: Array, *, pad: int) -> Array:
    return each_string(lambda word: base64.urlsafe_b64encode(word).rstrip(b"" if pad else b"="), x)


@kernel("DecodeBase64")
def decode_base64(x: Array) -> Array:
    return each_string(lambda word: base64.b64decode(word + b"=" * (-len(word) % 4), b"-_", validate=True), x)


def _codec(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding).name
    except LookupError:
        name = encoding
    if name not in _CODECS:
        raise Unsupported(f"text in {encoding!r} cannot be read", remedy=f"Choose from: {', '.join(_CODECS)}.")
    return name


@infer("CodePoints")
def code_point_types(x: Value, *, encoding: str) -> list[TensorType]:
    _codec(encoding)
    total = dims.unknown()
    return [tensor_type(INT64, [size]) for size in (total, x.shape[0] + 1, total)]


@kernel("CodePoints")
def code_points(x: Array, *, encoding: str, errors: str, replacement: int) -> tuple[Array, ...]:
    """The rows of code points, their splits, and the byte of its string at which each starts."""
    rows = [[*_scan(dtypes.encode(word), _codec(encoding), errors, replacement)] for word in x.tolist()]
    codes, offsets = np.array([pair for row in rows for pair in row], INT64).reshape(-1, 2).T
    return codes, np.cumsum([0, *map(len, rows)]), offsets


def _scan(data: bytes, codec: str, errors: str, replacement: int) -> Iterator[tuple[int, int]]:
    offset = 0
    while offset < len(data):
        try:
            text, resume = data[offset:].decode(codec), len(data)
        except UnicodeDecodeError as fault:
            if errors == "strict":
                raise
            text, resume = data[offset : offset + fault.start].decode(codec), offset + fault.end
        for letter in text:
            yield ord(letter), offset
            offset += len(letter.encode(codec))
        if offset < resume and errors == "replace":
            yield replacement, offset
        offset = resume


@decomposition("CodePoints")
def code_points_of_bytes(b: Builder, x: Value, *, encoding: str) -> list[Value]:
    """A string in ONNX is valid UTF-8."""
    if _codec(encoding) != "utf-8":
        raise Unsupported(f"ONNX holds no text in {encoding}")
    data, splits = to_bytes(b, x)
    is_start = starts_character(b, data)
    starts = chosen(b, is_start)
    bounds = b.vector([starts, b.Size(data)])
    at = places(b, bounds)
    marks = np.repeat([0, 0x80, 0xC0, 0xE0, 0xF0], [0x80, 0x40, 0x20, 0x10, 0x10])
    weights = b.Gather(64 ** np.arange(4), b.Gather(bounds, at.rows + 1) - 1 - b.arange(b.Size(data)))
    codes = b.ScatterElements(
        b.full_like(starts, 0), at.rows, (data - b.Gather(marks, data)) * weights, reduction="add"
    )
    return [codes, kept_splits(b, splits, is_start), b.Gather(places(b, splits).columns, starts)]


@infer("DecodeWav")
def wav_types(x: Value, *, samples: int, channels: int) -> list[TensorType]:
    return [tensor_type(FLOAT32, [size if size >= 0 else None for size in (samples, channels)]), TensorType(INT32, ())]


@kernel("DecodeWav")
def decode_wav(x: Array, *, samples: int, channels: int) -> tuple[Array, int]:
    """16-bit PCM. Missing samples are silent, and missing channels repeat the last one."""
    try:
        with wave.open(io.BytesIO(dtypes.encode(x.item()))) as file:
            layout, data = file.getparams(), file.readframes(file.getnframes())
    except (wave.Error, EOFError) as fault:
        raise ValueError(f"the input is no WAV file of PCM samples: {fault}") from None
    if layout.sampwidth != 2:
        raise ValueError(f"the WAV file has {8 * layout.sampwidth} bits per sample, not 16")
    audio = np.frombuffer(data, np.int16).reshape(-1, layout.nchannels) / np.float32(1 << 15)
    if samples >= 0:
        audio = np.pad(audio[:samples], [(0, max(samples - len(audio), 0)), (0, 0)])
    return audio if channels < 0 else audio[:, np.minimum(np.arange(channels), layout.nchannels - 1)], layout.framerate
