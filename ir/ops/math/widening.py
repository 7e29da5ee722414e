"""Lets a decomposition compute in float32 what it is given in a narrower float."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64
from graphferry.ir.value import Value


def widened(b: Builder, x: Value) -> Value:
    """`x` as float32, unless it is float64."""
    return x if x.dtype == FLOAT64 else b.cast(x, FLOAT32)
