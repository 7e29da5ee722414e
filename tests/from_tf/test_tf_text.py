"""TF Text's ops, against its own kernels."""

import numpy as np
import pytest

import graphferry
from harness.differential import case
from harness.saved_models import assert_same, save, spec
from harness.tensorflow import tf

text = pytest.importorskip("tensorflow_text")
VOCABULARY = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "the",
    "fox",
    "##es",
    "##e",
    "un",
    "##want",
    "##ed",
    "cafe",
    "é",
    "##é",
]
VOCABULARY += [",", "中", "a", "##a", "##aa"]
WORDS = ["foxes", "unwanted", "unwantedx", "", "éaaaé", "Café", "a" * 13, "##es", "##", "中文", "the", "x", "[UNK]"]
ODD = [
    "Straße İ ǅ",
    "ﬁ①\u00ad\u200b",
    "한국어\u1100\u1161\u11a8",
    "a\u0307\u0323\u0301",
    "\u0301e\u0301",
    "ΣΑΣ ᾼ",
    "\t\u3000,",
]


def words(draw):
    return draw.input(np.array([draw.choice(WORDS) for _ in range(draw.integer(0, 6))], object), "string")


def sentences(draw):
    rows = [[draw.choice(WORDS + ODD) for _ in range(draw.integer(0, 4))] for _ in range(draw.integer(0, 4))]
    return draw.input(np.array([draw.choice([" ", ", ", ""]).join(row) for row in rows], object), "string")


def table():
    ids = tf.range(len(VOCABULARY), dtype="int64")
    return tf.lookup.StaticVocabularyTable(tf.lookup.KeyValueTensorInitializer(VOCABULARY, ids), 1)


@case("CaseFoldUTF8", "NormalizeUTF8", "FastBertNormalize")
def test_normalizing(draw):
    if draw.op == "NormalizeUTF8":
        return text.normalize_utf8(sentences(draw), draw.choice(["NFC", "NFD", "NFKC", "NFKD"]))
    normalize = text.case_fold_utf8 if draw.op == "CaseFoldUTF8" else text.FastBertNormalizer(draw.flag()).normalize
    return normalize(sentences(draw))


@case("RegexSplitWithOffsets", unwritable="cannot replace the matches")
def test_splitting_at_matches(draw):
    return text.regex_split_with_offsets(
        sentences(draw), draw.choice([r"\s+|\p{P}", ",", "a+"]), draw.choice(["", ",|a"])
    )


@case("TFText>WhitespaceTokenizeWithOffsetsV2")
def test_splitting_at_spaces(draw):
    return text.WhitespaceTokenizer().tokenize_with_offsets(sentences(draw))


@case("WordpieceTokenizeWithOffsets")
def test_word_pieces(draw):
    options = {"unknown_token": draw.choice(["[UNK]", None]), "max_chars_per_token": draw.choice([None, 3])}
    vocabulary = table()
    with tf.control_dependencies([vocabulary._table.initializer]):
        x = tf.identity(words(draw))
    tokenizer = text.WordpieceTokenizer(
        vocabulary, "##", 12, token_out_type="string", **options, split_unknown_characters=draw.flag()
    )
    return tokenizer.tokenize_with_offsets(x)


@case("FastWordpieceTokenizeWithOffsets")
def test_fast_word_pieces(draw):
    options = {"no_pretokenization": draw.flag(), "token_out_type": draw.choice([tf.int64, tf.string])}
    tokenizer = text.FastWordpieceTokenizer(VOCABULARY, max_bytes_per_word=12, **options)
    return tokenizer.tokenize_with_offsets(words(draw) if options["no_pretokenization"] else sentences(draw))


@case("TFText>RoundRobinTrim", "TFText>RoundRobinGenerateMasks")
def test_trimming(draw):
    lengths = [draw.integers(0, 5, 3) for _ in range(draw.integer(1, 3))]
    segments = [
        tf.RaggedTensor.from_row_lengths(draw.tensor([sum(x)], "int32"), draw.input(x, "int64")) for x in lengths
    ]
    trimmer = text.RoundRobinTrimmer(draw.integer(0, 9))
    return trimmer.trim(segments) if draw.op.endswith("Trim") else trimmer.generate_mask(segments)


def test_the_preprocessing_of_bert(tmp_path):
    module = tf.Module()
    module.tokenizer = text.BertTokenizer(table(), lower_case=True)

    def serve(sentences):
        (ids,) = text.RoundRobinTrimmer(10).trim([module.tokenizer.tokenize(sentences).merge_dims(1, 2)])
        return dict(zip(["ids", "mask"], text.pad_model_inputs(text.combine_segments([ids], 2, 3)[0], 12), strict=True))

    source = save(module, tmp_path / "bert", serving_default=(serve, spec("sentences", [None], "string")))
    feeds = {"sentences": np.array(["The  UNWANTED foxes,\tCafé中文!", "", *ODD], object)}
    assert_same(graphferry.run(graphferry.import_graph(source), feeds), serve(tf.constant(feeds["sentences"])))
    assert graphferry.convert(source, tmp_path / "bert.onnx", extensions=True, data=feeds).verdict == "verified"
