"""cuDNN's recurrent layers.

Their parameter buffer holds every matrix, then every bias. Both go by layer, by direction, by what they apply to
(the input, then the state), and by gate.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import DType
from graphferry.ir.errors import ShapeMismatch, Unsupported
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf

_TRAINING = ("dropout", "seed", "seed2")
_LIMITS = "input_mode linear_input only; no projection"


class _Mode(NamedTuple):
    op: str
    gates: tuple[int, ...]  # cuDNN's position of each of ONNX's gates
    attrs: dict[str, Any]


_MODES = {
    "lstm": _Mode("LSTM", (0, 3, 1, 2), {}),
    "gru": _Mode("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    "rnn_tanh": _Mode("RNN", (0,), {}),
    "rnn_relu": _Mode("RNN", (0,), {}),
}


def _shapes(rnn_mode: str, direction: str, layers: int, units: int, features: int) -> list[tuple[int, ...]]:
    """Those of the matrices, then those of as many biases."""
    directions, gates = 1 + (direction == "bidirectional"), len(_MODES[rnn_mode].gates)
    widths = [features, *[directions * units] * (layers - 1)]
    matrices = [(units, size) for width in widths for size in (width, units) * directions for _ in range(gates)]
    return [*matrices, *[(units,)] * len(matrices)]


def _sizes(*values: Value) -> list[int]:
    return [value.require_constant("the size of a cuDNN layer").item() for value in values]


def _unpacked(b: Builder, params: Value, shapes: Sequence[tuple[int, ...]]) -> list[Value]:
    counts = [math.prod(shape) for shape in shapes]
    if params.static_shape is not None and params.static_shape < (sum(counts),):
        raise ShapeMismatch(f"the layers need {sum(counts)} parameters, but get {params.type}")
    parts, start = [], 0
    for shape, count in zip(shapes, counts, strict=True):
        parts.append(b.reshape(b.narrow(params, 0, start, start := start + count), shape))
    return parts


@from_tf("CudnnRNNParamsSize", ignores=_TRAINING, limits=_LIMITS)
def params_size(b: Builder, *sizes: Value, rnn_mode: str, direction: str, S: DType) -> Value:
    return b.constant([sum(map(math.prod, _shapes(rnn_mode, direction, *_sizes(*sizes))))], S)


@from_tf("CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2", ignores=_TRAINING, limits=_LIMITS)
def to_canonical(b: Builder, *inputs: Value, rnn_mode: str, direction: str) -> list[Value]:
    return _unpacked(b, inputs[3], _shapes(rnn_mode, direction, *_sizes(*inputs[:3])))


@from_tf(
    "CudnnRNNCanonicalToParams",
    "CudnnRNNCanonicalToParamsV2",
    ignores=(*_TRAINING, "rnn_mode", "direction"),
    limits=_LIMITS,
)
def from_canonical(b: Builder, *inputs: Any) -> Value:
    weights, biases = inputs[3:]
    return b.Concat(*(b.Reshape(x, [-1]) for x in (*weights, *biases)), axis=0)


@from_tf("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", ignores=("seed", "seed2"), limits=f"{_LIMITS}; no dropout in training")
def cudnn_rnn(
    b: Builder,
    x: Value,
    h: Value,
    c: Value,
    params: Value,
    lengths: Value | None = None,
    *,
    rnn_mode: str,
    direction: str,
    dropout: float,
    is_training: bool,
    time_major: bool = True,
) -> list[Value]:
    mode, directions = _MODES[rnn_mode], 1 + (direction == "bidirectional")
    x, *states = (b.move_axis(each, 0, int(not time_major)) for each in (x, h, c)[: 2 + (mode.op == "LSTM")])
    count, units, features = states[0].shape[0], states[0].shape[2], x.shape[2]
    if not isinstance(count, int) or not isinstance(units, int) or not isinstance(features, int):
        raise Unsupported("the numbers of layers, units and features must be known", remedy="Give the inputs shapes.")
    if dropout and is_training and count > directions:
        raise Unsupported("dropout between its layers is on", remedy="Export the model for inference.")
    parts = _unpacked(b, params, _shapes(rnn_mode, direction, count // directions, units, features))
    blocks = [
        b.Concat(*(parts[start + gate] for gate in mode.gates), axis=0)
        for start in range(0, len(parts), len(mode.gates))
    ]
    attrs = mode.attrs | {"hidden_size": units, "direction": "bidirectional" if directions == 2 else "forward"}
    attrs |= {"activations": ["Relu"] * directions} if rnn_mode == "rnn_relu" else {}

    finals = []
    for first in range(0, count, directions):
        own = range(2 * first, 2 * (first + directions), 2)
        w, r = (b.stack([blocks[at + offset] for at in own]) for offset in (0, 1))
        biases = b.stack([b.Concat(*blocks[2 * count + at : 2 * count + at + 2], axis=0) for at in own])
        starts = [b.narrow(state, 0, first, first + directions) for state in states]
        y, *lasts = b.emit(mode.op, [x, w, r, biases, lengths, *starts], attrs, 1 + len(starts))
        x = b.Reshape(b.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, directions * units])
        if lengths is not None:  # ONNX gives zeros for a sequence without steps
            lasts = [b.Where(b.Unsqueeze(lengths, [1]) > 0, *pair) for pair in zip(lasts, starts, strict=True)]
        finals.append(lasts)
    joined = [b.Concat(*layers, axis=0) for layers in zip(*finals, strict=True)]
    results = [b.move_axis(each, 0, int(not time_major)) for each in (x, *joined)]
    return results if mode.op == "LSTM" else [*results, b.constant(0, x.dtype)]
