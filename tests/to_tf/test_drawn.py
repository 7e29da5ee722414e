"""Single ops with drawn attributes, shapes and dtypes, against ONNX Runtime. GRAPHFERRY_DRAWS sets how many of each."""

import os
import zlib

import pytest

from harness.draw import Draw
from harness.drawn_onnx import CASES
from harness.to_tensorflow import assert_agrees

DRAWS = int(os.environ.get("GRAPHFERRY_DRAWS", 3))


@pytest.mark.parametrize("seed", range(DRAWS))
@pytest.mark.parametrize("op", CASES)
def test_agrees_with_onnxruntime(op, seed):
    draw = Draw(op, [zlib.crc32(op.encode()), seed])
    model, feeds = CASES[op](draw)
    assert_agrees(model, feeds, optimize=draw.flag(0.8))
