"""Runs a model in its own framework, and stores what it gave."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from graphferry.detection import detect
from graphferry.exporter.staging import Staging
from graphferry.formats.format import Source
from graphferry.formats.options import Reading
from graphferry.importing import imported
from graphferry.ir.errors import BadArgument, Error, Unsupported
from graphferry.verification.golden.record import MANIFEST, Record, sample_files, write_record
from graphferry.verification.judging.comparison import Tolerance
from graphferry.verification.judging.judgement import judge
from graphferry.verification.running.loading import SourceSide, runtime_for
from graphferry.verification.running.ports import interface_of
from graphferry.verification.running.runners import missing_runtime
from graphferry.verification.sampling.data import read_samples
from graphferry.verification.settings import Settings

_CHOOSE_ANOTHER = "Choose a new or empty folder."


class _RecordStaging(Staging):
    def _check_replaceable(self) -> None:
        target = self.target
        if not target.exists() or (target.is_dir() and not any(target.iterdir())):
            return
        if not (target / MANIFEST).is_file():
            raise BadArgument("this exists, and is no golden record", remedy=_CHOOSE_ANOTHER, file=target)
        if strays := {path.name for path in target.iterdir()} - {MANIFEST, *sample_files(target)}:
            cause = f"this holds {min(strays)!r} beside a record, and recording would remove that"
            raise BadArgument(cause, remedy=_CHOOSE_ANOTHER, file=target)


def record_golden(model: Path, folder: Path, reading: Reading, settings: Settings) -> Record:
    source, folder = replace(detect(model), python=settings.source_python), folder.resolve()
    with ExitStack() as stack:
        process = stack.enter_context(runtime_for(source.format, settings))
        if process is None:
            name, remedy = missing_runtime(source.format, "--source-python")
            cause = f"a record holds {name}'s own outputs, and {name} is not installed"
            raise Unsupported(cause, remedy=f"To record it, {remedy}.", file=model)
        staging = stack.enter_context(_RecordStaging(folder, source.stored))
        side = SourceSide(process, settings)
        readable, graph = stack.enter_context(imported(source, reading))
        side.load(readable, graph, reading, as_it_runs=True)
        samples = None if settings.data is None else read_samples(settings.data, graph)
        trials = side.trials(process, samples) if side.runner() is process else []
        if not trials:
            raise Error("\n".join(["there is nothing to record.", *side.notes]), file=model)
        side.notes += process.probe.caveats(trials[0].feeds)
        interface = interface_of(graph)
        again = judge(interface.outputs, trials, process, Tolerance())
        if unsteady := next((output for output in again.outputs if output.fault), None):
            cause = f"{process.runtime} gives another {unsteady.name!r} when it is run again: {unsteady.fault}"
            raise Unsupported(cause, remedy="Record the other outputs, with --outputs.", file=model)
        framework, _, version = process.runtime.rpartition(" ")
        path, reading = (
            _path_from(folder, source),
            source.format.explicit(source, reading, (x.name for x in interface.outputs)),
        )
        record = Record(
            path, source.format.name, reading, framework, version, interface, trials, side.notes + again.notes
        )
        write_record(record, staging.path)
        staging.publish()
    return record


def _path_from(folder: Path, source: Source) -> str:
    """A SavedModel goes by its own folder, so that a later version beside it is not taken for it."""
    assert source.path is not None
    path = source.path.parent.resolve() / source.path.name  # the file itself may be a link into a cache
    home = source.format.home(path)
    if (archive := source.archive) is not None:
        home = archive.file.parent.resolve() / archive.file.name / home.relative_to(archive.folder)
    return (Path(os.path.relpath(home, folder)) if home.anchor == folder.anchor else home).as_posix()  # on two drives
