"""Runtimes that come from npm, and run under Node."""

import base64
import json
import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from graphferry.ir.dtypes import STRING, Array


def find_package(name: str) -> Path | None:
    """Where npm installed it: for this folder or one above, in NODE_PATH, or globally. None if Node is missing."""
    if shutil.which("node") is None:
        return None
    return next((folder / name for folder in _module_folders() if (folder / name / "package.json").is_file()), None)


def _module_folders() -> Iterator[Path]:
    yield from (folder / "node_modules" for folder in (Path.cwd(), *Path.cwd().parents))
    yield from (Path(x).absolute() for x in os.environ.get("NODE_PATH", "").split(os.pathsep) if x)
    if npm := shutil.which("npm"):
        yield Path(subprocess.run([npm, "root", "--global"], capture_output=True, text=True).stdout.strip())


class NodeScript:
    """A script that answers each line of JSON with one, `{"error": TEXT}` if it fails, and ends when its input does."""

    def __init__(self, script: Path, package: Path) -> None:
        """The script can `require` the `package`, and what was installed beside it."""
        modules = package.parents[package.parent.name.startswith("@")]
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            ["node", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | {"NODE_PATH": str(modules)},
        )
        weakref.finalize(self, _end, self._process)

    def ask(self, **request: object) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._process.stdin.flush()
        if not (line := self._process.stdout.readline()):
            self._errors.seek(0)
            raise RuntimeError(f"Node ended: {self._errors.read().decode(errors='replace')[-500:]}")
        if "error" in (answer := dict(json.loads(line))):
            raise RuntimeError(answer["error"])
        return answer


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()


def to_json(array: Array) -> dict[str, Any]:
    """`data` is a list of strings, or else the bytes in base64."""
    if array.dtype == STRING:
        return {"dtype": "string", "shape": array.shape, "data": array.ravel().tolist()}
    return {"dtype": array.dtype.name, "shape": array.shape, "data": base64.b64encode(array.tobytes()).decode()}


def from_json(tensor: dict[str, Any]) -> Array:
    if tensor["dtype"] == "string":
        return np.array(tensor["data"], STRING).reshape(tensor["shape"])
    return np.frombuffer(base64.b64decode(tensor["data"]), tensor["dtype"]).reshape(tensor["shape"])
