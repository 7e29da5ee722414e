"""`convert` and `verify`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from graphferry.detection import detect
from graphferry.exporter.staging import Staging
from graphferry.exporting import check_options, write
from graphferry.format_table import FORMATS, find_deployment, format_of_target
from graphferry.formats.format import Format, Source, Written
from graphferry.formats.interpreter import find_python
from graphferry.formats.options import Reading, Shapes, Writing
from graphferry.importing import imported
from graphferry.ir.graph import Graph
from graphferry.ir.ops.custom import kept_ops
from graphferry.ir.passes.interface import InterfaceEdits
from graphferry.ir.progress import stage
from graphferry.verification.reporting.report import Mismatch, Report
from graphferry.verification.settings import Data, Settings, TargetFile

if TYPE_CHECKING:
    from graphferry.verification.reporting.page import Page
    from graphferry.verification.verifier import Verifier

PathLike = str | os.PathLike[str]


def convert(
    source: object,
    target: PathLike,
    *,
    verify: bool = True,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    tag: str | None = None,
    shapes: Shapes | None = None,
    state: bool = False,
    keep_unknown: str | None = None,
    rename: Mapping[str, str] | None = None,
    channels_first: Sequence[str] = (),
    channels_last: Sequence[str] = (),
    opset: int | None = None,
    optimize: bool = True,
    extensions: bool = False,
    runtime: str | None = None,
    data: Data | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    trust: bool = False,
    timeout: float | None = None,
    backend: str | None = None,
    device: str = "cpu",
    keep: bool = False,
    repro: PathLike | None = None,
    report: PathLike | None = None,
    strict: bool = False,
    source_python: PathLike | None = None,
    target_python: PathLike | None = None,
) -> Report:
    """Convert `source`, and check the written file against it. `target`'s suffix gives the format.

    Raises `Mismatch` if the numbers differ; the target is then written only with `keep`.
    With `strict`, the same holds for every verdict but `verified`.
    `runtime` names the runtime that is to load the target, such as "onnxruntime-1.17".
    `source_python` and `target_python` are the interpreters in which each side's runtime is installed.
    `report` names an HTML page to write, whatever the verdict.
    `backend` and `device` run the target. A model with ops that `keep_unknown` passes through is not checked.
    """
    found, path, format = detect(source), Path(target), format_of_target(target)
    reading = Reading(inputs, outputs, signature, tag, shapes, state, keep_unknown, trust)
    edits = InterfaceEdits.of(rename, channels_first, channels_last)
    writing = Writing(opset, optimize, extensions, runtime)
    check_options(format, reading._asdict() | writing._asdict(), path)
    settings = Settings(data, rtol, atol, trust, timeout, repro, backend, device, traces=report is not None)
    settings = replace(settings, deployment=None if runtime is None else find_deployment(runtime)[1])
    found, settings = _with_interpreters(found, settings, source_python, target_python)
    page = _page(report, found)
    with ExitStack() as stack:
        staging = stack.enter_context(Staging(target, found.stored))
        verifier = _start_verifier(stack, settings, found, format) if verify else None
        graph = _read(stack, found, reading, verifier)
        stage("Writing")
        written = write(edits.applied_to(graph), format, staging.path, writing)
        staged = TargetFile(detect(staging.path), str(path), edits, written)
        if kept := keep_unknown and kept_ops(graph):
            note = f"Unknown ops were passed through, so nothing could run the model: {', '.join(kept)}."
            result = Report(_label(source), str(path), "unchecked", notes=[note])
        elif verifier is None:
            result = Report(_label(source), str(path), "unchecked")
        else:
            stage("Verifying")
            result = verifier.check(_label(source), staged)
        notes = [*graph.notes, *written.notes, *result.notes, *_run_elsewhere(written, result, settings)]
        result = replace(result, notes=list(dict.fromkeys(notes)))
        if page is not None:
            page.compose(result, graph, staged, None if verifier is None else verifier.evidence)
        is_refused = result.verdict == "differs" or (strict and not result.verified)
        if keep or not is_refused:
            staging.publish()
    if page is not None:
        page.write()
    if is_refused:
        raise Mismatch(result)
    return result


def verify(
    source: object,
    target: PathLike,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    tag: str | None = None,
    shapes: Shapes | None = None,
    state: bool = False,
    rename: Mapping[str, str] | None = None,
    channels_first: Sequence[str] = (),
    channels_last: Sequence[str] = (),
    data: Data | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    trust: bool = False,
    timeout: float | None = None,
    backend: str | None = None,
    device: str = "cpu",
    repro: PathLike | None = None,
    report: PathLike | None = None,
    strict: bool = False,
    source_python: PathLike | None = None,
    target_python: PathLike | None = None,
) -> Report:
    """Check that the file `target` computes what `source` does, whichever converter wrote it.

    The report is true only if it does. `rename` and the two `channels_` arguments say how the target differs.
    With `strict`, every verdict but `verified` raises `Mismatch`.
    """
    found = detect(source)
    reading = Reading(inputs, outputs, signature, tag, shapes, state, trust=trust)
    edits = InterfaceEdits.of(rename, channels_first, channels_last)
    settings = Settings(data, rtol, atol, trust, timeout, repro, backend, device, traces=report is not None)
    found, settings = _with_interpreters(found, settings, source_python, target_python)
    page = _page(report, found)
    given = TargetFile(detect(Path(target)), str(Path(target)), edits)
    with ExitStack() as stack:
        verifier = _start_verifier(stack, settings, found, given.model.format)
        graph = _read(stack, found, reading, verifier)
        edits.check(graph)
        stage("Verifying")
        result = verifier.check(_label(source), given)
    if page is not None:
        page.compose(result, graph, given, verifier.evidence)
        page.write()
    if strict and not result.verified:
        raise Mismatch(result)
    return result


def _run_elsewhere(written: Written, result: Report, settings: Settings) -> list[str]:
    """A note, if the verdict is not that of the runtime that the user named."""
    meant, ran = written.written_for, result.target_runtime
    if not (meant and ran and settings.deployment) or ran.startswith((f"{meant} ", f"{meant}.")):
        return []
    return [f"The file is for {meant}, but was not run there: {ran} ran it. {settings.deployment.to_prove}".strip()]


def _with_interpreters(
    source: Source, settings: Settings, source_python: PathLike | None, target_python: PathLike | None
) -> tuple[Source, Settings]:
    settings = replace(settings, source_python=find_python(source_python), target_python=find_python(target_python))
    return replace(source, python=settings.source_python), settings


def _page(path: PathLike | None, source: Source) -> "Page | None":
    if path is None:
        return None
    from graphferry.verification.reporting.page import Page

    return Page(path, source.stored)


def _start_verifier(stack: ExitStack, settings: Settings, source: Source, target: Format) -> "Verifier":
    from graphferry.verification.verifier import Verifier

    return stack.enter_context(Verifier(settings, source.format, target, FORMATS[source.format.excerpt_format]))


def _read(stack: ExitStack, source: Source, reading: Reading, verifier: "Verifier | None") -> Graph:
    """Import the source, and have its framework start loading it."""
    stage("Reading")
    readable, graph = stack.enter_context(imported(source, reading))
    if verifier is not None and not (reading.keep_unknown and kept_ops(graph)):
        verifier.load_source(readable, graph, reading)
    return graph


def _label(source: object) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"<{type(source).__name__}>"
