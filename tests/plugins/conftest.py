import copy

import pytest

from graphferry.executor.backends import BACKENDS, KERNELS
from graphferry.ir.registry import OPS
from graphferry.mappings.from_tf.registry import MAPPERS
from graphferry.mappings.to_tf.registry import EMITTERS


@pytest.fixture(autouse=True)
def forget_plugins():
    EMITTERS.loaded()  # which defines an op, and only once
    tables = [OPS.loaded(), MAPPERS.loaded(), BACKENDS, KERNELS]
    before = [{name: copy.copy(entry) for name, entry in table.items()} for table in tables]
    yield
    for table, entries in zip(tables, before, strict=True):
        table.clear()
        table.update(entries)
