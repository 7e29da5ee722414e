"""Native ops that are recovered from formulas: each fires, keeps the source's numbers, and holds back when it must."""

import collections

import numpy as np
import onnx
import pytest

import graphferry
from harness.rewrites import feeds_for, in_onnxruntime, model_of, ops_left
from harness.tensorflow import tf

keras = tf.keras
NOISE = np.random.default_rng(0)


def noise(*shape):
    return NOISE.standard_normal(shape, np.float32)


def written(tmp_path, function, spec, *samples, atol=1e-4, **options):
    """The ops of the ONNX file, once it has given TensorFlow's results."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    concrete = tf.function(lambda x: function(x), autograph=False).get_concrete_function(tf.TensorSpec(spec))
    frozen = convert_variables_to_constants_v2(concrete)
    graph = graphferry.import_graph(frozen.graph.as_graph_def(), outputs=[frozen.outputs[0].name])
    graphferry.export_graph(graph, tmp_path / "model.onnx", **options)
    model = onnx.load(tmp_path / "model.onnx")
    for sample in samples:
        (got,) = in_onnxruntime(model, {"x:0": sample}).values()
        np.testing.assert_allclose(got, concrete(sample).numpy(), rtol=1e-4, atol=atol, strict=True)
    return collections.Counter(node.op_type for node in model.graph.node)


def layer_norm(**options):
    layer = keras.layers.LayerNormalization(
        beta_initializer="random_normal", gamma_initializer="random_normal", **options
    )
    layer.build((None, 3, 8))
    return layer


def tf1_layer_norm(x):
    mean, variance = tf.nn.moments(x, [2], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, noise(8), noise(8), 1e-12)


FORMULAS = {
    "gelu": (keras.activations.gelu, "Gelu"),
    "gelu by tanh": (lambda x: tf.nn.gelu(x, approximate=True), "Gelu"),
    "gelu as BERT has it": (lambda x: x * (0.5 * (1 + tf.math.erf(x / np.sqrt(2)))), "Gelu"),
    "hard swish": (keras.activations.hard_silu, "HardSwish"),
    "hard swish as MobileNetV3 has it": (lambda x: x * (tf.nn.relu6(x + 3) * (1 / 6)), "HardSwish"),
    "hard sigmoid": (keras.activations.hard_sigmoid, "HardSigmoid"),
    "layer norm": (layer_norm(), "LayerNormalization"),
    "layer norm on two axes": (layer_norm(axis=[1, 2]), "LayerNormalization"),
    "bare layer norm": (layer_norm(center=False, scale=False), "LayerNormalization"),
    "TF1 layer norm": (tf1_layer_norm, "LayerNormalization"),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_becomes_one_op(tmp_path, name):
    function, op = FORMULAS[name]
    assert written(tmp_path, function, [None, 3, 8], 3 * noise(2, 3, 8), 30 + noise(1, 3, 8)) == {op: 1}


NEAR_MISSES = {
    "another slope": lambda x: 0.5 * x * (1 + tf.math.erf(x * 0.7)),
    "another gate": lambda x: 0.5 * x * (1 + tf.math.erf(tf.sin(x) / np.sqrt(2))),
    "another shift": lambda x: x * tf.nn.relu6(x + 2) / 6,
    "a constant that adds axes": lambda x: x * tf.nn.relu6(x + 3) / np.full([1, 1, 1, 1], 6, np.float32),
    "a middle axis": layer_norm(axis=1),
    "epsilon outside the root": lambda x: (x - tf.reduce_mean(x, 2, True)) / (tf.math.reduce_std(x, 2, True) + 0.1),
    "a mean over other axes": lambda x: (
        (x - tf.reduce_mean(x, 1, True)) / tf.sqrt(tf.nn.moments(x, 2, None, True)[1] + 1)
    ),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_stays_as_it_is(tmp_path, name):
    ops = written(tmp_path, NEAR_MISSES[name], [None, 3, 8], 3 * noise(2, 3, 8))
    assert not {"Gelu", "HardSwish", "HardSigmoid", "LayerNormalization"} & set(ops)


def test_a_gain_that_varies_with_other_axes_stays_outside_the_layer_norm():
    text = """(float[n, 3, 8] x) => (float[n, 3, 8] y) {
        m = ReduceMean(x, last)  c = Sub(x, m)  s = Pow(c, two)  v = ReduceMean(s, last)  e = Add(v, epsilon)
        d = Sqrt(e)  h = Div(c, d)  g = Mul(h, gain)  y = Add(g, bias) }"""
    constants = {"last": [-1], "two": np.float32(2), "epsilon": np.float32(1e-5), "bias": (8,)}
    assert ops_left(text, gain=(8,), **constants) == "LayerNormalization"
    assert ops_left(text, gain=(3, 1), **constants) == "LayerNormalization Mul Add"


DILATED = {
    "2D": (lambda x: tf.nn.atrous_conv2d(x, noise(3, 3, 2, 4), 2, "SAME"), "Conv"),
    "valid": (lambda x: tf.nn.atrous_conv2d(x, noise(2, 3, 2, 4), 3, "VALID"), "Conv"),
    "depthwise": (lambda x: tf.nn.depthwise_conv2d(x, noise(3, 3, 2, 2), [1] * 4, "SAME", dilations=[2, 3]), "Conv"),
    "pool": (lambda x: tf.nn.pool(x, [2, 2], "MAX", padding="VALID", dilations=[2, 2]), "MaxPool"),
}


@pytest.mark.parametrize("name", DILATED)
@pytest.mark.parametrize("is_static", [True, False])
def test_space_to_batch_becomes_dilation(tmp_path, name, is_static):
    function, op = DILATED[name]
    samples = [noise(2, 9, 11, 2), *([] if is_static else [noise(1, 12, 8, 2)])]
    spec = [None, 9, 11, 2] if is_static else [None, None, None, 2]
    assert written(tmp_path, function, spec, *samples) == {op: 1, "Transpose": 2}


def test_a_causal_dilated_convolution_in_one_dim(tmp_path):
    layer = keras.layers.Conv1D(3, 2, padding="causal", dilation_rate=4, bias_initializer="random_normal")
    layer.build((None, None, 2))
    ops = written(tmp_path, layer, [None, None, 2], noise(2, 9, 2), noise(1, 16, 2))
    assert (ops["Conv"], ops["Reshape"], ops["Shape"]) == (1, 0, 0)


@pytest.mark.parametrize("options", [{"strides": 2, "padding": "VALID"}, {"strides": 1, "padding": "SAME"}])
def test_blocks_round_another_kind_of_convolution_stay(tmp_path, options):
    def function(x):
        blocks = tf.nn.conv2d(tf.space_to_batch(x, [2, 2], [[0, 0]] * 2), noise(2, 2, 2, 2), **options)
        return tf.batch_to_space(blocks, [2, 2], [[0, 0]] * 2)

    assert written(tmp_path, function, [1, 8, 8, 2], noise(1, 8, 8, 2))["Reshape"] >= 2


def test_keras_attention_is_one_op_where_the_opset_has_it(tmp_path):
    layer = keras.layers.MultiHeadAttention(2, 4)
    layer.build((None, None, 8), (None, None, 8))

    def function(x):  # some queries see no key at all
        return layer(x, x, attention_mask=x[:, None, :, 0] > 0, use_causal_mask=True)

    samples = noise(3, 5, 8), noise(1, 2, 8)
    assert written(tmp_path, function, [None, None, 8], *samples, opset=23)["Attention"] == 1
    assert written(tmp_path, function, [None, None, 8], *samples)["Attention"] == 0


@pytest.mark.parametrize(("heads", "axis", "fires"), [(2, 3, True), (1, 3, True), (2, 2, False)])
def test_attention_by_matrix_products(tmp_path, heads, axis, fires):
    model = model_of(
        f"""(float[n, 2, t, 4] q, float[n, {heads}, t, 4] k, float[n, 1, 1, t] mask) => (float[n, 2, t, 4] y) {{
        f = Transpose <perm = [0, 1, 3, 2]> (k)  s = MatMul(q, f)  d = Div(s, root)  m = Add(d, mask)
        p = Softmax <axis = {axis}> (m)  y = MatMul(p, k) }}""",
        root=np.float32(2),
    )
    graphferry.export_graph(graphferry.import_graph(model), tmp_path / "model.onnx", opset=23)
    result, feeds = onnx.load(tmp_path / "model.onnx"), feeds_for(model, 3)
    assert any(node.op_type == "Attention" for node in result.graph.node) == fires
    np.testing.assert_allclose(in_onnxruntime(result, feeds)["y"], in_onnxruntime(model, feeds)["y"], atol=1e-4)


def fake_quantized(x, low=-4.0, high=3.96875, **options):
    return tf.quantization.fake_quant_with_min_max_args(x, low, high, **options)


def test_fake_quantisation_becomes_a_pair_that_breaks_ties_as_tensorflow_does(tmp_path):
    halves = np.arange(-300, 300, dtype=np.float32) / 64
    assert written(tmp_path, fake_quantized, [None], halves) == {
        "Abs": 1,
        "Mul": 1,
        "Add": 1,
        "QuantizeLinear": 1,
        "DequantizeLinear": 1,
    }


def test_a_value_just_below_a_tie_is_not_taken_for_one(tmp_path):
    below = (np.arange(8, dtype=np.float32) + np.float32(0.49999)) / 255
    assert written(tmp_path, lambda x: fake_quantized(x, 0.0, 1.0), [None], below)["QuantizeLinear"] == 1


def test_a_quantised_layer_stores_bytes_and_sits_between_pairs(tmp_path):
    kernel, bound = noise(3, 3, 40, 40) / 20, np.linspace(0.1, 0.2, 40, dtype=np.float32)

    def function(x):
        weight = tf.quantization.fake_quant_with_min_max_vars_per_channel(kernel, -bound, bound, narrow_range=True)
        return fake_quantized(tf.nn.relu(tf.nn.conv2d(x, weight, 1, "VALID")))

    ops = written(tmp_path, function, [1, 4, 3, 40], noise(1, 4, 3, 40))
    assert ops == {"Conv": 1, "Relu": 1, "QuantizeLinear": 1, "DequantizeLinear": 2, "Transpose": 2}
    assert (tmp_path / "model.onnx").stat().st_size < kernel.nbytes / 3


@pytest.mark.parametrize("options", [{"num_bits": 4}, {"optimize": False}])
def test_other_widths_and_unoptimised_models_keep_tensorflow_s_arithmetic(tmp_path, options):
    bits = options.pop("num_bits", 8)
    ops = written(tmp_path, lambda x: fake_quantized(x, num_bits=bits), [None], 3 * noise(50), **options)
    assert "QuantizeLinear" not in ops


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_attention_with_a_mask_that_is_an_input(tmp_path, dropout):
    """As in keras-hub. With dropout, Keras spells the softmax out in another way. One query sees no key."""
    x, mask = keras.Input((None, 8), name="x"), keras.Input((None, None), dtype="bool", name="mask")
    layer = keras.layers.GroupQueryAttention(2, 4, 2, dropout=dropout)
    model = keras.Model([x, mask], layer(x, x, attention_mask=mask))
    feeds = {
        "x": np.random.default_rng(0).normal(size=(2, 3, 8)).astype("float32"),
        "mask": np.tri(3, k=-1, dtype=bool)[None],
    }
    graphferry.convert(model, tmp_path / "model.onnx", opset=23, verify=False)
    result = onnx.load(tmp_path / "model.onnx")
    assert "Attention" in [node.op_type for node in result.graph.node]
    np.testing.assert_allclose(*in_onnxruntime(result, feeds).values(), model([*feeds.values()]), atol=1e-5)
