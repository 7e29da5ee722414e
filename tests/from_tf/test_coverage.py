"""Every mapper is held against TensorFlow, and `graphferry ops` claims no more than the cases show."""

import importlib
from pathlib import Path

import pytest

from graphferry.mappings.from_tf.registry import MAPPERS
from graphferry.op_support import NO, TO_ONNX
from harness.differential import COVERED, REFUSING, UNWRITABLE


@pytest.fixture(autouse=True)
def all_cases():
    for path in Path(__file__).parent.glob("test_*.py"):
        importlib.import_module(f"from_tf.{path.stem}")


def test_every_mapper_has_a_case():
    assert sorted(MAPPERS.loaded().keys() - COVERED) == []


def test_an_op_is_said_to_convert_unless_its_case_may_be_unwritable():
    assert sorted(UNWRITABLE - TO_ONNX.keys()) == []
    assert sorted(op for op, claim in TO_ONNX.items() if claim == NO and op not in UNWRITABLE) == []


def test_an_op_whose_case_excuses_a_refusal_states_its_limits():
    mappers = MAPPERS.loaded()
    assert sorted(op for op in REFUSING | UNWRITABLE if op in mappers and not mappers[op].limits) == []
