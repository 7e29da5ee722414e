"""What must be known of a model's inputs and outputs to run and judge a conversion of it."""

from typing import NamedTuple

from graphferry.ir import dtypes
from graphferry.ir.dtypes import DType
from graphferry.ir.graph import Graph
from graphferry.ir.passes.zip_maps import labels_of, zip_map_behind
from graphferry.ir.types import TensorType, spelt, symbols_in
from graphferry.ir.value import Value
from graphferry.verification.judging.comparison import precisions


class Port(NamedTuple):
    """An input or an output. The fields with defaults are for outputs."""

    name: str
    type: str  # for people to read
    is_complex: bool
    precision: DType | None = None  # the narrowest float that it is computed through
    is_shape_fixed: bool = True  # by the shapes of the inputs
    is_constant: bool = False
    labels: tuple[str | int, ...] = ()  # of a ZipMap's classes, for a target that gives the scores as a tensor


class Interface(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]


def interface_of(graph: Graph) -> Interface:
    narrowest = precisions(graph)
    given = set().union(*(symbols_in(value.type) for value in graph.inputs))
    outputs = [
        _port(output)._replace(
            precision=narrowest.get(result),
            is_shape_fixed=result.maybe_shape is not None and symbols_in(result.type) <= given,
            is_constant=result.tensor is not None,
            labels=labels_of(zip_map) if (zip_map := zip_map_behind(result)) else (),
        )
        for output, result in zip(graph.outputs, graph.results, strict=True)
    ]
    return Interface(list(map(_port, graph.inputs)), outputs)


def _port(value: Value) -> Port:
    is_complex = isinstance(value.type, TensorType) and dtypes.is_complex(value.dtype)
    return Port(str(value.name), spelt(value.type), is_complex)
