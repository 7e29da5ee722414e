"""One time step of RNN, GRU and LSTM. The steps use operators alone, so they take arrays and values alike."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir.errors import InvalidModel
from graphferry.ir.graph import Attributes
from graphferry.ir.ops.math.elementwise import UNARY
from graphferry.ir.ops.nn.activations import elu_kernel, relu_kernel, softplus_kernel


class Activation(NamedTuple):
    compute: Callable[..., Any]  # (array, *parameters)
    build: Callable[..., Any]  # (builder, value, *parameters)
    parameters: tuple[float, ...] = ()  # alpha, then beta


_ACTIVATIONS = {
    "relu": Activation(relu_kernel, lambda b, x: b.Relu(x)),
    "tanh": Activation(np.tanh, lambda b, x: b.Tanh(x)),
    "sigmoid": Activation(UNARY["Sigmoid"], lambda b, x: b.Sigmoid(x)),
    "softsign": Activation(lambda x: x / (1 + np.abs(x)), lambda b, x: b.Softsign(x)),
    "softplus": Activation(softplus_kernel, lambda b, x: b.Softplus(x)),
    "elu": Activation(lambda x, p: elu_kernel(x, alpha=p), lambda b, x, p: b.Elu(x, alpha=p), (1.0,)),
    "affine": Activation(lambda x, p, q: x * p + q, lambda b, x, p, q: x * p + q, (1.0, 0.0)),
    "scaledtanh": Activation(lambda x, p, q: np.tanh(x * q) * p, lambda b, x, p, q: b.Tanh(x * q) * p, (1.0, 1.0)),
    "leakyrelu": Activation(lambda x, p: np.where(x > 0, x, x * p), lambda b, x, p: b.LeakyRelu(x, alpha=p), (0.01,)),
    "thresholdedrelu": Activation(
        lambda x, p: np.where(x > p, x, 0), lambda b, x, p: b.ThresholdedRelu(x, alpha=p), (1.0,)
    ),
    "hardsigmoid": Activation(
        lambda x, p, q: np.clip(x * p + q, 0, 1), lambda b, x, p, q: b.HardSigmoid(x, alpha=p, beta=q), (0.2, 0.5)
    ),
}


class Cell(NamedTuple):
    """One direction's weights, and the few functions that operators do not cover."""

    recurrence: Any  # [hidden, gates * hidden]
    recurrence_bias: Any  # None unless it could not be added to the input's projection
    peepholes: Sequence[Any]
    activations: Sequence[Callable[[Any], Any]]
    clip: Callable[[Any], Any]
    split: Callable[[Any, int], Sequence[Any]]  # along the last axis
    attrs: Attributes

    def activate(self, index: int, x: Any) -> Any:
        return self.activations[index](self.clip(x))


Step = Callable[..., list[Any]]  # from the projected input and the state to the next state


def rnn_step(cell: Cell) -> Step:
    return lambda x, h: [cell.activate(0, x + h @ cell.recurrence)]


def gru_step(cell: Cell) -> Step:
    by_gate = cell.split(cell.recurrence, 3)

    def step(x: Any, h: Any) -> list[Any]:
        x_update, x_reset, x_new = cell.split(x, 3)
        update, reset = cell.activate(0, x_update + h @ by_gate[0]), cell.activate(0, x_reset + h @ by_gate[1])
        if not cell.attrs["linear_before_reset"]:
            recalled = (reset * h) @ by_gate[2]
        else:
            recalled = h @ by_gate[2]
            recalled = reset * (recalled if cell.recurrence_bias is None else recalled + cell.recurrence_bias)
        return [(1 - update) * cell.activate(1, x_new + recalled) + update * h]

    return step


def lstm_step(cell: Cell, product: Callable[[Any, Any], Any] = operator.matmul) -> Step:
    def gate(index: int, x: Any, c: Any) -> Any:
        return cell.activate(0, x + cell.peepholes[index] * c if cell.peepholes else x)

    def step(x: Any, h: Any, c: Any) -> list[Any]:
        admit, emit, forget, candidate = cell.split(x + product(h, cell.recurrence), 4)
        admit = gate(0, admit, c)
        forget = 1 - admit if cell.attrs["input_forget"] else gate(2, forget, c)
        c = forget * c + admit * cell.activate(1, candidate)
        return [gate(1, emit, c) * cell.activations[2](c), c]

    return step


class Family(NamedTuple):
    step: Callable[[Cell], Step]
    gates: int
    states: int
    default_activations: tuple[str, ...]


FAMILIES = {
    "RNN": Family(rnn_step, 1, 1, ("Tanh",)),
    "GRU": Family(gru_step, 3, 1, ("Sigmoid", "Tanh")),
    "LSTM": Family(lstm_step, 4, 2, ("Sigmoid", "Tanh", "Tanh")),
}


def activations_of(family: Family, attrs: Attributes, direction: int) -> list[Activation]:
    """One direction's activations. Each takes the next alpha and beta only if it has such parameters."""
    count = len(family.default_activations)
    names = attrs.get("activations") or family.default_activations * 2
    supplies = [iter(attrs.get(name) or ()) for name in ("activation_alpha", "activation_beta")]
    if len(names) < (direction + 1) * count or not all(name.lower() in _ACTIVATIONS for name in names):
        raise InvalidModel(f"each direction needs {count} of ONNX's activations, but the op lists {list(names)}")
    chosen = [_ACTIVATIONS[name.lower()] for name in names]
    chosen = [each._replace(parameters=tuple(map(next, supplies, each.parameters))) for each in chosen]
    return chosen[direction * count : (direction + 1) * count]
