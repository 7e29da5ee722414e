"""Record which dtypes the installed ONNX Runtime has CPU kernels for: `python scripts/generate_runtime_kernels.py`."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

TABLE = Path(__file__).parents[1] / "exporter/onnx/kernels.json"
_OPEN_ENDED = 2**31 - 1
_OLDEST_OPSET = 13


def installed_kernels() -> dict[str, list[dict[str, str]]]:
    """By "op-version", each kernel's types for each type variable of the op."""
    registered = defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            registered[kernel.domain, kernel.op_name].append(kernel)
    table = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        name, since = schema.name, schema.since_version
        if (
            not schema.domain
            and since < _OLDEST_OPSET
            and onnx.defs.get_schema(name, _OLDEST_OPSET).since_version > since
        ):
            continue
        variables = {constraint.type_param_str for constraint in schema.type_constraints}
        kernels = [
            {variable: set(types) for variable, types in kernel.type_constraints.items() if variable in variables}
            for kernel in registered[schema.domain, name]
            if _serves(*kernel.version_range, since)
        ]
        if kernels:
            spelt = [{variable: _spell(kernel[variable]) for variable in sorted(kernel)} for kernel in _merged(kernels)]
            table[f"{name}-{since}"] = sorted(spelt, key=str)
    return dict(sorted(table.items()))


def _serves(first: int, last: int, since: int) -> bool:
    """A kernel with no last version serves only the version that it starts at."""
    return first == since or first < since <= last < _OPEN_ENDED


def _merged(kernels: list[dict[str, set[str]]]) -> list[dict[str, set[str]]]:
    """Join the kernels that differ in one variable only."""
    for variable in sorted({variable for kernel in kernels for variable in kernel}):
        groups: dict[Any, dict[str, set[str]]] = {}
        for kernel in kernels:
            rest = frozenset((name, None if name == variable else frozenset(x)) for name, x in kernel.items())
            if variable in (group := groups.setdefault(rest, kernel)):
                group[variable] |= kernel[variable]
        kernels = list(groups.values())
    return kernels


def _spell(types: set[str]) -> str:
    return " ".join(sorted(types))


def main() -> None:
    kernels = installed_kernels()
    sets = sorted({types for rows in kernels.values() for row in rows for types in row.values()})
    indexed = {op: [{name: sets.index(x) for name, x in row.items()} for row in rows] for op, rows in kernels.items()}
    lines = [
        f'{{"onnxruntime": "{onnxruntime.__version__}", "types": [',
        ",\n".join(map(json.dumps, sets)),
        '], "kernels": {',
        ",\n".join(f'"{op}": {json.dumps(rows)}' for op, rows in indexed.items()),
        "}}\n",
    ]
    TABLE.write_text("\n".join(lines))


if __name__ == "__main__":
    main()
