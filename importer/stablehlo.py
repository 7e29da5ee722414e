"""Hand the operations of a StableHLO module to their mappers. Functions are inlined."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from graphferry.formats.stablehlo.records import Block, Declared, Operation, read_module
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import encode
from graphferry.ir.errors import Blocker, InvalidModel, Unsupported
from graphferry.ir.graph import Origin
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.broadcasts import Operand, compactly, spread
from graphferry.mappings.from_stablehlo.registry import HLO_MAPPERS, Takes, short_name

MOST_OPERATIONS = 2_000_000  # after inlining, which a few nested functions can make endless
_DEEPEST_CALLS = 100
_LONGEST_FORMULA = 20_000
_CALLEES = ("callee", "decomposition")
_CONFIGURATIONS = (
    "composite_attributes",
    "backend_config",
    "mhlo.attributes",
    "mhlo.backend_config",
    "tf.backend_config",
)
# What JAX calls on other platforms than the one whose code is taken.
_NUMERIC_CALL = re.compile(
    r"@((lapack|(cu|hip)(solver|sparse)?)_\w+|Eigh|Qr|LuDecomposition|ProductOfElementaryHouseholderReflectors)"
)
_TfFunction = Callable[..., list[Any]]


def key_of(operation: Operation) -> str:
    """What it is registered under: a custom call goes by its target, and so does a composite that has a mapper."""
    if operation.name == "stablehlo.custom_call":
        return f"@{operation.attrs['call_target_name']}"
    if operation.name == "stablehlo.composite" and str(name := operation.attrs["name"]).startswith("chlo."):
        return name if HLO_MAPPERS.get(name) else "composite"
    return short_name(operation.name)


def operations_in(module: str) -> Iterator[Operation]:
    """`module` is the attribute of an XlaCallModule node."""
    return (operation for function in read_module(encode(module)).functions.values() for operation in function.walk())


def is_self_contained(module: str) -> bool:
    """Whether all that it calls is known to keep from files, the network and Python."""
    return all(HLO_MAPPERS.get(key) or _NUMERIC_CALL.fullmatch(key) for key in map(key_of, operations_in(module)))


class ModuleTranslator:
    """What the mapper of XlaCallModule gets for its `module`. Calling it adds `main` to the builder's graph."""

    def __init__(self, b: Builder, module: str, node: str) -> None:
        self.b, self.node = b, node
        self.functions, self.devices = read_module(encode(module))
        self.tf_functions: Sequence[_TfFunction] = ()
        self._count = self._depth = 0

    def __call__(self, arguments: Sequence[Value], platform: int | None, tf: Sequence[_TfFunction]) -> list[Value]:
        """Tokens, which only order effects, are left out at both ends."""
        b, main, self.tf_functions = self.b, self.functions["main"], tf
        tensors = [each for each in main.parameters if not each.is_token]
        if platform is not None and tensors:
            arguments = [b.constant(platform, tensors[0].dtype), *arguments]
        if len(arguments) != len(tensors):
            raise InvalidModel(f"its StableHLO module takes {len(tensors)} arguments, not {len(arguments)}")
        given = {each.number: _conformed(b, x, each) for each, x in zip(tensors, arguments, strict=True)}
        results = self.function("main")(*(given.get(each.number) or b.constant(True) for each in main.parameters))
        declared = [*main.parameters, *(each for operation in main.operations for each in operation.results)]
        tokens = {each.number for each in declared if each.is_token}
        return [spread(b, x) for number, x in zip(main.results, results, strict=True) if number not in tokens]

    def function(self, name: str) -> InlinedRegion:
        if name not in self.functions:
            raise InvalidModel(f"its StableHLO module has no function {name!r}")
        return InlinedRegion(self, name, self.functions[name], {})

    def run(self, region: InlinedRegion, arguments: Sequence[Operand]) -> list[Operand]:
        block = region.block
        self._count += len(block.operations)
        if self._count > MOST_OPERATIONS or self._depth > _DEEPEST_CALLS:
            raise Unsupported(f"its StableHLO functions recurse, or expand to more than {MOST_OPERATIONS:,} operations")
        values = region.outer  # numbers are unique in a function, so its regions share one table
        values.update(zip((each.number for each in block.parameters), arguments, strict=True))
        self._depth += 1
        try:
            for operation in block.operations:
                label = f"{self.node}/{region.name}" + "".join(f"/%{x.number}" for x in operation.results[:1])
                with self.b.at(Origin(label, operation.name)):
                    results = self._map(operation, region)
                    values.update(zip((each.number for each in operation.results), results, strict=True))
        finally:
            self._depth -= 1
        return [values[number] for number in block.results]

    def _map(self, operation: Operation, scope: InlinedRegion) -> list[Operand]:
        b, key, operands = self.b, key_of(operation), [scope.outer[number] for number in operation.operands]
        if shapes := operation.attrs.get("indices_of_shape_operands"):  # those of a custom call's results
            operands = [x for at, x in enumerate(operands) if at not in shapes.numpy()]
        mapper = HLO_MAPPERS.get(key)
        if mapper is None:
            raise _unmapped(self.node, key)
        keywords = mapper.rule.select(self._attributes(operation, scope), op=key)
        is_scalar = all(each.shape == [] for each in operation.results)
        if is_scalar and scope.is_mapped and mapper.takes is not Takes.ELEMENTS:
            if key in ("reshape", "broadcast_in_dim", "transpose"):
                return operands
            if operands and key not in ("func.call", "composite", "bitcast_convert"):
                raise Unsupported(f"{key} is not supported in the body of a reduction, a sort, a scatter or a map")

        def apply(*inputs: Operand) -> Any:
            return mapper.rule.function(b, *inputs, **keywords)

        if mapper.takes is Takes.ELEMENTS:
            found = compactly(b, apply, operands, len(operation.results[0].shape or ()))
        else:
            found = apply(*(operands if mapper.takes is Takes.BROADCASTS else (spread(b, x) for x in operands)))
        results = found if isinstance(found, list) else [found]
        for result, declared in zip(results, operation.results, strict=True):
            if isinstance(result, Value) and result.graph is b.graph:
                result.refine(declared.shape)
        return results

    def _attributes(self, operation: Operation, scope: InlinedRegion) -> dict[str, Any]:
        attrs = operation.attrs
        for nested in _CONFIGURATIONS:
            attrs = attrs[nested] | attrs if isinstance(attrs.get(nested), dict) else attrs
        callees = [
            *(operation.attrs[x] for x in _CALLEES if x in operation.attrs),
            *attrs.get("called_computations", ()),
        ]
        regions = [InlinedRegion(self, scope.name, block, scope.outer) for block in operation.regions]
        regions += map(self.function, callees)
        for region in regions:
            region.is_mapped = scope.is_mapped
        result = operation.results[0] if operation.results else None
        extras = {"regions": regions, "result": result, "results": operation.results, "tf_functions": self.tf_functions}
        return attrs | extras | {"devices": self.devices}


@dataclass
class InlinedRegion:
    """A `registry.HloRegion`."""

    translator: ModuleTranslator
    name: str  # of the function that it is, or lies in
    block: Block
    outer: dict[int, Operand]
    is_mapped: bool = False  # whether tensors stand for its scalars

    def __call__(self, *arguments: Operand) -> list[Operand]:
        return self.translator.run(self, arguments)

    def mapped(self, *arguments: Value) -> list[Value]:
        results = InlinedRegion(self.translator, self.name, self.block, self.outer, True)(*arguments)
        return [spread(self.translator.b, x) for x in results]

    def formulas(self) -> list[str]:
        texts = {each.number: f"x{index}" for index, each in enumerate(self.block.parameters)}

        def text(number: int) -> str:
            outer = None if number in texts else self.outer.get(number)
            is_scalar = isinstance(outer, Value) and outer.tensor is not None and outer.shape == ()
            return str(outer.constant()) if is_scalar and isinstance(outer, Value) else texts.get(number, "?")

        for op in self.block.operations:
            name = op.attrs.get("comparison_direction") or short_name(op.name)
            name += "!" * (op.attrs.get("compare_type") == "TOTALORDER")
            spelt = f"{name}({','.join(map(text, op.operands))})"
            if name == "constant" and op.results[0].shape == []:
                spelt = str(op.attrs["value"].numpy())
            texts.update((each.number, spelt if len(spelt) < _LONGEST_FORMULA else "?") for each in op.results)
        return list(map(text, self.block.results))


def _conformed(b: Builder, x: Value, declared: Declared) -> Value:
    if x.maybe_shape is None and declared.shape is not None:
        x = b.reshape(x, b.reshape(b.Shape(x), [len(declared.shape)]))
    pairs = zip(x.shape, declared.shape or (), strict=False)
    differs = any(isinstance(size, int) and wanted not in (None, size) for size, wanted in pairs)
    if x.dtype != declared.dtype or x.rank != len(declared.shape or ()) or differs:
        shape = ", ".join("?" if size is None else str(size) for size in declared.shape or ())
        raise InvalidModel(f"its StableHLO module takes {declared.dtype}[{shape}], but gets {x.type}")
    x.refine(declared.shape)
    return x


def _unmapped(node: str, key: str) -> Unsupported:
    what = f"the custom call {key[1:]!r}" if key.startswith("@") else f"StableHLO's {key}"
    remedy = "Export the function for one CPU, with plain JAX ops in place of kernels, callbacks and collectives."
    refusal = Unsupported(f"{what} is not supported", remedy=remedy)
    return refusal.listing([Blocker("XlaCallModule", [node], refusal.cause)])
