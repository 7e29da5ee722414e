"""`graphferry verify`."""

import sys
from typing import Any

import click

import graphferry
from graphferry.cli.options import accepting, checking, editing, reading
from graphferry.cli.output import DIFFERS, FAILED, command, show
from graphferry.progress import progress_bar


@command
@click.argument("source")
@click.argument("target")
@reading
@editing
@checking
@accepting
def verify(source: str, target: str, as_json: bool, strict: bool, **options: Any) -> None:
    """Check that TARGET computes what SOURCE does, whichever converter wrote it."""
    with progress_bar():
        report = graphferry.verify(source, target, **options)
    show(report, report.to_dict(), as_json)
    if strict and not report.verified:
        sys.exit(DIFFERS)
    sys.exit({"differs": DIFFERS, "unchecked": FAILED}.get(report.verdict, 0))
