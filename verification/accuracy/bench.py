"""Model files in their runtimes, set up as users get them: what is measured is what they will see."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace

from graphferry.executor.worker.timing import seconds_per_run
from graphferry.formats.format import Format, Source
from graphferry.formats.options import Reading
from graphferry.formats.paths import files_in
from graphferry.ir.dtypes import INT8
from graphferry.ir.errors import Error
from graphferry.ir.graph import Graph
from graphferry.verification.accuracy.figures import Change, NarrowPort
from graphferry.verification.accuracy.narrow_ports import FloatPorts, narrow_ports_of
from graphferry.verification.running.loading import TargetSide, target_runtime_for
from graphferry.verification.running.ports import Interface
from graphferry.verification.running.process import RuntimeProcess
from graphferry.verification.running.runners import Runner
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.settings import Settings, TargetFile

_ROUNDS = 3


class Bench:
    """One runtime, which starts at once and holds one file at a time."""

    def __init__(self, stack: ExitStack, format: Format, settings: Settings) -> None:
        self._process, self._settings = stack.enter_context(target_runtime_for(format, settings)), settings
        self.notes: list[str] = []

    def open(
        self, file: TargetFile, interface: Interface, ports: Collection[NarrowPort] = (), *, exact: bool = False
    ) -> FloatPorts:
        side = TargetSide(self._process, replace(self._settings, exact=exact))
        self.notes = side.notes
        return FloatPorts(side.open(file, interface), ports, interface)


def needs_exact_run(original: Graph) -> bool:
    """One with quantised weights of its own may saturate with default settings, and is then no reference."""
    return any(x and x.is_literal and x.dtype == INT8 for node in original.walk() for x in node.inputs)


def ports_in(model: Source) -> list[NarrowPort]:
    """None, if the file cannot be read: its runtime may still run it."""
    try:
        return narrow_ports_of(model.read(Reading()))
    except Error:
        return []


def size_of(model: Source) -> int:
    return sum(file.stat().st_size for file in files_in(model.format.parts(model.path))) if model.path else 0


def latencies(before: Runner, after: Runner, feeds: Feeds, outputs: list[str]) -> Change | None:
    """The two take turns, so that a busy machine slows both. None unless each is in a runtime of its own."""
    calls = []
    for model in (before, after):
        fed, names = feeds, outputs
        if isinstance(model, FloatPorts):
            fed, names = model.bound.feeds_for(model.narrowed(feeds)), [model.bound.outputs[x] for x in outputs]
            model = model.runner
        if not isinstance(model, RuntimeProcess):
            return None
        calls.append((model, fed, names))
    rounds = [[process.call(seconds_per_run, fed, names) for process, fed, names in calls] for _ in range(_ROUNDS)]
    return Change(*map(min, zip(*rounds, strict=True)))
