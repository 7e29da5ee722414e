"""Ops on strings and records that ONNX lacks. They come from TensorFlow models, and go back to its ops."""

import re

from graphferry.ir import dtypes
from graphferry.ir.dtypes import INT32, INT64, STRING, UINT8, UINT64
from graphferry.ir.graph import Node
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.builder import Operand, TfBuilder
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import to_tf

_FORMAT = re.compile(r"%([ +#0-]?)(\d*)(?:\.(\d+))?([a-z])")


def _lengths(t: TfBuilder, splits: Operand) -> TfTensor:
    return t.Sub(t.StridedSlice(splits, [1], [0], [1], end_mask=1), t.StridedSlice(splits, [0], [-1], [1]))


@to_tf("StringBytes")
def string_bytes(t: TfBuilder, x: Value) -> list[TfTensor]:
    data = t.DecodeRaw(t.ReduceJoin(x, [0]), out_type=UINT8)
    return [t.cast(data, INT64), t.ConcatV2([[0], t.Cumsum(t.cast(t.StringLength(x), INT64), 0)], 0)]


@to_tf("JoinRows")
def join_rows(t: TfBuilder, x: Value, splits: Value, *, separator: str) -> TfTensor:
    """TensorFlow's own separator is left out after an empty string."""
    positions = t.Range(t.GatherV2(splits, 0, 0), t.Max(splits, [0]), 1)
    rows = t.Sub(t.Reshape(t.UpperBound(t.ExpandDims(splits, 0), t.ExpandDims(positions, 0)), [-1]), 1)
    words = t.GatherV2(x, positions, 0)
    if separator:
        words = t.SelectV2(t.Equal(t.GatherV2(splits, rows, 0), positions), words, t.Add(separator, words))
    return t.UnsortedSegmentJoin(words, rows, t.Sub(t.Size(splits), 1))


def _is_fingerprint_of_strings(node: Node) -> bool:
    source = node.input(0).produced_by("StringBytes")
    return node.attrs["method"] == "farm" and source is not None and node.inputs == source.outputs


@to_tf("HashBytes", when=_is_fingerprint_of_strings)
def fingerprint(t: TfBuilder, data: Value, splits: Value) -> TfTensor:
    assert data.producer is not None
    return t.Bitcast(t.Fingerprint(data.producer.input(0), "farmhash64"), type=UINT64)


@to_tf("CodePoints")
def code_points(t: TfBuilder, x: Value, *, encoding: str, errors: str, replacement: int) -> list[TfTensor]:
    attrs = {"input_encoding": encoding, "errors": errors, "replacement_char": replacement}
    splits, codes, offsets = t.many("UnicodeDecodeWithOffsets", x, **attrs)
    return [t.cast(codes, INT64), splits, offsets]


@to_tf("ChangeCase")
def change_case(t: TfBuilder, x: Value, *, action: str, unicode: int) -> TfTensor:
    return t.many(f"String{action.capitalize()}", x, encoding="utf-8" if unicode else "")[0]


@to_tf("RegexReplace")
def replace(t: TfBuilder, x: Value, *, pattern: str, rewrite: str, everywhere: int) -> TfTensor:
    return t.StaticRegexReplace(x, pattern=pattern, rewrite=rewrite, replace_global=bool(everywhere))


@to_tf("Printf")
def as_string(t: TfBuilder, x: Value, *, format: str) -> TfTensor:
    fill, width, precision, letter = _FORMAT.findall(format)[0]
    sizes = {"width": int(width or -1), "precision": int(precision or -1)}
    return t.AsString(x, fill=fill, scientific=letter == "e", shortest=letter == "g", **sizes)


@to_tf("Summarize")
def summarize(t: TfBuilder, x: Value, *, edge: int) -> TfTensor:
    return t.StringFormat([x], summarize=edge)


@to_tf("EncodeBase64")
def encode_base64(t: TfBuilder, x: Value, *, pad: int) -> TfTensor:
    return t.EncodeBase64(x, pad=bool(pad))


@to_tf("DecodeBase64")
def decode_base64(t: TfBuilder, x: Value) -> TfTensor:
    return t.DecodeBase64(x)


@to_tf("DecodeWav")
def decode_wav(t: TfBuilder, x: Value, *, samples: int, channels: int) -> list[TfTensor]:
    return t.many("DecodeWav", x, desired_samples=samples, desired_channels=channels)


@to_tf("ExampleFeature")
def example_feature(t: TfBuilder, x: Value, *, key: str, dtype: int, count: int, is_required: int) -> list[TfTensor]:
    none = t.constant([], STRING)
    attrs = {"ragged_value_types": [dtypes.from_onnx(dtype)], "ragged_split_types": [INT64]}
    values, splits = t.many(
        "ParseExampleV2", x, none, none, none, [key], [], num_sparse=0, sparse_types=[], dense_shapes=[], **attrs
    )
    if count < 0:
        return [values, splits]
    lengths = _lengths(t, splits)
    is_wrong = t.LogicalAnd(t.NotEqual(lengths, count), t.NotEqual(lengths, count if is_required else 0))
    # An example with another number of values must fail, and an index that is out of range does.
    return [values, t.GatherV2(t.ExpandDims(splits, 0), t.cast(t.Any(is_wrong, [0]), INT32), 0)]


@to_tf("CtcBeamSearch")
def beam_search(t: TfBuilder, logits: Value, lengths: Value, *, width: int, paths: int, merges: bool) -> list[TfTensor]:
    attrs = {"beam_width": width, "top_paths": paths, "merge_repeated": bool(merges)}
    *sparse, scores = t.many("CTCBeamSearchDecoder", logits, lengths, **attrs)
    shape = t.Pack([t.dim(logits, 1), t.dim(logits, 0)])
    return [t.Pack([t.SparseToDense(sparse[at], shape, sparse[paths + at], -1) for at in range(paths)]), scores]
