"""One plug-in of each kind. Install this folder with pip, or give this file to `--plugin`."""

import tempfile
from pathlib import Path

import numpy as np

import graphferry
from graphferry import plugins


# A TensorFlow op, here one of TensorFlow Addons.
@plugins.from_tf("Addons>Softshrink")
def softshrink(b, x, *, lower=-0.5, upper=0.5):
    return x - b.Clip(x, lower, upper)


# An ONNX op that other ops can express. It runs on every backend, converts to every format and has a gradient.
@plugins.decomposition("com.example.Snake")
def snake(b, x, *, frequency=1.0):
    wave = b.Sin(x * frequency)
    return x + wave * wave / frequency


# An ONNX op that is computed in Python.
@plugins.infer("com.example.CubeRoot")
def cube_root_type(x):
    return x.type


@plugins.kernel("com.example.CubeRoot")
@plugins.kernel("com.example.CubeRoot", backend="onnxruntime")
def cube_root(x):
    return np.cbrt(x)


@plugins.gradient("com.example.CubeRoot")
def cube_root_gradient(b, dy, y, x):
    return dy / (3 * y * y)


# A backend: the evaluator that comes with the onnx package.
@plugins.backend("reference")
def compile_for_reference(graph, device):
    import onnx.reference

    with tempfile.TemporaryDirectory() as folder:
        graphferry.export_graph(graph, Path(folder, "model.onnx"))
        evaluator = onnx.reference.ReferenceEvaluator(onnx.load(Path(folder, "model.onnx")))
    return lambda feeds: dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))
