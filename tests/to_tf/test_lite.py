"""TensorFlow Lite files hold builtin ops only."""

import os

import numpy as np
import pytest

import graphferry
from graphferry.executor.lite_session import LiteSession
from harness.rewrites import feeds_for, in_onnxruntime, model_of
from harness.to_tensorflow import assert_close, export


def test_runs_on_builtin_ops_with_its_names(tmp_path):
    model = model_of(
        """(float[1, 2, 8, 8] "input.1", float[1, 6, 1] signal) => ("mask/0", spectrum, states, curves) {
            a = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> ("input.1", w, bias)
            b = HardSwish (a)
            c = Resize (b, , scales)
            "mask/0" = ConvTranspose <strides = [2, 2]> (c, upward)
            spectrum = DFT (signal)
            states = LSTM <hidden_size = 2> (signal, gates, recurrence)
            d = Softsign (a)  e = Erf (a)  f = Asin (d)  g = Acos (d)  h = Atan (a)  i = Tan (d)  j = Sinh (d)
            k = Cosh (d)  l = Gelu (d)
            curves = Concat <axis = 0> (e, f, g, h, i, j, k, l)
        }""",
        w=(4, 2, 3, 3),
        bias=(4,),
        gates=(1, 8, 1),
        recurrence=(1, 8, 2),
        upward=(4, 1, 2, 2),
        scales=np.float32([1, 1, 2, 2]),
    )
    path, feeds = export(model, tmp_path / "model.tflite"), feeds_for(model, 1)
    assert [entry.name for entry in tmp_path.iterdir()] == ["model.tflite"]
    assert b"Flex" not in path.read_bytes()
    for name, want in in_onnxruntime(model, feeds).items():
        assert_close(LiteSession(path).run(feeds, [name])[0], want)


@pytest.mark.skipif("GRAPHFERRY_DRAWS" not in os.environ, reason="starting the converter takes many seconds")
def test_names_the_ops_that_it_lacks(tmp_path):
    with pytest.raises(graphferry.Error, match="no builtin op for MatrixDeterminant"):
        export(model_of("(float[2, 2] x) => (float y) { y = Det (x) }"), tmp_path / "model.tflite")
    assert not list(tmp_path.iterdir())
