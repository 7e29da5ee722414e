"""The decorator that registers how a TensorFlow Lite op becomes IR."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import is_float
from graphferry.ir.errors import InvalidModel
from graphferry.ir.registry import Rule, Table
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import MAPPERS

F = TypeVar("F", bound=Callable[..., Any])

_FUSED = "fused_activation_function"
_BOUNDS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


class Operands(Enum):
    """What a mapper gets for a quantised tensor, and so gives."""

    REALS = auto()  # the real numbers that it stands for
    LEVELS = auto()  # the integers as they are stored
    COPIES = auto()  # the kernel copies levels, so real numbers only if all of its tensors are quantised alike
    WEIGHTS = auto()  # real numbers; on floats too, the kernel takes quantised weights
    STATE = auto()  # as WEIGHTS, with a VariableTensor for each state; its activation is the mapper's to apply

    @property
    def has_weights(self) -> bool:
        return self in (Operands.WEIGHTS, Operands.STATE)


@dataclass(frozen=True)
class LiteMapper:
    rule: Rule
    takes: Operands
    layer: tuple[int, int, int] | None
    limits: str

    def __call__(self, b: Builder, inputs: Sequence[Any], options: Mapping[str, Any], **extras: Any) -> list[Any]:
        results = self.rule.function(b, *inputs, **self.rule.select(options, **extras))
        if _FUSED in options and self.takes is not Operands.STATE:
            return [clamped(b, results, options[_FUSED])]
        return [] if results is None else list(results) if isinstance(results, list | tuple) else [results]


LITE_MAPPERS: Table[LiteMapper] = Table("graphferry.mappings.from_lite")


def from_lite(
    *ops: str, takes: Operands = Operands.REALS, layer: tuple[int, int, int] | None = None, limits: str = ""
) -> Callable[[F], F]:
    """Register `(b: Builder, *inputs, **options) -> Value | Sequence[Value]` for builtin or custom ops.

    An omitted input is None. The mapper gets the options that it names, with a function as NAME_subgraph for each
    NAME_subgraph_index; also `op`, and the outputs' `dtypes` and `shapes`. A fused activation is applied to its
    result. `layer` gives the positions of the input, the weights and the bias of a layer.
    """

    def decorate(function: F) -> F:
        mapper = LiteMapper(Rule(function), Operands.WEIGHTS if layer else takes, layer, limits)
        LITE_MAPPERS.entries.update(dict.fromkeys(ops, mapper))
        return function

    return decorate


def as_tf(b: Builder, op: str, *inputs: Any, **attrs: Any) -> Any:
    """What the TensorFlow op of this name gives: its one output, or a list of them."""
    mapper = MAPPERS.get(op)
    assert mapper is not None
    results = mapper(b, op, list(inputs), attrs, ())
    return results[0] if len(results) == 1 else results


def clamped(b: Builder, x: Value, activation: str) -> Value:
    """Outside the recurrent ops, LiteRT's kernels apply only the activations that are bounds."""
    if activation in ("NONE", "TANH", "SIGN_BIT"):
        return x
    if activation not in _BOUNDS:
        raise InvalidModel(f"there is no activation number {activation}")
    return b.Relu(x) if activation == "RELU" and is_float(x.dtype) else b.Clip(x, *_BOUNDS[activation])
