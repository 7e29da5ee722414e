"""`graphferry inspect`."""

from pathlib import Path
from typing import Any

import click

from graphferry.cli.options import deploying, reading, source_python, trusting
from graphferry.cli.output import aligned, command, show
from graphferry.ir.errors import printable
from graphferry.ir.progress import stage
from graphferry.progress import progress_bar


@command
@click.argument("model", type=Path, required=False, metavar="MODEL")
@click.option(
    "--tensors",
    "pattern",
    metavar="[PATTERN]",
    is_flag=False,
    flag_value="",
    help="List the tensors that --inputs and --outputs take, or those whose names hold PATTERN.",
)
@reading
@trusting
@deploying
@source_python
def inspect(
    model: Path | None,
    pattern: str | None,
    runtime: str | None,
    source_python: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Show what is in MODEL, and what would stop its conversion to each target, or for one runtime."""
    from graphferry.formats.options import Reading
    from graphferry.inspection import as_text, find_tensors, inspect_model

    if model is None and not pattern:
        raise click.UsageError("Missing argument 'MODEL'.")
    if model is None:  # --tensors came first, and took it for a pattern
        model, pattern = Path(str(pattern)), ""
    if pattern is not None:
        tensors = find_tensors(model, Reading(**options), pattern, source_python)
        show(aligned([[printable(name), type] for name, type in tensors.items()]), {"tensors": tensors}, as_json)
        return
    with progress_bar():
        stage("Inspecting")
        facts = inspect_model(model, Reading(**options), runtime, source_python)
    show(as_text(facts), facts, as_json)
