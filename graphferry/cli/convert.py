"""`graphferry convert`."""

import re
import sys
from pathlib import Path
from typing import Any

import click

import graphferry
from graphferry.cli.options import checking, deploying, editing, lowering, reading
from graphferry.cli.output import DIFFERS, command, show
from graphferry.cli.tf2onnx_flags import tf2onnx_flags, translate
from graphferry.progress import progress_bar


@command
@click.argument("paths", nargs=-1, metavar="SOURCE TARGET")
@reading
@click.option("--all-signatures", is_flag=True, help="Convert each signature: into one .tflite, or to TARGET_NAME.")
@click.option("--keep-unknown", metavar="DOMAIN", help="Pass unsupported ops through as custom nodes, unchecked.")
@editing
@deploying
@click.option("--opset", type=int, help="The ONNX opset.  [default: the lowest from 13 up that costs nothing]")
@click.option("--optimize/--no-optimize", default=True, help="Simplify the graph.  [default: on]")
@click.option("--extensions", is_flag=True, help="Use onnxruntime-extensions to replace regular expressions.")
@lowering
@click.option("--verify/--no-verify", default=True, help="Check the written file against the source.  [default: on]")
@checking
@click.option("--keep", is_flag=True, help="Write TARGET even if its numbers differ.")
@tf2onnx_flags
def convert(paths: tuple[str, ...], all_signatures: bool, as_json: bool, **options: Any) -> None:
    """Convert SOURCE, and check the written TARGET against it.

    SOURCE is a SavedModel, a GraphDef, a TF1 checkpoint, a Keras file or an ONNX model.
    TARGET's suffix gives its format: .onnx, .pb, .tflite, or none for a SavedModel.

    tf2onnx's flags work too: --saved-model, --graphdef, --output, --inputs-as-nchw and so on.
    """
    from graphferry.format_table import format_of_target

    source, target = translate(paths, options)
    if all_signatures and options["signature"]:
        raise click.UsageError("Give --signature or --all-signatures, not both.")
    endings = _endings_by_signature(source, options["tag"]) if all_signatures else {options["signature"]: ""}
    pages = {name: options["report"] and _with_ending(options["report"], x) for name, x in endings.items()}
    reports: list[graphferry.Report] = []
    is_refused = False
    if all_signatures and format_of_target(target).holds_signatures:
        from graphferry.all_signatures import convert_together

        with progress_bar():
            reports, is_refused = convert_together(source, target, {str(x): pages[x] for x in pages}, options)
        for report in () if as_json else reports:
            click.echo(report)
        endings = {}
    for signature, ending in endings.items():
        options.update(signature=signature, report=pages[signature])
        try:
            with progress_bar():
                reports.append(graphferry.convert(source, _with_ending(target, ending), **options))
        except graphferry.Mismatch as mismatch:
            reports.append(mismatch.report)
            is_refused = True
        if not as_json:
            click.echo(reports[-1])
    if as_json:
        show(None, [report.to_dict() for report in reports] if all_signatures else reports[0].to_dict(), as_json)
    if is_refused:
        sys.exit(DIFFERS)


def _with_ending(path: str, ending: str) -> str:
    from graphferry.formats.paths import suffix_of

    suffix, closing = suffix_of(path), "/" * path.endswith("/")
    return str(Path(path)).removesuffix(suffix) + ending + suffix + closing if ending else path


def _endings_by_signature(source: str, tag: str | None) -> dict[str | None, str]:
    from graphferry.detection import detect

    found = detect(source)
    by_tag = found.format.signatures(found)
    names = by_tag.get(",".join(sorted((tag or "serve").split(",")))) or next(iter(by_tag.values()), [])
    if not names:
        raise graphferry.Error("the model has no signatures", file=source, remedy="Leave --all-signatures out.")
    stems = [re.sub(r"[^\w-]", "_", name) for name in names]  # a model's text must not steer a path
    if len({stem.lower() for stem in stems}) < len(stems):
        stems = [f"{index}_{stem}" for index, stem in enumerate(stems)]
    return {name: f"_{stem}" for name, stem in zip(names, stems, strict=True)}
