"""A script: reads a portable artifact from stdin with jaxlib, and writes its functions to stdout as plain data.

It has a process of its own because MLIR aborts on some damaged modules. It imports nothing of graphferry.
"""

import marshal
import sys
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _chlo, _jax_mlir_ext, _sdy, _stablehlo

_STRUCTS = [getattr(_stablehlo, f"{kind}DimensionNumbers") for kind in ("Conv", "Dot", "Gather", "Scatter")]
_ENUMS = [
    getattr(_stablehlo, f"{kind}Attr")
    for kind in ("ComparisonDirection", "ComparisonType", "FftType", "RngAlgorithm", "RngDistribution", "Transpose")
]
_SCALARS = (ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr, ir.FlatSymbolRefAttr)
_LISTS = (ir.ArrayAttr, ir.DenseI64ArrayAttr, ir.DenseI32ArrayAttr, ir.DenseBoolArrayAttr)


def _type(type: Any) -> tuple[str, list[int | None] | None]:
    if not isinstance(type, ir.RankedTensorType):
        return str(type), None
    return str(type.element_type), [None if size < 0 else size for size in type.shape]


def _elements(attr: Any) -> bytes | list[Any]:
    if attr.is_splat:
        return [attr.get_splat_value().value]
    if str(attr.type.element_type) == "i1":
        return list(attr)
    try:
        return memoryview(attr).tobytes()
    except (BufferError, TypeError, ValueError):  # the bindings give no buffer of a type that C lacks
        return _printed_elements(str(attr))


def _printed_elements(text: str) -> bytes | list[str]:
    """A large constant is printed in hex."""
    content = text.partition("dense<")[2].partition(">")[0]
    if content.startswith('"0x'):
        return bytes.fromhex(content[3:-1])
    return content.translate(dict.fromkeys(b"[]() ")).split(",")


def _attributes(op: Any) -> dict[str, Any]:
    if op.name == "stablehlo.constant" and isinstance(op.result.type.element_type, ir.ComplexType):
        # The bindings refuse to hand out this attribute.
        return {"value": (*_type(op.result.type), _printed_elements(op.get_asm(use_local_scope=True)))}
    return {name: _attribute(op.attributes[name]) for name in op.attributes}


def _attribute(attr: Any) -> Any:
    """A tensor becomes a tuple, and nothing else does."""
    if isinstance(attr, _SCALARS):
        return attr.value
    if isinstance(attr, ir.StringAttr):
        return attr.value_bytes.decode(errors="replace")
    if isinstance(attr, ir.DenseElementsAttr):
        return (*_type(attr.type), _elements(attr))
    if isinstance(attr, _LISTS):
        return [_attribute(item) if isinstance(item, ir.Attribute) else item for item in attr]
    if isinstance(attr, ir.DictAttr):
        return {each.name: _attribute(each.attr) for each in (attr[index] for index in range(len(attr)))}
    for kind in filter(lambda kind: kind.isinstance(attr), _STRUCTS):
        fields = [name for name, field in vars(kind).items() if isinstance(field, property)]
        return {name: getattr(kind(attr), name) for name in fields}
    return next((kind(attr).value for kind in _ENUMS if kind.isinstance(attr)), None) or str(attr)


def _block(block: Any, numbers: dict[Any, int]) -> tuple[Any, ...]:
    def defined(values: Any) -> list[Any]:
        return [(numbers.setdefault(value, len(numbers)), *_type(value.type)) for value in values]

    parameters, operations = defined(block.arguments), []
    for view in block.operations:
        op = view.operation
        regions = [_block(region.blocks[0], numbers) for region in op.regions]
        operations.append((op.name, [numbers[x] for x in op.operands], defined(op.results), _attributes(op), regions))
    return parameters, operations[:-1], operations[-1][1]


def main() -> None:
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    with ir.Context() as context:
        context.enable_multithreading(False)
        context.append_dialect_registry(registry)
        context.load_all_available_dialects()
        for dialect in (_stablehlo, _chlo, _sdy):
            dialect.register_dialect(context)
        module = _stablehlo.deserialize_portable_artifact(context, sys.stdin.buffer.read())
        bodies = [view.operation for view in module.body.operations if view.operation.name == "func.func"]
        functions = {_attribute(op.attributes["sym_name"]): _block(op.regions[0].blocks[0], {}) for op in bodies}
        attrs = _attributes(module.operation)
    marshal.dump(
        (functions, attrs.get("mhlo.num_partitions", 1) * attrs.get("mhlo.num_replicas", 1)), sys.stdout.buffer
    )


if __name__ == "__main__":
    main()
