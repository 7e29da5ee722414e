"""The process that converts one model. It reads its order as JSON, and answers likewise."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import graphferry
from graphferry.batch.receipts import fingerprint
from graphferry.cli.output import as_error
from graphferry.detection import detect
from graphferry.plugin_files import load_plugins


def convert(source: Path, target: Path, options: dict[str, Any], plugins: list[str]) -> dict[str, Any]:
    try:
        load_plugins(plugins)
        # Taken first, so that a source that changes meanwhile is converted again.
        found = detect(source)
        prints = {"source": fingerprint(found.parts(), source.parent)}
        report = graphferry.convert(source, target, **options)
        prints["target"] = fingerprint(sorted(target.parent.iterdir()), target.parent)
    except graphferry.Mismatch as mismatch:
        report, prints = mismatch.report, {}
    except Exception as failure:
        return {"result": {"verdict": "failed", "message": str(as_error(failure))}}
    errors = [output["max_error"] for output in report.to_dict()["outputs"] if output["max_error"] is not None]
    faults = [f"{output.name}: {output.fault}" for output in report.outputs if output.fault]
    losses = [f"{loss.name}: {loss}" for loss in report.accuracy.outputs] if report.accuracy else []
    lines = [*losses, *faults, *([str(report.divergence)] if report.divergence else []), *report.notes]
    result = {"verdict": report.verdict, "max_error": max(errors, default=None), "message": "\n".join(lines) or None}
    return {"result": result, **prints}


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as reply:
        os.dup2(2, 1)  # what a framework prints must not land in the reply
        order = json.load(sys.stdin)
        json.dump(convert(Path(order["source"]), Path(order["target"]), order["options"], order["plugins"]), reply)
