"""Turns a folder of models into jobs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphferry.batch.discovery import format_of, name_targets
from graphferry.batch.jobs import SAMPLES, Job
from graphferry.exporting import unsuited_options
from graphferry.format_table import FORMATS, WRITTEN, find_deployment
from graphferry.formats.format import Format
from graphferry.ir.errors import BadArgument
from graphferry.ir.precision.options import Precision
from graphferry.model_search import find_models
from graphferry.plugin_files import is_file

_LATER_OPTIONS = ("calibrate", "data", "io_dtype", "min_snr", "precision")  # that older receipts lack


def plan(
    folder: Path, out: Path, suffix: str | None, options: dict[str, Any], timeout: float, plugins: Sequence[str] = ()
) -> list[Job]:
    """Without a `suffix`, each model goes to the format of the runtime in `options`, or else to the other framework."""
    pythons = {name: str(x) for name, x in options.items() if name.endswith("_python") and x is not None}
    options = {name: x for name, x in options.items() if not name.endswith("_python")} | pythons
    options = {name: x for name, x in options.items() if x or name != "decoded_inputs"}  # as older receipts have it
    if (runtime := options.get("runtime")) is None:
        options = {name: x for name, x in options.items() if name != "runtime"}  # as older receipts have it
    else:
        loaded = find_deployment(runtime)[0]
        if suffix not in (None, loaded.suffix):
            raise BadArgument(f"{runtime} loads only {loaded}", remedy="Leave --to out.")
        suffix = loaded.suffix
    options = {name: x for name, x in options.items() if x is not None or name not in _LATER_OPTIONS}
    Precision.of(*map(options.get, ("precision", "calibrate", "io_dtype", "min_snr")))  # raises for what none can use
    if not folder.is_dir():
        raise BadArgument("this is not a folder", remedy="`graphferry convert` takes one model.", file=folder)
    if out.exists() and not out.is_dir():
        raise BadArgument("this is not a folder", file=out)
    home, destination = folder.resolve(), out.resolve()
    if destination.is_relative_to(home) or home.is_relative_to(destination):
        remedy = "Choose one beside it, as the folder of models is never written to."
        raise BadArgument(f"this and {str(folder)!r} lie one inside the other", remedy=remedy, file=out)
    suffix = ".onnx" if suffix is None and "precision" in options else suffix
    suffixes = {model: _other_suffix(model) if suffix is None else suffix for model in find_models(home, destination)}
    if not suffixes:
        raise BadArgument("there is no model in this folder", file=folder)
    located = tuple(str(Path(name).resolve()) if is_file(name) else name for name in plugins)
    return [
        Job(
            home,
            model.relative_to(home),
            destination,
            target,
            _suited(options, suffixes[model], target),
            timeout,
            located,
        )
        for model, target in name_targets(home, suffixes).items()
    ]


def _other_suffix(model: Path) -> str:
    return str(FORMATS[(format_of(model) or Format).usual_target].suffix)


def _suited(options: dict[str, Any], suffix: str, target: Path) -> dict[str, Any]:
    """A precision that the format lacks is not dropped, as the model would then not be what was asked for."""
    samples = {name: [_own_samples(Path(x), target) for x in options[name]] for name in SAMPLES if name in options}
    unsuited = [name for name in unsuited_options(WRITTEN[suffix], options) if name != "precision"]
    return options | samples | dict.fromkeys(unsuited)


def _own_samples(given: Path, target: Path) -> str:
    """In a folder, a model's own samples have the name of its target. If there are none such, all models share it."""
    named = (given / target.with_suffix(suffix) for suffix in ("", ".npz", ".npy"))
    return str(next((path for path in named if path.exists()), given).absolute())
