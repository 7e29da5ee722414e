"""Writes ONNX models as TensorFlow Lite, runs them in LiteRT, and holds that against ONNX Runtime."""

import collections

import onnx

from graphferry.executor.lite_session import LiteSession
from graphferry.formats.lite.reading import read_lite_model
from harness.rewrites import in_onnxruntime
from harness.to_tensorflow import assert_close, export


def in_lite(model, feeds, folder, **options):
    """The outputs in order."""
    path = export(model, folder / "model.tflite", **options)
    return LiteSession(path).run(feeds, [info.name for info in model.graph.output])


def assert_lite_agrees(model, feeds, folder, **options):
    for got, want in zip(in_lite(model, feeds, folder, **options), in_onnxruntime(model, feeds).values(), strict=True):
        assert_close(got, want, onnx.printer.to_text(model.graph)[:1500])


def ops_of(folder):
    """How often the file uses each op, with the type of its result."""
    subgraphs = read_lite_model(folder / "model.tflite").subgraphs
    return collections.Counter(
        f"{x.op} {part.tensors[x.outputs[0]].type.lower()}" for part in subgraphs for x in part.operators if x.outputs
    )


def plan_of(folder):
    """How many parts XNNPACK takes, and the ops on the way to the outputs that it leaves."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(folder / "model.tflite"))
    interpreter.allocate_tensors()
    producers = {tensor: op for op in interpreter._get_ops_details() for tensor in op["outputs"]}
    seen, wanted = {}, [port["index"] for port in interpreter.get_output_details()]
    while wanted:
        if (op := producers.get(wanted.pop())) and op["index"] not in seen:
            seen[op["index"]] = op["op_name"]
            wanted += list(op["inputs"])
    return list(seen.values()).count("DELEGATE"), sorted(name for name in seen.values() if name != "DELEGATE")
