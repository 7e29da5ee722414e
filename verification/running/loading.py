"""The source and the target of a check, each loaded in its own runtime if that is possible."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from graphferry.executor.backends import NUMPY
from graphferry.exporter.tf.names import valid_name
from graphferry.formats.format import Format, Source
from graphferry.formats.options import Reading
from graphferry.formats.runtime import Loader
from graphferry.ir.errors import Error, InvalidModel
from graphferry.ir.graph import Graph
from graphferry.ir.passes.interface import InterfaceEdits
from graphferry.verification.running.binding import BoundTarget
from graphferry.verification.running.calls import successive_calls
from graphferry.verification.running.ports import Interface
from graphferry.verification.running.process import Rejected, RuntimeLost, RuntimeProcess
from graphferry.verification.running.runners import (
    ExecutorRunner,
    Runner,
    framework_for,
    missing_runtime,
)
from graphferry.verification.sampling.costs import Costs
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.sampling.trials import Trial, TrialFinder
from graphferry.verification.settings import Settings, TargetFile

_NOT_CONSULTED = "The source framework was not consulted"
_SECONDS_FOR_FALLBACK = 0.005  # as estimated for one run; it may be a thousand times as slow


def runtime_for(format: Format, settings: Settings) -> AbstractContextManager[RuntimeProcess | None]:
    """For a source. None if it is not installed."""
    name = format.runtimes[0] if settings.source_python else framework_for(format)
    return RuntimeProcess(name, settings.timeout, settings.source_python) if name else nullcontext()


def target_runtime_for(format: Format, settings: Settings) -> AbstractContextManager[RuntimeProcess | None]:
    """None if it is not installed, or if the backend that was asked for cannot load that format."""
    python, runner = settings.target_python, settings.deployment and settings.deployment.runner
    if settings.backend is not None:
        name = framework_for(format, settings.backend)
    else:
        name = runner or (format.runtimes[0] if python else framework_for(format))
    return RuntimeProcess(name, settings.timeout, python) if name else nullcontext()


class SourceSide:
    def __init__(self, process: RuntimeProcess | None, settings: Settings) -> None:
        self._process, self._settings = process, settings
        self.notes: list[str] = []
        self._fallback: Loader | None = None
        self._fault: str | None = None  # why the framework cannot judge
        self.is_on_fallback = False

    def load(self, source: Source, graph: Graph, reading: Reading, *, as_it_runs: bool = False) -> None:
        """Start loading. `graph` was imported from `source` with the arguments `reading`.

        With `as_it_runs`, the framework is asked even where it departs from the standard.
        """
        self._graph = graph
        if self._process is None:
            name, remedy = missing_runtime(source.format, "--source-python")
            self.notes.append(f"{_NOT_CONSULTED}: {name} is not installed. For a proof, {remedy}.")
            return
        runtime, trusted = self._process.framework, self._settings.trusted
        try:
            loader = source.format.loader(source, reading, graph, runtime=runtime, device=None, trusted=trusted)
        except Rejected as error:
            self.notes.append(f"{_NOT_CONSULTED}: {error.cause}.")
            self._process = None
        else:
            self._fallback = loader.fallback
            if loader.fault and not as_it_runs:
                self._fault = f"{loader.fault}."
            else:
                self._process.open(_as_set(loader, self._settings))

    def fallback(self) -> Runner | None:
        """The format's other runtime, if it loads the source and the source is small enough for it."""
        loader, self._fallback = self._fallback, None
        if loader is None or self._process is None or Costs(self._graph).of({}) > _SECONDS_FOR_FALLBACK:
            return None
        try:
            self._process.open(loader)
            self._process.wait()
        except (Rejected, RuntimeLost):
            return None
        self.is_on_fallback = True
        self.notes = [f"The source's usual runtime was not consulted: {self._fault or 'it rejects every sample.'}"]
        return self._process

    def executor(self) -> Runner:
        """In the place of a framework that cannot judge."""
        self.notes = [f"{_NOT_CONSULTED}: {self._fault}"]
        self.notes += ["Its reference implementation fails too, or gives other results."] * self.is_on_fallback
        self.is_on_fallback = False
        return ExecutorRunner(self._graph, self._settings.timeout)

    def runner(self, *, may_fall_back: bool = False) -> Runner:
        """The framework once it has loaded the model; else the executor, and a note says why."""
        if self._process is None:
            return ExecutorRunner(self._graph, self._settings.timeout)
        if self._fault is None:
            try:
                self._process.wait()
                return self._process
            except (Rejected, RuntimeLost) as error:
                self._fault = f"it cannot load the source: {error.cause}"
        return (self.fallback() if may_fall_back else None) or self.executor()

    def trials(self, runner: Runner, samples: Sequence[Feeds] | None, finder: TrialFinder | None = None) -> list[Trial]:
        """On `samples`, or else on generated ones. If there are none, the notes say why."""
        adds_calls = finder is None and samples is None  # whoever has a finder adds them itself
        finder = finder or TrialFinder(self._graph, runner)
        try:
            trials = finder.generated() if samples is None else finder.given(samples)
            if trials and adds_calls:
                trials += finder.given(list(successive_calls(self._graph, runner, trials[0].feeds)))
        except RuntimeLost as error:
            self.notes.append(f"On the source, {error.cause}. Try your own inputs, with --data.")
            return []
        self.notes += finder.notes(trials)
        return trials


class TargetSide:
    def __init__(self, process: RuntimeProcess | None, settings: Settings) -> None:
        self._process, self._settings = process, settings
        self.notes: list[str] = []

    def open(self, target: TargetFile, interface: Interface) -> BoundTarget:
        """The target under the names of the source's `interface`."""
        edits, tensors = target.edits, target.tensors
        if tensors:
            rename = {f"in:{port.name}": tensors[edits.name_of(port.name)] for port in interface.inputs}
            rename |= {f"out:{port.name}": tensors[edits.output_name(port.name)] for port in interface.outputs}
            edits = InterfaceEdits(rename, edits.channels_first, edits.channels_last)
        cut = [edits.output_name(port.name) for port in interface.outputs]
        try:
            runner = self._native(target) or self._imported(target, cut if tensors else None)
            outputs = runner.outputs or list(map(_tensor_name, cut))  # a GraphDef lists none
            has_complex, retyped = target.model.format.has_complex, target.written.retyped if target.written else {}
            bound = BoundTarget(
                runner,
                runner.inputs,
                outputs,
                interface,
                edits,
                has_complex=has_complex,
                retyped=retyped,
                padded=target.written.padded if target.written else {},
            )
        except Error as error:
            error.locate(file=target.label)
            raise
        self.notes += bound.notes
        return bound

    def _native(self, target: TargetFile) -> RuntimeProcess | None:
        process = self._process
        if process is None and self._settings.backend is not None:
            self.notes.append("That backend cannot load the target, so graphferry read it. For a proof, name none.")
            return None
        if process is None:
            name, remedy = missing_runtime(target.model.format, "--target-python")
            self.notes.append(f"The target was not run in {name}. For a proof, {remedy}.")
            return None
        model, runtime, device, trusted = target.model, process.framework, self._settings.device, self._settings.trusted
        loader = model.format.loader(
            model, Reading(signature=target.signature), None, runtime=runtime, device=device, trusted=trusted
        )
        process.open(_as_set(loader, self._settings))
        try:
            process.wait()
        except Rejected as error:
            if not (target.written and target.written.is_beyond_runtime):
                may_be_old = target.written and not self._settings.deployment and model.format.deployments
                advice = "If that is an older release, write for it with --runtime." if may_be_old else None
                raise InvalidModel(f"{process.runtime} cannot load it: {error.cause}", remedy=advice) from None
            self.notes.append(f"{process.runtime} cannot load the target: {error.cause}")
            return None
        return process

    def _imported(self, target: TargetFile, outputs: list[str] | None) -> ExecutorRunner:
        graph, settings = (
            target.model.read(Reading(None, outputs and list(dict.fromkeys(outputs)), target.signature)),
            self._settings,
        )
        return ExecutorRunner(graph, settings.timeout, settings.backend or NUMPY, settings.device)


def _as_set(loader: Loader, settings: Settings) -> Loader:
    return loader if settings.exact or loader.usual is None else loader._replace(open=loader.usual)


def _tensor_name(name: str) -> str:
    _, colon, index = name.rpartition(":")
    return name if colon and index.isdecimal() else f"{valid_name(name)}:0"
