"""Runs a source and a target side by side, and reaches a verdict."""

from contextlib import ExitStack
from pathlib import Path
from typing import Self

from graphferry.importer import import_graph
from graphferry.importer.detection import Source, detect
from graphferry.ir.errors import Error, InvalidModel, Unsupported
from graphferry.ir.graph import Graph
from graphferry.ir.passes.interface import InterfaceEdits
from graphferry.ir.types import TensorType
from graphferry.verification.binding import BoundTarget
from graphferry.verification.comparison import Tolerance
from graphferry.verification.data import read_samples
from graphferry.verification.divergence import Search
from graphferry.verification.judging import Judgement, judge
from graphferry.verification.onnx_probe import open_cut
from graphferry.verification.process import Rejected, RuntimeLost, RuntimeProcess
from graphferry.verification.report import Divergence, Report, Verdict
from graphferry.verification.repro import check_folder, write_repro
from graphferry.verification.runners import (
    INSTALL_TENSORFLOW,
    ExecutorRunner,
    ModelFile,
    Runner,
    framework_for,
    is_lite,
    open_target,
)
from graphferry.verification.settings import Reading, Settings, Target
from graphferry.verification.trials import Trial, TrialFinder

_NOT_CONSULTED = "The source framework was not consulted"


class Verifier:
    """Both runtimes start up as soon as this is entered, so that they do it during the conversion."""

    def __init__(self, settings: Settings, *, source_is_onnx: bool, target_is_onnx: bool) -> None:
        self._settings = settings
        self._tolerance = Tolerance(settings.rtol, settings.atol)
        self._frameworks = (framework_for(source_is_onnx), framework_for(target_is_onnx))
        self._target_is_onnx = target_is_onnx
        self._stack = ExitStack()
        if settings.repro is not None:
            check_folder(Path(settings.repro))
        self._notes: list[str] = []

    def __enter__(self) -> Self:
        self._source_process, self._target_process = (
            self._stack.enter_context(RuntimeProcess(name, self._settings.timeout)) if name else None
            for name in self._frameworks
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def load_source(self, source: Source, graph: Graph, reading: Reading) -> None:
        """`graph` was imported from `source` with the arguments `reading`."""
        self._source, self._graph, self._reading = source, graph, reading
        self._samples = None if self._settings.data is None else read_samples(self._settings.data, graph)
        if self._source_process is None:
            self._notes.append(f"{_NOT_CONSULTED}: TensorFlow is not installed. For a proof, {INSTALL_TENSORFLOW}.")
        elif reading.state:
            self._notes.append(f"{_NOT_CONSULTED}: it cannot be fed the model's state.")
            self._source_process = None
        elif source.format == "ONNX" and (reading.inputs or reading.outputs or reading.shapes):
            fed = {str(x.name): x.dtype for x in graph.inputs if isinstance(x.type, TensorType)}
            model = source.path or source.live.SerializeToString()
            self._source_process.open(open_cut, model, fed, [str(value.name) for value in graph.outputs])
        else:
            file = ModelFile(source, reading.tag, reading.signature, reading.outputs, reading.inputs)
            file.open_in(self._source_process, trusted=self._settings.trusted)

    def check(self, source_label: str, target: Target) -> Report:
        try:
            bound, is_native = self._open_target(target)
        except Error as error:
            error.locate(file=target.label)
            raise
        source = self._source_runner()
        trials = self._trials(source)
        if not trials:
            return Report(source_label, target.label, "unchecked", notes=[*bound.notes, *self._notes])
        try:
            judgement = judge(self._graph, trials, bound, self._tolerance)
        except RuntimeLost as error:
            error.locate(file=target.label)
            raise
        divergence = self._divergence(judgement.failed, source, bound, target) if judgement.failed else None
        verdict = _verdict(judgement, divergence, is_proof=is_native and not isinstance(source, ExecutorRunner))
        notes = [*bound.notes, *self._notes, *judgement.notes]
        runtimes = (source.runtime, bound.runtime)
        return Report(source_label, target.label, verdict, *runtimes, len(trials), judgement.outputs, notes, divergence)

    def _divergence(self, failed: list[Trial], source: Runner, bound: BoundTarget, target: Target) -> Divergence | None:
        """The first that is a fault; or a harmless one, if all are."""
        try:
            if is_lite(target.path):
                raise Unsupported("TensorFlow Lite shows no inner tensors")
            is_bare = detect(target.path).format == "GraphDef"
            imported = import_graph(target.path, outputs=[*dict.fromkeys(bound.outputs.values())] if is_bare else None)
            search = Search(self._graph, source, bound, imported)
            for trial in failed:
                finding = search.run(trial, self._tolerance)
                if finding is None or not finding.divergence.is_harmless:
                    break
        except Error as error:
            self._notes.append(f"The first divergence could not be located: {error.cause}")
            return None
        if finding is not None and self._settings.repro is not None:
            try:
                write_repro(Path(self._settings.repro), finding, trial.feeds, source, self._source, self._reading)
                self._notes.append(f"That node, with its inputs, is in {self._settings.repro}.")
            except (Error, OSError) as error:
                self._notes.append(f"The node could not be written to {self._settings.repro}: {error}")
        return finding and finding.divergence

    def _source_runner(self) -> Runner:
        if self._source_process is not None:
            try:
                self._source_process.wait()
                return self._source_process
            except (Rejected, RuntimeLost) as error:
                self._notes.append(f"{_NOT_CONSULTED}: it cannot load the source: {error.cause}")
        return ExecutorRunner(self._graph, self._settings.timeout)

    def _trials(self, source: Runner) -> list[Trial]:
        finder = TrialFinder(self._graph, source)
        try:
            trials = finder.generated() if self._samples is None else finder.given(self._samples)
        except RuntimeLost as error:
            self._notes.append(f"On the source, {error.cause}. Try your own inputs, with --data.")
            return []
        if not trials and finder.rejection is not None:
            names = ", ".join(repr(value.name) for value in self._graph.inputs)
            self._notes.append(f"{source.runtime} rejects every generated sample: {finder.rejection.cause}")
            self._notes.append(f"Give data for {names} with --data samples.npz.")
        if finder.silencers:
            listed = ", ".join(map(repr, finder.silencers))
            self._notes.append(f"The model is random. It was checked with that turned off, by zeros in {listed}.")
        if one_sided := finder.branches.one_sided:
            listed = ", ".join(one_sided[:3]) + f" and {len(one_sided) - 3} more" * (len(one_sided) > 3)
            self._notes.append(f"The check is weak: a branch of {listed} was never taken. Reach it with --data.")
        return trials

    def _open_target(self, target: Target) -> tuple[BoundTarget, bool]:
        """The target under the source's names, and whether its own runtime runs it."""
        edits, tensors = target.edits, target.tensors or {}
        if tensors:
            own = [str(value.name) for value in (*self._graph.inputs, *self._graph.outputs)]
            rename = {name: tensors[edits.name_of(name)] for name in own}
            edits = InterfaceEdits(rename, edits.channels_first, edits.channels_last)
        cut = [edits.name_of(str(value.name)) for value in self._graph.outputs]
        runner = self._native_target(target) or self._imported_target(target, cut if tensors else None)
        outputs = runner.outputs or [name if ":" in name else f"{name}:0" for name in cut]  # a GraphDef lists none
        bound = BoundTarget(runner, runner.inputs, outputs, self._graph, edits, has_complex=not self._target_is_onnx)
        return bound, isinstance(runner, RuntimeProcess)

    def _native_target(self, target: Target) -> RuntimeProcess | None:
        process = self._target_process
        if process is None:
            self._notes.append(f"The target was not run in TensorFlow. For a proof, {INSTALL_TENSORFLOW}.")
            return None
        open_target(target.path, process, trusted=self._settings.trusted)
        try:
            process.wait()
        except Rejected as error:
            if not target.is_beyond_runtime:
                raise InvalidModel(f"{process.runtime} cannot load it: {error.cause}") from None
            self._notes.append(f"{process.runtime} cannot load the target: {error.cause}")
            return None
        return process

    def _imported_target(self, target: Target, outputs: list[str] | None) -> ExecutorRunner:
        if is_lite(target.path):
            raise Unsupported("only TensorFlow can run a TFLite file", remedy=f"To check it, {INSTALL_TENSORFLOW}.")
        return ExecutorRunner(
            import_graph(target.path, outputs=outputs and list(dict.fromkeys(outputs))), self._settings.timeout
        )


def _verdict(judgement: Judgement, divergence: Divergence | None, *, is_proof: bool) -> Verdict:
    is_excused = divergence is not None and divergence.is_harmless
    if any(output.fault for output in judgement.outputs) and not is_excused:
        return "differs"
    if any(output.max_error is None for output in judgement.outputs):
        return "inconclusive"
    return "verified" if is_proof else "consistent"
