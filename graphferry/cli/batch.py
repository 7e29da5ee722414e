"""`graphferry batch`."""

import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from graphferry.cli.options import (
    SECONDS,
    decoding,
    deploying,
    lowering,
    sampling,
    source_python,
    target_python,
    tolerances,
    trusting,
)
from graphferry.cli.output import DIFFERS, FAILED, aligned, command, show
from graphferry.ir.errors import printable
from graphferry.progress import progress_bar

_SUFFIXES = {"onnx": ".onnx", "savedmodel": "", "graphdef": ".pb", "tflite": ".tflite"}


@command
@click.argument("folder", type=Path)
@click.argument("out", type=Path)
@click.option(
    "--to",
    type=click.Choice(list(_SUFFIXES), case_sensitive=False),
    help="The format to write.  [default: savedmodel for an ONNX model, else onnx]",
)
@click.option("--jobs", type=click.IntRange(min=1), help="How many at a time.  [default: 1, or what the cluster takes]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, whose workers see both folders.")
@decoding
@deploying
@click.option("--opset", type=int, help="The opset of ONNX targets.")
@lowering
@click.option("--verify/--no-verify", default=True, help="Check each written file against its source.  [default: on]")
@sampling
@tolerances
@trusting
@source_python
@target_python
@click.option("--timeout", type=SECONDS, metavar="SECONDS", default=1800, show_default=True, help="For each model.")
def batch(
    folder: Path,
    out: Path,
    to: str | None,
    jobs: int | None,
    scheduler: str | None,
    timeout: float,
    as_json: bool,
    **options: Any,
) -> None:
    """Convert and verify every model under FOLDER, into OUT. What is already done is skipped."""
    from graphferry.batch.planning import plan
    from graphferry.batch.scheduling import run_all

    with progress_bar():
        planned = plan(
            folder, out, to and _SUFFIXES[to], options, timeout, click.get_current_context().params["plugins"]
        )
        outcomes = run_all(planned, jobs, scheduler)
    rows = [
        {"model": job.model.as_posix(), "target": job.target.as_posix(), **asdict(outcome)}
        for job, outcome in zip(planned, outcomes, strict=True)
    ]
    for row in rows:
        row["target"] = None if row["verdict"] in ("failed", "differs") else row["target"]
    counts = Counter(outcome.verdict for outcome in outcomes)
    show(_table(rows, counts), {"models": rows, "counts": counts}, as_json)
    sys.exit(DIFFERS if counts["differs"] else FAILED if counts["failed"] else 0)


def _table(rows: list[dict[str, Any]], counts: Counter[str]) -> str:
    """The messages stand above it, so that the table is what stays on the screen."""
    messages = [
        printable(line)
        for row in rows
        if row["message"] and row["verdict"] != "verified"
        for line in (f"{row['model']}:", *(f"  {each}" for each in row["message"].split("\n")), "")
    ]
    cells = [
        (
            printable(row["model"]),
            printable(row["target"] or "-"),
            row["verdict"],
            "-" if row["max_error"] is None else f"{row['max_error']:.2g}",
            "skipped" if row["skipped"] else f"{row['seconds']:.1f} s",
        )
        for row in rows
    ]
    tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    skipped = sum(row["skipped"] for row in rows)
    total = f"{len(rows)} model{'s' * (len(rows) != 1)}: {tally}" + f"; {skipped} already done" * bool(skipped)
    return "\n".join([*messages, aligned([("model", "target", "verdict", "max error", "time"), *cells]), total])
