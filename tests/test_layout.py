"""The folders, and which may import which."""

import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
FOLDERS = SETUP["package-dir"]
MAY_IMPORT = {
    "ir": set(),
    "formats": {"ir"},
    "mappings": {"ir"},
    "importer": {"ir", "formats", "mappings"},
    "exporter": {"ir", "formats", "mappings"},
    "executor": {"ir", "exporter"},
    "verification": {"ir", "formats", "mappings", "importer", "exporter", "executor"},
}


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_point_one_way(folder):
    strays = [
        (str(path.relative_to(ROOT)), module)
        for path in (ROOT / folder).rglob("*.py")
        for module in imported_modules(path)
        if module.split(".")[0] == "graphferry"
        and FOLDERS.get(".".join(module.split(".")[:2]), "graphferry") not in {folder, *MAY_IMPORT[folder]}
    ]
    assert strays == []


def test_every_package_is_in_the_wheel():
    found = {
        ".".join([package, *path.parent.relative_to(ROOT / folder).parts])
        for package, folder in FOLDERS.items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert found == set(SETUP["packages"])
