"""The fused LSTM and GRU ops of TensorFlow's CPU kernels."""

from collections.abc import Sequence

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.control_flow.list_elements import zeros
from graphferry.mappings.from_tf.registry import from_tf


def _lstm_step(
    b: Builder, gates: Value, cell: Value, peepholes: Sequence[Value], order: str, forget_bias: float, cell_clip: float
) -> list[Value]:
    """The outputs of LSTMBlockCell: i, cs, f, o, ci, co and h."""
    by_name = dict(zip(order, b.many("Split", gates, axis=1, num_outputs=4, outputs=4), strict=True))

    def gate(name: str, x: Value, state: Value) -> Value:
        return b.Sigmoid(x + state * peepholes["ifo".index(name)] if peepholes else x)

    i = gate("i", by_name["i"], cell)
    f = gate("f", by_name["f"] + forget_bias if forget_bias else by_name["f"], cell)
    candidate = b.Tanh(by_name["c"])
    cell = i * candidate + f * cell
    cell = b.Clip(cell, -cell_clip, cell_clip) if cell_clip > 0 else cell
    o, squashed = gate("o", by_name["o"], cell), b.Tanh(cell)
    return [i, cell, f, o, candidate, squashed, o * squashed]


@from_tf("LSTMBlockCell")
def lstm_cell(
    b: Builder,
    x: Value,
    cell: Value,
    h: Value,
    w: Value,
    *rest: Value,
    forget_bias: float,
    cell_clip: float,
    use_peephole: bool,
) -> list[Value]:
    *peepholes, bias = rest
    gates = b.Concat(x, h, axis=1) @ w + bias
    return _lstm_step(b, gates, cell, peepholes if use_peephole else (), "icfo", forget_bias, cell_clip)


@from_tf("BlockLSTM", "BlockLSTMV2", limits="past seq_len_max, the gates are 0 where TensorFlow leaves them unset")
def block_lstm(
    b: Builder,
    steps: Value,
    x: Value,
    cell: Value,
    h: Value,
    w: Value,
    *rest: Value,
    op: str,
    cell_clip: float,
    use_peephole: bool,
    forget_bias: float = 0.0,
) -> list[Value]:
    """A loop, which the optimiser makes an LSTM node if the gates are not used."""
    *peepholes, bias = rest
    order = "icfo" if op == "BlockLSTM" else "ifco"

    def step(turn: Value, again: Value, cell: Value, h: Value) -> list[Value]:
        gates = b.Concat(b.Gather(x, turn), h, axis=1) @ w + bias
        results = _lstm_step(b, gates, cell, peepholes if use_peephole else (), order, forget_bias, cell_clip)
        return [again, results[1], results[6], *results]

    steps = b.cast(b.reshape(steps, []), INT64)
    shape = [b.dim(x, 1), b.dim(h, 1)]
    stacks = [b.reshape(each, [steps, *shape]) for each in b.loop(steps, None, [cell, h], step)[2:]]
    missing = b.dim(x, 0) - steps
    if missing.ints() == [0]:
        return stacks
    return [b.Concat(each, zeros(b, [missing, *shape], h.dtype), axis=0) for each in stacks]


@from_tf("GRUBlockCell")
def gru_cell(b: Builder, x: Value, h: Value, w_gates: Value, w: Value, gate_bias: Value, bias: Value) -> list[Value]:
    gates = b.Sigmoid(b.Concat(x, h, axis=1) @ w_gates + gate_bias)
    reset, update = b.many("Split", gates, axis=1, num_outputs=2, outputs=2)
    candidate = b.Tanh(b.Concat(x, reset * h, axis=1) @ w + bias)
    return [reset, update, candidate, update * h + (1 - update) * candidate]
