"""`convert` and `verify`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from graphferry.detection import detect
from graphferry.exporter.staging import Staging
from graphferry.exporting import check_options, write
from graphferry.format_table import FORMATS, find_deployment, format_of_target
from graphferry.formats.format import Deployment, Format, Source, Written
from graphferry.formats.interpreter import find_python
from graphferry.formats.options import Reading, Shapes, Writing
from graphferry.importing import imported
from graphferry.ir.graph import Graph
from graphferry.ir.ops.custom import kept_ops
from graphferry.ir.passes.interface import InterfaceEdits
from graphferry.ir.precision.options import PortDType, Precision, PrecisionKind, check_budget
from graphferry.ir.progress import stage
from graphferry.verification.reporting.report import Mismatch, Report
from graphferry.verification.settings import Data, Settings, TargetFile

if TYPE_CHECKING:
    from graphferry.lossy_step import LossyStep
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
    decoded_inputs: bool = False,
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
    precision: PrecisionKind | None = None,
    calibrate: Data | None = None,
    io_dtype: PortDType | None = None,
    min_snr: float | None = None,
) -> Report:
    """Convert `source`, and check the written file against it. `target`'s suffix gives the format.

    Raises `Mismatch` if the numbers differ; the target is then written only with `keep`.
    With `strict`, the same holds for every verdict but `verified`.
    `runtime` names the runtime that is to load the target, such as "onnxruntime-1.17".
    `source_python` and `target_python` are the interpreters in which each side's runtime is installed.
    `report` names an HTML page to write, whatever the verdict.
    `backend` and `device` run the target. A model with ops that `keep_unknown` passes through is not checked.

    `precision` makes the model smaller, at a loss that the report measures; the verdict is then `approximate`.
    "int8" takes its ranges from the samples in `calibrate`. `io_dtype` narrows the inputs and outputs too.
    `min_snr` keeps layers wider until each output has that many decibels; if none can, that is a `Mismatch`.
    """
    found, path, format = detect(source), Path(target), format_of_target(target)
    reading = Reading(inputs, outputs, signature, tag, shapes, state, keep_unknown, trust, decoded_inputs)
    edits = InterfaceEdits.of(rename, channels_first, channels_last)
    writing = Writing(opset, optimize, extensions, runtime)
    lossy = Precision.of(precision, calibrate, io_dtype, min_snr)
    check_options(format, reading._asdict() | writing._asdict() | {"precision": precision}, path)
    settings = Settings(data, rtol, atol, trust, timeout, repro, backend, device, traces=report is not None)
    settings = replace(settings, deployment=None if runtime is None else find_deployment(runtime)[1])
    found, settings = _with_interpreters(found, settings, source_python, target_python)
    page = _page(report, found)
    with ExitStack() as stack:
        staging = stack.enter_context(Staging(target, found.stored))
        step = _start_lossy_step(stack, lossy, format, writing, settings, verify) if lossy else None
        verifier = _start_verifier(stack, step.settings if step else settings, found, format) if verify else None
        _, graph = _read(stack, found, reading, verifier, settings.deployment)
        edits = edits.with_full_names(graph).fitted(graph, has_one_namespace=format.has_one_namespace)
        edited = edits.applied_to(graph)
        result = Report(_label(source), str(path), "unchecked", notes=list(graph.notes))
        staged: TargetFile | None = None
        if step is not None:
            step.read_samples(graph, edits)
        if step is None or step.is_measured:  # a model in lower precision is measured against this one
            stage("Writing")
            place = (staging if step is None else stack.enter_context(Staging(target))).path
            written = write(edited, format, place, writing)
            staged = TargetFile(detect(place), str(path), edits, written)
            result = _checked(result, graph, reading, staged, verifier, settings)
        if step is not None:
            staged, result = step.lower(edited, staged, staging.path, result)
        assert staged is not None and staged.written is not None
        result = replace(result, opset=staged.written.opset, notes=[*result.notes, *staged.written.remarks])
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
    decoded_inputs: bool = False,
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
    min_snr: float | None = None,
) -> Report:
    """Check that the file `target` computes what `source` does, whichever converter wrote it.

    The report is true only if it does. `rename` and the two `channels_` arguments say how the target differs.
    With `strict`, every verdict but `verified` raises `Mismatch`.
    With `min_snr`, it is enough for each output to have that many decibels, and the verdict is then `approximate`.
    """
    check_budget(min_snr)
    found = detect(source)
    reading = Reading(inputs, outputs, signature, tag, shapes, state, trust=trust, decoded_inputs=decoded_inputs)
    edits = InterfaceEdits.of(rename, channels_first, channels_last)
    settings = Settings(data, rtol, atol, trust, timeout, repro, backend, device, traces=report is not None)
    found, settings = _with_interpreters(found, settings, source_python, target_python)
    page = _page(report, found)
    given = TargetFile(detect(Path(target)), str(Path(target)), edits)
    with ExitStack() as stack:
        if isinstance(data, Iterator):  # it may be needed twice
            settings = replace(settings, data=list(data))
        verifier = _start_verifier(stack, settings, found, given.model.format) if min_snr is None else None
        readable, graph = _read(stack, found, reading, verifier)
        must_guess = not given.model.format.lists_outputs  # else the file tells whether an output is KEY_out
        given = replace(given, edits=edits.with_full_names(graph).fitted(graph, has_one_namespace=must_guess))
        given.edits.check(graph)
        stage("Verifying")
        result = None if verifier is None else verifier.check(_label(source), given)
        if result is None or result.verdict == "differs":
            from graphferry.verification.accuracy.checking import LossCheck
            from graphferry.verification.running.ports import interface_of

            check = LossCheck(stack, given, interface_of(graph), settings, min_snr)
            if result is None or check.has_narrow_ports:
                result = check.against_source(_label(source), readable, graph, reading)
    if page is not None:
        page.compose(result, graph, given, None if verifier is None else verifier.evidence)
        page.write()
    if strict and not result.verified:
        raise Mismatch(result)
    return result


def _checked(
    report: Report, graph: Graph, reading: Reading, file: TargetFile, verifier: "Verifier | None", settings: Settings
) -> Report:
    """`report` has only the names so far."""
    assert file.written is not None
    if kept := reading.keep_unknown and kept_ops(graph):
        note = f"Unknown ops were passed through, so nothing could run the model: {', '.join(kept)}."
        report = replace(report, notes=[note])
    elif verifier is not None:
        stage("Verifying")
        report = verifier.check(report.source, file)
    notes = [*graph.notes, *file.written.notes, *report.notes, *_run_elsewhere(file.written, report, settings)]
    return replace(report, notes=list(dict.fromkeys(notes)))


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


def _start_lossy_step(
    stack: ExitStack, precision: Precision, format: Format, writing: Writing, settings: Settings, verify: bool
) -> "LossyStep":
    from graphferry.lossy_step import LossyStep

    return LossyStep(stack, precision, format, writing, settings, verify)


def _start_verifier(stack: ExitStack, settings: Settings, source: Source, target: Format) -> "Verifier":
    from graphferry.verification.verifier import Verifier

    return stack.enter_context(Verifier(settings, source.format, target, FORMATS[source.format.excerpt_format]))


def _read(
    stack: ExitStack,
    source: Source,
    reading: Reading,
    verifier: "Verifier | None",
    deployment: Deployment | None = None,
) -> tuple[Source, Graph]:
    """Import the source, and have its framework start loading it."""
    stage("Reading")
    readable, graph = stack.enter_context(imported(source, reading, deployment))
    if verifier is not None and not (reading.keep_unknown and kept_ops(graph)):
        verifier.load_source(readable, graph, reading)
    return readable, graph


def _label(source: object) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"<{type(source).__name__}>"
