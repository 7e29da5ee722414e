"""Remembers what is done: for each target, a small file in the output folder."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from graphferry.exporter.staging import Staging
from graphferry.formats.paths import files_in

_FOLDER = ".graphferry"
_VERSION = 1


def fingerprint(parts: list[Path], home: Path) -> dict[str, Any]:
    """The content of a model's files and folders, which are named from `home` so that they may move with it."""
    digests = {}
    for file in files_in(parts):
        with file.open("rb") as stream:
            digests[os.path.relpath(file, home)] = hashlib.file_digest(stream, "sha256").hexdigest()
    return {"parts": [os.path.relpath(part, home) for part in parts], "sha256": digests}


class Receipt:
    def __init__(self, source: Path, out: Path, target: Path, options: dict[str, Any]) -> None:
        """`target` is within `out`, and `options` is all else that decides the result."""
        self._path = out / _FOLDER / f"{hashlib.sha256(os.fsencode(target)).hexdigest()[:32]}.json"
        self._homes = {"source": source.parent, "target": (out / target).parent}
        self._terms = {"version": _VERSION, "model": source.name, "options": options}

    def result(self) -> dict[str, Any] | None:
        """None unless the source, the options and the target are as they were. Another version counts as not done."""
        try:
            stored = json.loads(self._path.read_bytes())
            if any(stored[key] != term for key, term in self._terms.items()):
                return None
            now = {
                side: fingerprint([home / name for name in stored[side]["parts"]], home)
                for side, home in self._homes.items()
            }
            is_intact = stored["target"]["sha256"].items() <= now["target"]["sha256"].items()  # users may add files
            return dict(stored["result"]) if is_intact and stored["source"] == now["source"] else None
        except (AttributeError, OSError, KeyError, TypeError, ValueError):
            return None

    def store(self, result: dict[str, Any], source: dict[str, Any], target: dict[str, Any]) -> None:
        with Staging(self._path) as staging:
            content = self._terms | {"source": source, "target": target, "result": result}
            staging.path.write_text(json.dumps(content, indent=2))
            staging.publish()
