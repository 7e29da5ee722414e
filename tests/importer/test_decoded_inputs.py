"""Serving signatures that take tf.Examples, image files or an input pipeline."""

import base64

import numpy as np
import pytest

import graphferry
from harness.refusals import refusal
from harness.saved_models import assert_same, save, spec, v1
from harness.tensorflow import tf

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 5, 7, 3), "uint8")
FILES = [tf.io.encode_jpeg(image).numpy() for image in PIXELS]
DECODED = np.stack([tf.io.decode_jpeg(file) for file in FILES])
FEATURES = {
    "age": tf.io.FixedLenFeature([2], "float32", [0.5, 2]),
    "city": tf.io.FixedLenFeature([], "string"),
    "steps": tf.io.FixedLenSequenceFeature([], "int64", allow_missing=True),
    "tags": tf.io.VarLenFeature("int64"),
    "visits": tf.io.RaggedFeature("float32"),
}


def example(**features):
    kinds = {float: "float_list", int: "int64_list", bytes: "bytes_list"}
    lists = {key: {kinds[type(values[0])]: {"value": values}} for key, values in features.items()}
    return tf.train.Example(features={"feature": lists}).SerializeToString()


def converted(tmp_path, serve, *specs, **options):
    """The graph that was written, which must be verified, and the report's notes."""
    source = save(tf.Module(), tmp_path / "model", serving_default=(serve, *specs))
    report = graphferry.convert(source, tmp_path / "out.onnx", decoded_inputs=True, **options)
    assert report.verdict == "verified", report
    return graphferry.import_graph(tmp_path / "out.onnx"), "\n".join(report.notes)


def features_of(image):
    return tf.reduce_mean(tf.image.resize(image, [2, 3]) * [1, 2, 4], 2) / 255


def test_each_kind_of_feature(tmp_path):
    def serve(examples, key):
        x = tf.io.parse_example(examples, FEATURES)
        counts = tf.cast(tf.reduce_sum(x["steps"], 1) + tf.reduce_sum(tf.sparse.to_dense(x["tags"]), 1), "float32")
        score = tf.where(x["city"] == "Oslo", counts, tf.reduce_sum(x["visits"], 1))
        return {"y": x["age"] * score[:, None], "same_key": key}

    graph, notes = converted(tmp_path, serve, spec("examples", [None], "string"), spec("key", [None], "string"))
    assert "'age' (where it is missing, [0.5, 2.0])" in notes
    assert "--decoded-inputs" in refusal(tmp_path / "model")
    examples = [example(city=[b"Oslo"], tags=[3, 4], steps=[1]), example(city=[b"Rome"], visits=[1.5], age=[1.0, 3.0])]
    x = tf.io.parse_example(examples, FEATURES)
    feeds = {name: x[name] for name in ("age", "city", "steps")} | {"key": ["a", "b"]}
    feeds |= {f"tags_{part}": getattr(x["tags"], part) for part in ("indices", "values", "dense_shape")}
    feeds |= {"visits_0": x["visits"].values, "visits_1": x["visits"].row_splits}
    assert_same(graphferry.run(graph, {k: np.array(v) for k, v in feeds.items()}), serve(examples, [b"a", b"b"]))


def test_images_in_a_map_fn(tmp_path):
    def serve(images):
        def one(file):
            return features_of(tf.io.decode_image(tf.io.decode_base64(file), 3, expand_animations=False))

        return {"y": tf.map_fn(one, images, fn_output_signature="float32")}

    graph, notes = converted(tmp_path, serve, spec("images", [None], "string"))
    assert "uint8 [batch, height, width, 3], RGB" in notes
    assert "--decoded-inputs" in refusal(tmp_path / "model")
    assert_same(graphferry.run(graph, {"images": DECODED}), serve(tf.constant([*map(base64.urlsafe_b64encode, FILES)])))


def test_cropped_jpegs_in_examples_that_are_parsed_one_by_one(tmp_path):
    def one(serialized):
        wanted = {"image/encoded": tf.io.FixedLenFeature([], "string"), "tags": FEATURES["tags"]}
        x = tf.io.parse_single_example(serialized, wanted)
        size = tf.io.extract_jpeg_shape(x["image/encoded"])
        image = tf.io.decode_and_crop_jpeg(x["image/encoded"], [0, size[1] // 3, size[0], size[1] - size[1] // 3], 3)
        return features_of(image) + tf.cast(tf.reduce_sum(x["tags"].values), "float32")

    def serve(examples):
        return {"y": tf.map_fn(one, examples, fn_output_signature="float32")}

    shapes = {"image/encoded": ["batch", 20, 30, 3]}
    graph, _ = converted(tmp_path, serve, spec("examples", [None], "string"), shapes=shapes)
    assert str(graph.inputs[0].type) == "uint8[batch, 20, 30, 3]"


def test_the_map_fn_and_conditions_of_tf1():
    def one(file):
        image = tf.cond(tf.io.is_jpeg(file), lambda: tf.io.decode_jpeg(file, 3), lambda: tf.io.decode_png(file, 3))
        return features_of(image)

    v1.disable_control_flow_v2()
    try:
        with v1.Graph().as_default() as graph, v1.Session() as session:
            y = tf.identity(v1.map_fn(one, v1.placeholder("string", [None], "files"), "float32"), "y")
            expected = session.run({"y:0": y}, {"files:0": FILES})
    finally:
        v1.enable_control_flow_v2()
    imported = graphferry.import_graph(graph.as_graph_def(), outputs=["y"], decoded_inputs=True)
    assert_same(graphferry.run(imported, {"files:0": DECODED}), expected)


def test_bytes_that_are_also_read_as_they_are(tmp_path):
    def serve(file):
        return {"y": features_of(tf.io.decode_png(file, 3)), "size": tf.strings.length(file)}

    source = save(tf.Module(), tmp_path / "model", serving_default=(serve, spec("file", [], "string")))
    assert "read by StringLength" in refusal(source, "--decoded-inputs")
    with pytest.raises(graphferry.Error, match="'files', which is no input"):
        graphferry.import_graph(source, outputs=["y"], decoded_inputs=True, shapes={"files": [4, 4, 3]})


def test_an_iterator_becomes_inputs(tmp_path):
    with v1.Graph().as_default() as graph:
        rows = v1.data.Dataset.from_tensor_slices((v1.placeholder("float32", [None, 3]), [1, 2])).batch(2)
        x, _label = v1.data.make_initializable_iterator(rows).get_next()
        tf.negative(x, "y")
    assert graphferry.convert(graph.as_graph_def(), tmp_path / "out.onnx").verdict == "verified"
    written = graphferry.import_graph(tmp_path / "out.onnx")
    assert_same(
        graphferry.run(written, {"IteratorGetNext:0": np.float32([[1, 2, 3]])}), {"y:0": -np.float32([[1, 2, 3]])}
    )
