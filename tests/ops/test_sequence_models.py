"""Recurrent and attention ops."""

import numpy as np

from harness.single_op import drawn, runtime

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
PARAMETER_COUNTS = {"Tanh": 0, "Sigmoid": 0, "Relu": 0, "Softsign": 0, "Softplus": 0, "Elu": 1, "LeakyRelu": 1}
PARAMETER_COUNTS |= {"ThresholdedRelu": 1, "HardSigmoid": 2, "ScaledTanh": 2, "Affine": 2}


def recurrence(draw):
    """Inputs in layout 0, and attributes."""
    direction, is_lstm = draw.choice("forward", "reverse", "bidirectional"), draw.op == "LSTM"
    count, (steps, batch, hidden) = 1 + (direction == "bidirectional"), draw.integers(1, 4, 3)
    rows = GATES[draw.op] * hidden
    inputs = [draw.floats(steps, batch, 3), draw.floats(count, rows, 3) / 3, draw.floats(count, rows, hidden) / 3]
    optional = [draw.floats(count, 2 * rows) / 3, draw.rng.integers(0, steps + 1, batch, np.int32)]
    optional += [draw.floats(count, batch, hidden) for _ in range(1 + is_lstm)]
    optional += [draw.floats(count, 3 * hidden) / 3] * is_lstm
    attrs = {"direction": direction, "hidden_size": hidden, "clip": draw.maybe(0.8), "outputs": 2 + is_lstm}
    attrs |= {"GRU": {"linear_before_reset": draw.flag()}, "LSTM": {"input_forget": draw.flag()}}.get(draw.op, {})
    return [*inputs, *map(draw.maybe, optional)], attrs


@drawn(*GATES)
def test_recurrence(draw):
    inputs, attrs = recurrence(draw)
    draw.check(*inputs, **attrs)


@drawn("GRU", "LSTM")
def test_recurrence_with_other_activations(draw):
    inputs, attrs = recurrence(draw)
    names = [draw.choice(*PARAMETER_COUNTS) for _ in range(len(inputs[1]) * ACTIVATIONS[draw.op])]
    for index, attr in enumerate(("activation_alpha", "activation_beta")):
        attrs[attr] = [draw.real(0.1, 0.9) for name in names if PARAMETER_COUNTS[name] > index] or None
    draw.check(*inputs, activations=names, **attrs)


@drawn(*GATES)
def test_recurrence_with_the_batch_first(draw):
    inputs, attrs = recurrence(draw)
    y, *states = runtime(draw.op, *inputs, **attrs)
    swapped = [x.swapaxes(0, 1) if x is not None and index in (0, 5, 6) else x for index, x in enumerate(inputs)]
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    draw.check(*swapped, layout=1, expected=expected, **attrs)


@drawn("Attention")
def test_attention(draw):
    shared, queries, keys, past = draw.integer(1, 2), *draw.integers(1, 4, 2), draw.choice(0, 3)
    heads = shared * draw.integer(1, 2)
    q, k, v = draw.floats(2, heads, queries, 4), draw.floats(2, shared, keys, 4), draw.floats(2, shared, keys, 3)
    attrs = {"is_causal": draw.flag(), "scale": draw.maybe(0.3), "softcap": draw.maybe(1.5)}
    if draw.flag():
        q, k, v = (x.swapaxes(1, 2).reshape(2, x.shape[2], -1) for x in (q, k, v))
        attrs |= {"q_num_heads": heads, "kv_num_heads": shared}
    mask = draw.floats(*draw.choice([], [2, 1], [2, heads]), queries, keys + past)
    mask[..., 0] = 1
    cache = [draw.floats(2, shared, past, width) for width in (4, 3)] if past else []
    draw.check(q, k, v, draw.choice(None, mask, mask > 0), *cache, outputs=1 + len(cache), **attrs)


@drawn("RotaryEmbedding")
def test_rotary_embedding(draw):
    turning, positions = draw.choice(4, 8), draw.maybe(draw.rng.integers(0, 9, (2, 5)))
    x, heads = draw.choice((draw.floats(2, 3, 5, 8), None), (draw.floats(2, 5, 24), 3))
    cos, sin = (draw.floats(*((2, 5) if positions is None else (9,)), turning // 2) for _ in range(2))
    attrs = {"num_heads": heads or 3, "rotary_embedding_dim": turning % 8, "interleaved": draw.flag()}
    draw.check(x, cos, sin, positions, **attrs)
