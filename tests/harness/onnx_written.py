"""Writes a graph as ONNX, checks the file, and runs it in ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from graphferry.exporter.onnx import write_onnx
from graphferry.formats.options import Writing
from graphferry.importer.onnx import import_onnx
from graphferry.ir import dtypes
from harness.onnx_nodes import RANDOM, assert_same


def written(graph, **options):
    """The model, which has passed the checker, and what the writer said of it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        account = write_onnx(graph, path, Writing(**options))
        model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    return model, account


def run_written(model, inputs):
    """Inputs and outputs in order. Dtypes that NumPy lacks cross into ONNX Runtime as float32."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    feeds = {}
    for info, feed in zip(model.graph.input, inputs, strict=True):
        is_widened = _widen(model.graph, info, is_input=True) is not None
        feeds[info.name] = feed.astype(np.float32) if is_widened else feed
    narrow = [_widen(model.graph, info, is_input=False) for info in model.graph.output]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    results = session.run(None, feeds)
    return [result if dtype is None else result.astype(dtype) for result, dtype in zip(results, narrow, strict=True)]


def _widen(graph, info, is_input):
    code = info.type.tensor_type.elem_type
    if not code or dtypes.from_onnx(code).isbuiltin == 1:
        return None
    inner, info.name = info.name, f"{info.name} as float32"
    info.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    if is_input:
        unsaturated = {"saturate": 0} if "float8" in dtypes.from_onnx(code).name else {}
        graph.node.insert(0, onnx.helper.make_node("Cast", [info.name], [inner], to=code, **unsaturated))
    else:
        graph.node.append(onnx.helper.make_node("Cast", [inner], [info.name], to=onnx.TensorProto.FLOAT))
    return dtypes.from_onnx(code)


def check_written(case, opset):
    """One of ONNX's node tests, through import, the writer and ONNX Runtime."""
    model, account = written(import_onnx(case.model), opset=opset)
    assert opset in (None, account.opset)
    if not account.is_beyond_runtime:
        for got, want in zip(run_written(model, case.inputs), case.outputs, strict=True):
            assert_same(got, want, case.rtol, max(case.atol, _rounding(want)), values=not RANDOM.search(case.name))


def _rounding(want):
    """The tests' own tolerance is for NumPy, which computes in float64: allow the last bits of the largest element."""
    if not isinstance(want, np.ndarray) or want.dtype.name not in ("float16", "float32", "float64"):
        return 0
    return float(np.abs(want[np.isfinite(want)]).max(initial=0) * np.finfo(want.dtype).eps) * (
        4 if want.itemsize > 2 else 1
    )
