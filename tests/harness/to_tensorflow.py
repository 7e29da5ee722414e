"""Writes ONNX models for TensorFlow, runs what is written, and holds it against ONNX Runtime."""

import collections
import tempfile
from pathlib import Path

import numpy as np
import onnx
from tensorflow.core.protobuf import saved_model_pb2

import graphferry
from graphferry.executor.sessions import TensorFlowSession
from graphferry.ir import dtypes
from harness.rewrites import in_onnxruntime
from harness.tensorflow import tf


def export(model, path, **options):
    graphferry.export_graph(graphferry.import_graph(model), path, **options)
    return path


def session_on(path):
    if path.suffix == ".pb":
        return TensorFlowSession("GraphDef", path)
    return TensorFlowSession("SavedModel", path / "saved_model.pb")


def in_tensorflow(model, feeds, **options):
    """The outputs in order, from a SavedModel that is loaded as TensorFlow Serving does."""
    with tempfile.TemporaryDirectory() as scratch:
        session = session_on(export(model, Path(scratch, "model"), **options))
        return session.run(feeds, [info.name for info in model.graph.output])


def assert_close(got, want, context=""):
    got, want = np.asarray(got), np.asarray(want)
    if want.dtype.kind in "OSUT":
        got, want = dtypes.as_strings(got), dtypes.as_strings(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), context
    if not dtypes.is_float(want.dtype):
        np.testing.assert_array_equal(got, want, context)
        return
    rtol = {2: 2e-2, 4: 1e-4, 8: 1e-6}[want.dtype.itemsize]
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_allclose(
        got, want, rtol, rtol / 10 * np.abs(want[np.isfinite(want)]).max(initial=0), err_msg=context
    )


def assert_agrees(model, feeds, **options):
    wanted = in_onnxruntime(model, feeds).values()
    for got, want in zip(in_tensorflow(model, feeds, **options), wanted, strict=True):
        assert_close(got, want, onnx.printer.to_text(model.graph)[:1500])


def ops_in(path):
    """How often a written model uses each op, in its graph and its functions."""
    if path.suffix == ".pb":
        graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    else:
        graph = saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    return collections.Counter(node.op for node in nodes)
