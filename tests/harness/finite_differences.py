"""Holds gradients against central differences in float64."""

import zlib

import numpy as np

import graphferry
from graphferry.executor import execute
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT64
from graphferry.ir.graph import Body

STEP = 1e-6


class Case:
    """`build(b, *inputs)`. An input is an array, or a shape to fill from `within`."""

    def __init__(self, name, build, *inputs, within=(-2, 2), is_ranked=True):
        self.name, self.build, self.is_ranked = name, build, is_ranked
        self.seed = zlib.crc32(name.encode())
        rng = np.random.default_rng(self.seed)
        arrays = [rng.uniform(*within, x) if isinstance(x, tuple) else np.asarray(x) for x in inputs]
        self.feeds = {f"x{index}": array for index, array in enumerate(arrays)}
        self.wrt = [name for name, array in self.feeds.items() if array.dtype == FLOAT64]

    def graph(self, shapes):
        """With inputs whose shapes are "static", "dynamic" or "unranked"."""
        with Builder() as b:
            for name, x in self.feeds.items():
                shape = {"static": x.shape, "dynamic": [None] * x.ndim, "unranked": None}[shapes]
                b.input(name, x.dtype, shape if name in self.wrt else x.shape)
            results = self.build(b, *b.graph.inputs)
            b.output("loss", _loss(b, results if isinstance(results, list) else [results]))
        return b.graph


def _loss(b, results):
    """Each element counts in its own way, and not linearly, so that even a linear op has a second derivative."""
    total = 0
    for index, y in enumerate(y for y in results if y.dtype == FLOAT64):
        total += b.ReduceSum(b.Sin(b.Reshape(y, [-1]) * 0.3 + b.cast(b.arange(b.Size(y)) + index, FLOAT64)))
    return total


def with_loss(graph):
    with Builder() as b:
        b.output("loss", _loss(b, b.inline(Body(graph, ()), [b.typed_input(x.name, x.type) for x in graph.inputs])))
    return b.graph


def in_a_loop(graph):
    """The graph as the body of a loop, which captures its inputs."""
    with Builder() as b:
        inputs = [b.typed_input(x.name, x.type) for x in graph.inputs]

        def step(turn, again, total):
            return [again, total + b.ReduceSum(b.inline(Body(graph, ()), inputs)[0], keepdims=0)]

        b.output("loss", b.loop(2, None, [b.constant(0, FLOAT64)], step)[0])
    return b.graph


def assert_matches_differences(graph, case):
    """Along two random directions for each input. Gives the gradient graph."""
    gradients, rng = graphferry.grad(graph, "loss", case.wrt), np.random.default_rng(case.seed + 1)
    for name, found in zip(case.wrt, graphferry.run(gradients, case.feeds).values(), strict=True):
        x = case.feeds[name]
        assert (found.dtype, found.shape) == (x.dtype, x.shape)
        for direction in rng.standard_normal((2, *x.shape)):
            above, below = (
                execute(graph, case.feeds | {name: x + step * direction}, may_optimize=False)["loss"].item()
                for step in (STEP, -STEP)
            )
            np.testing.assert_allclose(
                (found * direction).sum(), (above - below) / (2 * STEP), 2e-6, 2e-7, err_msg=name
            )
    return gradients
