"""The LSTM that ONNX Runtime's dynamic quantiser writes: its input and each state are rounded to 8 bits."""

from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.ops.nn.recurrent import IS_BACKWARD, sweep
from graphferry.ir.ops.nn.recurrent_cells import FAMILIES, Cell, activations_of, lstm_step
from graphferry.ir.ops.nn.windows import size_of
from graphferry.ir.value import Value
from graphferry.mappings.onnx_runtime.fusions import plus
from graphferry.mappings.onnx_runtime.quantized import dynamic_matmul
from graphferry.mappings.onnx_runtime.registry import runtime_op


@runtime_op("DynamicQuantizeLSTM", hidden_size=...)
def lstm(
    b: Builder,
    x: Value,
    w: Value,
    r: Value,
    biases: Value | None,
    lengths: Value | None,
    first_h: Value | None,
    first_c: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    direction: str = "forward",
    activations: tuple[str, ...] = (),
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    clip: float | None = None,
    input_forget: int = 0,
) -> list[Value]:
    """The matrices are the transposes of the standard op's."""
    attrs = {"activations": activations, "activation_alpha": activation_alpha, "activation_beta": activation_beta}
    zeros = b.full([size_of(b, x, 1), size_of(b, r, 1)], 0, x.dtype)
    lengths = lengths and b.Unsqueeze(b.cast(lengths, INT64), [1])

    def split(whole: Value, count: int) -> list[Value]:
        return b.many("Split", whole, axis=-1, num_outputs=count, outputs=count)

    def one_way(index: int, is_backward: bool) -> list[Value]:
        def own(*values: Value) -> list[Value]:
            return [b.Gather(value, index) for value in values]

        def bound(activation: Any) -> Any:
            return lambda y: activation.build(b, y, *activation.parameters)

        projected = plus(dynamic_matmul(b, x, *own(w, w_scale, w_zero)), biases and b.Add(*split(own(biases)[0], 2)))
        cell = Cell(
            own(r, r_scale, r_zero),
            None,
            [] if peepholes is None else split(own(peepholes)[0], 3),
            list(map(bound, activations_of(FAMILIES["LSTM"], attrs, index))),
            lambda y: y if clip is None else b.Clip(y, -clip, clip),
            split,
            {"input_forget": input_forget},
        )
        step = lstm_step(cell, lambda h, recurrence: dynamic_matmul(b, h, *recurrence))
        state = [zeros if given is None else own(given)[0] for given in (first_h, first_c)]
        return sweep(b, step, projected, state, lengths, is_backward)

    ys, *finals = zip(*(one_way(*each) for each in enumerate(IS_BACKWARD[direction])), strict=True)
    return [b.stack(ys, 1), *map(b.stack, finals)]
