"""Record the opsets and CPU kernels of each release of ONNX Runtime: `python scripts/generate_runtime_kernels.py DIR`.

pip installs the releases under DIR, where a later run finds them. The oldest have wheels only up to Python 3.11.
"""

import base64
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import onnx

TABLE = Path(__file__).parents[1] / "exporter/onnx/runtimes/kernels.json"
NEWEST = 32
RELEASES = [f"1.{minor}.{int(minor == 24)}" for minor in range(16, NEWEST + 1)]  # the first of each; 1.24.0 never was
_OPEN_ENDED = 2**31 - 1
_OLDEST_OPSET = 11
_QUESTION = """
import base64, json, sys, onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

def loads(model):
    try:
        return bool(onnxruntime.InferenceSession(base64.b64decode(model), providers=["CPUExecutionProvider"]))
    except Exception:
        return False

newest = {key: max(n for n, model in models if loads(model)) for key, models in json.load(sys.stdin).items()}
kernels = [k for k in get_all_opkernel_def() if k.provider == "CPUExecutionProvider"]
print(json.dumps([newest, [[k.domain, k.op_name, k.version_range, k.type_constraints] for k in kernels]]))
"""

Kernels = dict[str, list[dict[str, str]]]  # by "op-version", each kernel's types for each type variable of the op


def ask(folder: Path | None = None) -> tuple[dict[str, int], Kernels]:
    """The newest versions that the release in `folder` loads, and its kernels. By default, of the installed one."""
    probes = {
        "opset": [(n, _model(opset=n)) for n in range(13, onnx.defs.onnx_opset_version() + 1)],
        "ml_opset": [(n, _model(ml_opset=n)) for n in range(1, onnx.defs.onnx_ml_opset_version() + 1)],
        "ir_version": [(n, _model(ir_version=n)) for n in range(7, onnx.IR_VERSION + 1)],
    }
    environment = os.environ | ({"PYTHONPATH": str(folder)} if folder else {})
    answer = subprocess.check_output(
        [sys.executable, "-c", _QUESTION], input=json.dumps(probes).encode(), env=environment
    )
    newest, registry = json.loads(answer)
    return newest, _by_version(registry, newest)


def _model(opset: int = 13, ml_opset: int = 1, ir_version: int = 7) -> str:
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}, "ai.onnx.ml": {ml_opset}]>'
    model = onnx.parser.parse_model(header + "probe (float[1] x) => (float[1] y) { y = Neg(x) }")
    return base64.b64encode(model.SerializeToString()).decode()


def _by_version(registry: list[Any], newest: dict[str, int]) -> Kernels:
    registered = defaultdict(list)
    for domain, name, versions, constraints in registry:
        registered[domain, name].append((versions, constraints))
    table = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        name, since = schema.name, schema.since_version
        if since > newest["ml_opset" if schema.domain else "opset"]:
            continue
        if (
            not schema.domain
            and since < _OLDEST_OPSET
            and onnx.defs.get_schema(name, _OLDEST_OPSET).since_version > since
        ):
            continue
        variables = {constraint.type_param_str for constraint in schema.type_constraints}
        kernels = [
            {variable: set(types) for variable, types in constraints.items() if variable in variables}
            for versions, constraints in registered[schema.domain, name]
            if _serves(*versions, since=since)
        ]
        if kernels:
            spelt = [{variable: _spell(kernel[variable]) for variable in sorted(kernel)} for kernel in _merged(kernels)]
            table[f"{name}-{since}"] = sorted(spelt, key=str)
    return table


def _serves(first: int, last: int, *, since: int) -> bool:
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


def _installed(home: Path, release: str) -> Path:
    if not (folder := home / release).exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", str(folder)]
        numpy = ["numpy<2"] if release < "1.19" else []
        subprocess.run([*pip, f"onnxruntime=={release}", *numpy], check=True)
    return folder


def main(home: Path) -> None:
    """An op's kernels are stored for the releases that change them, and each set of types by its number."""
    answers = {release.split(".")[1]: ask(_installed(home, release)) for release in RELEASES}
    tables = {minor: kernels for minor, (_, kernels) in answers.items()}
    sets = sorted({x for table in tables.values() for rows in table.values() for row in rows for x in row.values()})
    types = sorted({type for each in sets for type in each.split()})
    changes: dict[str, dict[str, Any]] = defaultdict(dict)
    for op in sorted(set().union(*tables.values())):
        before = []
        for minor, table in tables.items():
            if (rows := table.get(op, [])) != before:
                changes[op][minor] = [{name: sets.index(x) for name, x in row.items()} for row in rows]
            before = rows
    parts = {
        "releases": _lines({minor: newest for minor, (newest, _) in answers.items()}),
        "types": json.dumps(types),
        "sets": "[\n" + ",\n".join(json.dumps([*map(types.index, x.split())]) for x in sets) + "\n]",
        "kernels": _lines(changes),
    }
    TABLE.write_text("{" + ",\n".join(f'"{key}": {text}' for key, text in parts.items()) + "}\n")


def _lines(table: dict[str, Any]) -> str:
    return "{\n" + ",\n".join(f'"{key}": {json.dumps(entry)}' for key, entry in table.items()) + "\n}"


if __name__ == "__main__":
    main(Path(sys.argv[1]))
