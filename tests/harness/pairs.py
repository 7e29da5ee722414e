"""Small ONNX files for the verifier to compare, and the command line as a function."""

import importlib.util
from pathlib import Path

import onnx
from click.testing import CliRunner

from graphferry.cli import main
from harness.rewrites import model_of

FIXTURES = Path(__file__).parents[2] / "fixtures"
# The optimiser folds the factors into the weights, which rounds otherwise: with no tolerance, a conversion differs.
FOLDABLE = "(float[n, 16] x) => (float[n, 16] y) { h = MatMul(x, w) \n y = Mul(h, factors) }"


def saved(path, text, **weights):
    onnx.save(model_of(text, **weights), path)
    return path


def hide_tensorflow(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *x: None if name == "tensorflow" else find(name, *x))


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
