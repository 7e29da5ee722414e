"""Loops, sequences, optionals and narrow types inside a model, against ONNX Runtime."""

import pytest

from harness.containers import MODELS, container_model
from harness.rewrites import feeds_for
from harness.to_tensorflow import assert_agrees


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_onnxruntime(name):
    model = container_model(name)
    assert_agrees(model, feeds_for(model, 4))
