"""How commands print results and failures."""

import functools
import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from graphferry.ir.errors import Error, printable

FAILED, DIFFERS, INTERRUPTED = 1, 3, 130


def show(text: object, data: Any, as_json: bool) -> None:
    click.echo(json.dumps(data, indent=2) if as_json else str(text))


def aligned(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def command(function: Callable[..., None]) -> click.Command:
    """A command with `--plugin` and `--json`, which it gets as `as_json`. Its failures show no traceback."""

    @functools.wraps(function)
    def guarded(*, as_json: bool, plugins: Sequence[str], **options: Any) -> None:
        try:
            if plugins:
                from graphferry.plugin_files import load_plugins

                load_plugins(plugins, may_be_foreign=bool(options.get("source_python")))
            function(as_json=as_json, **options)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except (click.ClickException, BrokenPipeError):
            raise
        except Exception as failure:
            if os.environ.get("GRAPHFERRY_DEBUG"):
                raise
            error = as_error(failure)
            if as_json:
                fields = {"file": error.file, "node": error.node, "cause": error.cause, "remedy": error.remedy}
                show(None, {"error": fields}, as_json=True)
            click.echo(f"error: {error}", err=True)
            sys.exit(FAILED)

    flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    help = "Load ops, backends or Keras layers from this Python file or module. Repeat for more."
    plugin = click.option("--plugin", "plugins", metavar="FILE", multiple=True, help=help)
    return click.command()(flag(plugin(guarded)))


def as_error(failure: Exception) -> Error:
    if isinstance(failure, Error):
        return failure
    if isinstance(failure, OSError):
        return Error(failure.strerror or str(failure), file=failure.filename)
    if isinstance(failure, MemoryError):
        return Error("out of memory")
    return Error(
        f"a bug in graphferry: {type(failure).__name__}: {printable(str(failure))}",
        remedy="Please report it, with the traceback that GRAPHFERRY_DEBUG=1 shows.",
    )
