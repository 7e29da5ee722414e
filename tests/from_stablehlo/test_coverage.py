"""Every StableHLO mapper is held against JAX or TensorFlow."""

import importlib
from pathlib import Path

from graphferry.mappings.from_stablehlo.registry import HLO_MAPPERS
from harness.stablehlo import COVERED


def test_every_mapper_has_a_case():
    for path in Path(__file__).parent.glob("test_*.py"):
        importlib.import_module(f"from_stablehlo.{path.stem}")
    assert sorted(HLO_MAPPERS.loaded().keys() - COVERED) == []
