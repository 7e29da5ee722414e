"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import atexit
import gc
import os
import signal
import sys
from typing import Any

import click

import graphferry
from graphferry.cli.batch import batch
from graphferry.cli.convert import convert
from graphferry.cli.golden import golden
from graphferry.cli.grad import grad
from graphferry.cli.inspect import inspect
from graphferry.cli.ops import ops
from graphferry.cli.run import run
from graphferry.cli.verify import verify


class _Program(click.Group):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Run as the whole process, with settings that a library must leave alone. They save a third of the time."""
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # idle threads sleep after 2**16 cycles
        # Importing makes many objects and no garbage, and a conversion's graphs last nearly until it ends.
        gc.set_threshold(10_000_000 if sys.argv[1:2] == ["convert"] else 200_000)
        atexit.register(gc.freeze)  # the system frees a graph much faster than a last collection does
        return super().__call__(*arguments, **options)


@click.group(
    cls=_Program,
    commands=[batch, convert, grad, golden, inspect, ops, run, verify],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(graphferry.__version__, prog_name="graphferry")
def main() -> None:
    """Convert TensorFlow and ONNX models, and prove each conversion numerically.

    Exit codes: 0 done, 1 unreadable or unsupported model, 2 usage, 3 the numbers differ.
    """
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that staged files are removed
