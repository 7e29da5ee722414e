"""`graphferry golden`."""

import sys
from pathlib import Path
from typing import Any

import click

from graphferry.cli.options import (
    accepting,
    editing,
    reading,
    running,
    sampling,
    source_python,
    target_python,
    tolerances,
)
from graphferry.cli.output import DIFFERS, command, show
from graphferry.ir.errors import printable
from graphferry.ir.progress import stage
from graphferry.progress import progress_bar


@command
@click.argument("model", type=Path)
@click.argument("folder", metavar="DIR", type=Path)
@reading
@sampling
@running
@source_python
def record(model: Path, folder: Path, data: Any, trust: bool, timeout: float, as_json: bool, **options: Any) -> None:
    """Store inputs for MODEL, and the outputs that its own framework gives, in DIR."""
    from graphferry.formats.options import Reading
    from graphferry.golden.recording import record_golden
    from graphferry.verification.settings import Settings

    settings = Settings(data, trusted=trust, timeout=timeout, source_python=options.pop("source_python"))
    with progress_bar():
        stage("Recording")
        made = record_golden(model, folder, Reading(**options, trust=trust), settings)
    count, framework = len(made.trials), f"{made.framework} {made.framework_version}"
    outputs = {port.name: port.type for port in made.interface.outputs}
    lines = [
        f"{model} -> {folder}",
        *(f"  {name}  {type}" for name, type in outputs.items()),
        *(f"note: {note}" for note in made.notes),
        f"recorded: {framework}, on {count} sample{'s' * (count != 1)}",
    ]
    facts = {"model": str(model), "record": str(folder), "framework": framework, "samples": count}
    show("\n".join(map(printable, lines)), facts | {"outputs": outputs, "notes": made.notes}, as_json)


@command
@click.argument("folder", metavar="DIR", type=Path)
@click.argument("model", type=Path, required=False)
@editing
@tolerances
@accepting
@running
@target_python
def check(folder: Path, model: Path | None, trust: bool, min_snr: float | None, as_json: bool, **options: Any) -> None:
    """Check that MODEL gives the outputs in DIR. TensorFlow is not needed.

    MODEL is the recorded model, which is the default, or a conversion of it.
    """
    from graphferry.golden.checking import check_golden
    from graphferry.ir.passes.interface import InterfaceEdits
    from graphferry.verification.settings import Settings

    edits = InterfaceEdits.of(*map(options.pop, ("rename", "channels_first", "channels_last")))
    with progress_bar():
        stage("Checking")
        report = check_golden(folder, model, edits, Settings(trusted=trust, **options), min_snr)
    show(report, report.to_dict(), as_json)
    if report.verdict == "differs":
        sys.exit(DIFFERS)


@click.group(commands=[record, check])
def golden() -> None:
    """Record what a model gives, and check it or its conversions against that later."""
