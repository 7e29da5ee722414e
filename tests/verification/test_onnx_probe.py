"""Looking inside a model that ONNX Runtime has loaded."""

import numpy as np
import onnx
import pytest

from graphferry.formats.runtime import Rejected
from graphferry.verification.running.onnx_probe import onnx_loader
from graphferry.verification.running.process import RuntimeProcess
from harness.onnx_models import in_runtime
from harness.pairs import saved

X = np.float32([[1, -2], [3, 4]])


@pytest.fixture(scope="module")
def process():
    with RuntimeProcess("onnxruntime") as process:
        yield process


def test_inner_tensors_are_shown_and_fed(process, tmp_path):
    text = "(float[n, 2] x) => (float[n, 2] y) { h = Relu(x)  g = Mul(h, k)  y = Neg(g) }"
    path = saved(tmp_path / "a.onnx", text, k=np.float32([2, 3]))
    onnx.save(onnx.load(path), path, save_as_external_data=True, size_threshold=0)
    process.open(onnx_loader(path, "cpu"))
    process.wait()
    shown = process.probe.tensors({"x": X}, ["h", "missing", "y"])
    assert {name: x.tolist() for name, x in shown.items()} == {"h": [[1, 0], [3, 4]], "y": [[-2, 0], [-6, -12]]}
    assert process.probe.tensors({"x": X}, ["g"], fed={"h": np.float32([-1, 1])})["g"].tolist() == [-2, 3]
    assert process.probe.run_part({"g": np.float32([5])}, ["y"]) == [-5]
    with pytest.raises(Rejected, match="depends on 'x'"):
        process.probe.run_part({"g": X}, ["h"])


def test_integer_products_are_exact_and_saturation_is_noted(process, tmp_path):
    text = "(uint8[1, 64] x) => (int32[1, 16] y) { y = MatMulInteger(x, w) }"
    path, feeds = saved(tmp_path / "a.onnx", text, w=np.full((64, 16), 127, "i1")), {"x": np.full((1, 64), 255, "u1")}
    process.open(onnx_loader(path, "cpu"))
    process.wait()
    exact = 64 * 127 * 255
    assert (process.run(feeds, ["y"])[0] == exact).all()
    assert len(process.probe.caveats(feeds)) == (in_runtime(str(path), feeds)[0] != exact).any()
