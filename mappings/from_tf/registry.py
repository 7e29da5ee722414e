"""The decorator that registers how a TensorFlow op becomes IR."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from graphferry.ir.builder import Builder
from graphferry.ir.errors import Unsupported
from graphferry.ir.registry import Rule, Table

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Mapper:
    rule: Rule
    ignores: Collection[str]
    limits: str
    is_strict: bool = False

    def __call__(
        self, b: Builder, op: str, inputs: list[Any], attrs: Mapping[str, Any], changed: Collection[str]
    ) -> list[Any]:
        """The op's outputs, flat. `changed` names the attributes, other than types, that are off their defaults."""
        if self.rule.keywords is not None:
            for name in changed:
                if name not in self.rule.keywords and name not in self.ignores:
                    remedy = (
                        f"Its plug-in's mapper must take {name!r}, or list it in ignores=." if self.is_strict else None
                    )
                    raise Unsupported(f"{op} with {name}={attrs[name]!r} is not supported", remedy=remedy)
        results = self.rule.function(b, *inputs, **self.rule.select(attrs, op=op))
        return [] if results is None else list(results) if isinstance(results, list | tuple) else [results]


MAPPERS: Table[Mapper] = Table("graphferry.mappings.from_tf")


def from_tf(*ops: str, ignores: Collection[str] = (), limits: str = "", is_strict: bool = False) -> Callable[[F], F]:
    """Register `(b: Builder, *inputs, **attrs) -> Value | Sequence[Value]` for TensorFlow ops.

    Inputs come as the op declares them, so a list input is one Python list. The mapper gets the attributes that
    it names as keywords, and the op's name as `op`. Any other attribute that is off its default is refused,
    unless `ignores` declares that it cannot change a result. `limits` tells users what is refused.
    `is_strict` also refuses the attributes that have no default, of an op with or without an OpDef.
    """

    def decorate(function: F) -> F:
        MAPPERS.entries.update(dict.fromkeys(ops, Mapper(Rule(function), ignores, limits, is_strict)))
        return function

    return decorate
