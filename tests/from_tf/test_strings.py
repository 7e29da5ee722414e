"""tf.strings, hashing and parsing against TensorFlow."""

import io
import wave

import numpy as np

from harness.differential import case
from harness.draw import INDICES, INTEGERS
from harness.tensorflow import tf

FRAGMENTS = (
    *"aabAZ  ,,.-'1\t\n\\",
    "ab",
    "<br />",
    "é",
    "É",
    "ß",
    "İ",
    "Σ",
    "ΑΣ",
    "\u00a0",
    "\u0301",
    "語",
    "😀",
    "\0",
)
NO_ONNX = "ONNX cannot express"
REPLACEMENTS = [
    (r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']', ""),
    ("<br />", " "),
    (r"\.", r"\0\\"),
    (r"\s+", "_"),
    ("[[:punct:]]", " "),
    ("[^a-z ]", "?"),
    (r"[^\w]+", "-"),
    ("([,.é])", r" \1 "),
    (r"\pL", r"\0\0"),
    (".", "x"),
    ("a+", ""),
]


def texts(draw, shape=None, *, most=8, fragments=FRAGMENTS):
    shape = draw.shape((0, 2)) if shape is None else shape
    words = ["".join(draw.choice(fragments) for _ in range(draw.integer(0, most))) for _ in np.ndindex(*shape)]
    return np.array(words, object).reshape(shape)


def text(draw, shape=None, **options):
    return draw.input(texts(draw, shape, **options))


def as_bytes(x):
    """ONNX Runtime's Python API returns no string that is not UTF-8."""
    return tf.io.decode_raw(x, tf.uint8, fixed_length=80)


@case("StringLower", "StringUpper", unranked=True)
def test_case(draw):
    return draw.call(text(draw), draw.choice(["", "utf-8"]))


@case("StringStrip", "StringLength", unranked=True)
def test_strip_and_length(draw):
    return draw.call(text(draw), *[draw.choice(["BYTE", "UTF8_CHAR"])] * (draw.op == "StringLength"))


@case("Substr", also=["DecodePaddedRaw"])
def test_substring(draw):
    shape = draw.shape((0, 2))
    x, bounds, dtype = text(draw, shape) + "aé語", draw.choice([[], shape, shape[1:]]), draw.choice(INDICES)
    position, count = draw.tensor(bounds, dtype, low=-3, high=3), draw.tensor(bounds, dtype, low=-1)
    return as_bytes(draw.call(x, position, count, draw.choice(["BYTE", "UTF8_CHAR"])))


@case("StaticRegexFullMatch", "RegexFullMatch", unranked=True)
def test_full_match(draw):
    return draw.call(text(draw, most=3), draw.choice([".*a.*", "", r"(?i)\pL*", r"[^,]{2}", r"(?s).\C?"]))


@case("StaticRegexReplace", "RegexReplace")
def test_replace_in_standard_ops(draw):
    x = text(draw)
    return [draw.call(x, *draw.choice(REPLACEMENTS)) for _ in range(3)], draw.call(x, "ab", "", False)


@case("StaticRegexReplace", unwritable="--extensions")
def test_replace(draw):
    x = text(draw)
    patterns = ["(a*)", r"(\b)", "^(.)|,$", "(a)|b", "()", r"(?i)(é\s?)"]
    return [draw.call(x, pattern, r"<\1\0>", draw.flag(0.8)) for pattern in patterns]


@case("StringJoin", unranked=True)
def test_join(draw):
    shape = draw.shape((0, 2))
    return draw.call([text(draw, draw.choice([[], shape])) for _ in range(draw.integer(1, 3))], draw.choice(["", ", "]))


@case("ReduceJoin")
def test_reduce_join(draw):
    shape = draw.shape((1, 3))
    return draw.call(text(draw, shape), draw.axes(len(shape)), draw.flag(), draw.choice(["", "é"]))


@case("UnsortedSegmentJoin")
def test_join_segments(draw):
    shape = draw.shape((1, 3), empty=False)
    ids = draw.tensor(shape[: draw.integer(1, len(shape))], draw.choice(INDICES), low=0, high=3)
    return draw.call(text(draw, shape, most=1), ids, draw.operand(draw.integer(4, 5)), draw.choice(["", "+"]))


@case("StringSplit", also=["DecodePaddedRaw"])
def test_split_at_any(draw):
    indices, tokens, shape = draw.call(text(draw, draw.shape(1)), draw.choice(["", " ", ", a", "é"]), draw.flag())
    return indices, as_bytes(tokens), shape


@case("StringSplitV2")
def test_split(draw):
    x = text(draw, draw.shape(1), most=12)
    return [draw.call(x, separator, draw.integer(-1, 2)) for separator in ("", draw.choice([" ", "ab", ",", "é"]))]


@case("StringNGrams")
def test_ngrams(draw):
    splits = np.cumsum([0, *draw.integers(0, 4, draw.integer(0, 4))])
    x, widths = text(draw, [splits[-1]], most=2), draw.integers(1, 5, draw.integer(1, 2))
    return draw.call(
        x, draw.input(splits, draw.choice(INDICES)), "|", widths, "<", ">", draw.integer(-1, 2), draw.flag()
    )


@case("StringToNumber", unranked=True)
def test_to_number(draw):
    dtype = draw.choice(["float32", "float64", "int32", "int64", "uint32", "uint64"])
    if "int" in dtype:
        words = [" 7 ", "+12", "007", str(np.iinfo(dtype).max), str(np.iinfo(dtype).min)]
    else:
        words = ["1.5", " -2e3 ", ".5", "5.", "inf", "-Infinity", "nan", "1e-60", "1e60", "0.1234567890123"]
    return draw.call(draw.input(np.array(words, object)), dtype)


@case("AsString", unranked=True)
def test_integers_as_strings(draw):
    dtype = draw.choice([*INTEGERS, "bool", "string"])
    limits = {"low": np.iinfo(dtype).min, "high": np.iinfo(dtype).max} if "int" in dtype else {}
    return draw.call(draw.tensor(dtype=dtype, **limits))


@case("AsString")
def test_formatted_numbers(draw):
    dtype, style = draw.choice(["float32", "float64", "float16", "complex64", "int32", "string"]), draw.integer(0, 2)
    options = [draw.integer(-1, 8), style == 1, style == 2] if dtype[0] in "fc" else [-1, False, False]
    return draw.call(draw.tensor(dtype=dtype, edges=True), *options, draw.integer(-1, 12), draw.choice(["", *" +-0#"]))


@case("StringFormat", unwritable=NO_ONNX)
def test_format(draw):
    dtypes = ["float32", "float64", "int32", "bool", "string"]
    inputs = [
        draw.tensor(draw.shape((0, 3), high=6, empty=False), draw.choice(dtypes), edges=True),
        text(draw, draw.shape(1)),
    ]
    return draw.call(inputs, "x: {}, y: {}.", "{}", draw.choice([-1, 1, 2, 3]))


@case("EncodeBase64", also=["DecodeBase64"], unwritable=NO_ONNX)
def test_base64(draw):
    encoded = draw.call(text(draw), draw.flag())
    return encoded, tf.io.decode_base64(encoded)


def error_options(draw):
    return draw.choice(["replace", "ignore"]), draw.choice([0xFFFD, ord("?")])


@case("UnicodeDecode", "UnicodeDecodeWithOffsets")
def test_decode(draw):
    return draw.call(text(draw), "UTF-8", *error_options(draw), draw.flag(0.3), draw.choice(INDICES))


@case("UnicodeDecodeWithOffsets", unwritable="ONNX holds no text")
def test_decode_other_encodings(draw):
    encoding = draw.choice(["UTF-16-BE", "UTF-16-LE", "UTF-32-BE", "latin1"])
    words = [word.encode(encoding, "replace") for word in texts(draw, [3])]
    broken = tf.constant([b"a\xffb", b"\xe8\xaa", b"\xf0\x9f\x98z\x80", b"\xed\xa0\x80"])
    return draw.call(draw.input(np.array(words, object)), encoding), draw.call(broken, "UTF-8", *error_options(draw))


@case("UnicodeEncode")
def test_encode(draw):
    splits = np.cumsum([0, *draw.integers(0, 4, draw.integer(1, 4))])
    codes = draw.rng.choice(
        [0, 65, 127, 128, 0x7FF, 0x800, 0xD800, 0xFDD0, 0xFFFF, 0x10000, 0x10FFFD, 0x110000, -1], splits[-1]
    )
    errors, replacement = error_options(draw)
    encoding = draw.choice(["UTF-8", "UTF-8", "UTF-16-BE", "UTF-32-BE"])
    return as_bytes(draw.call(draw.input(codes, "int32"), draw.input(splits), encoding, errors, replacement))


@case("UnicodeTranscode")
def test_transcode(draw):
    encoding = draw.choice(["UTF-8", "UTF-16-BE", "UTF-32-BE"])
    return as_bytes(draw.call(text(draw), "utf8", encoding, *error_options(draw), draw.flag()))


@case("DecodeRaw")
def test_decode_raw(draw):
    x = draw.input(
        np.array(["abcdéfghijklmno", "0123456789語~ !"], object)[draw.rng.integers(2, size=draw.shape((0, 2)))]
    )
    return draw.call(x, draw.choice(["uint8", "int8", "int16", "int32", "int64", "float32", "bool"]), draw.flag())


@case("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong")
def test_hash_bucket(draw):
    """Each algorithm takes another path for some ranges of lengths."""
    lengths = [*range(10), 15, 16, 17, 32, 33, 64, 65, 128, 129, 200][: draw.choice([16, 20])]
    words = [bytes(draw.integers(32, 126, length)).decode() for length in lengths]
    key = [draw.integers(-(2**63), 2**63 - 2, 2)] * ("Strong" in draw.op)
    x = tf.concat([draw.input(np.array(words, object)), text(draw, [4])], 0) if draw.flag(0.8) else text(draw)
    return draw.call(x, draw.choice([1000, 2**63 - 1]), *key)


@case("Fingerprint")
def test_fingerprint(draw):
    dtype = draw.choice(["string", "string", "float32", "int64", "uint8", "bool"])
    # Of a row without strings, TensorFlow returns uninitialised memory.
    return draw.call(draw.tensor(draw.shape((1, 3), empty=dtype != "string"), dtype), "farmhash64")


def features(draw, rows, dense_dtypes=("string", "int64")):
    """The indices, values and shapes of some sparse features, and some dense ones."""
    masks = [draw.rng.random([rows, 3]) < 0.6 for _ in range(draw.integer(0, 2))]
    return (
        [draw.input(np.argwhere(mask)) for mask in masks],
        [draw.tensor([mask.sum()], draw.choice(["string", "int64"])) for mask in masks],
        [draw.operand(mask.shape, "int64") for mask in masks],
        [draw.tensor([rows, draw.integer(1, 2)], draw.choice(dense_dtypes)) for _ in range(draw.integer(not masks, 1))],
    )


@case("SparseCross", "SparseCrossV2", "SparseCrossHashed", "RaggedCross")
def test_cross(draw):
    rows, is_hashed, buckets = draw.integer(1, 3), draw.flag(), draw.choice([0, 1000])
    dtype, key = "int64" if is_hashed else "string", draw.choice([0xDECAFCAFFE, 5])
    if draw.op == "SparseCrossHashed":
        inputs = features(draw, rows, ["string"] if is_hashed else ["string", "int64"])
        return draw.call(*inputs, draw.operand(buckets, "int64"), is_hashed, tf.constant([key, -7], tf.int64))
    inputs = features(draw, rows)
    if draw.op == "SparseCrossV2":
        return draw.call(*inputs, "+")
    if draw.op == "SparseCross":
        return draw.call(*inputs, is_hashed, buckets, key, dtype, dtype)
    splits = np.cumsum([0, *draw.integers(0, 2, rows)])
    order = "".join(draw.rng.permutation([*"R", *"S" * len(inputs[0]), *"D" * len(inputs[3])]))
    ragged = [draw.tensor([splits[-1]], draw.choice(["string", "int64"]))], [draw.input(splits)]
    return draw.call(*ragged, *inputs, order, is_hashed, buckets, key, dtype, "int64")


@case("DecodeWav", unwritable=NO_ONNX)
def test_decode_wav(draw):
    channels, content = draw.integer(1, 2), io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((channels, 2, 8000, 0, "NONE", ""))
        file.writeframes(draw.array([draw.integer(1, 9), channels], "int16", low=-32768, high=32767).tobytes())
    return draw.call(draw.input(np.array(content.getvalue(), object)), draw.choice([-1, 1, 3]), draw.choice([-1, 5]))


def example(draw):
    message = tf.train.Example()
    feature = message.features.feature
    feature["id"].int64_list.value.append(draw.integer(-(2**62), 2**62))
    if draw.flag():
        feature["pair"].float_list.value.extend(draw.array([2]))
    if draw.flag(0.8):
        feature["words"].bytes_list.value.extend(word.encode() for word in texts(draw, draw.shape(1)))
        feature["steps"].int64_list.value.extend(draw.integers(0, 9, 2 * draw.integer(0, 3)))
    return message.SerializeToString()


@case("ParseExample", "ParseExampleV2", "ParseSingleExample", unwritable=NO_ONNX)
def test_parse_examples(draw):
    is_single = draw.op == "ParseSingleExample" or (draw.op == "ParseExampleV2" and draw.flag(0.3))
    x = draw.input(np.array(example(draw) if is_single else [example(draw) for _ in range(draw.integer(0, 4))], object))
    keys, shapes = ["id", "pair", "steps"], [[], [2], [None, 2]]
    defaults = [tf.zeros([0], tf.int64), tf.constant([1.5, 2.5]), tf.constant(-1, tf.int64)]
    if draw.op == "ParseSingleExample":
        return draw.call(x, defaults, 1, ["words"], keys, [tf.string], shapes)
    if draw.op == "ParseExample":
        return draw.call(x, [], ["words"], keys, defaults, [tf.string], shapes)
    return draw.call(x, [], ["words"], keys, ["other"], defaults, 1, [tf.string], [tf.float32], [tf.int32], shapes)
