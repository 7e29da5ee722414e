"""The folders, and which may import which."""

import ast
import graphlib
import runpy
import tomllib
from collections import Counter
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
    "executor": {"ir", "formats", "exporter"},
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


MODULES = {
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]).removesuffix(".__init__"): path
    for package, folder in FOLDERS.items()
    for path in (ROOT / folder).rglob("*.py")
}
# A graph, its nodes and its values are one structure, so what Graph is made of names it in annotations.
ANNOTATIONS_ONLY = {f"graphferry.ir.{name}" for name in ("printer", "value", "weights")}


def test_no_import_cycle():
    """Imports inside functions count, and so do those for type checkers."""
    imports = {}
    for module, path in MODULES.items():
        named = {name if name in MODULES else name.rpartition(".")[0] for name in imported_modules(path)}
        imports[module] = named & MODULES.keys() - {module}
    for module in ANNOTATIONS_ONLY:
        assert "\nfrom graphferry.ir.graph" not in MODULES[module].read_text()
        imports[module].remove("graphferry.ir.graph")
    graphlib.TopologicalSorter(imports).prepare()


def test_no_class_name_stands_twice():
    """But for the public Builder, which is the IR's with checks."""
    statements = (node for path in MODULES.values() for node in ast.parse(path.read_text()).body)
    counts = Counter(node.name for node in statements if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == ["Builder"]


def test_the_package_links_to_each_layer():
    links = {path.name: path.resolve() for path in (ROOT / "graphferry").iterdir() if path.name in MAY_IMPORT}
    if all(path.is_file() for path in links.values()):
        pytest.skip("this checkout has no symbolic links")
    assert links == {folder: (ROOT / folder).resolve() for folder in MAY_IMPORT}


def test_the_builders_stub_follows_the_op_table():
    """If it does not, run scripts/generate_op_stub.py."""
    script = runpy.run_path(str(ROOT / "scripts/generate_op_stub.py"))
    assert script["STUB"].read_text() == script["stub"]()
