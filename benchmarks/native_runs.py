"""Runs a file once in its own runtime, as a user's program would, with nothing of graphferry's."""

from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]


def in_onnxruntime(path: Path, feeds: Arrays) -> Arrays:
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, feeds), strict=True))


def in_tensorflow(path: Path, feeds: Arrays) -> Arrays:
    import tensorflow as tf

    model = tf.saved_model.load(path)
    results = model.signatures["serving_default"](**{name: tf.constant(x) for name, x in feeds.items()})
    return {name: np.asarray(x.numpy(), object if x.dtype == tf.string else None) for name, x in results.items()}


def in_litert(path: Path, feeds: Arrays) -> Arrays:
    from ai_edge_litert.interpreter import Interpreter

    encoded = {name: np.char.encode(x.astype(str)) if x.dtype.kind in "OU" else x for name, x in feeds.items()}
    return Interpreter(str(path)).get_signature_runner("serving_default")(**encoded)


RUNNERS = {".onnx": in_onnxruntime, "": in_tensorflow, ".tflite": in_litert}
