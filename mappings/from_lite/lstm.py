"""The fused LSTM ops. A plain one becomes ONNX's LSTM; with what that lacks, such as a clipped cell, a loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.errors import InvalidModel
from graphferry.ir.ops.nn.recurrent import sweep
from graphferry.ir.value import Value
from graphferry.mappings.from_lite.grids import LiteGrid, VariableTensor
from graphferry.mappings.from_lite.recurrent import (
    NAMED_IN_ONNX,
    activated,
    both_ways,
    initial,
    projected,
    time_first,
    with_aux,
)
from graphferry.mappings.from_lite.registry import Operands, from_lite
from graphferry.mappings.from_tf.nn.windows import fixed_size

_INPUT, _FORGET, _CELL, _OUTPUT = range(4)
_IN_ONNX = (_INPUT, _OUTPUT, _FORGET, _CELL)
_WEIGHTS = 17  # operands of one direction
_LOOPS = "with a clipped cell, a projection, layer normalisation or integers, it becomes a loop"
_VARIANCE_FLOOR = 1e-8

ByGate = dict[int, Value]


def _by_gate(operands: Sequence[Value | None], gates: Sequence[int] = range(4)) -> ByGate:
    return {gate: x for gate, x in zip(gates, operands, strict=False) if x is not None}


@dataclass
class _Lstm:
    """Without weights of its own, the input gate is what the forget gate leaves."""

    b: Builder
    inputs: ByGate
    recurrences: ByGate
    peepholes: ByGate
    biases: ByGate
    projection: Value | None
    projection_bias: Value | None
    gains: ByGate  # of layer normalisation
    output: VariableTensor
    cell: VariableTensor
    options: dict[str, Any]

    @classmethod
    def of(cls, b: Builder, weights: Sequence[Any], rest: Sequence[Any], options: dict[str, Any]) -> "_Lstm":
        """`rest` has the two states, and then any gains."""
        inputs, recurrences, biases = (_by_gate(weights[start:]) for start in (0, 4, 11))
        if not {_FORGET, _CELL, _OUTPUT} <= inputs.keys() == recurrences.keys() <= biases.keys() or len(rest) < 2:
            raise InvalidModel("it lacks the weights of a gate, or its state")
        peepholes = _by_gate(weights[8:], (_INPUT, _FORGET, _OUTPUT))
        projection, offset = weights[15:17]
        gains = _by_gate(rest[2:])
        return cls(b, inputs, recurrences, peepholes, biases, projection, offset, gains, rest[0], rest[1], options)

    @property
    def units(self) -> int:
        return fixed_size(self.inputs[_OUTPUT], 0, "the number of units")

    def run(self, x: Value, is_backward: bool = False) -> Value:
        """`x` is [time, batch, features]."""
        b = self.b
        width = self.units if self.projection is None else fixed_size(self.projection, 0, "the size of the projection")
        state = [initial(b, self.output, x, width), initial(b, self.cell, x, self.units)]
        if x.shape[0] == 1:
            h, c = self._step(self._sums(b.Squeeze(x, [0])), *state)
            y = b.Unsqueeze(h, [0])
        elif self._is_plain(x):
            y, h, c = self._as_one_op(x, state, is_backward)
        else:
            y, h, c = sweep(b, self._step, self._sums(x), state, None, is_backward)
        self.output.store(b, h)
        self.cell.store(b, c)
        return y

    def _is_plain(self, x: Value) -> bool:
        activation, clip, steps = self.options["fused_activation_function"], self.options["cell_clip"], x.shape[0]
        # From zero, a cell grows by at most 1 in a step.
        start = self.cell.value.constant()
        is_from_zero = start is not None and not start.any()
        may_clip = clip > 0 and not (activation == "TANH" and is_from_zero and isinstance(steps, int) and steps <= clip)
        has_extras = self.projection or self.gains or self.peepholes or self.cell.grid or _INPUT not in self.inputs
        return activation in NAMED_IN_ONNX and not (may_clip or has_extras) and self.recurrences[_CELL].rank == 2

    def _as_one_op(self, x: Value, state: list[Value], is_backward: bool) -> list[Value]:
        b, activation = self.b, NAMED_IN_ONNX[self.options["fused_activation_function"]]
        w, r, bias = (self._joined(each, _IN_ONNX) for each in (self.inputs, self.recurrences, self.biases))
        w, r, bias, h, c = (b.Unsqueeze(each, [0]) for each in (w, r, b.Pad(bias, [0, 4 * self.units]), *state))
        attrs = {
            "hidden_size": self.units,
            "direction": "reverse" if is_backward else "forward",
            "activations": None if activation == "Tanh" else ["Sigmoid", activation, activation],
        }
        y, h, c = b.emit("LSTM", [x, w, r, bias, None, h, c], attrs, 3)
        return [b.Squeeze(y, [1]), b.Squeeze(h, [0]), b.Squeeze(c, [0])]

    def _joined(self, weights: ByGate, gates: Sequence[int] | None = None) -> Value:
        return self.b.Concat(*(weights[gate] for gate in gates or self.inputs), axis=0)

    def _sums(self, x: Value) -> Value:
        """What the input adds to the gates. The recurrence is put together here too, outside any loop."""
        b, recurrence = self.b, self._joined(self.recurrences)
        self._recurrence = b.Transpose(recurrence) if recurrence.rank == 2 else recurrence
        sums = projected(b, x, self._joined(self.inputs))
        return sums if self.gains else sums + self._joined(self.biases)

    def _step(self, from_input: Value, h: Value, c: Value) -> list[Value]:
        b, count, activation = self.b, len(self.inputs), self.options["fused_activation_function"]
        is_diagonal = self._recurrence.rank == 1
        total = from_input + (b.Tile(h, [1, count]) * self._recurrence if is_diagonal else h @ self._recurrence)
        sums = dict(zip(self.inputs, b.many("Split", total, axis=1, num_outputs=count, outputs=count), strict=True))

        def gate(which: int, cell: Value) -> Value:
            x = sums[which] + cell * self.peepholes[which] if which in self.peepholes else sums[which]
            if not self.gains:
                return x
            return b.LayerNormalization(x, self.gains[which], self.biases[which], epsilon=_VARIANCE_FLOOR)

        forget = b.Sigmoid(gate(_FORGET, c))
        admit = b.Sigmoid(gate(_INPUT, c)) if _INPUT in self.inputs else 1 - forget
        c = self.cell.rounded(b, self._clipped(forget * c + admit * activated(b, gate(_CELL, c), activation), "cell"))
        h = b.Sigmoid(gate(_OUTPUT, c)) * activated(b, c, activation)
        if self.projection is not None:
            hidden: LiteGrid | None = (*self.options["intermediates"][4:], None)[0] if self.cell.grid else None
            h = projected(b, h if hidden is None else hidden.reals(b, hidden.levels(b, h)), self.projection)
            h = self._clipped(h if self.projection_bias is None else h + self.projection_bias, "proj")
        return [self.output.rounded(b, h), c]

    def _clipped(self, x: Value, what: str) -> Value:
        limit = self.options[f"{what}_clip"]
        return self.b.Clip(x, -limit, limit) if limit > 0 else x


@from_lite("LSTM", takes=Operands.STATE)
def lstm_step(b: Builder, x: Value, *operands: Any, **options: Any) -> Value | list[Value]:
    if options["kernel_type"] == "BASIC":
        return _basic_step(b, x, *operands)
    return b.Squeeze(_Lstm.of(b, operands[:_WEIGHTS], operands[_WEIGHTS:], options).run(b.Unsqueeze(x, [0])), [0])


def _basic_step(b: Builder, x: Value, output: Any, weights: Value, bias: Value, cell: Any) -> list[Value]:
    """Its states may be plain inputs. It also gives what it multiplies, and the product."""
    h, c = (state.load(b) if isinstance(state, VariableTensor) else state for state in (output, cell))
    both = b.Concat(x, h, axis=-1)
    sums = projected(b, both, weights) + bias
    admit, fresh, forget, release = b.many("Split", sums, axis=-1, num_outputs=4, outputs=4)
    c = b.Sigmoid(admit) * b.Tanh(fresh) + b.Sigmoid(forget) * c
    h = b.Sigmoid(release) * b.Tanh(c)
    for state, last in ((output, h), (cell, c)):
        if isinstance(state, VariableTensor):
            state.store(b, last)
    return [h, c, both, sums]


@from_lite("UNIDIRECTIONAL_SEQUENCE_LSTM", takes=Operands.STATE, limits=_LOOPS)
def lstm(b: Builder, x: Value, *operands: Any, **options: Any) -> Value:
    layer, time_major = _Lstm.of(b, operands[:_WEIGHTS], operands[_WEIGHTS:], options), options["time_major"]
    return time_first(b, layer.run(time_first(b, x, time_major)), time_major)


@from_lite("BIDIRECTIONAL_SEQUENCE_LSTM", takes=Operands.STATE, limits=_LOOPS)
def bidirectional_lstm(b: Builder, x: Value, *operands: Any, **options: Any) -> list[Value]:
    states, (aux, *aux_weights) = operands[2 * _WEIGHTS :][:4], (*operands[2 * _WEIGHTS + 4 :], *[None] * 9)[:9]

    def run(steps: Value, is_backward: bool) -> Value:
        weights = list(operands[_WEIGHTS * is_backward :][:_WEIGHTS])
        pairs = zip(weights[:4], aux_weights[4 * is_backward :][:4], strict=True)
        weights[:4] = [w and with_aux(b, w, more) for w, more in pairs]
        return _Lstm.of(b, weights, states[2 * is_backward :][:2], options).run(steps, is_backward)

    time_major, merge_outputs = options["time_major"], options["merge_outputs"]
    return both_ways(b, x, aux, any(aux_weights), run, time_major=time_major, merge_outputs=merge_outputs)
