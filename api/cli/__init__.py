"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import signal
import sys

import click

import graphferry
from graphferry.cli.batch import batch
from graphferry.cli.convert import convert
from graphferry.cli.golden import golden
from graphferry.cli.inspect import inspect
from graphferry.cli.grad import grad
from graphferry.cli.ops import ops
from graphferry.cli.run import run
from graphferry.cli.verify import verify


@click.group(
    commands=[batch, convert, grad, golden, inspect, ops, run, verify],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(graphferry.__version__, prog_name="graphferry")
def main() -> None:
    """Convert TensorFlow and ONNX models, and prove each conversion numerically.

    Exit codes: 0 done, 1 unreadable or unsupported model, 2 usage, 3 the numbers differ.
    """
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that staged files are removed
