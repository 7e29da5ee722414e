"""Every mapper is held against TensorFlow."""

import importlib
from pathlib import Path

from graphferry.mappings.from_tf.registry import MAPPERS
from harness.differential import COVERED


def test_every_mapper_has_a_case():
    for path in Path(__file__).parent.glob("test_*.py"):
        importlib.import_module(f"from_tf.{path.stem}")
    assert sorted(MAPPERS.loaded().keys() - COVERED) == []
