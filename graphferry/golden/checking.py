"""Runs a model on a record's inputs, and holds it to the record's outputs."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from graphferry.detection import detect
from graphferry.formats.format import Source
from graphferry.importing import imported
from graphferry.ir.errors import BadArgument, Error, suggest
from graphferry.ir.passes.interface import InterfaceEdits
from graphferry.ir.precision.options import check_budget
from graphferry.verification.accuracy.checking import LossCheck
from graphferry.verification.golden.record import Record, read_record
from graphferry.verification.judging.comparison import Tolerance
from graphferry.verification.judging.judgement import judge
from graphferry.verification.reporting.report import Report
from graphferry.verification.running.loading import SourceSide, TargetSide, target_runtime_for
from graphferry.verification.running.process import RuntimeProcess
from graphferry.verification.running.runners import Runner
from graphferry.verification.settings import Settings, TargetFile


def check_golden(
    folder: Path, model: Path | None, edits: InterfaceEdits, settings: Settings, min_snr: float | None = None
) -> Report:
    """`model` is the recorded one, a later state of it, or a conversion. `edits` say how a conversion differs."""
    check_budget(min_snr)
    record = read_record(folder)
    known = [port.name for ports in record.interface for port in ports]
    sides = zip(("in", "out"), record.interface, strict=True)
    sided = {f"{side}:{port.name}".removesuffix(":0") for side, ports in sides for port in ports}
    renamed = [name for name in edits.rename if name.removesuffix(":0") not in sided]
    for name in (*renamed, *edits.channels_first, *edits.channels_last):
        if name not in known and f"{name}:0" not in known:
            raise BadArgument(f"{name!r} is neither an input nor an output", remedy=suggest(name, known), file=folder)
    path = model or _recorded_model(folder, record)
    source = replace(detect(path), python=settings.target_python)
    file = TargetFile(source, str(path), edits)
    report = Report(str(folder), str(path), "unchecked", f"the record of {record.framework} {record.framework_version}")
    if min_snr is None and (report := _equivalence(report, record, file, settings)).verdict != "differs":
        return report
    with ExitStack() as stack:
        check = LossCheck(stack, file, record.interface, settings, min_snr)
        if min_snr is None and not check.has_narrow_ports:
            return report
        return check.against(replace(report, notes=record.notes), record.trials, "recorded")


def _equivalence(report: Report, record: Record, file: TargetFile, settings: Settings) -> Report:
    """`report` has only the names so far."""
    source, edits = file.model, file.edits
    with ExitStack() as stack:
        process = stack.enter_context(target_runtime_for(source.format, settings))
        side = SourceSide(process, settings)
        runner: Runner
        if edits.is_empty and _loads_as_source(stack, side, source, record, settings.trusted):
            runner = inner = side.runner()
            notes = side.notes
        else:
            target_side = TargetSide(process, settings)
            bound = target_side.open(file, record.interface)
            runner, inner, notes = bound, bound.runner, target_side.notes
        try:
            judgement = judge(record.interface.outputs, record.trials, runner, Tolerance(settings.rtol, settings.atol))
        except Error as error:
            error.locate(file=file.label)
            raise
    verdict = judgement.verdict(is_proof=isinstance(inner, RuntimeProcess))
    runtimes = report.source_runtime, runner.runtime
    notes = list(dict.fromkeys([*notes, *record.notes, *judgement.notes]))
    return Report(report.source, report.target, verdict, *runtimes, len(record.trials), judgement.outputs, notes)


def _recorded_model(folder: Path, record: Record) -> Path:
    path = Path(os.path.normpath(folder.resolve() / record.model))
    if not path.exists() and not any(x.is_file() for x in path.parents):  # it may lie in an archive
        cause = f"the recorded model, {record.model!r} from here, is missing"
        raise BadArgument(cause, remedy="Give the model, or a conversion of it, after the folder.", file=folder)
    return path


def _loads_as_source(stack: ExitStack, side: SourceSide, source: Source, record: Record, trusted: bool) -> bool:
    """A conversion has the record's signature and cuts built in; the source needs them applied."""
    if not source.format.is_traced and (source.format.name != record.model_format or not any(record.reading)):
        return False
    inputs, outputs = ({port.name for port in ports} for ports in record.interface)
    try:
        readable, graph = stack.enter_context(imported(source, record.reading._replace(trust=trusted)))
        if inputs != {x.name for x in graph.inputs} or not outputs <= {x.name for x in graph.outputs}:
            raise BadArgument("its inputs and outputs are not those of the record", file=source.path)
        side.load(readable, graph, record.reading, as_it_runs=True)
    except BadArgument:
        if source.format.is_traced:
            raise
        return False
    return True
