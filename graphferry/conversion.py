"""`convert` and `verify`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphferry.exporter import is_onnx_target, write
from graphferry.exporter.staging import Staging
from graphferry.importer.detection import Source, detect
from graphferry.ir.errors import BadArgument
from graphferry.ir.graph import Graph
from graphferry.ir.ops.custom import kept_ops
from graphferry.ir.passes.interface import InterfaceEdits
from graphferry.ir.progress import stage
from graphferry.verification.importing import imported
from graphferry.verification.reporting.report import Mismatch, Report
from graphferry.verification.settings import Reading, Settings, Shapes, Target

if TYPE_CHECKING:
    from graphferry.verification.sampling.data import Data
    from graphferry.verification.reporting.page import Page
    from graphferry.verification.verifier import Verifier

PathLike = str | os.PathLike[str]


def convert(
    source: Any,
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
    data: "Data | None" = None,
    rtol: float | None = None,
    atol: float | None = None,
    trust: bool = False,
    timeout: float | None = None,
    backend: str | None = None,
    device: str = "cpu",
    keep: bool = False,
    repro: PathLike | None = None,
    report: PathLike | None = None,
) -> Report:
    """Convert `source`, and check the written file against it. `target`'s suffix gives the format.

    Raises `Mismatch` if the numbers differ; the target is then written only with `keep`.
    `report` names an HTML page to write, whatever the verdict.
    `backend` and `device` run the target. A model with ops that `keep_unknown` passes through is not checked.
    """
    found, path = detect(source), Path(target)
    reading = Reading(inputs, outputs, signature, tag, shapes, state)
    edits = InterfaceEdits.of(rename, channels_first, channels_last)
    settings = Settings(data, rtol, atol, trust, timeout, repro, backend, device, traces=report is not None)
    page = _page(report, found)
    target_is_onnx = is_onnx_target(path)
    if keep_unknown is not None and not target_is_onnx:
        raise BadArgument("only an ONNX target can hold custom nodes", remedy="Leave --keep-unknown out.", file=path)
    with ExitStack() as stack:
        staging = stack.enter_context(Staging(path, found.path))
        verifier = _start_verifier(stack, settings, found, target_is_onnx) if verify else None
        graph = _read(stack, found, reading, verifier, keep_unknown)
        stage("Writing")
        written = write(edits.applied_to(graph), staging.path, opset=opset, optimize=optimize, extensions=extensions)
        staged = Target(staging.path, str(path), edits, written.tensors, written.is_beyond_runtime)
        if kept := keep_unknown and kept_ops(graph):
            note = f"Unknown ops were passed through, so nothing could run the model: {', '.join(kept)}."
            result = Report(_label(source), str(path), "unchecked", notes=[note])
        elif verifier is None:
            result = Report(_label(source), str(path), "unchecked")
        else:
            stage("Verifying")
            result = verifier.check(_label(source), staged)
        result = replace(result, notes=list(dict.fromkeys([*graph.notes, *written.notes, *result.notes])))
        if page is not None:
            page.compose(result, graph, staged, None if verifier is None else verifier.evidence)
        if keep or result.verdict != "differs":
            staging.publish()
    if page is not None:
        page.write()
    if result.verdict == "differs":
        raise Mismatch(result)
    return result


def verify(
    source: Any,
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
    data: "Data | None" = None,
    rtol: float | None = None,
    atol: float | None = None,
    trust: bool = False,
    timeout: float | None = None,
    backend: str | None = None,
    device: str = "cpu",
    repro: PathLike | None = None,
    report: PathLike | None = None,
) -> Report:
    """Check that the file `target` computes what `source` does, whichever converter wrote it.

    The report is true only if it does. `rename` and the two `channels_` arguments say how the target differs.
    """
    from graphferry.verification.running.runners import is_lite

    found, path = detect(source), Path(target)
    reading = Reading(inputs, outputs, signature, tag, shapes, state)
    edits = InterfaceEdits.of(rename, channels_first, channels_last)
    settings = Settings(data, rtol, atol, trust, timeout, repro, backend, device, traces=report is not None)
    page = _page(report, found)
    target_is_onnx = not is_lite(path) and detect(path).format == "ONNX"
    with ExitStack() as stack:
        verifier = _start_verifier(stack, settings, found, target_is_onnx)
        graph, given = _read(stack, found, reading, verifier), Target(path, str(path), edits)
        edits.check(graph)
        stage("Verifying")
        result = verifier.check(_label(source), given)
    if page is not None:
        page.compose(result, graph, given, verifier.evidence)
        page.write()
    return result


def _page(path: PathLike | None, source: Source) -> "Page | None":
    if path is None:
        return None
    from graphferry.verification.reporting.page import Page

    return Page(path, source.path)


def _start_verifier(stack: ExitStack, settings: Settings, source: Source, target_is_onnx: bool) -> "Verifier":
    from graphferry.verification.verifier import Verifier

    verifier = Verifier(settings, source_is_onnx=source.format == "ONNX", target_is_onnx=target_is_onnx)
    return stack.enter_context(verifier)


def _read(
    stack: ExitStack, source: Source, reading: Reading, verifier: "Verifier | None", keep_unknown: str | None = None
) -> Graph:
    """Import the source, and have its framework start loading it."""
    stage("Reading")
    with imported(stack, source, reading, keep_unknown) as (readable, graph):
        if verifier is not None and not (keep_unknown and kept_ops(graph)):
            verifier.load_source(readable, graph, reading)
    return graph


def _label(source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"<{type(source).__name__}>"
