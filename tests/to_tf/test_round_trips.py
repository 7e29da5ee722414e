"""TensorFlow models that come back to TensorFlow."""

import io
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphferry
from graphferry.ir import dtypes
from harness.rewrites import in_onnxruntime
from harness.tensorflow import tf
from harness.to_tensorflow import assert_close, export, ops_in, session_on

FIXTURES = Path(__file__).parents[2] / "fixtures"


def sample_of(name):
    arrays = np.load(next((FIXTURES / name).rglob("sample_0.npz")))
    sides = ({key.partition(":")[2]: x for key, x in arrays.items() if key.startswith(side)} for side in ("in", "out"))
    feeds, wanted = sides
    return {key: dtypes.as_strings(x) if x.dtype.kind in "SU" else x for key, x in feeds.items()}, wanted


@pytest.mark.parametrize("name", ["keras_cnn", "keras_text", "keras_video", "tf1_saved_model"])
def test_saved_model_comes_back_from_onnx_and_freezes(name, tmp_path):
    source, (feeds, wanted) = FIXTURES / name / "saved_model", sample_of(name)
    back = export(export(source, tmp_path / "model.onnx"), tmp_path / "back")
    frozen = session_on(export(source, tmp_path / "frozen.pb"))
    for key, want in wanted.items():
        assert_close(session_on(back).run(feeds, [key])[0], want)
        assert_close(frozen.run({f"{fed}:0": x for fed, x in feeds.items()}, [f"{key}:0"])[0], want)
    assert name == "keras_text" or not ops_in(back)["Transpose"]


def test_onnx_comes_back_from_tensorflow(tmp_path):
    feeds, wanted = sample_of("onnx_cnn")
    back = export(export(FIXTURES / "onnx_cnn/model.onnx", tmp_path / "model"), tmp_path / "back.onnx")
    got = in_onnxruntime(onnx.load(back), feeds)
    assert list(got) == list(wanted)
    for key, want in wanted.items():
        assert_close(got[key], want)


_FEATURES = {"n": tf.io.FixedLenFeature([2], tf.int64, [7, 8])}


def _one_of(choices, x):
    return tf.gather(choices, tf.cast(x[0] * len(choices), tf.int32))


def _words(x):
    return tf.gather(["", "größe", "ab cd"], tf.cast(x * 3, tf.int32))


def _wav():
    with io.BytesIO() as stream:
        with wave.open(stream, "wb") as file:
            file.setparams((1, 2, 8000, 2, "NONE", ""))
            file.writeframes(np.int16([900, -70]).tobytes())
        return stream.getvalue()


def _example():
    return tf.train.Example(features={"feature": {"n": {"int64_list": {"value": [1, 2]}}}}).SerializeToString()


def _gram(x):
    return x @ tf.transpose(x) + tf.eye(4)


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Cholesky", lambda x: tf.linalg.cholesky(_gram(x))),
        ("Lu", lambda x: tf.linalg.lu(x)[0]),
        ("MatrixTriangularSolve", lambda x: tf.linalg.triangular_solve(_gram(x), x)),
        ("Qr", lambda x: tf.linalg.qr(x)[1]),
        ("Svd", lambda x: tf.linalg.svd(x, compute_uv=False)),
        ("SelfAdjointEigV2", lambda x: tf.linalg.eigvalsh(_gram(x))),
        ("Eig", lambda x: tf.abs(tf.linalg.eig(x)[0])),
        ("RFFT", lambda x: tf.signal.rfft(x, [6])),
        ("IRFFT", lambda x: tf.signal.irfft(tf.math.conj(tf.complex(x, x * x)))),
        ("FFT", lambda x: tf.math.imag(tf.signal.fft(tf.complex(x, x)))),
        ("Lgamma", tf.math.lgamma),
        ("Igamma", lambda x: tf.math.igamma(x, x[0])),
        ("BesselI0e", tf.math.bessel_i0e),
        ("CTCBeamSearchDecoder", lambda x: tf.nn.ctc_beam_search_decoder(x[:, None] * 9, [4], 3, 2)[0][1].values),
        ("AsString", lambda x: tf.as_string(x, precision=2, width=11, fill="0", scientific=True)),
        ("StringFormat", lambda x: tf.strings.format("<{}>", x, summarize=1)),
        ("Fingerprint", lambda x: tf.strings.to_hash_bucket_fast(_words(x), 1000)),
        ("Fingerprint", lambda x: tf.strings.to_hash_bucket_fast(_words(x)[x > 1], 1000)),
        ("DecodeRaw", lambda x: tf.strings.to_hash_bucket_strong(_words(x), 1000, [1, 2])),
        ("UnsortedSegmentJoin", lambda x: tf.strings.reduce_join(_words(x), 1, separator="-")),
        ("UnicodeDecodeWithOffsets", lambda x: tf.strings.unicode_decode(_words(x), "UTF-8").flat_values),
        ("StringUpper", lambda x: tf.strings.upper(_words(x), "utf-8")),
        ("StaticRegexReplace", lambda x: tf.strings.regex_replace(_words(x), "(a|b)+ ", r"<\1>")),
        ("DecodeBase64", lambda x: tf.io.decode_base64(tf.io.encode_base64(_words(x), pad=True))),
        ("DecodeWav", lambda x: tf.audio.decode_wav(_one_of([_wav()], x)[0], 1, 3)[0]),
        ("ParseExampleV2", lambda x: tf.io.parse_example(_one_of([_example(), b""], x), _FEATURES)["n"]),
    ],
)
def test_ops_that_onnx_lacks_go_back_to_their_own(op, function, tmp_path):
    x = np.random.default_rng(0).uniform(0.1, 1, (4, 4)).astype(np.float32)
    with tf.Graph().as_default() as source, tf.compat.v1.Session() as session:
        y = tf.identity(function(tf.compat.v1.placeholder(tf.float32, [4, 4], "x")), "y")
        want = session.run(y, {"x:0": x})
    graphferry.export_graph(graphferry.import_graph(source.as_graph_def(), outputs=["y:0"]), tmp_path / "model.pb")
    assert ops_in(tmp_path / "model.pb")[op]
    assert_close(session_on(tmp_path / "model.pb").run({"x:0": x}, ["y:0"])[0], want)


def test_an_unoptimised_atrous_convolution_keeps_its_ops(tmp_path):
    x, w = (np.random.default_rng(0).random(shape, np.float32) for shape in ((1, 5, 6, 2), (3, 3, 2, 2)))
    with tf.Graph().as_default() as source, tf.compat.v1.Session() as session:
        image = tf.compat.v1.placeholder(tf.float32, [1, None, None, 2], "x")
        blocks = tf.space_to_batch(image, [2, 2], [[2, 3], [2, 2]])
        y = tf.batch_to_space(tf.nn.conv2d(blocks, w, 1, "VALID"), [2, 2], [[0, 1], [0, 0]], name="y")
        want = session.run(y, {image: x})
    path = export(source.as_graph_def(), tmp_path / "model.pb", optimize=False)
    assert ops_in(path)["SpaceToBatchND"] == ops_in(path)["BatchToSpaceND"] == 1
    assert_close(session_on(path).run({"x:0": x}, [y.name])[0], want)
