"""The fused recurrent ops. cuDNN's have no CPU kernel, so they are held against Keras's layers."""

import keras
import numpy as np
import pytest

import graphferry
from graphferry.executor.worker.tensorflow_cudnn import without_cudnn
from graphferry.executor.worker.tensorflow_python import PythonEngine
from harness.differential import COVERED, case
from harness.tensorflow import tf

raw = tf.raw_ops


def weights(draw, *shapes):
    make = tf.constant if draw.flag(0.7) else lambda array: draw.input(array, static=True)
    return [make(draw.array(shape, low=-1, high=1)) for shape in shapes]


@case("LSTMBlockCell", "BlockLSTM", "BlockLSTMV2")
def test_block_lstm(draw):
    steps, batch, features, units = draw.integers(1, 4, 4)
    attrs = {"cell_clip": draw.choice([-1.0, -1.0, 0.0, 0.5]), "use_peephole": draw.flag()}
    attrs |= {} if draw.op == "BlockLSTMV2" else {"forget_bias": draw.choice([0.0, 1.0])}
    state = [draw.tensor([batch, units]) for _ in range(2)]
    parameters = weights(draw, [features + units, 4 * units], [units], [units], [units], [4 * units])
    if draw.op == "LSTMBlockCell":
        return draw.call(draw.tensor([batch, features]), *state, *parameters, **attrs)
    taken = draw.choice([steps, draw.integer(0, steps)])
    results = draw.call(
        draw.operand(taken, "int64"), draw.tensor([steps, batch, features]), *state, *parameters, **attrs
    )
    return results.h if draw.flag() else [results.cs, results.h, *(x[:taken] for x in results)]


@case("GRUBlockCell")
def test_gru_cell(draw):
    batch, features, units = draw.integers(1, 4, 3)
    parameters = weights(draw, [features + units, 2 * units], [features + units, units], [2 * units], [units])
    return draw.call(draw.tensor([batch, features]), draw.tensor([batch, units]), *parameters)


_STEPS, _BATCH, _FEATURES, _UNITS = 4, 3, 5, 2
_LAYERS = {
    "lstm": (lambda **options: keras.layers.LSTM(_UNITS, **options), [0, 1, 2, 3]),
    "gru": (lambda **options: keras.layers.GRU(_UNITS, **options), [1, 0, 2]),
    "rnn_tanh": (lambda **options: keras.layers.SimpleRNN(_UNITS, **options), [0]),
    "rnn_relu": (lambda **options: keras.layers.SimpleRNN(_UNITS, "relu", **options), [0]),
}
COVERED.update(f"CudnnRNN{op}" for op in ("", "V2", "V3", "ParamsSize"))
COVERED.update(f"CudnnRNN{op}{version}" for op in ("CanonicalToParams", "ParamsToCanonical") for version in ("", "V2"))


def in_keras(mode, directions, x, states, mask, rng):
    """The outputs of two layers, and their matrices and biases in cuDNN's canonical order."""
    make, order = _LAYERS[mode]
    matrices, biases, finals = [], [], []
    for _ in range(2):
        halves = []
        for is_backward in range(directions):
            layer = make(return_sequences=True, return_state=True, go_backwards=is_backward, zero_output_for_mask=True)
            layer.build(x.shape)
            layer.set_weights([rng.uniform(-1, 1, each.shape) for each in layer.weights])
            y, *final = layer(x, initial_state=[tf.constant(state[len(finals)]) for state in states], mask=mask)
            halves.append(y[:, ::-1] if is_backward else y)
            finals.append(final)
            kernel, recurrent, bias = layer.get_weights()
            for target, pair in ((matrices, (kernel, recurrent)), (biases, bias if mode == "gru" else (bias / 2,) * 2)):
                target += [np.split(each.T, len(order))[gate] for each in pair for gate in order]
        x = tf.concat(halves, -1)
    return [x.numpy(), *np.stack(finals, 1)], matrices, biases


@pytest.mark.parametrize(
    ("op", "mode", "directions"),
    [
        ("CudnnRNN", "lstm", 1),
        ("CudnnRNNV2", "rnn_tanh", 1),
        ("CudnnRNNV2", "rnn_relu", 2),
        ("CudnnRNNV3", "gru", 2),
        ("CudnnRNNV3", "lstm", 2),
    ],
)
def test_cudnn(op, mode, directions):
    rng, is_v3 = np.random.default_rng(0), op == "CudnnRNNV3"
    x = rng.uniform(-1, 1, (_BATCH, _STEPS, _FEATURES)).astype("float32")
    states = rng.uniform(-1, 1, (1 + (mode == "lstm"), 2 * directions, _BATCH, _UNITS)).astype("float32")
    lengths = [4, 1, 3] if is_v3 else [_STEPS] * _BATCH
    (y, *finals), matrices, biases = in_keras(mode, directions, x, states, tf.sequence_mask(lengths, _STEPS), rng)
    if is_v3:
        states, expected = states.swapaxes(1, 2), [y, *(final.swapaxes(0, 1) for final in finals)]
    else:
        x, expected = x.swapaxes(0, 1), [y.swapaxes(0, 1), *finals]

    kind = {"rnn_mode": mode, "direction": ["unidirectional", "bidirectional"][directions - 1]}
    sizes = {"num_layers": 2, "num_units": _UNITS, "input_size": _FEATURES, **kind}
    with tf.Graph().as_default() as graph:
        pack = raw.CudnnRNNCanonicalToParamsV2 if is_v3 else raw.CudnnRNNCanonicalToParams
        params = pack(weights=matrices, biases=biases, **sizes)
        counts = dict.fromkeys(["num_params_weights", "num_params_biases"] if is_v3 else ["num_params"], len(biases))
        unpack = raw.CudnnRNNParamsToCanonicalV2 if is_v3 else raw.CudnnRNNParamsToCanonical
        more = {"sequence_lengths": lengths, "time_major": False} if is_v3 else {}
        fed = tf.compat.v1.placeholder(tf.float32, x.shape, "x")
        results = getattr(raw, op)(input=fed, input_h=states[0], input_c=states[-1], params=params, **kind, **more)
        size = raw.CudnnRNNParamsSize(T=tf.float32, S=tf.int32, **sizes)
        outputs = [*results[: len(expected)], size, *tf.nest.flatten(unpack(params=params, **counts, **sizes))]
    expected += [[sum(each.size for each in (*matrices, *biases))], *matrices, *biases]

    got = graphferry.run(graphferry.import_graph(graph.as_graph_def(), outputs=[y.name for y in outputs]), {"x:0": x})
    plain = PythonEngine()
    plain.extend(without_cudnn(graph.as_graph_def().SerializeToString()))
    for output, want in zip(plain.run({"x:0": x}, {}, [y.name for y in outputs], []), expected, strict=True):
        np.testing.assert_allclose(output, want, atol=1e-5)
    for output, want in zip(outputs, expected, strict=True):
        assert got[output.name].shape == np.shape(want)
        np.testing.assert_allclose(got[output.name], want, atol=1e-5)
