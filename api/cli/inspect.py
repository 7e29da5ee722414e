"""`graphferry inspect`."""

from pathlib import Path
from typing import Any

import click

from graphferry.cli.options import reading
from graphferry.cli.output import command, show
from graphferry.progress import progress_bar, stage


@command
@click.argument("model", type=Path)
@reading
def inspect(model: Path, as_json: bool, **options: Any) -> None:
    """Show what is in MODEL, and what would stop its conversion to each target."""
    from graphferry.inspection import as_text, inspect_model
    from graphferry.verification.settings import Reading

    with progress_bar():
        stage("Inspecting", 0.1)
        facts = inspect_model(model, Reading(**options))
    show(as_text(facts), facts, as_json)
