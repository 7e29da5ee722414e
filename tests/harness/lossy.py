"""Small models to round, and their runtimes as users set them up."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime

import graphferry
from harness.pairs import saved

SUFFIXES = [".onnx", ".tflite"]


def normal(*shape, scale=1.0, seed=0):
    return np.float32(np.random.default_rng([seed, *shape]).normal(0, scale, shape))


def images(count, seed=0):
    """Smooth, as photographs are."""
    return [{"x": np.cumsum(normal(1, 4, 8, 8, seed=1000 * seed + at), axis=3) / 2} for at in range(count)]


def cnn(path, imbalance=1.0, activation="Relu"):
    """With `imbalance`, the channels around the depthwise layer differ that much in size, to no effect under Relu."""
    sizes = np.float32(np.geomspace(1, 1 / imbalance, 16))
    text = f"""(float[n, 4, 8, 8] x) => (float[n, 10] y) {{
        a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
        r = {activation}(a)
        d = Conv <group = 16, pads = [1, 1, 1, 1]> (r, w2)
        s = Relu(d)
        p = Conv(s, w3)
        q = Conv(s, w4)
        t = Add(p, q)
        m = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (t)
        f = Flatten(m)
        y = Gemm <transB = 1> (f, w5, b5)
    }}"""
    weights = {
        "w1": normal(16, 4, 3, 3, scale=0.2) * sizes[:, None, None, None],
        "b1": normal(16, scale=0.1) * sizes,
        "w2": normal(16, 1, 3, 3, scale=0.3),
        "w3": normal(64, 16, 1, 1, scale=0.2) / sizes[:, None, None],
        "w4": normal(64, 16, 1, 1, scale=0.2, seed=1) / sizes[:, None, None],
        "w5": normal(10, 1024, scale=0.03),
        "b5": normal(10),
    }
    return saved(path, text, **weights)


def runner(path):
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path, _options())
        return lambda feeds: session.run(None, feeds)[0]
    from ai_edge_litert.interpreter import Interpreter

    signature = Interpreter(str(path)).get_signature_runner()
    return lambda feeds: next(iter(signature(**feeds).values()))


def _options():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return options


def snr(source, target, samples):
    want, got = (np.float64([run(feeds) for feeds in samples]) for run in map(runner, (source, target)))
    return 10 * np.log10(np.square(want).sum() / max(np.square(got - want).sum(), 1e-300))


def kernels(path):
    """The ops that the runtime runs. Those of LiteRT have the dtypes of their first two inputs added."""
    if path.suffix == ".onnx":
        options = _options()
        options.optimized_model_filepath = str(path.with_name("optimised.onnx"))
        onnxruntime.InferenceSession(path, options)
        return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    dtypes = {tensor["index"]: np.dtype(tensor["dtype"]).name for tensor in interpreter.get_tensor_details()}
    ops = interpreter._get_ops_details()
    return Counter(" ".join([op["op_name"], *(dtypes.get(at, "?") for at in op["inputs"][:2])]) for op in ops)


def lowered(source, suffix, precision, **options):
    target = source.with_name(f"lowered{suffix}")
    graphferry.convert(source, target, precision=precision, verify=False, **options)
    return target
