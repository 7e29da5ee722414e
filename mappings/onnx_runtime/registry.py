"""The rules for ops that no ONNX schema describes. A rule's own signature stands in for the schema."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from graphferry.ir.builder import Builder
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.registry import Rule, Table
from graphferry.ir.value import Value

F = TypeVar("F", bound=Callable[..., Any])
MICROSOFT, BLOCKED = "com.microsoft", "com.microsoft.nchwc"
_ATTRIBUTE_TYPES: dict[object, type] = {int: int, float: float, str: str, int | None: int, float | None: float}


class RuntimeOp(NamedTuple):
    rule: Rule
    only: Mapping[str, object]

    def emit(
        self, b: Builder, op: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], outputs: int
    ) -> list[Value]:
        """ONNX Runtime adds inputs and attributes without a new version, so none may be passed over."""
        parameters = list(inspect.signature(self.rule.function).parameters.values())[1:]
        named = {x.name: x for x in parameters if x.kind == x.KEYWORD_ONLY}
        _check_inputs(op, [x for x in parameters if x.kind < x.KEYWORD_ONLY], inputs)
        for name, attr in attrs.items():
            if name in named:
                if not isinstance(attr, _ATTRIBUTE_TYPES.get(named[name].annotation, tuple)):
                    raise InvalidModel(f"the attribute {name!r} has the wrong type")
            elif self.rule.keywords is not None and self.only.get(name) not in (attr, ...):
                raise Unsupported(f"{op} with {name}={attr!r} is not supported")
        keywords = self.rule.select(attrs, **{k: x for k, x in (("op", op), ("outputs", outputs)) if k in named})
        if missing := [name for name, x in named.items() if x.default is x.empty and name not in keywords]:
            raise InvalidModel(f"{op} lacks its attribute {missing[0]!r}")
        results = self.rule.function(b, *inputs, **keywords)
        results = [results] if isinstance(results, Value) else list(results)
        if len(results) < outputs:
            raise Unsupported(f"{op} with {outputs} outputs is not supported")
        return results


RUNTIME_OPS: Table[RuntimeOp] = Table("graphferry.mappings.onnx_runtime")


def runtime_op(*ops: str, domain: str = MICROSOFT, **only: object) -> Callable[[F], F]:
    """`(b, *inputs, **attrs) -> Value | Sequence[Value]`. The keywords `op` and `outputs` are as for an upgrade.

    `only` gives, for attributes that the rule does not name, the one value that it handles, or `...` for any.
    """

    def decorate(function: F) -> F:
        RUNTIME_OPS.entries.update({f"{domain}:{op}": RuntimeOp(Rule(function), only) for op in ops})
        return function

    return decorate


def runtime_op_for(domain: str, op: str) -> RuntimeOp | None:
    return RUNTIME_OPS.loaded().get(f"{domain}:{op}")


def _check_inputs(op: str, parameters: Sequence[inspect.Parameter], inputs: Sequence[Value | None]) -> None:
    for index, parameter in enumerate(parameters):
        if parameter.kind == parameter.VAR_POSITIONAL:
            return
        is_absent = index >= len(inputs) or (inputs[index] is None and parameter.annotation is Value)
        if is_absent and parameter.default is parameter.empty:
            raise InvalidModel(f"{op} lacks its input {index}, {parameter.name}")
    if len(inputs) > len(parameters):
        raise Unsupported(f"{op} with more than {len(parameters)} inputs is not supported")
