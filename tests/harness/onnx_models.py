"""Small ONNX models, and ONNX Runtime as the judge of what they mean."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import graphferry
from harness.onnx_nodes import assert_same, execute

IR_VERSION = 10
OTHER_DOMAINS = {"ai.onnx.ml": 1, "com.microsoft": 1, "local": 1}


class Fixed:
    """An input that is an initializer."""

    def __init__(self, data, dtype=None):
        self.array = np.asarray(data, dtype)


def normal(*shape, dtype="f"):
    normal.calls += 1
    return np.random.default_rng(normal.calls).standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype="i"):
    normal.calls += 1
    return np.random.default_rng(normal.calls).integers(low, high, shape).astype(dtype)


normal.calls = 0


def parse(text, opset=18):
    """A model in ONNX's text syntax, without its header."""
    imports = ", ".join(f'"{domain}": {version}' for domain, version in {"": opset, **OTHER_DOMAINS}.items())
    return onnx.parser.parse_model(f"<ir_version: {IR_VERSION}, opset_import: [{imports}]>\n{text}")


def one_node(op, *inputs, opset=18, outputs=1, dynamic=0, **attrs):
    """A model and its feeds. `op` may begin with a domain. The first `dynamic` dims of each input are unknown.

    `outputs` is a count, or says of each output whether it is wanted.
    """
    domain, _, name = op.rpartition(".")
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    feeds = {key: np.asarray(x) for key, x in given.items() if key and not isinstance(x, Fixed)}
    weights = [numpy_helper.from_array(x.array, key) for key, x in given.items() if isinstance(x, Fixed)]
    wanted = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"y{index}" if is_wanted else "" for index, is_wanted in enumerate(wanted)]

    def declared(key, x):
        shape = [None if axis < dynamic else size for axis, size in enumerate(x.shape)]
        return helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

    graph = helper.make_graph(
        [helper.make_node(name, names, results, domain=domain, **attrs)],
        name,
        [declared(key, x) for key, x in feeds.items()],
        [onnx.ValueInfoProto(name=key) for key in results if key],
        weights,
    )
    opsets = [helper.make_opsetid(*entry) for entry in {"": opset, **OTHER_DOMAINS}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), feeds


def in_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_like_runtime(model, feeds, *, steps=0, judged=None):
    """Quantised results may be `steps` apart, where the two round a float that lies near a tie.

    `judged` is an equivalent model for ONNX Runtime, where it cannot run `model`.
    """
    graph = graphferry.import_graph(model)
    results = execute(graph, [feeds[x.name] for x in graph.inputs])
    for got, want in zip(results, in_runtime(judged or model, feeds), strict=True):
        if steps:
            assert got.dtype == want.dtype
            np.testing.assert_allclose(got.astype(int), want.astype(int), atol=steps)
        else:
            assert_same(got, want, 1e-4, 1e-5)
    return graph


def case(op, *inputs, **keywords):
    """A row for `one_node`, with a readable id."""
    return pytest.param(*one_node(op, *inputs, **keywords), id=f"{op.rpartition('.')[2]}-{keywords.get('opset', '')}")
