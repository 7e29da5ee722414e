"""The tokenizer that sklearn-onnx writes for CountVectorizer and TfidfVectorizer."""

import re

from graphferry.ir.builder import Builder
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.ops.arrays.rows import kept, kept_splits, lengths_of, longest
from graphferry.ir.ops.text.string_bytes import characters, pieces
from graphferry.ir.ops.text.strings import compile_pattern
from graphferry.ir.value import Value
from graphferry.mappings.onnx_runtime.registry import runtime_op

_CUT = "\uffff"  # a noncharacter, which Unicode reserves for such inner use
_RUN_OF_CLASS = re.compile(r"\[(?!\^)((?:\\.|[^\]\\\[])+)\]\+")


@runtime_op("Tokenizer")
def tokenize(
    b: Builder,
    x: Value,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: tuple[str, ...] = (),
    tokenexp: str = "",
) -> Value:
    """Each text becomes a row of tokens, padded to the longest row."""
    if bool(separators) == bool(tokenexp):
        raise InvalidModel("Tokenizer needs either separators or tokenexp")
    if mark:
        raise Unsupported("Tokenizer with mark=1 is not supported")
    texts = b.reshape(x, [-1])
    if separators == ("",):
        tokens, splits = characters(b, texts)
    else:
        tokens, splits = pieces(b, _cut(b, texts, separators, tokenexp), _CUT)
        is_long = b.RegexFullMatch(tokens, pattern=f"(?s).{{{max(mincharnum, 1)},}}")
        (tokens,), splits = kept(b, is_long, tokens), kept_splits(b, splits, is_long)
    lengths = lengths_of(b, splits)
    columns = b.arange(longest(b, lengths))
    starts = b.Unsqueeze(b.narrow(splits, 0, 0, -1), [1])
    places = b.Where(columns < b.Unsqueeze(lengths, [1]), starts + columns, -1)
    return b.reshape(b.Gather(b.Concat(tokens, [pad_value], axis=0), places), [b.Shape(x), b.Size(columns)])


def _cut(b: Builder, texts: Value, separators: tuple[str, ...], tokenexp: str) -> Value:
    """The texts with their tokens alone, which `_CUT` parts."""

    def replaced(x: Value, pattern: str, rewrite: str = _CUT) -> Value:
        return b.RegexReplace(x, pattern=pattern, rewrite=rewrite, everywhere=1)

    for pattern in (*separators, tokenexp):
        compile_pattern(pattern)
        if re.search(r"\||[*+?}]\?", pattern):  # ONNX Runtime takes the longest match, and a replacement the first
            raise Unsupported(f"Tokenizer with the pattern {pattern!r} is not supported, as it has alternatives")
    if run := _RUN_OF_CLASS.fullmatch(tokenexp):  # the usual form, and one that standard ONNX can express
        return replaced(texts, f"[^{run[1]}]+")
    if tokenexp:
        return replaced(texts, f"({tokenexp})|(?s:.)", rf"\1{_CUT}")
    for separator in separators:
        texts = replaced(texts, separator)
    return texts
