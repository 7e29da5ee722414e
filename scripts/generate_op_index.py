"""Record which modules register each op and mapper, so that a model loads only those that it needs."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from graphferry.ir.registry import OPS, Table
from graphferry.mappings.from_lite.registry import LITE_MAPPERS
from graphferry.mappings.from_stablehlo.registry import HLO_MAPPERS
from graphferry.mappings.from_tf.registry import MAPPERS

TABLES: list[Table[Any]] = [OPS, MAPPERS, LITE_MAPPERS, HLO_MAPPERS]


class _Recorder(dict[str, Any]):
    """Notes the module that is being run whenever an entry is registered."""

    def __init__(self, package: str) -> None:
        self.package = package
        self.names: dict[str, set[str]] = defaultdict(set)

    def _note(self, name: str) -> None:
        frame = sys._getframe()
        while frame.f_code.co_name != "<module>" and frame.f_back:
            frame = frame.f_back
        self.names[frame.f_globals["__name__"].removeprefix(f"{self.package}.")].add(name)

    def setdefault(self, name: str, entry: Any = None) -> Any:
        self._note(name)
        return super().setdefault(name, entry)

    def update(self, entries: dict[str, Any]) -> None:  # type: ignore[override]
        for name in entries:
            self._note(name)
        super().update(entries)


def indexes() -> dict[Path, str]:
    """This must be the first use of the tables in its process."""
    recorders = [_Recorder(table.package) for table in TABLES]
    for table, recorder in zip(TABLES, recorders, strict=True):
        assert not table.entries
        table.entries = recorder
    for table in TABLES:
        table.loaded()
    lines = (
        [f"{json.dumps(module)}: {json.dumps(sorted(x.names[module]))}" for module in sorted(x.names)]
        for x in recorders
    )
    return {table.index_path: "{\n" + ",\n".join(rows) + "\n}\n" for table, rows in zip(TABLES, lines, strict=True)}


if __name__ == "__main__":
    for path, text in indexes().items():
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} is out of date: run {sys.argv[0]}")
