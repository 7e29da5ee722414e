"""Gradients of imported models against tf.GradientTape: whole models, kinks and ties, and what stops a gradient."""

import numpy as np
import pytest

import graphferry
from graphferry.ir.builder import Builder
from harness.pairs import FIXTURES
from harness.tensorflow import tf

X = np.array([[-1.0, 0.0, 6.0], [0.5, 6.0, 6.0]], np.float32)
NOISE = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def emphasis(y):
    """Factors for the last axis, as the plain sum of a softmax or a normalisation has no gradient."""
    return np.cos(np.arange(y.shape[-1], dtype=np.float32))


def assert_close(found, wanted):
    wanted = [tf.convert_to_tensor(x).numpy() for x in wanted]
    scale = max(np.abs(x).max() for x in wanted)
    for (name, got), want in zip(found.items(), wanted, strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-5 * scale, err_msg=name, strict=True)


@pytest.mark.parametrize("fixture", ["keras_cnn", "keras_video", "keras_text", "keras_masked"])
def test_models_on_every_backend(fixture):
    path = FIXTURES / fixture / "saved_model"
    graph, loaded = graphferry.import_graph(path), tf.saved_model.load(str(path))
    (x,), of, serve = graph.inputs, graph.outputs[0].name, loaded.signatures["serving_default"]
    given = np.load(path.parent / "golden/sample_1.npz")[f"in:{x.name}"]
    watched = {v.name.removesuffix(":0"): v for v in serve.variables if v.trainable}
    fed = tf.constant(given)
    watched |= {x.name: fed} if fed.dtype.is_floating else {}
    with tf.GradientTape() as tape:
        tape.watch(list(watched.values()))
        y = serve(**{x.name: fed})[of]
        loss = y * emphasis(y)
    wanted = tape.gradient(loss, list(watched.values()))
    with Builder(graph) as b:
        b.output("loss", graph.results[0] * emphasis(y))
    gradients = graphferry.grad(graph, "loss", list(watched))
    for backend in ("numpy", "onnxruntime", "tensorflow"):
        assert_close(graphferry.run(gradients, {x.name: given}, backend=backend), wanted)


def imported(function, *arrays):
    specs = [tf.TensorSpec([None] * x.ndim if x.ndim > 1 else x.shape, name=f"x{at}") for at, x in enumerate(arrays)]
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    return graphferry.import_graph(concrete.graph.as_graph_def(), outputs=[concrete.outputs[0].name])


def read_and_written(x):
    """Reading what an earlier turn wrote keeps the list in the loop's state."""

    def step(turn, items):
        return turn + 1, items.write(turn, tf.sin(items.read(turn - 1)) * x[turn])

    items = tf.TensorArray(tf.float32, tf.shape(x)[0], clear_after_read=False).write(0, x[0])
    return tf.while_loop(lambda turn, _: turn < tf.shape(x)[0], step, (1, items))[1].stack()


def as_image(x):
    return x[None, :, :, None]


FUNCTIONS = {
    **{name: (getattr(tf.nn, name), X) for name in ("relu", "relu6", "leaky_relu", "elu", "selu", "softplus")},
    "abs": (tf.abs, X),
    "clip": (lambda x: tf.clip_by_value(x, 0, 6), X),
    "raw clip": (lambda x: tf.raw_ops.ClipByValue(t=x, clip_value_min=0.0, clip_value_max=6.0), X),
    "maximum": (tf.maximum, X, X[0]),
    "minimum": (tf.minimum, X, X[0]),
    "reduce_max": (lambda x: tf.reduce_max(x, 1), X),
    "reduce_prod": (lambda x: tf.reduce_prod(x, 1), X),
    "pow": (tf.pow, X, np.float32([2, 3, 1])),
    "max_pool": (lambda x: tf.nn.max_pool2d(as_image(x), 2, 1, "SAME")[0, ..., 0], X),
    "segment_max": (lambda x: tf.math.unsorted_segment_max(x, [0, 0], 1), X),
    "sorted segment_max": (lambda x: tf.math.segment_max(x, [0, 0]), X),
    "divide_no_nan": (tf.math.divide_no_nan, X, X[0]),
    "xlogy": (tf.math.xlogy, X, np.float32([1, 2, 3])),
    "xlogy of zeros": (lambda y: tf.math.xlogy(X, y), np.abs(X)),
    "multiply_no_nan": (tf.math.multiply_no_nan, NOISE[:2], X),
    "squeeze": (lambda x: tf.ensure_shape(tf.squeeze(as_image(x)), [2, 3]), X),
    "reverse": (lambda x: tf.reverse(x, [0, -1]) * x[0], X),
    "resize": (lambda x: tf.image.resize(as_image(x), [3, 5])[0, ..., 0], X),
    "spectrum": (lambda x: tf.abs(tf.signal.rfft(x, [4])), NOISE),
    "cross_entropy": (lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits([2, 0], x), X),
    "inverse": (lambda x: tf.linalg.inv(x[:3]), NOISE),
    "eigenvectors": (lambda x: tf.linalg.eigh(x[:3])[1] ** 4, NOISE),
    "singular vectors": (lambda x: tf.transpose(tf.linalg.svd(tf.ensure_shape(x, [4, 3]))[1]) ** 2, NOISE),
    "crop": (
        lambda boxes: tf.image.crop_and_resize(as_image(NOISE), [boxes], [0], [1, 3])[0, ..., 0],
        np.float32([0.1, 0.2, 0.7, 0.9]),
    ),
    "stop_gradient": (lambda x: x * tf.stop_gradient(x), X),
    "fake_quant": (lambda x: tf.quantization.fake_quant_with_min_max_args(x, -0.5, 3), X),
    "fake_quant ranges": (tf.quantization.fake_quant_with_min_max_vars, X, np.float32(-0.5), np.float32(3)),
    "fake_quant channels": (
        tf.quantization.fake_quant_with_min_max_vars_per_channel,
        *(X, np.float32([-0.5, 0, -1]), np.float32([3, 0, 7])),
    ),
    "quantize_and_dequantize": (lambda x: tf.quantization.quantize_and_dequantize_v2(x, -0.5, 3), X),
    "cond": (lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: x * x, lambda: -x), X),
    "map_fn": (lambda x: tf.map_fn(lambda row: tf.sin(row) * x[0], x), NOISE),
    "scan": (lambda x: tf.scan(lambda total, row: tf.tanh(total * row), x), NOISE),
    "tensor_array": (read_and_written, NOISE),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    function, *arrays = FUNCTIONS[name]
    tensors = list(map(tf.constant, arrays))
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        y = function(*tensors)
        loss = y * emphasis(y)
    graph = imported(lambda *xs: function(*xs) * emphasis(y), *arrays)
    gradients = graphferry.grad(graph, graph.outputs[0].name, [f"x{at}" for at in range(len(arrays))])
    feeds = {f"x{at}:0": x for at, x in enumerate(arrays)}
    assert_close(graphferry.run(gradients, feeds), tape.gradient(loss, tensors))


def test_a_prevented_gradient_is_an_error_as_in_tensorflow():
    graph = imported(lambda x: x + tf.raw_ops.PreventGradient(input=x, message="no", name="guard"), X)
    with pytest.raises(graphferry.Error, match=r"'guard'.*PreventGradient has no gradient"):
        graphferry.grad(graph, graph.outputs[0].name, "x0")


@pytest.mark.parametrize("optimize", [True, False])
def test_stop_gradient_vanishes_from_written_models(tmp_path, optimize):
    def gelu(x):
        return 0.5 * x * tf.stop_gradient(1 + tf.math.erf(x * tf.stop_gradient(tf.sqrt(0.5))))

    graphferry.export_graph(imported(gelu, X), tmp_path / "model.onnx", opset=20, optimize=optimize)
    ops = [node.op for node in graphferry.import_graph(tmp_path / "model.onnx").nodes]
    assert ops == ["Gelu"] if optimize else "StopGradient" not in ops
