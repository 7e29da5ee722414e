"""Random graphs against ONNX Runtime: as imported, as optimised, and as written in either format.

GRAPHFERRY_DRAWS sets the number of graphs in each batch, and GRAPHFERRY_SEED the first seed.
"""

import os

import numpy as np
import onnx
import pytest

import graphferry
from graphferry.executor.numpy_backend import compile_graph
from graphferry.ir.passes.optimize import optimize
from harness.growing import session_of
from harness.inferred import InferenceCheck
from harness.motifs import random_graph
from harness.onnx_written import written

DRAWS = int(os.environ.get("GRAPHFERRY_DRAWS", "25"))
FIRST_SEED = int(os.environ.get("GRAPHFERRY_SEED", "0"))


def with_types_checked(graph, folder):
    return lambda feeds: compile_graph(graph, InferenceCheck())(*feeds.values())


def optimized_with_types_checked(graph, folder):
    graph = graph.copy()
    optimize(graph)
    return with_types_checked(graph, folder)


def in_executor(graph, folder):
    return lambda feeds: graphferry.run(graph, feeds).values()


def as_onnx(graph, folder):
    session = session_of(written(graph)[0])
    return lambda feeds: session.run(None, feeds)


def as_older_onnx(graph, folder):
    wraps = any(node.attrs.get("mode") == "wrap" for node in graph.walk())  # older opsets may refuse that
    session = session_of(written(graph, opset=19 if wraps else 13)[0])
    return lambda feeds: session.run(None, feeds)


def as_saved_model(graph, folder):
    from harness.to_tensorflow import session_on

    graphferry.export_graph(graph, folder / "model")
    session = session_on(folder / "model")
    return lambda feeds: session.run(feeds, [output.name for output in graph.outputs])


WAYS = (with_types_checked, optimized_with_types_checked, in_executor, as_onnx, as_older_onnx)


def compare(model, samples, ways, folder):
    source, graph = session_of(model), graphferry.import_graph(model)
    expected = [source.run(None, feeds) for feeds in samples]
    for way in ways:
        run = way(graph, folder)
        for feeds, wanted in zip(samples, expected, strict=True):
            context = f"{way.__name__}, on shapes {[feed.shape for feed in feeds.values()]}"
            for got, want in zip(run(feeds), wanted, strict=True):
                atol = 1e-4 * max(1, np.abs(want).max(initial=0)) if want.dtype.kind == "f" else 0
                np.testing.assert_allclose(got, want, rtol=0, atol=atol, strict=True, err_msg=context)


def check(seed, ways, folder):
    """A failure is shown on the shortest part of the graph that has it."""
    # With oneDNN, TensorFlow's convolutions give an empty input back in its own shape.
    g, outputs = random_graph(seed, never_empty=("Conv", "ConvTranspose") if as_saved_model in ways else ())
    try:
        compare(g.model(outputs), g.feeds(), ways, folder)
    except Exception as fault:
        for part in [*([g.tensors[name]] for node in g.nodes for name in node.output), outputs]:
            try:
                compare(g.model(part), g.feeds(), ways, folder)
            except Exception as smaller:
                smaller.add_note(f"seed {seed}\n{onnx.printer.to_text(g.model(part).graph)}")
                raise smaller from None
        raise fault


@pytest.mark.parametrize("batch", range(8))
def test_a_random_graph_keeps_its_results(batch, tmp_path):
    for draw in range(DRAWS):
        check(FIRST_SEED + batch * DRAWS + draw, WAYS, tmp_path)


def test_a_random_graph_keeps_its_results_in_tensorflow(tmp_path):
    for draw in range(DRAWS):
        check(FIRST_SEED + draw, [as_saved_model], tmp_path)
