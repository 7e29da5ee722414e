"""`graphferry inspect`."""

from pathlib import Path
from typing import Any

import click

from graphferry.cli.options import deploying, reading, source_python, trusting
from graphferry.cli.output import command, show
from graphferry.ir.progress import stage
from graphferry.progress import progress_bar


@command
@click.argument("model", type=Path)
@reading
@trusting
@deploying
@source_python
def inspect(model: Path, runtime: str | None, source_python: Path | None, as_json: bool, **options: Any) -> None:
    """Show what is in MODEL, and what would stop its conversion to each target, or for one runtime."""
    from graphferry.formats.options import Reading
    from graphferry.inspection import as_text, inspect_model

    with progress_bar():
        stage("Inspecting")
        facts = inspect_model(model, Reading(**options), runtime, source_python)
    show(as_text(facts), facts, as_json)
