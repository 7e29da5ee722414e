"""The StableHLO ops that LiteRT has kernels for, through the mappers of StableHLO itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, DType
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import Ints, TensorType
from graphferry.ir.value import Value
from graphferry.mappings.from_lite.registry import Operands, from_lite
from graphferry.mappings.from_stablehlo.registry import HLO_MAPPERS

Function = Callable[..., list[Any]]
_ELEMENTWISE = ("ADD", "AND", "MAXIMUM", "MINIMUM", "MULTIPLY", "SHIFT_LEFT")
_COMBINERS = {"Add": "add", "Mul": "multiply", "Max": "maximum", "Min": "minimum", "And": "and", "Or": "or"}
_FUNCTIONS = {"ADD": "Add", "MUL": "Mul", "MAXIMUM": "Max", "MINIMUM": "Min", "ALL": "And", "ANY": "Or"}


class _Declared(NamedTuple):
    dtype: DType
    shape: Sequence[Any] = ()


@dataclass(frozen=True)
class _Combination:
    """A region of two scalars. LiteRT's kernels take one that is a single op, or that gives its second argument."""

    function: Function
    formula: str

    @classmethod
    def of(cls, b: Builder, function: Function, dtype: DType) -> "_Combination":
        graph = b.subgraph([TensorType(dtype, ())] * 2, function).graph
        if graph.results == graph.inputs[1:]:
            return cls(function, "x1")
        node = graph.results[0].produced_by(*_COMBINERS)
        if node is None or set(node.inputs) != set(graph.inputs):
            raise Unsupported("its subgraph must be one sum, product, extreme or logical op")
        return cls(function, f"{_COMBINERS[node.op]}(x0,x1)")

    def __call__(self, *arguments: Any) -> list[Any]:
        return self.function(*arguments)

    mapped = __call__

    def formulas(self) -> list[str]:
        return [self.formula]


def _as_stablehlo(b: Builder, op: str, *operands: Value, **attrs: Any) -> Any:
    mapper = HLO_MAPPERS.get(op)
    assert mapper is not None
    return mapper.rule.function(b, *operands, **mapper.rule.select(attrs, op=op))


def _scalar(b: Builder, x: Value) -> Value:
    return x if x.maybe_shape == () else b.reshape(x, [])


@from_lite(*(f"STABLEHLO_{op}" for op in _ELEMENTWISE), takes=Operands.LEVELS)
def elementwise(b: Builder, x: Value, y: Value, *, op: str) -> Value:
    return _as_stablehlo(b, op.removeprefix("STABLEHLO_").lower(), x, y)


@from_lite("STABLEHLO_PAD", takes=Operands.LEVELS)
def pad(b: Builder, x: Value, fill: Value, **options: Any) -> Value:
    amounts = {name: x for name, x in options.items() if "padding" in name}
    return _as_stablehlo(b, "pad", x, _scalar(b, fill), **amounts)


@from_lite("DILATE", takes=Operands.LEVELS)
def dilate(b: Builder, x: Value, dilations: Value, fill: Value) -> Value:
    none = b.vector([0] * x.rank)
    return _as_stablehlo(b, "dynamic_pad", x, _scalar(b, fill), none, none, b.cast(dilations, INT64) - 1)


@from_lite("STABLEHLO_GATHER", takes=Operands.LEVELS)
def gather(b: Builder, x: Value, indices: Value, **options: Any) -> Value:
    numbers = options | {"operand_batching_dims": (), "start_indices_batching_dims": ()}
    return _as_stablehlo(b, "gather", x, indices, dimension_numbers=numbers, slice_sizes=options["slice_sizes"])


@from_lite("STABLEHLO_SCATTER", takes=Operands.LEVELS, limits="a window that sticks out is skipped as a whole")
def scatter(b: Builder, x: Value, indices: Value, updates: Value, **options: Any) -> Any:
    numbers = options | {"input_batching_dims": (), "scatter_indices_batching_dims": ()}
    numbers["scattered_dims_to_operand_dims"] = options["scatter_dims_to_operand_dims"]
    body = _Combination.of(b, options["update_computation_subgraph"], x.dtype)
    attrs = {"scatter_dimension_numbers": numbers, "regions": [body], "results": [_Declared(x.dtype)]}
    return _as_stablehlo(b, "scatter", x, indices, updates, **attrs)


@from_lite("STABLEHLO_REDUCE_WINDOW", takes=Operands.LEVELS)
def reduce_window(b: Builder, x: Value, initial: Value, **options: Any) -> Any:
    steps = {name: x for name, x in options.items() if name.startswith(("window_", "base_"))}
    padding = Tensor.of(np.array(options["padding"], INT64).reshape(-1, 2)) if options.get("padding") else None
    body = _Combination.of(b, options["body_subgraph"], x.dtype)
    attrs = {"padding": padding, "regions": [body], "results": [_Declared(x.dtype)]}
    return _as_stablehlo(b, "reduce_window", x, _scalar(b, initial), **steps, **attrs)


@from_lite("REDUCE_WINDOW", takes=Operands.LEVELS, limits="the window must be a constant")
def reduce_plain_window(b: Builder, x: Value, initial: Value, *window: Value, reduce_function: str) -> Any:
    if reduce_function not in _FUNCTIONS:
        raise InvalidModel("it has no function to reduce with")
    sizes, strides, dilations = (each.require_constant("the window").tolist() for each in window)

    def combine(*pair: Value) -> list[Value]:
        return b.emit(_FUNCTIONS[reduce_function], pair)

    steps = {"window_dimensions": sizes, "window_strides": strides, "window_dilations": dilations}
    return reduce_window(b, x, initial, body_subgraph=combine, **steps)


@from_lite("STABLEHLO_RNG_BIT_GENERATOR", takes=Operands.LEVELS, limits="only Philox, which is the default")
def generate_bits(b: Builder, state: Value, *, algorithm: str, dtypes: Sequence[DType], shapes: Sequence[Ints]) -> Any:
    attrs = {"rng_algorithm": "THREE_FRY" if algorithm == "THREEFRY" else "PHILOX"}
    return _as_stablehlo(b, "rng_bit_generator", state, results=[*map(_Declared, dtypes, shapes)], **attrs)
