"""Holds the public surface to its listing, and the reference to the surface."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parent.parent
LISTING = (ROOT / "tests/public_api.txt").read_text()


def test_the_surface_is_as_listed():
    current = runpy.run_path(str(ROOT / "scripts/list_public_api.py"))["listing"]()
    advice = "A released line may never go or change. To add one, run python scripts/list_public_api.py."
    assert current.splitlines() == LISTING.splitlines(), advice


def test_the_reference_names_everything():
    """Every name, parameter and command. `--help` is the reference of the flags."""
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    listed = re.sub(r"(?m)=[^,)]*| (--|[A-Z[]).*|^class |.*\.__\w+__.*", "", LISTING)
    assert set(re.findall(r"\w+", listed)) - words == set()
