"""Models of the kinds that converters get wrong, saved as users save them and run as TensorFlow Serving does."""

import numpy as np
import pytest

import graphferry
from harness.onnx_models import in_runtime
from harness.saved_models import save, spec
from harness.tensorflow import tf
from harness.to_tensorflow import assert_close, session_on

SIZES = [{"n": 2, "t": 5, "h": 9, "w": 12}, {"n": 3, "t": 8, "h": 14, "w": 11}]
MODELS = []


def model(*shapes):
    """Each input is float32, and each letter of its shape a dynamic dim."""
    return lambda function: MODELS.append(pytest.param(function, shapes, id=function.__name__))


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


@model("nhw3")
def letterbox_whose_size_is_rounded_from_a_quotient(images):
    return tf.map_fn(lambda image: tf.image.resize_with_pad(image, 7, 7), images)


@model("nt")
def map_from_ragged_rows_to_ragged_rows(x):
    return tf.map_fn(tf.cumsum, tf.ragged.boolean_mask(x, x > 0)).to_tensor(9.0)


@model("nt4", "nt")
def detections_of_each_image(boxes, scores):
    def kept(image):
        return tf.gather(image[0], tf.image.non_max_suppression(*image, 5, 0.3, 0.4))

    rows = tf.RaggedTensorSpec([None, 4], tf.float32, ragged_rank=0)
    return tf.map_fn(kept, (boxes, scores), fn_output_signature=rows).to_tensor()


@model("t442")
def head_that_gets_no_regions(regions):
    chosen = tf.image.resize(tf.boolean_mask(regions, regions[:, 0, 0, 0] > 9), [8, 8])
    return tf.nn.softmax(tf.reshape(tf.nn.max_pool2d(chosen, 4, 4, "SAME"), [-1, 8]) @ noise(8, 3))


@model("1hwt", "nnt1")
def correlation_with_a_template(image, template):
    return tf.nn.depthwise_conv2d(image, template, [1, 1, 1, 1], "SAME")


@model("n13")
def rank_that_depends_on_the_batch(x):
    y = tf.squeeze(x)
    return tf.argmax(y, -1), y[..., 0], tf.concat([y, y], -1), tf.nn.bias_add(y, noise(3))


@model("1hw3")
def ops_that_need_a_rank_after_a_squeeze(x):
    y = tf.squeeze(x)
    return tf.transpose(y), tf.roll(y, 1, -1), tf.tensordot(y, noise(3, 2), [[-1], [0]]), tf.matmul(y, y, True)


@model("nhw2")
def saliency_map(x):
    y = tf.nn.max_pool2d(tf.nn.silu(tf.nn.conv2d(x, noise(3, 3, 2, 4), 2, "SAME")), 2, 2, "SAME")
    return tf.gradients(y * y, x)


@model("n3")
def vectorized_branch(x):
    return tf.vectorized_map(lambda row: tf.cond(row[0] > 0, lambda: row * 2, lambda: -row), x)


@model("n6")
def beam_search(x):
    batch = tf.shape(x)[0]

    def extend(tokens, scores):
        steps = tf.cast(tf.shape(tokens)[2], tf.float32)  # or else permuted sequences would tie
        totals = scores[..., None] + tf.nn.log_softmax(
            tf.gather(noise(6, 6), tokens[:, :, -1]) + tf.sin(x[:, None] * steps)
        )
        scores, best = tf.nn.top_k(tf.reshape(totals, [batch, -1]), 3)
        return tf.concat([tf.gather(tokens, best // 6, batch_dims=1), best[..., None] % 6], -1), scores

    first = tf.zeros([batch, 3, 1], tf.int32), tf.tile([[0.0, -99, -99]], [batch, 1])
    shapes = tf.TensorShape([None, 3, None]), tf.TensorShape([None, 3])
    return tf.while_loop(lambda _, scores: tf.reduce_max(scores) > -3, extend, first, shapes, maximum_iterations=6)


@model("n3", "")
def inputs_that_are_returned_or_unused(x, _):
    return x, x, tf.constant(3), tf.shape(x)


@pytest.mark.parametrize(("function", "shapes"), MODELS)
def test_executes_and_converts(function, shapes, tmp_path):
    def serve(*inputs):
        return {f"y{index}": y for index, y in enumerate(tf.nest.flatten(function(*inputs)))}

    specs = [spec(f"x{at}", [int(dim) if dim.isdigit() else None for dim in shape]) for at, shape in enumerate(shapes)]
    source = save(tf.Module(), tmp_path / "source", serving_default=(serve, *specs))
    graph, session = graphferry.import_graph(source), session_on(source)
    graphferry.export_graph(graph, tmp_path / "model.onnx")
    names = [output.name for output in graph.outputs]
    for sizes in SIZES:
        feeds = {f"x{at}": noise(*(int(sizes.get(dim, dim)) for dim in shape)) for at, shape in enumerate(shapes)}
        executed, converted = graphferry.run(graph, feeds), in_runtime(tmp_path / "model.onnx", feeds)
        for name, written, want in zip(names, converted, session.run(feeds, names), strict=True):
            assert_close(executed[name], want, name)
            assert_close(written, want, name)


def test_gradient_through_a_scan_is_refused_by_its_cause(tmp_path):
    def serve(x):
        return tf.gradients(tf.scan(lambda total, row: tf.tanh(total * row), x), x)[0]

    source = save(tf.Module(), tmp_path / "source", serving_default=(serve, spec("x", [None, 3])))
    with pytest.raises(graphferry.Error, match="gradient of a list"):
        graphferry.import_graph(source)
