"""The fused RNN and SVDF ops, and what the LSTM ops share with them."""

from collections.abc import Callable, Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.ops.nn.recurrent import sweep
from graphferry.ir.ops.nn.windows import size_of
from graphferry.ir.value import Value
from graphferry.mappings.from_lite.grids import VariableTensor, transposed
from graphferry.mappings.from_lite.registry import Operands, clamped, from_lite
from graphferry.mappings.from_tf.nn.windows import fixed_size, ranked

NAMED_IN_ONNX = {"TANH": "Tanh", "RELU": "Relu"}


def activated(b: Builder, x: Value, activation: str) -> Value:
    if activation == "SIGN_BIT":
        return b.cast(x < 0, x.dtype)
    return b.Tanh(x) if activation == "TANH" else clamped(b, x, activation)


def projected(b: Builder, x: Value, weights: Value) -> Value:
    return x @ transposed(b, weights, [1, 0])


def initial(b: Builder, state: VariableTensor, steps: Value, units: Value | int) -> Value:
    """`steps` is [time, batch, features]. The file has the state of one batch size only, and zeros serve for any."""
    if not isinstance(state, VariableTensor):
        raise InvalidModel("its state is not a variable tensor")
    rows = b.reshape(state.load(b), [-1, units])
    if rows.shape[0] == steps.shape[1]:
        return rows
    is_zero = state.value.tensor is not None
    return b.Expand(b.narrow(rows, 0, 0, 1) if is_zero else rows, [size_of(b, steps, 1), units])


def time_first(b: Builder, x: Value, time_major: bool) -> Value:
    """Also the way back."""
    return ranked(b, x, 3) if time_major else b.Transpose(ranked(b, x, 3), perm=[1, 0, 2])


def both_ways(
    b: Builder,
    x: Value,
    aux: Value | None,
    has_aux_weights: bool,
    run: Callable[[Value, bool], Value],
    *,
    time_major: bool,
    merge_outputs: bool,
) -> list[Value]:
    """An auxiliary input is further features; without weights of its own, it is what the backward cell reads."""
    sources = [x, aux or x]
    if aux is not None and has_aux_weights:
        sources = [b.Concat(x, aux, axis=2)] * 2
    ys = [run(time_first(b, source, time_major), bool(index)) for index, source in enumerate(sources)]
    return [time_first(b, y, time_major) for y in ([b.Concat(*ys, axis=2)] if merge_outputs else ys)]


def with_aux(b: Builder, weights: Value, aux: Value | None) -> Value:
    return weights if aux is None else b.Concat(weights, aux, axis=1)


def _sweep(
    b: Builder, x: Value, weights: Sequence[Value], state: VariableTensor, activation: str, is_backward: bool = False
) -> Value:
    w, r, bias = weights
    units = fixed_size(r, 0, "the number of units")
    start = initial(b, state, x, units)
    if activation in NAMED_IN_ONNX:
        stacked = [b.Unsqueeze(each, [0]) for each in (w, r, b.Pad(bias, [0, units]))]
        attrs = {"direction": "reverse" if is_backward else "forward", "activations": [NAMED_IN_ONNX[activation]]}
        y, last = b.emit("RNN", [x, *stacked, None, b.Unsqueeze(start, [0])], attrs | {"hidden_size": units}, 2)
        y, last = b.Squeeze(y, [1]), b.Squeeze(last, [0])
    else:

        def step(sums: Value, h: Value) -> list[Value]:
            return [activated(b, sums + projected(b, h, r), activation)]

        y, last = sweep(b, step, projected(b, x, w) + bias, [start], None, is_backward)
    state.store(b, last)
    return y


@from_lite("RNN", takes=Operands.STATE)
def rnn_step(
    b: Builder, x: Value, w: Value, r: Value, bias: Value, state: VariableTensor, *, fused_activation_function: str
) -> Value:
    start = initial(b, state, b.Unsqueeze(x, [0]), size_of(b, r, 0))
    y = activated(b, projected(b, x, w) + projected(b, start, r) + bias, fused_activation_function)
    state.store(b, y)
    return y


@from_lite("UNIDIRECTIONAL_SEQUENCE_RNN", takes=Operands.STATE)
def rnn(
    b: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value,
    state: VariableTensor,
    *,
    fused_activation_function: str,
    time_major: bool,
) -> Value:
    y = _sweep(b, time_first(b, x, time_major), [w, r, bias], state, fused_activation_function)
    return time_first(b, y, time_major)


@from_lite("BIDIRECTIONAL_SEQUENCE_RNN", takes=Operands.STATE)
def bidirectional_rnn(
    b: Builder, x: Value, *operands: Any, fused_activation_function: str, time_major: bool, merge_outputs: bool
) -> list[Value]:
    aux, *aux_weights = (*operands[8:], None, None, None)[:3]
    if not time_major and not any(aux_weights):  # only its time-major kernel reads the second input
        aux = None

    def run(steps: Value, is_backward: bool) -> Value:
        w, r, bias, state = operands[4 * is_backward :][:4]
        weights = [with_aux(b, w, aux_weights[is_backward]), r, bias]
        return _sweep(b, steps, weights, state, fused_activation_function, is_backward)

    return both_ways(b, x, aux, any(aux_weights), run, time_major=time_major, merge_outputs=merge_outputs)


@from_lite("SVDF", takes=Operands.STATE)
def svdf(
    b: Builder,
    x: Value,
    features: Value,
    times: Value,
    bias: Value | None,
    state: VariableTensor,
    *,
    rank: int,
    fused_activation_function: str,
) -> Value:
    """Each filter remembers its last responses, and weighs them by their age. A unit adds up `rank` filters."""
    filters, memory = (fixed_size(times, axis, "the shape of the weights") for axis in (0, 1))
    if rank < 1 or filters % rank:
        raise ShapeMismatch(f"{filters} filters cannot be grouped by {rank}")
    past = b.reshape(initial(b, state, b.Unsqueeze(x, [0]), filters * memory), [-1, filters, memory])
    newest = state.rounded(b, projected(b, x, features))
    recent = b.Concat(b.narrow(past, 2, 1), b.Unsqueeze(newest, [2]), axis=2)
    state.store(b, b.reshape(recent, [-1, filters * memory]))
    y = b.ReduceSum(b.reshape(recent * times, [-1, filters // rank, rank * memory]), [2], keepdims=0)
    y = y if bias is None else y + bias
    return y if state.grid else activated(b, y, fused_activation_function)  # the integer kernel leaves it out
