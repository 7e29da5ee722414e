"""Checks a rewrite on a small ONNX model: which ops it leaves, and that ONNX Runtime's numbers are kept."""

import numpy as np
import onnx
import onnxruntime

import graphferry
from graphferry.ir.passes.optimize import optimize


def model_of(text, opset=20, **weights):
    """`text` is a graph in ONNX's text syntax. A weight is an array, or a shape to fill with noise."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> test {text}')
    rng = np.random.default_rng(0)
    for name, weight in weights.items():
        array = rng.uniform(0.2, 1, weight).astype(np.float32) if isinstance(weight, tuple) else np.asarray(weight)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def feeds_for(model, size):
    rng = np.random.default_rng(size)
    feeds = {}
    for info in model.graph.input:
        tensor = info.type.tensor_type
        shape = [dim.dim_value if dim.HasField("dim_value") else size for dim in tensor.shape.dim]
        feeds[info.name] = np.asarray(3 * rng.standard_normal(shape)).astype(
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        )
    return feeds


def in_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((info.name for info in session.get_outputs()), session.run(None, feeds), strict=True))


def optimized(model, sizes=(2, 5)):
    """The optimised graph, once it has given the original's results with each dynamic dim at each size."""
    graph = graphferry.import_graph(model)
    optimize(graph)
    for size in sizes:
        feeds = feeds_for(model, size)
        got = graphferry.run(graph, feeds)
        for name, expected in in_onnxruntime(model, feeds).items():
            np.testing.assert_allclose(got[name], expected, rtol=1e-4, atol=1e-4, strict=True, err_msg=str(graph))
    return graph


def ops_left(text, sizes=(2, 5), **weights):
    return " ".join(node.op for node in optimized(model_of(text, **weights), sizes).walk())
