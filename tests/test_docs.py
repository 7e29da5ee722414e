"""Runs the examples of the manual: each block whose fence says `sh tested` or `python tested`, page by page."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(sh|python) tested\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [x for x in PAGES if EXAMPLE.search(x.read_text())], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    for folder in ("fixtures", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in EXAMPLE.findall(page.read_text()):
        script = re.sub(r"(?m)^(.*?) +# exits (\d+)$", r"(\1) && exit 1 || test $? = \2", code)
        command = ["bash", "-ec", script] if language == "sh" else [sys.executable, "-c", code]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, f"{code}\n{result.stdout}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
