"""RNN, GRU and LSTM: a cell swept over time, in one direction or both.

A sequence that has ended holds its state and gives zeros, so a backward sweep may start from the padding.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, Array
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.ops.math.widening import widened
from graphferry.ir.ops.nn.recurrent_cells import FAMILIES, Activation, Cell, Family, Step, activations_of
from graphferry.ir.ops.nn.windows import size_of
from graphferry.ir.registry import declare, decomposition, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import Shape, Type
from graphferry.ir.value import Value

declare(Trait.RECURRENT, *FAMILIES)
IS_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_OPTIONAL_INPUTS = 5  # biases, lengths, two initial states and peepholes


def _rank_three(x: Value) -> Shape:
    shape = x.maybe_shape or tuple(dims.unknown() for _ in range(3))
    if len(shape) != 3:
        raise ShapeMismatch(f"a recurrent op needs its input and weights in rank 3, but gets {x.type}")
    return shape


def _types(family: Family, x: Value, w: Value, r: Value, attrs: dict[str, Any]) -> list[Type]:
    if attrs["direction"] not in IS_BACKWARD:
        raise InvalidModel(f"direction must be one of {', '.join(IS_BACKWARD)}, but is {attrs['direction']!r}")
    directions = len(IS_BACKWARD[attrs["direction"]])
    activations_of(family, attrs, directions - 1)
    (first, second, features), weights, recurrence = map(_rank_three, (x, w, r))
    hidden = dims.agree(attrs.get("hidden_size", recurrence[2]), recurrence[2], "hidden_size and the size of R")
    for found, needed in zip(weights, (directions, family.gates * hidden, features), strict=True):
        dims.agree(found, needed, "the dims of W and those that the op needs")
    if attrs["layout"]:
        return [x.typed([first, second, directions, hidden]), *[x.typed([first, directions, hidden])] * family.states]
    return [x.typed([first, directions, second, hidden]), *[x.typed([directions, second, hidden])] * family.states]


def _biases(both: Any, split: Callable[[Any, int], Sequence[Any]], join: Any, attrs: dict[str, Any]) -> tuple[Any, Any]:
    """What adds to the projected input, and what a GRU's reset gate must multiply instead."""
    on_input, on_state = split(both, 2)
    if not attrs.get("linear_before_reset"):
        return on_input + on_state, None
    return join([*split(on_input + on_state, 3)[:2], split(on_input, 3)[2]]), split(on_state, 3)[2]


def _split_array(x: Array, count: int) -> list[Array]:
    size = x.shape[-1] // count
    return [x[..., index * size : (index + 1) * size] for index in range(count)]


def _compute(family: Family, x: Array, w: Array, r: Array, *optional: Array | None, **attrs: Any) -> tuple[Array, ...]:
    biases, lengths, *initial, peepholes = (*optional, *[None] * _OPTIONAL_INPUTS)[:_OPTIONAL_INPUTS]
    limit, layout = attrs.get("clip"), attrs["layout"]
    x = x.swapaxes(0, 1) if layout else x
    steps, batch, features = x.shape
    y = np.zeros((steps, len(w), batch, r.shape[2]), x.dtype)
    final = np.zeros((family.states, *y.shape[1:]), x.dtype)

    def bound(activation: Activation) -> Callable[[Array], Array]:
        return lambda x: activation.compute(x, *activation.parameters)

    def clip(x: Array) -> Array:
        return x if limit is None else x.clip(-limit, limit)

    for index, is_backward in enumerate(IS_BACKWARD[attrs["direction"]]):
        bias, late_bias = (0, None) if biases is None else _biases(biases[index], _split_array, np.concatenate, attrs)
        projected = (x.reshape(steps * batch, features) @ w[index].T + bias).reshape(steps, batch, w.shape[1])
        looks = [] if peepholes is None else _split_array(peepholes[index], 3)
        activations = list(map(bound, activations_of(family, attrs, index)))
        step = family.step(Cell(r[index].T, late_bias, looks, activations, clip, _split_array, attrs))
        state = [
            zeros if given is None else given.take(index, layout)
            for zeros, given in zip(final[:, index], initial, strict=False)
        ]
        for time in range(steps)[:: -1 if is_backward else 1]:
            updated = step(projected[time], *state)
            if lengths is None:
                y[time, index], state = updated[0], updated
            else:
                is_live = time < lengths[:, None]
                y[time, index] = np.where(is_live, updated[0], 0)
                state = [np.where(is_live, new, old) for new, old in zip(updated, state, strict=True)]
        final[:, index] = state if lengths is None else np.where(lengths[:, None] > 0, state, 0)
    return (y.transpose(2, 0, 1, 3), *final.swapaxes(1, 2)) if layout else (y, *final)


def sweep(
    b: Builder, step: Step, projected: Value, initial: list[Value], lengths: Value | None, is_backward: bool
) -> list[Value]:
    """The hidden state at each time, then the final state."""
    steps, shape = b.dim(projected, 0), b.Shape(initial[0])

    def turn(count: Value, condition: Value, *state: Value) -> list[Value]:
        time = steps - 1 - count if is_backward else count
        updated = step(b.Gather(projected, time), *state)
        if lengths is None:
            return [condition, *updated, updated[0]]
        is_live = time < lengths
        held = [b.Where(is_live, new, old) for new, old in zip(updated, state, strict=True)]
        return [condition, *held, b.Where(is_live, updated[0], 0)]

    *final, y = b.loop(steps, None, initial, turn)
    if y.static_shape is None:  # a loop that never turns cannot tell the shape of what it stacks
        y = b.reshape(y, [steps, shape])
    final = final if lengths is None else [b.Where(lengths > 0, state, 0) for state in final]
    return [b.flip(y, [0]) if is_backward else y, *final]


def _build(
    family: Family, b: Builder, x: Value, w: Value, r: Value, *optional: Value | None, **attrs: Any
) -> list[Value]:
    biases, lengths, *initial, peepholes = (*optional, *[None] * _OPTIONAL_INPUTS)[:_OPTIONAL_INPUTS]
    limit, layout = attrs.get("clip"), attrs["layout"]
    sequence = widened(b, b.Transpose(x, perm=[1, 0, 2]) if layout else x)
    lengths = lengths and b.Unsqueeze(b.cast(lengths, INT64), [1])
    zeros = b.full([size_of(b, sequence, 1), size_of(b, r, 2)], 0, sequence.dtype)

    def bound(activation: Activation) -> Callable[[Value], Value]:
        return lambda x: activation.build(b, x, *activation.parameters)

    def clip(x: Value) -> Value:
        return x if limit is None else b.Clip(x, -limit, limit)

    def split(x: Value, count: int) -> list[Value]:
        return b.many("Split", x, axis=-1, num_outputs=count, outputs=count)

    def direction(index: int, is_backward: bool) -> list[Value]:
        def own(both: Value, axis: int = 0) -> Value:
            return widened(b, b.Gather(both, index, axis=axis))

        projected, late_bias = sequence @ b.Transpose(own(w), perm=[1, 0]), None
        if biases is not None:
            bias, late_bias = _biases(own(biases), split, lambda parts: b.Concat(*parts, axis=0), attrs)
            projected = projected + bias
        looks = [] if peepholes is None else split(own(peepholes), 3)
        activations = list(map(bound, activations_of(family, attrs, index)))
        step = family.step(Cell(b.Transpose(own(r), perm=[1, 0]), late_bias, looks, activations, clip, split, attrs))
        state = [zeros if given is None else own(given, layout) for given in initial[: family.states]]
        return sweep(b, step, projected, state, lengths, is_backward)

    ys, *finals = zip(*(direction(*each) for each in enumerate(IS_BACKWARD[attrs["direction"]])), strict=True)
    y = b.Transpose(b.stack(ys, 1), perm=[2, 0, 1, 3]) if layout else b.stack(ys, 1)
    return [b.cast(result, x.dtype) for result in (y, *(b.stack(states, layout) for states in finals))]


def _register(name: str, family: Family) -> None:
    infer(name)(lambda x, w, r, *_, **attrs: _types(family, x, w, r, attrs))
    kernel(name, widens=True)(lambda *inputs, **attrs: _compute(family, *inputs, **attrs))
    decomposition(name)(lambda *inputs, **attrs: _build(family, *inputs, **attrs))


for _name, _family in FAMILIES.items():
    _register(_name, _family)
