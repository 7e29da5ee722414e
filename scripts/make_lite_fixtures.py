"""Have TensorFlow's converter write the files in tests/from_lite/models, which hold the ops that it can write.

usage: python scripts/make_lite_fixtures.py [NAME...]     (needs tensorflow and tf-keras)

Each output is one op away from the inputs where that is possible, so a test can tell which op is wrong. The tests feed
floats from a normal distribution, and integers from 0 to 2.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

TARGET = Path(__file__).parent.parent / "tests" / "from_lite" / "models"
raw, nn, Ops = tf.raw_ops, tf.nn, tf.lite.OpsSet
MODELS = {}


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape, scale=0.5).astype(np.float32)


def floats(*shape):
    return tf.TensorSpec(shape, tf.float32)


def ints(*shape, dtype=tf.int32):
    return tf.TensorSpec(shape, dtype)


def converted(module, signatures, **settings):
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, signatures)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=list(signatures))
        for name, value in settings.items():
            setattr(converter.target_spec if name.startswith("supported") else converter, name, value)
        return converter.convert()


def traced(function, specs, **settings):
    return converted(tf.Module(), {"serving_default": tf.function(function).get_concrete_function(*specs)}, **settings)


def model(*specs, **settings):
    return lambda function: MODELS.setdefault(function.__name__, partial(traced, function, specs, **settings))


@model(floats(None, 5), floats(5), ints(None, 5), ints(5, dtype=tf.int64))
def arithmetic(x, y, i, j):
    positive, truths, others = tf.abs(x) + 0.5, x > 0, y < 0.3
    unary = "Abs Ceil Cos Elu Exp Floor LogSoftmax Neg Relu Relu6 Round Sigmoid Sign Sin Softmax Square Tanh"
    binary = "AddV2 FloorDiv FloorMod Maximum Minimum Mul RealDiv SquaredDifference Sub"
    comparisons = "Equal Greater GreaterEqual Less LessEqual NotEqual"
    return {
        **{op: getattr(raw, op)(**{argument(op): x * 4}) for op in unary.split()},
        **{op: getattr(raw, op)(x=positive) for op in ("Log", "Rsqrt", "Sqrt")},
        **{op: getattr(raw, op)(x=x, y=y) for op in binary.split()},
        **{op: getattr(raw, op)(x=i, y=1) for op in comparisons.split()},
        **{f"int_{op}": getattr(raw, op)(x=i * 7 - 9, y=[2, -2, 3, -4, 5]) for op in ("Div", "FloorDiv", "FloorMod")},
        **{op: getattr(raw, op)(input=x, axis=[0]) for op in ("Max", "Mean", "Min", "Prod", "Sum")},
        **{op: getattr(raw, op)(input=truths, axis=[1], keep_dims=True) for op in ("All", "Any")},
        "atan2": tf.atan2(y, y[::-1]),
        "pow": positive**y,
        "add_n": tf.add_n([x, x * y, positive]),
        "fused_relu": nn.relu(x - 2 * y),
        "fused_relu6": nn.relu6(x * (y + 9)),
        "relu_n1_to_1": tf.maximum(tf.minimum(x, 1.0), -1.0),
        "relu_0_to_1": tf.maximum(tf.minimum(x, 1.0), 0.0),
        "leaky_relu": nn.leaky_relu(x, 0.3),
        "prelu": nn.relu(x) + -weights(5) * nn.relu(-x),
        "hard_swish": x * nn.relu6(x + 3) * np.float32(1 / 6),
        "gelu_tanh": nn.gelu(x, approximate=True),
        "l2_normalize": nn.l2_normalize(y, -1),
        "and": truths & others,
        "or": truths | others,
        "not": ~tf.cast(i, tf.bool),
        "xor": tf.bitwise.bitwise_xor(i, 3),
        "shift": tf.bitwise.right_shift(i * 20 - 21, i),
        "bitcast": tf.bitcast(x, tf.uint8),
        "cast": tf.cast(x * 5, tf.int32),
        "int64_sum": j * 3_000_000_000 + 1,
        "arg_max": tf.argmax(x, 1),
        "arg_min": tf.argmin(x, 0, tf.int32),
        "cumsum": tf.cumsum(x, 1, exclusive=True, reverse=True),
        "bucketize": raw.Bucketize(input=x, boundaries=[-1.0, 0.0, 0.5]),
    }


def argument(op):
    return "features" if op in ("Elu", "Relu", "Relu6") else "logits" if "Softmax" in op else "x"


@model(floats(None, 4, 6), floats(4, 4), ints(4), ints(), tf.TensorSpec([4], tf.string))
def arrays(x, m, i, k, words):
    shape, (values, places), (distinct, where) = tf.shape(x), tf.math.top_k(x, k + 1), tf.unique(i)
    spectrum = tf.signal.rfft2d(x, [4, 8])
    segments = {kind: getattr(tf.math, f"unsorted_segment_{kind}") for kind in ("max", "min", "prod", "sum")}
    return {
        "reshape": tf.reshape(x, [shape[0] * 2, -1]),
        "squeeze": tf.squeeze(x[:, :1], 1),
        "expand_dims": tf.expand_dims(x, -2),
        "transpose": tf.transpose(x, [2, 0, 1]),
        "concat": tf.concat([x, x * 2], -1),
        "pack": tf.stack([m, -m], 1),
        "unpack": tf.unstack(m, axis=1)[2],
        "split": tf.split(x, 3, 2)[1],
        "split_v": tf.split(x, [1, -1, 2], -1)[1],
        "slice": tf.slice(x, [0, k, 2], [-1, 2, 3]),
        "strided_slice": x[..., None, ::-2][:, k],
        "tile": tf.tile(m, [k + 1, 2]),
        "pad": tf.pad(x, [[0, 1], [1, 0], [2, 2]]),
        "pad_v2": tf.pad(m, [[0, 1], [1, 0]], constant_values=2.5),
        "reflect": tf.pad(m, [[2, 1], [1, 3]], "REFLECT"),
        "symmetric": tf.pad(m, [[2, 1], [1, 3]], "SYMMETRIC"),
        "reverse": tf.reverse(x, [1]),
        "reverse_sequence": tf.reverse_sequence(m, i + 1, 1, 0),
        "gather": tf.gather(x, i, axis=2),
        "gather_batched": tf.gather(m, i, batch_dims=1),
        "gather_nd": tf.gather_nd(m, tf.reshape(i, [2, 2])),
        "gather_strings": tf.gather(words, i),
        "equal_strings": tf.equal(words, "b"),
        "scatter_nd": tf.scatter_nd(i[:, None], m, [3, 4]),
        "sparse_to_dense": raw.SparseToDense(
            sparse_indices=[k, k + 2], output_shape=[6], sparse_values=m[0, :2], default_value=7.0
        ),
        "dynamic_update_slice": xla.dynamic_update_slice(m, m[:2, :3] * 2, i[:2]),
        "select": raw.Select(condition=m > 0, x=m, y=m * m),
        "select_v2": tf.where(x > 0, x, m[0, 0]),
        "where": tf.where(x > 0),
        "one_hot": tf.one_hot(i - 1, 3, 2.0, -1.0, axis=0),
        "fill": tf.fill(shape[:2], m[0, 0]),
        "zeros_like": raw.ZerosLike(x=x),
        "range": tf.range(k, 9, 2),
        "rank": tf.rank(tf.squeeze(x[:, :, : k + 2])),
        "broadcast_to": tf.broadcast_to(m[0], [shape[0], 2, 4]),
        "broadcast_args": tf.broadcast_dynamic_shape(shape, [k + 1, 1, 1, 1]),
        "matrix_diag": raw.MatrixDiag(diagonal=m),
        "matrix_set_diag": raw.MatrixSetDiag(input=m, diagonal=-m[0]),
        "top_k": values,
        "top_k_indices": places,
        "unique": distinct,
        "unique_indices": where,
        "segment_sum": tf.math.segment_sum(m, [0, 0, 1, 1 + k // 2]),
        **{f"unsorted_segment_{kind}": reduce(m, i, 4) for kind, reduce in segments.items()},
        "real": tf.math.real(spectrum),
        "imag": tf.math.imag(spectrum),
        "complex_abs": tf.abs(spectrum),
    }


def layers_of(x, y):
    """Those that have integer kernels too."""
    batch, rows = tf.shape(x)[0], tf.reshape(x, [-1, 6, 32])
    up = partial(nn.conv2d_transpose, x, weights(3, 2, 3, 4))
    resize = tf.compat.v1.image
    return {
        "conv": nn.relu6(nn.conv2d(x, weights(3, 3, 4, 32), [2, 1], "SAME") + weights(32)),
        "conv_dilated": nn.conv2d(x, weights(2, 3, 4, 2), 1, "VALID", dilations=2),
        "conv_grouped": nn.conv2d(x, weights(1, 1, 2, 6), 1, "VALID"),
        "depthwise": nn.relu(nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1, 2, 2, 1], "SAME") + weights(8)),
        "transposed_same": nn.relu(up([batch, 12, 16, 3], 2, "SAME") + weights(3)),
        "transposed_valid": up([batch, 14, 17, 3], 2, "VALID"),
        "dense": nn.relu(tf.reshape(x, [-1, 192]) @ weights(192, 6) + weights(6)),
        "dense_on_rows": rows @ weights(32, 33) + weights(33),
        "batch_matmul": tf.matmul(x, y, adjoint_b=True),
        "max_pool": nn.max_pool2d(x, [3, 2], 2, "SAME"),
        "average_pool": nn.avg_pool2d(x, 3, [1, 2], "SAME"),
        "bilinear": resize.resize_bilinear(x, [12, 16], half_pixel_centers=True),
        "nearest": resize.resize_nearest_neighbor(x, [9, 5], align_corners=True),
        "add": x + y,
        "multiply": x * y,
        "subtract": x - y,
        "maximum": tf.maximum(x, y),
        "concat": tf.concat([x, y], 1),
        "pad": tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]]),
        "mean": tf.reduce_mean(x, [1, 2]),
        "softmax": nn.softmax(x),
        "sigmoid": tf.sigmoid(x),
        "tanh": tf.tanh(x),
        "leaky_relu": nn.leaky_relu(x),
        "slice": x[:, 1::2],
        "transpose": tf.transpose(x, [0, 3, 1, 2]),
    }


def quantized(specs, **settings):
    def samples():
        for seed in range(4):
            rng = np.random.default_rng(seed)
            yield {name: rng.normal(size=(1, 6, 8, 4)).astype(np.float32) * (1 + at) for at, name in enumerate("xy")}

    calibration = {"representative_dataset": samples} if "supported_ops" in settings else {}
    return partial(traced, layers_of, specs, optimizations=[tf.lite.Optimize.DEFAULT], **calibration, **settings)


_ONE, _ANY = [floats(1, 6, 8, 4)] * 2, [floats(None, 6, 8, 4)] * 2
_INT8, _INT16 = [Ops.TFLITE_BUILTINS_INT8], [Ops.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8]
MODELS |= {
    "layers": partial(traced, layers_of, _ANY),
    "layers_float16": quantized(_ONE, supported_types=[tf.float16]),
    "layers_hybrid": quantized(_ONE),
    "layers_int8": quantized(_ANY, supported_ops=_INT8, inference_input_type=tf.int8, inference_output_type=tf.int8),
    "layers_uint8": quantized(_ONE, supported_ops=_INT8, inference_input_type=tf.uint8, inference_output_type=tf.uint8),
    "layers_int16": quantized(
        _ONE, supported_ops=_INT16, inference_input_type=tf.int16, inference_output_type=tf.int16
    ),
}


@model(floats(2, 4, 6, 4), floats(1, 3, 4, 5, 2), floats(12, 4), floats(12))
def images(x, volume, corners, scores):
    boxes = tf.concat([corners[:, :2] / 3, corners[:, :2] / 3 + 1 + tf.abs(corners[:, 2:]) / 4], 1)
    limits = {"boxes": boxes, "scores": scores, "max_output_size": 8, "iou_threshold": 0.4, "score_threshold": -0.5}
    hard = raw.NonMaxSuppressionV4(**limits, pad_to_max_output_size=True)
    soft = raw.NonMaxSuppressionV5(**limits | {"score_threshold": 0.0}, soft_nms_sigma=0.5, pad_to_max_output_size=True)
    return {
        "conv_3d": nn.relu(nn.conv3d(volume, weights(2, 3, 2, 2, 3), [1, 1, 2, 2, 1], "SAME") + weights(3)),
        "transposed_3d": nn.conv3d_transpose(volume, weights(2, 3, 3, 1, 2), [1, 6, 8, 10, 1], 2, "SAME"),
        "lrn": nn.local_response_normalization(x, 1, 2.0, 0.3, 0.7),
        "depth_to_space": nn.depth_to_space(x, 2),
        "space_to_depth": nn.space_to_depth(x, 2),
        "space_to_batch": tf.space_to_batch(x, [2, 3], [[1, 1], [0, 3]]),
        "batch_to_space": tf.batch_to_space(x, [1, 2], [[1, 0], [0, 3]]),
        "bilinear_centres": tf.image.resize(x, [7, 4]),
        "bilinear_corners": tf.compat.v1.image.resize_bilinear(x, [7, 4], align_corners=True),
        "nearest_centres": tf.image.resize(x, [7, 4], "nearest"),
        "fake_quant": tf.quantization.fake_quant_with_min_max_args(x, -1.0, 2.0),
        **{f"hard_{index}": y for index, y in enumerate(hard)},
        **{f"soft_{index}": y for index, y in enumerate(soft)},
    }


@model(floats(1, 32), optimizations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY])
def sparse(x):
    blocks = np.repeat(weights(8, 16) > 0.5, 4, axis=0)
    image, filters = tf.reshape(x, [1, 2, 2, 8]), weights(1, 1, 8, 16)
    return {
        "blocks": x @ (weights(32, 16) * blocks),
        "scattered": nn.conv2d(image, filters * (filters > 0.5), 1, "SAME"),
    }


@model(floats(None, 3), ints())
def control_flow(x, k):
    def step(turn, total, rows):
        return turn + 1, tf.cond(turn > 0, lambda: total * x, lambda: total + 1), tf.concat([rows, total], 0)

    shapes = [tf.TensorShape([]), x.shape, x.shape]
    _, total, rows = tf.while_loop(lambda turn, *_: turn <= k, step, [0, x, x], shapes)
    return {"total": total, "rows": rows, "branch": tf.cond(k > 0, lambda: tf.sin(x), lambda: x[:1])}


@model(floats(2, 3))
def noise(x):
    shape = tf.cast(x[0, :1] * 0, tf.int32) + 4000
    return {
        "uniform": tf.random.uniform(shape),
        "normal": tf.random.normal(shape),
        "multinomial": tf.random.categorical(x, 4000),
    }


@model(floats(None, 3, 3), ints(), supported_ops=[Ops.TFLITE_BUILTINS, Ops.SELECT_TF_OPS])
def flex(x, k):
    def step(turn, items):
        return turn + 1, items.write(turn, tf.math.erf(x * tf.cast(turn, tf.float32)))

    _, items = tf.while_loop(lambda turn, _: turn <= k, step, [0, tf.TensorArray(tf.float32, 0, dynamic_size=True)])
    return {"items": items.stack(), "band": tf.linalg.band_part(x, 0, 1), "product": tf.math.cumprod(x, 1, True)}


MODELS["flex"].keywords["_experimental_lower_tensor_list_ops"] = False


@model(floats(1, 3, 3), allow_custom_ops=True)
def custom(x):
    return {"product": tf.math.cumprod(x, 1, exclusive=True), "erf": tf.math.erf(x)}


def resources():
    """Two signatures, with a table, and a variable that lasts from call to call."""
    module = tf.Module()
    module.total = tf.Variable([1.0, 2.0, 3.0])
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "c"], np.int64([5, 7])), -1)

    @tf.function
    def accumulate(x, k):
        for _ in tf.range(k + 1):
            module.total.assign_add(x)
        return {"sum": module.total * 2}

    @tf.function
    def look_up(words):
        return {"ids": module.table.lookup(words), "size": module.table.size()}

    signatures = {
        "accumulate": accumulate.get_concrete_function(floats(3), ints()),
        "serving_default": look_up.get_concrete_function(tf.TensorSpec([None], tf.string)),
    }
    return converted(module, signatures)


def recurrent(**settings):
    import tf_keras as keras

    keras.utils.set_random_seed(0)
    short, long = (keras.Input((steps, 3), 2, name=name) for name, steps in (("short", 4), ("long", 14)))
    outputs = {
        "sequence": keras.layers.LSTM(4, return_sequences=True, name="sequence")(short),
        "backwards": keras.layers.LSTM(4, go_backwards=True, name="backwards")(long),
    }
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model([short, long], outputs))
    for name, value in settings.items():
        setattr(converter, name, value)
    return converter.convert()


def recurrent_int8():
    def samples():
        for seed in range(4):
            rng = np.random.default_rng(seed)
            yield {name: rng.normal(size=(2, n, 3)).astype(np.float32) for name, n in (("short", 4), ("long", 14))}

    ports = {"inference_input_type": tf.int8, "inference_output_type": tf.int8}
    return recurrent(optimizations=[tf.lite.Optimize.DEFAULT], representative_dataset=samples, **ports)


MODELS |= {function.__name__: function for function in (resources, recurrent, recurrent_int8)}

if __name__ == "__main__":
    TARGET.mkdir(exist_ok=True)
    for name in sys.argv[1:] or MODELS:
        (TARGET / f"{name}.tflite").write_bytes(MODELS[name]())
