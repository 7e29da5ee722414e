"""Adds to tests/public_api.txt, the listing of all that is promised to users. A test holds the code to it.

No line ever goes. A function that gains a keyword is listed again, and the test checks that both lines hold.
"""

import dataclasses
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import click

import graphferry
from graphferry import backend, plugins, testing
from graphferry.cli import main
from graphferry.ir.plugin_loading import GROUP
from graphferry.verification.reporting import report

LISTING = Path(__file__).parent.parent / "tests/public_api.txt"
_OPERATORS = "add sub mul truediv matmul and or neg invert lt le gt ge"
# The members that are promised, besides the fields of a dataclass. The others are for graphferry's own use.
MEMBERS = {
    "Builder": "__init__ __enter__ graph input constant output many cast dim reshape if_ loop",
    "Error": "cause remedy node file",
    "Graph": "name inputs outputs results nodes weights notes copy",
    "Mismatch": "report",
    "Node": "op inputs outputs attrs",
    "Report": "verified to_dict __bool__",
    "Value": "name type dtype shape rank producer constant " + " ".join(f"__{x}__" for x in _OPERATORS.split()),
}


def listing() -> str:
    lines = [f"entry point group {GROUP}", f"verdicts {' '.join(get_args(report.Verdict))}"]
    for module in (graphferry, backend, plugins, testing):
        for name in module.__all__:
            lines += _described(f"{module.__name__}.{name}", getattr(module, name))
    for part in (report.OutputCheck, report.Divergence, report.TensorError):  # reached through a Report
        lines += [f"{part.__name__}.{field.name}" for field in dataclasses.fields(part)]
    return "\n".join([*lines, *_commands("graphferry", main), ""])


def _described(path: str, thing: Any) -> Iterator[str]:
    if not inspect.isclass(thing):
        yield path + (_signature(thing) if inspect.isroutine(thing) else "")
        return
    yield f"class {path}" + "(Error)" * (thing is not graphferry.Error and issubclass(thing, graphferry.Error))
    if dataclasses.is_dataclass(thing):
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(thing))
    for name in MEMBERS.get(thing.__name__, "").split():
        yield from _described(f"{path}.{name}", getattr(_examples()[thing], name))


def _examples() -> dict[type, object]:
    """Attributes show only on instances."""
    b = graphferry.Builder()
    value, verdict = b.Neg(b.input("x", "float32", [1])), graphferry.Report("", "", "differs")
    instances = (b, b.graph, value, value.producer, verdict, graphferry.Error(""), graphferry.Mismatch(verdict))
    return {type(instance): instance for instance in instances}


def _signature(function: Any) -> str:
    """Without annotations, whose spelling is no promise."""
    parameters = [x.replace(annotation=x.empty) for x in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))


def _commands(path: str, command: click.Command) -> Iterator[str]:
    arguments = [x.make_metavar(click.Context(command)) for x in command.params if isinstance(x, click.Argument)]
    yield " ".join(["$", path, *arguments])
    for option in sorted((x for x in command.params if isinstance(x, click.Option)), key=lambda x: x.opts):
        choices = getattr(option.type, "choices", None)
        value = "" if option.is_flag else " " + ("|".join(choices) if choices else "VALUE") + "..." * option.multiple
        yield f"$ {path} {'/'.join([*option.opts, *option.secondary_opts])}{value}"
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from _commands(f"{path} {name}", inner)


if __name__ == "__main__":
    lines = dict.fromkeys([*LISTING.read_text().splitlines(), *listing().splitlines()])
    LISTING.write_text("".join(f"{line}\n" for line in lines))
