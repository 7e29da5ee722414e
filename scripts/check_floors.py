"""Installs a wheel with each dependency at the floor that pyproject.toml gives, and converts the fixtures there.

    python scripts/check_floors.py WHEEL

The install is away from the checkout, and at first without TensorFlow, which then joins it for the proofs.
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
import venv
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_FLOOR = re.compile(r"([\w.-]+)>=([\w.]+)")
_CONVERT = """
import sys, graphferry
from pathlib import Path

verdict, failed = sys.argv[1], False
for folder in map(Path, sys.argv[2:]):
    model = next(path for path in folder.iterdir() if path.stem in ("model", "saved_model"))
    report = graphferry.convert(model, folder.name + ".onnx" * (model.suffix != ".onnx"))
    print(f"{folder.name}: {report.verdict}, {report.target_runtime} against {report.source_runtime}")
    failed |= report.verdict != verdict
sys.exit(failed)
"""


def at_floors(requirements: Iterable[str]) -> list[str]:
    return [f"{found[1]}=={found[2]}" for found in map(_FLOOR.match, requirements) if found]


def main(wheel: Path) -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # else each runtime's process would compile NumPy anew
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    floors, extras = at_floors(project["dependencies"]), project["optional-dependencies"]
    fixtures = sorted(folder for folder in (ROOT / "fixtures").iterdir() if folder.is_dir())
    with tempfile.TemporaryDirectory() as scratch:
        venv.create(home := Path(scratch, "venv"))
        python = home / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
        install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile", *floors]
        subprocess.run([*install, wheel.resolve()], check=True)
        subprocess.run([python, "-c", _CONVERT, "consistent", ROOT / "fixtures/keras_cnn"], cwd=scratch, check=True)
        subprocess.run([*install, *at_floors(extras["tensorflow"])], check=True)
        subprocess.run([python, "-c", _CONVERT, "verified", *fixtures], cwd=scratch, check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
