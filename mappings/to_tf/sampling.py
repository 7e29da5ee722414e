"""Random numbers. They follow each op's distribution; no two runtimes draw the same ones from a seed."""

import numpy as np

from graphferry.ir.graph import Node
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.builder import TfBuilder
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import to_tf


def _draw(t: TfBuilder, op: str, node: Node, scale: float, offset: float) -> TfTensor:
    seed = node.attrs.get("seed")
    seeds = {} if seed is None else {"seed": 1, "seed2": int(np.float32(seed).view(np.int32))}  # two zeros mean none
    drawn = t.many(op, t.shape(node.input(0)), dtype=node.output.dtype, **seeds)[0]
    drawn = drawn if scale == 1 else t.Mul(drawn, scale)
    return drawn if offset == 0 else t.AddV2(drawn, offset)


@to_tf("RandomUniformLike")
def uniform(t: TfBuilder, x: Value, *, low: float, high: float, node: Node) -> TfTensor:
    return _draw(t, "RandomUniform", node, high - low, low)


@to_tf("RandomNormalLike")
def normal(t: TfBuilder, x: Value, *, mean: float, scale: float, node: Node) -> TfTensor:
    return _draw(t, "RandomStandardNormal", node, scale, mean)
