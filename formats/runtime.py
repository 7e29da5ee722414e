"""How a format has its runtime load a model, and show what lies inside it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from graphferry.ir.dtypes import Array
from graphferry.ir.errors import Error, Unsupported

Feeds = Mapping[str, Any]  # arrays, or for ONNX also lists, dicts and None
Opener: TypeAlias = partial[Any]  # a class of `Session` with its arguments; it is called in the runtime's process

SHOWN_BYTES = 1 << 30  # of inner tensors in one answer


class Rejected(Error):
    """A runtime answered with an error."""


class RuntimeLost(Error):
    """A runtime crashed or hung."""


class Session(Protocol):
    """A model that a runtime has loaded."""

    runtime: str  # its name and version
    inputs: list[str]
    outputs: list[str]

    def run(self, feeds: Feeds, outputs: Sequence[str]) -> list[Any]: ...


class Host(Session, Protocol):
    """The runtime's process. A session's arguments and results are what `executor.worker.wire` can carry."""

    @property
    def probe(self) -> Probe: ...

    def call(self, method: str | Callable[..., object], *arguments: object, on: Opener | None = None) -> Any:
        """A method of the model's session, or a function that takes it first.

        With `on`, the session is the one which that opens. The last few of those stay open.
        """


class Probe:
    """Looks inside a loaded model. It lives in graphferry's process, and has the runtime do the computing.

    A tensor goes by its name in the file, which is the `origin` of the value that is imported from it. A format
    overrides what it can do; by default the session's own method `tensors` is asked.
    """

    def __init__(self, host: Host, notes: Sequence[str] = ()) -> None:
        """`notes` say how the model had to be changed to run."""
        self.host, self._notes = host, notes
        self._hidden: set[str] = set()

    def has(self, name: str) -> bool:
        return True

    def tensors(
        self, feeds: Feeds, names: Sequence[str], fed: Mapping[str, Array] | None = None, budget: int = SHOWN_BYTES
    ) -> dict[str, Array]:
        """The inner tensors `names`. Those that the runtime cannot show are left out, as are any past `budget` bytes.

        `fed` overrides inner tensors. Asking for the same names again costs one run. A runtime may fuse less while it
        shows them.
        """
        wanted = [name for name in dict.fromkeys(names) if name not in self._hidden and self.has(name)]
        if fed:
            if missing := [name for name in fed if not self.has(name)]:
                raise Unsupported(f"{self.host.runtime} cannot be fed at {missing[0]!r}")
            computed = [name for name in wanted if name not in fed]
            results = zip(computed, self.run_part({**feeds, **fed}, computed) if computed else (), strict=True)
            return {x: array for x, array in (*results, *fed.items()) if x in wanted and isinstance(array, np.ndarray)}
        try:
            return self._tensors(feeds, wanted, budget)
        except Rejected:
            self.host.run(feeds, self.host.outputs)  # this raises if the feeds are to blame
            if self.host.probe is not self:  # it took another way of loading the model
                return self.host.probe.tensors(feeds, names, budget=budget)
            self._find_hidden(feeds, wanted)
        return self._tensors(feeds, [name for name in wanted if name not in self._hidden], budget)

    def run_part(self, feeds: Feeds, outputs: Sequence[str]) -> list[Any]:
        """Run only what lies between `feeds` and `outputs`: inner tensors, or the model's own ports.

        Feeds that are not needed are ignored. Raises `Rejected` if one is missing, or a tensor is not there.
        """
        raise Unsupported(f"{self.host.runtime} cannot be fed at inner tensors")

    def attributes(self, tensor: str) -> dict[str, str]:
        """Those of the node that makes `tensor`, for people to read."""
        return {}

    def excerpt(self, feeds: Feeds, inputs: Mapping[str, Array], output: str, result: Array) -> bytes:
        """The nodes from `inputs` to `output`, as a model in the format's `excerpt_format`."""
        raise Unsupported("no part of such a model can be written")

    def caveats(self, feeds: Feeds) -> list[str]:
        """Notes on how the runtime, as users set it up, would answer `feeds` otherwise than it did here."""
        return list(self._notes)

    def _tensors(self, feeds: Feeds, names: Sequence[str], budget: int) -> dict[str, Array]:
        return dict(self.host.call("tensors", feeds, names, budget))

    def _find_hidden(self, feeds: Feeds, names: Sequence[str]) -> None:
        """Some of `names` make the run fail, such as a tensor of a branch that is not taken."""
        if len(names) < 2:
            self._hidden.update(names)
            return
        for half in (names[: len(names) // 2], names[len(names) // 2 :]):
            try:
                self._tensors(feeds, half, 0)
            except Rejected:
                self._find_hidden(feeds, half)


class Loader(NamedTuple):
    """How a runtime's process gets at a model."""

    open: Opener
    probe: Callable[..., Probe] | None = None  # is given the `Host`
    usual: Opener | None = None  # the session that users get, where `open` is set up for exactness
    arrange: Callable[[Feeds, Sequence[str], list[Any]], list[Any]] | None = None  # orders results that have no order
    environment: Mapping[str, str] = {}  # that the process must start with
    retry: Callable[[str], Loader | None] | None = None  # given why the runtime failed, what to try in a new process
    fault: str | None = None  # how the runtime departs from the standard in this source
    fallback: Loader | None = None  # a less proven runtime, for a source that this one cannot run
    encode: Callable[[Feeds], Feeds] | None = None  # turns the imported graph's feeds into the model's own
