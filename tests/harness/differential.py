"""The differential test: a drawn TensorFlow graph against our executor and against the ONNX file that we write.

    @case("ReverseV2")
    def test_reverse(draw):
        shape = draw.shape()
        return draw.call(draw.tensor(shape, draw.choice(ANY)), draw.operand(draw.axes(len(shape))))

GRAPHFERRY_DRAWS sets the number of graphs for each op, and GRAPHFERRY_SEED the first seed.
"""

import os
import re
import zlib
from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest

import graphferry
from graphferry.executor.feeds import arrange_feeds
from graphferry.executor.numpy_backend import compile_graph
from graphferry.ir import dtypes
from graphferry.ir.errors import Unsupported
from graphferry.ir.types import TensorType
from graphferry.ir.value import RankUnknown
from harness.draw import Draw
from harness.tensorflow import tf

DRAWS = int(os.environ.get("GRAPHFERRY_DRAWS", "3"))
FIRST_SEED = int(os.environ.get("GRAPHFERRY_SEED", "0"))
COVERED = set()  # the TensorFlow ops that have a case
REFUSING, UNWRITABLE = set(), set()  # those whose case excuses a refusal to import, or to write ONNX

_TRIES_PER_DRAW = 15
_RTOL = {"bfloat16": 4e-2, "float16": 1e-2, "float32": 1e-4, "float64": 1e-9, "complex64": 1e-4, "complex128": 1e-9}


class _Redraw(Exception):
    """This draw proves nothing."""


@dataclass(frozen=True)
class _Case:
    build: object
    also: tuple = ()
    refuses: str | None = None
    unwritable: str | None = None
    unranked: bool = False
    rtol: float = 0.0
    narrows: str = ""


def case(*ops, **options):
    """Turn `build(draw) -> tensors` into one test for each of `ops`; `draw.op` tells which.

    also: other ops that the case covers; each must be in some graph that it draws.
    refuses: a pattern for the refusals that importing may give; such a draw is drawn again.
    unwritable: a pattern for the refusals that writing ONNX may give; the executor is still compared.
    unranked: inputs of unknown rank must work too. Otherwise they may be refused.
    rtol: the least relative tolerance, for an op that TensorFlow itself computes less exactly than its dtype.
    narrows: the ops that need a float64 kernel which ONNX Runtime lacks; their files get float32's tolerance.
    """

    def decorate(build):
        spec = _Case(build, **options)
        COVERED.update(ops, spec.also)
        REFUSING.update(ops if spec.refuses else ())
        UNWRITABLE.update((*ops, *spec.also) if spec.unwritable else ())

        @pytest.mark.parametrize("op", ops)
        def test(op, tmp_path):
            _run_case(spec, op, tmp_path / "model.onnx")

        return test

    return decorate


def _run_case(spec, op, target):
    passed, unseen, reason = 0, set(spec.also), None
    for seed in range(FIRST_SEED, FIRST_SEED + max(DRAWS, 3) * _TRIES_PER_DRAW):
        draw = Draw(op, [seed, zlib.crc32(f"{spec.build.__name__} {op}".encode())])
        try:
            graph_def, expected = _run_tensorflow(spec, draw)
            try:
                _compare(spec, op, graph_def, draw.feeds, expected, target)
            except Exception as error:
                error.add_note(f"GRAPHFERRY_SEED={seed}\n{_describe(graph_def, draw.feeds)}")
                raise
        except _Redraw as redraw:
            reason = redraw
            continue
        passed += 1
        unseen -= _ops_in(graph_def)
        if passed >= DRAWS and not unseen:
            return
    pytest.fail(f"only {passed} draws were usable; ops never seen: {sorted(unseen)}; last rejected: {reason}")


def _run_tensorflow(spec, draw):
    with tf.Graph().as_default() as graph:
        try:
            results = [tf.convert_to_tensor(x) for x in tf.nest.flatten(spec.build(draw), expand_composites=True)]
            fed = [tf.cast(x, tf.float32) if x.dtype == tf.bfloat16 else x for x in results]
            outputs = [tf.identity(x, f"output_{index}") for index, x in enumerate(fed)]
            with tf.compat.v1.Session(config=_plain_session()) as session:
                if initializers := graph.get_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS):
                    session.run(initializers)
                feeds = {name: _encoded(array) for name, array in draw.feeds.items()}
                arrays = session.run(outputs, feeds)
        except (tf.errors.OpError, TypeError, ValueError) as error:
            raise _Redraw(error) from None
    graph_def = graph.as_graph_def()
    if draw.op not in _ops_in(graph_def):
        raise _Redraw(f"the graph has no {draw.op}")
    triples = zip(outputs, arrays, results, strict=True)
    return graph_def, {
        output.name: (_decoded(array), result.dtype.base_dtype.name) for output, array, result in triples
    }


def _plain_session():
    """The kernels of the ops as they stand, with no rewriting."""
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return config


def _encoded(array):
    return np.vectorize(_encode, [object])(array) if array.dtype == object else array


def _encode(word):
    return dtypes.encode(word) if isinstance(word, str) else word


def _decoded(result):
    array = np.asarray(result, object if isinstance(result, bytes | str) else None)
    return dtypes.as_strings(array) if array.dtype == object else array


def _ops_in(graph_def):
    functions = (function.node_def for function in graph_def.library.function)
    return {node.op for nodes in (graph_def.node, *functions) for node in nodes}


def _compare(spec, op, graph_def, feeds, expected, target):
    try:
        graph = graphferry.import_graph(graph_def, inputs=list(feeds), outputs=list(expected))
        results = _execute(graph, feeds)
    except Unsupported as refusal:
        if _is_declared(refusal, spec.refuses, spec):
            raise _Redraw(refusal) from None
        raise
    try:
        _check_results("the executor", results, expected, spec.rtol)
        try:
            graphferry.export_graph(graph, target)
        except Unsupported as refusal:
            if _is_declared(refusal, spec.unwritable, spec):
                return
            raise
        rtol = max(spec.rtol, _RTOL["float32"]) if op in spec.narrows.split() else spec.rtol
        paired = {name: (_as_pairs(array), dtype) for name, (array, dtype) in expected.items()}
        _check_results("ONNX Runtime", _run_onnxruntime(target, feeds), paired, rtol)
    except Exception as error:
        error.add_note(str(graph)[:3000])
        raise


def _is_declared(refusal, pattern, spec):
    if isinstance(refusal, RankUnknown) and not spec.unranked:
        return True
    return pattern is not None and re.search(pattern, str(refusal)) is not None


def _execute(graph, feeds):
    """Run our executor, and hold every inferred type against the array that it describes."""

    def observe(node, _inputs, outputs):
        for value, array in zip(node.outputs, outputs, strict=True):
            _check_type(value, array, {}, node.op)

    arguments = arrange_feeds(graph, feeds)
    results = compile_graph(graph, observe)(*arguments)
    sizes = {}
    for value, array in zip((*graph.inputs, *graph.outputs), (*arguments, *results), strict=True):
        _check_type(value, array, sizes, value.name)
    return {output.name: result for output, result in zip(graph.outputs, results, strict=True)}


def _check_type(value, array, sizes, what):
    if not isinstance(value.type, TensorType):
        return
    fault = f"{what} was inferred as {value.type}, but is {TensorType(array.dtype, array.shape)}"
    assert array.dtype == value.dtype, fault
    if value.maybe_shape is not None:
        assert array.ndim == value.rank, fault
        for dim, size in zip(value.shape, array.shape, strict=True):
            assert size == (dim if isinstance(dim, int) else sizes.setdefault(dim, size)), fault


def _as_pairs(array):
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def _run_onnxruntime(path, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    results = session.run(None, {name: _as_pairs(array) for name, array in feeds.items()})
    return {output.name: result for output, result in zip(session.get_outputs(), results, strict=True)}


def _check_results(lane, results, expected, least_rtol):
    for name, (want, source_dtype) in expected.items():
        got, label = _decoded(results[name]), f"{lane} differs from TensorFlow in {name}"
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise AssertionError(f"{label}: {got.dtype}{got.shape}, expected {want.dtype}{want.shape}")
        if source_dtype not in _RTOL:
            np.testing.assert_array_equal(got, want, label)
            continue
        rtol = max(_RTOL[source_dtype], least_rtol)
        got, want = (array.astype(np.result_type(array.dtype, np.float64)) for array in (got, want))
        scale = np.abs(want[np.isfinite(want)]).max(initial=0.1)
        np.testing.assert_allclose(got, want, rtol, scale * rtol / 10, err_msg=label)


def _describe(graph_def, feeds):
    lines = []
    for node in graph_def.node:
        attrs = " ".join(f"{name}={' '.join(str(attr).split())[:200]}" for name, attr in sorted(node.attr.items()))
        if node.op == "Const":
            attrs = repr(tf.make_ndarray(node.attr["value"].tensor))[:400]
        elif f"{node.name}:0" in feeds:
            attrs = f"{[dim.size for dim in node.attr['shape'].shape.dim]} <- {feeds[f'{node.name}:0']!r}"[:800]
        lines.append(f"{node.name} = {node.op}({', '.join(node.input)}) {attrs}")
    return "\n".join(lines)
