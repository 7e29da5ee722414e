"""Holds the public surface to its listing, and the reference to the surface."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parent.parent
LISTING = (ROOT / "tests/public_api.txt").read_text()


def promises(listing):
    """A line promises each of its keywords, verdicts or spellings of a flag on its own."""
    for line in listing.splitlines():
        if match := re.fullmatch(r"(.*\*), (.*)\)", line):
            yield from (f"{match[1]} {keyword}" for keyword in re.split(r", (?=\w+=)", match[2]))
        elif match := re.fullmatch(r"(\$ [\w ]+|verdicts) ((?<=verdicts ).*|-\S+)(.*)", line):
            yield from (f"{match[1]} {word}{match[3]}" for word in re.split("[ /]", match[2]))
        else:
            yield line


def test_the_surface_is_as_listed():
    current = runpy.run_path(str(ROOT / "scripts/list_public_api.py"))["listing"]()
    advice = "A released line may never go or change. To add one, run python scripts/list_public_api.py."
    assert set(promises(current)) == set(promises(LISTING)), advice


def test_the_reference_names_everything():
    """Every name, parameter and command. `--help` is the reference of the flags."""
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    listed = re.sub(r"(?m)=[^,)]*| (--|[A-Z[]).*|^class |.*\.__\w+__.*", "", LISTING)
    assert set(re.findall(r"\w+", listed)) - words == set()
