"""tf2onnx's spellings of our flags, so that a script changes only its command."""

from collections.abc import Sequence
from typing import Any

import click

import graphferry
from graphferry.cli.options import F, split_names, together

_SOURCE_FLAGS = ("--saved-model", "--graphdef", "--input", "--checkpoint", "--keras")
_LIST_FLAGS = ("--inputs-as-nchw", "--outputs-as-nchw", "--rename-inputs", "--rename-outputs")
_READING = ("inputs", "outputs", "shapes", "signature", "tag", "state", "keep_unknown")


def tf2onnx_flags(function: F) -> F:
    return together(
        click.option(*_SOURCE_FLAGS, "source_flag", hidden=True),
        click.option("--output", "target_flag", hidden=True),
        click.option("--large_model", is_flag=True, hidden=True, expose_value=False),  # external data needs no flag
        *(click.option(flag, multiple=True, callback=split_names, hidden=True) for flag in _LIST_FLAGS),
    )(function)


def translate(paths: Sequence[str], options: dict[str, Any]) -> tuple[str, str]:
    """Turn tf2onnx's entries of `options` into ours, and return the source and the target."""
    given = [path for path in (options.pop("source_flag"), *paths, options.pop("target_flag")) if path is not None]
    if len(given) != 2:
        raise click.UsageError("Give one SOURCE and one TARGET.")
    options["channels_first"] += options.pop("inputs_as_nchw") + options.pop("outputs_as_nchw")
    new_names = {side: options.pop(f"rename_{side}") for side in ("inputs", "outputs")}
    if any(new_names.values()):
        graph = graphferry.import_graph(given[0], **{name: options[name] for name in _READING})
        for side, names in new_names.items():
            old = [value.name for value in getattr(graph, side)]
            if names and len(names) != len(old):
                raise click.UsageError(f"--rename-{side} needs {len(old)} names, for {', '.join(map(repr, old))}.")
            options["rename"].update(zip(old, names, strict=False))
    return given[0], given[1]
