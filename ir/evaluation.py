"""Calls kernels: for the executor, and ahead of time for values that depend on no input."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphferry.ir.dtypes import FLOAT32, INT32, INT64, STRING, Array, DType, is_complex, is_float
from graphferry.ir.errors import Error, InvalidModel
from graphferry.ir.registry import Op
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import TensorType, Type
from graphferry.ir.value import Value

# What NumPy and plain Python raise when an op is given nonsense.
FAULTS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
SMALL = 1024  # elements
LARGEST_FOLDED_BYTES = 1 << 31
_SIZES = (INT32, INT64)  # these fold even where they stem from a weight, as types are spelt in them
_DEAREST_DEFERRED = 64  # ops; bounds both the recursion and the repeated work of a deferred tensor


def bind(op: Op, attrs: Mapping[str, Any], types: Sequence[Type]) -> Callable[..., list[Any]]:
    """The op's kernel as a function from inputs to outputs of the given types."""
    assert op.kernel is not None
    function, widens = op.kernel.function, op.widens
    keywords = op.kernel.select(attrs, outputs=len(types))
    if "types" in (op.kernel.keywords or ()):
        keywords["types"] = types
    dtypes = [type.dtype if isinstance(type, TensorType) else None for type in types]

    def call(*inputs: Any) -> list[Any]:
        results = function(*(map(_widen, inputs) if widens else inputs), **keywords)
        return list(map(_conform, results if isinstance(results, tuple) else (results,), dtypes))

    return call


def _widen(x: Any) -> Any:
    return x.astype(FLOAT32) if isinstance(x, np.ndarray) and x.itemsize < 4 and is_float(x.dtype) else x


def _conform(result: Any, dtype: DType | None) -> Any:
    if dtype is None:
        return result
    return np.asarray(result, STRING) if dtype == STRING else np.asarray(result).astype(dtype, copy=False)


def fold(
    op: Op, inputs: Sequence[Value | None], attrs: Mapping[str, Any], types: Sequence[Type]
) -> tuple[list[Tensor], bool] | None:
    """The outputs of an op on constants, and whether they should replace the node.

    Small results replace it at once, unless they stem from a weight: a weight stays visible so that it can be
    differentiated and replaced. Large ones are computed only when read.
    """
    present = [value for value in inputs if value is not None]
    tensors = [value.tensor for value in present if value.tensor is not None]
    tensor_types = [type for type in types if isinstance(type, TensorType)]
    if len(tensors) < len(present) or len(tensor_types) < len(types) or op.kernel is None or not op.folds:
        return None
    kernel = bind(op, attrs, types)
    sources = [value and value.tensor for value in inputs]

    def compute() -> list[Array]:
        try:
            with np.errstate(all="ignore"):
                return kernel(*(source and source.numpy() for source in sources))
        except Error:
            raise
        except (*FAULTS, MemoryError) as fault:
            raise InvalidModel(f"{op.name} fails on its constant inputs: {fault}") from fault

    shapes = [shape for type in tensor_types if (shape := type.static_shape) is not None]
    reads_little = all(tensor.size <= SMALL for tensor in tensors)
    is_static = len(shapes) == len(types)
    is_small = reads_little and all(math.prod(shape) <= SMALL for shape in shapes)
    replaces = is_small and not (any(map(_is_weight, present)) and any(t.dtype not in _SIZES for t in tensor_types))
    cost = 1 + sum(tensor.cost for tensor in tensors)
    if is_small:
        return [Tensor.of(array) for array in compute()], replaces
    if not is_static or cost > _DEAREST_DEFERRED:
        return None

    def defer(index: int) -> Tensor:
        return Tensor(tensor_types[index].dtype, shapes[index], lambda: compute()[index], cost=cost)

    deferred = [defer(index) for index in range(len(types))]
    return (deferred, False) if all(tensor.nbytes <= LARGEST_FOLDED_BYTES for tensor in deferred) else None


def _is_inexact(dtype: DType) -> bool:
    return is_float(dtype) or is_complex(dtype)


def _is_weight(value: Value) -> bool:
    return value.name is not None and _is_inexact(value.dtype) if value.is_literal else value.dtype not in _SIZES
