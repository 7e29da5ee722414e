"""Keras's recurrent layers become ONNX's recurrent ops, with Keras's numbers."""

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
from keras.layers import GRU, LSTM, Bidirectional, SimpleRNN

import graphferry
from harness.flow import tf1_control_flow
from harness.tensorflow import tf

UNITS, FEATURES = 4, 3
EVERYTHING = {"return_sequences": True, "return_state": True}
# Padding at the end, at the start, holes, and nothing but padding.
MASK = np.array([[1, 1, 1, 0, 0], [0, 0, 1, 1, 1], [1, 0, 1, 0, 1], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]], bool)


def written_ops(tmp_path, layer, *, is_masked=False, states=0, masks=(MASK,)):
    """The ops that matter in the written model, once it has given Keras's results."""
    rng = np.random.default_rng(0)
    layer.build((None, None, FEATURES))
    layer.set_weights([rng.uniform(-1, 1, each.shape) for each in layer.weights])
    specs = [tf.TensorSpec([None, None, FEATURES], name="x"), tf.TensorSpec([None, UNITS], name="start")]

    @tf.function(input_signature=specs, autograph=False)
    def model(x, start):
        initial = [start * (index + 1) for index in range(states)] or None
        return tf.nest.flatten(layer(x, initial_state=initial, mask=x[:, :, 0] > 0 if is_masked else None))

    graphferry.export_graph(graph := graphferry.import_graph(model), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for mask in masks:
        feeds = {"x": rng.uniform(-1, 1, (*mask.shape, FEATURES)), "start": rng.uniform(-1, 1, (len(mask), UNITS))}
        feeds["x"][:, :, 0] = np.where(mask, 0.5, -0.5)
        feeds = {name: array.astype("float32") for name, array in feeds.items()}
        expected, feeds = model(**feeds), {each.name: feeds[each.name] for each in graph.inputs}
        for results in (session.run(None, feeds), graphferry.run(graph, feeds).values()):
            for got, want in zip(results, expected, strict=True):
                np.testing.assert_allclose(got, want.numpy(), rtol=1e-4, atol=1e-5, strict=True)
    return recurrent_ops(tmp_path / "model.onnx")


def recurrent_ops(path):
    return [node.op_type for node in onnx.load(path).graph.node if node.op_type in ("GRU", "LSTM", "Loop", "RNN")]


LAYERS = {
    "LSTM": lambda: LSTM(UNITS),
    "LSTM backwards": lambda: LSTM(UNITS, go_backwards=True, **EVERYTHING),
    "LSTM both ways": lambda: Bidirectional(LSTM(UNITS, **EVERYTHING)),
    "LSTM with hard gates": lambda: Bidirectional(LSTM(UNITS, "softsign", "hard_sigmoid", use_bias=False)),
    "GRU": lambda: GRU(UNITS, **EVERYTHING),
    "GRU reset before": lambda: GRU(UNITS, "relu", reset_after=False),
    "GRU both ways": lambda: Bidirectional(GRU(UNITS), merge_mode="sum"),
    "RNN": lambda: SimpleRNN(UNITS, "relu", **EVERYTHING),
    "RNN both ways": lambda: Bidirectional(SimpleRNN(UNITS, return_sequences=True)),
}


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_layer_is_one_op(tmp_path, name, is_masked):
    ops = written_ops(tmp_path, LAYERS[name](), is_masked=is_masked, masks=(MASK, MASK[3:4], MASK[:2, :1]))
    assert ops == [name.split()[0]]


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(("name", "states"), [("LSTM backwards", 2), ("GRU reset before", 1)])
def test_initial_state(tmp_path, name, states, is_masked):
    assert written_ops(tmp_path, LAYERS[name](), is_masked=is_masked, states=states) == [name.split()[0]]


@pytest.mark.parametrize(
    "make",
    [lambda: LSTM(UNITS, "gelu"), lambda: keras.layers.RNN([keras.layers.GRUCell(UNITS) for _ in range(2)])],
    ids=["an activation that ONNX's op lacks", "two cells in one loop"],
)
def test_other_cells_stay_loops(tmp_path, make):
    assert written_ops(tmp_path, make()) == ["Loop"]


def tf1_cell(op, weights, x, state):
    """The next state, whose first part is the output."""
    h, both = state[0], FEATURES + UNITS
    if op == "RNN":
        return [tf.tanh(tf.concat([x, h], 1) @ weights(both, UNITS))]
    if op == "GRU":
        gates = {"w_ru": weights(both, 2 * UNITS), "b_ru": weights(2 * UNITS)}
        return [tf.raw_ops.GRUBlockCell(x=x, h_prev=h, w_c=weights(both, UNITS), b_c=weights(UNITS), **gates).h]
    given = {name: weights(UNITS) for name in ("wci", "wcf", "wco")} | {
        "w": weights(both, 4 * UNITS),
        "b": weights(4 * UNITS),
    }
    new = tf.raw_ops.LSTMBlockCell(x=x, cs_prev=state[1], h_prev=h, cell_clip=-1, use_peephole=True, **given)
    return [new.h, new.cs]


@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_tf1_dynamic_rnn_with_lengths(tmp_path, op):
    """The graph that `dynamic_rnn` builds: finished sequences keep their state and give zeros."""
    rng, select = np.random.default_rng(0), tf.compat.v1.where

    def noise(*shape):
        return rng.uniform(-1, 1, shape).astype("float32")

    with tf.Graph().as_default() as graph, tf1_control_flow():
        x, start = (tf.compat.v1.placeholder(tf.float32, shape) for shape in ([None, None, FEATURES], [None, UNITS]))
        lengths = tf.compat.v1.placeholder(tf.int32, [None])
        steps, zeros = tf.shape(x)[0], tf.zeros([tf.shape(x)[1], UNITS])
        rows = tf.TensorArray(x.dtype, steps).unstack(x)

        def step(time, state, outputs):
            new, ended = tf1_cell(op, noise, rows.read(time), state), time >= lengths
            held = [select(ended, *pair) for pair in zip(state, new, strict=True)]
            return time + 1, held, outputs.write(time, select(ended, zeros, new[0]))

        bound = tf.minimum(steps, tf.maximum(1, tf.reduce_max(lengths)))
        initial = 0, [start, -start][: 1 + (op == "LSTM")], tf.TensorArray(x.dtype, steps, element_shape=[None, UNITS])
        _, state, outputs = tf.while_loop(lambda time, *_: time < bound, step, initial, maximum_iterations=steps)
        results = [*state, outputs.stack()]
        feeds = {x.name: noise(5, 3, FEATURES), start.name: noise(3, UNITS), lengths.name: np.int32([4, 0, 2])}
        with tf.compat.v1.Session() as session:
            expected = session.run(results, feeds)
    target = tmp_path / "model.onnx"
    graphferry.export_graph(graphferry.import_graph(graph.as_graph_def(), outputs=[y.name for y in results]), target)
    assert recurrent_ops(target) == [op]
    for got, want in zip(onnxruntime.InferenceSession(target).run(None, feeds), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5, strict=True)
