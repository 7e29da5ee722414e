"""TensorFlow runs cuDNN's recurrent ops only on a GPU. Here they become calls of their equations, in its plain ops.

This shares no code with the importer's mapping of those ops, which it is there to check.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from graphferry.executor.worker.tensorflow_python import import_tensorflow

Tensor = Any
_GATES = {b"lstm": 4, b"gru": 3}


def without_cudnn(graph: bytes) -> bytes:
    tf = import_tensorflow()
    proto = tf.compat.v1.GraphDef.FromString(graph)
    for function in list(proto.library.function):
        renamed = _replace_all(function.node_def, proto.library)
        for node in function.node_def:
            node.input[:] = [renamed.get(name, name) for name in node.input]
        function.ret.update({key: renamed.get(name, name) for key, name in function.ret.items()})
    _replace_all(proto.node, proto.library)
    return bytes(proto.SerializeToString())


def _replace_all(nodes: Sequence[Any], library: Any) -> dict[str, str]:
    """Returns what a function's body now calls their outputs."""
    tf, renamed = import_tensorflow(), {}
    for node in nodes:
        if not node.op.startswith("CudnnRNN") or "Backprop" in node.op:
            continue
        compute, inputs, outputs = _definition(node)
        function = tf.function(compute, autograph=False).get_concrete_function(
            *map(partial(tf.TensorSpec, None), inputs)
        )
        library.function.extend([function.function_def, *function.graph.as_graph_def().library.function])
        renamed.update({f"{node.name}:{name}": f"{node.name}:output:{at}" for at, name in enumerate(outputs)})
        node.op = "PartitionedCall"
        node.ClearField("attr")
        node.attr["f"].func.name = function.function_def.signature.name
        node.attr["Tin"].list.type[:] = inputs
        node.attr["Tout"].list.type[:] = [x.dtype.as_datatype_enum for x in function.outputs]
    return renamed


def _definition(node: Any) -> tuple[Callable[..., list[Tensor]], list[int], list[str]]:
    """What computes it, the types of its inputs, and the names of its outputs."""
    tf, attr = import_tensorflow(), node.attr
    dtype, int32 = attr["T"].type, tf.int32.as_datatype_enum
    count = sum(not name.startswith("^") for name in node.input)
    layers = _Layers(attr["rnn_mode"].s or b"lstm", 1 + (attr["direction"].s == b"bidirectional"))
    if "ParamsSize" in node.op:
        return lambda *sizes: [tf.cast([layers.size(*sizes)], attr["S"].type)], [int32] * 3, ["params_size:0"]
    if "CanonicalToParams" in node.op:
        inputs = [int32] * 3 + [dtype] * (count - 3)
        return lambda *given: [tf.concat([tf.reshape(x, [-1]) for x in given[3:]], 0)], inputs, ["params:0"]
    if "ParamsToCanonical" in node.op:
        each = attr["num_params"].i or attr["num_params_weights"].i
        names = [f"{kind}:{index}" for kind in ("weights", "biases") for index in range(each)]
        return partial(layers.canonical, each), [int32] * 3 + [dtype], names
    is_time_major = "time_major" not in attr or attr["time_major"].b
    names = [f"{name}:0" for name in ("output", "output_h", "output_c", "reserve_space", "host_reserved")]
    return partial(layers.run, is_time_major), [dtype] * 4 + [int32] * (count - 4), names


class _Layers:
    """The parameters are all matrices and then all biases, by layer, direction, input or state, and gate."""

    def __init__(self, mode: bytes, directions: int) -> None:
        self._tf, self._mode, self._directions, self._gates = import_tensorflow(), mode, directions, _GATES.get(mode, 1)

    def _start(self, layer: Tensor, units: Tensor, features: Tensor) -> Tensor:
        """Of the matrices of `layer`. Past the last layer, the biases start."""
        first = self._tf.minimum(layer, 1)
        widths = first * features + (layer - first) * self._directions * units + layer * units
        return self._directions * self._gates * units * widths

    def size(self, layers: Tensor, units: Tensor, features: Tensor) -> Tensor:
        return self._start(layers, units, features) + layers * self._directions * 2 * self._gates * units

    def _weights(self, params: Tensor, sizes: Sequence[Tensor], layer: Tensor, direction: int) -> list[Tensor]:
        """The matrices for the input and for the state, then their biases."""
        tf, (layers, units, features) = self._tf, sizes
        rows, width = self._gates * units, tf.where(tf.equal(layer, 0), features, self._directions * units)
        at = self._start(layer, units, features) + direction * rows * (width + units)
        bias = self._start(layers, units, features) + (layer * self._directions + direction) * 2 * rows
        places = [(at, [rows, width]), (at + rows * width, [rows, units]), (bias, [rows]), (bias + rows, [rows])]
        return [tf.reshape(params[start : start + math.prod(shape)], shape) for start, shape in places]

    def canonical(self, count: int, *inputs: Tensor) -> list[Tensor]:
        places = [divmod(index, self._directions) for index in range(count // (2 * self._gates))]
        parts = [self._weights(inputs[3], inputs[:3], *place) for place in places]
        blocks = [x for kind in (slice(2), slice(2, 4)) for part in parts for x in part[kind]]
        return [gate for block in blocks for gate in self._tf.split(block, self._gates)]

    def run(self, is_time_major: bool, x: Tensor, h: Tensor, c: Tensor, params: Tensor, *given: Tensor) -> list[Tensor]:
        tf, directions = self._tf, self._directions
        flip = partial(tf.transpose, perm=[0, 1, 2] if is_time_major else [1, 0, 2])
        x, h, c = flip(x), flip(h), flip(c if self._mode == b"lstm" else h)
        lengths = given[0] if given else tf.fill(tf.shape(x)[1:2], tf.shape(x)[0])
        sizes = [tf.shape(h)[0] // directions, tf.shape(h)[2], tf.shape(x)[2]]

        def run_layer(layer: Tensor, x: Tensor, last_h: Tensor, last_c: Tensor) -> list[Tensor]:
            ys = []
            for direction in range(directions):
                turn = partial(tf.reverse_sequence, seq_lengths=lengths, seq_axis=0, batch_axis=1)
                at, weights = layer * directions + direction, self._weights(params, sizes, layer, direction)
                y, one_h, one_c = self._scan(turn(x) if direction else x, h[at], c[at], lengths, weights)
                ys.append(turn(y) if direction else y)
                last_h, last_c = tf.concat([last_h, one_h[None]], 0), tf.concat([last_c, one_c[None]], 0)
            return [layer + 1, tf.concat(ys, 2), last_h, last_c]

        results = self._loop(sizes[0], run_layer, [x, h[:0], c[:0]])
        return [*map(flip, results), tf.zeros([0], x.dtype), tf.zeros([0], tf.int8)]

    def _scan(self, x: Tensor, h: Tensor, c: Tensor, lengths: Tensor, weights: list[Tensor]) -> list[Tensor]:
        tf, (w, r, w_bias, r_bias) = self._tf, weights

        def step(time: Tensor, y: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            new_h, new_c = self._cell(x[time] @ tf.transpose(w) + w_bias, h @ tf.transpose(r) + r_bias, h, c)
            kept = partial(tf.where, (time < lengths)[:, None])
            return [time + 1, tf.concat([y, kept(new_h, tf.zeros_like(h))[None]], 0), kept(new_h, h), kept(new_c, c)]

        return self._loop(tf.shape(x)[0], step, [h[None][:0], h, c])

    def _cell(self, from_x: Tensor, from_h: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        tf = self._tf
        if self._mode == b"lstm":
            enter, forget, new, leave = tf.split(from_x + from_h, 4, 1)
            c = tf.sigmoid(forget) * c + tf.sigmoid(enter) * tf.tanh(new)
            return tf.sigmoid(leave) * tf.tanh(c), c
        if self._mode == b"gru":
            (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = tf.split(from_x, 3, 1), tf.split(from_h, 3, 1)
            keep = tf.sigmoid(x_keep + h_keep)
            return keep * h + (1 - keep) * tf.tanh(x_new + tf.sigmoid(x_reset + h_reset) * h_new), c
        return (tf.nn.relu if self._mode == b"rnn_relu" else tf.tanh)(from_x + from_h), c

    def _loop(self, count: Tensor, body: Callable[..., list[Tensor]], start: list[Tensor]) -> list[Tensor]:
        tf = self._tf
        shapes = [tf.TensorShape([]), *[tf.TensorShape(None)] * len(start)]
        return list(tf.while_loop(lambda index, *_: index < count, body, [0, *start], shapes)[1:])
