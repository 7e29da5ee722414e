"""What every format can be asked. `graphferry.format_table` has a subclass for each, and the table of them all."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from graphferry.formats.files import OpenFile
from graphferry.formats.options import Reading, Writing
from graphferry.formats.runtime import Loader as Loader
from graphferry.formats.summary import Ports, Summary
from graphferry.ir.dtypes import DType
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph
from graphferry.ir.precision.arithmetic import Arithmetic
from graphferry.ir.target import Target
from graphferry.ir.types import spelt

if TYPE_CHECKING:
    from graphferry.formats.archives import Unpacked


@dataclass(frozen=True, slots=True)
class Source:
    """A model on disk or in memory."""

    format: Format
    path: Path | None = None  # the file with the graph: of a SavedModel, its saved_model.pb
    is_text: bool = False
    live: Any = None  # the object, if there is no path
    python: Path | None = None  # the interpreter that has its framework, if not graphferry's own
    archive: Unpacked | None = None  # that `path` was unpacked from
    notes: tuple[str, ...] = ()  # on how it was chosen

    @property
    def stored(self) -> Path | None:
        """The user's own file."""
        return self.path if self.archive is None else self.archive.file

    def parts(self) -> list[Path]:
        """The user's own files and folders."""
        return [self.archive.file] if self.archive else self.format.parts(self.path) if self.path else []

    def read(self, reading: Reading) -> Graph:
        return self.format.read(self, reading)


class Written(NamedTuple):
    notes: list[str]
    tensors: Mapping[str, str] = {}  # by input or output name, where the file itself lists none
    opset: int | None = None
    is_beyond_runtime: bool = False  # it is valid, but asks for more than its runtime has
    written_for: str | None = None  # the runtime that the user named, as a `Session.runtime` of it would begin
    remarks: Sequence[str] = ()  # for whoever takes the file to other tools; unlike `notes`, they concern no result
    retyped: Mapping[str, tuple[DType, DType]] = {}  # by input or output: its dtype in the source, and in the file
    padded: Mapping[str, tuple[int, str]] = {}  # by output: an axis, and a further output that has its real size


class Deployment(NamedTuple):
    """What `--runtime` names: a runtime that users ship, for which a file can be written."""

    name: str
    pattern: str | None = None  # of the names that it stands for, if they are several
    runner: str | None = None  # what runs the file in a verification, if not the format's reference runtime
    to_prove: str = ""  # what a user can do, if the verification ran in another runtime
    fixes_batch: bool = False  # it needs fixed sizes and runs one sample at a time, so a dynamic batch becomes 1

    def answers_to(self, name: str) -> bool:
        return re.fullmatch(self.pattern or re.escape(self.name), name) is not None


class Format:
    """A subclass overrides what its format can do, and imports what that takes only when it is asked."""

    name: str  # golden records store it
    suffix: str | None = None  # of a target; "" for a folder, and None if the format is not written
    file_suffixes: tuple[str, ...] = ()  # a file of such a name is meant as a model, even if it is damaged
    classes: tuple[str, ...] = ()  # of a model in memory, as PACKAGE.Class or as a protobuf message's full name
    runtimes: tuple[str, ...]  # the modules that load it; the first is the reference
    options: frozenset[str] = frozenset()  # those that it takes of the options that only some targets have
    deployments: tuple[Deployment, ...] = ()
    usual_target = "ONNX"
    excerpt_format = "GraphDef"  # that a part of such a model is written in
    has_complex = True  # else a complex number is a last axis of 2
    has_fixed_point = False  # its integer kernels rescale in fixed point, and so may be a whole step off
    has_maps = False  # else the output of a ZipMap is written as its scores
    has_one_namespace = False  # so that an input and an output cannot share a name
    holds_signatures = False  # `join` can put several in one file
    lists_outputs = True  # else whoever reads the file must name them
    is_traced = False  # `opened` makes its graph anew, so it is never a conversion of another model

    def __str__(self) -> str:
        return self.name

    def recognise(self, file: OpenFile) -> Source | None:
        return None

    def recognise_folder(self, folder: Path) -> Source | Path | None:
        """The model that `folder` is, or the file that stands for it."""
        return None

    def opened(self, source: Source, reading: Reading) -> AbstractContextManager[Source]:
        """`source` in a form that can be read and run: itself, or scratch files that last as long as the block."""
        return nullcontext(source)

    def parts(self, path: Path) -> list[Path]:
        """The files and folders that the model at `path` consists of, the graph's own first."""
        return [path]

    def home(self, path: Path) -> Path:
        """What a user calls the model whose graph is at `path`."""
        return path

    def signatures(self, source: Source) -> dict[str, list[str]]:
        """Their names under each tag, the default first."""
        return {}

    def summarize(self, source: Source, reading: Reading) -> Summary:
        raise self._unread(source)

    def read(self, source: Source, reading: Reading) -> Graph:
        raise self._unread(source)

    def tensors(self, source: Source, reading: Reading) -> dict[str, str]:
        """The types of those at which it can be cut, by name, producers first."""
        graph = self.read(source, reading)
        inner = (x for node in graph.nodes for x in node.outputs if x.origin and x.tensor is None)
        ports = Ports.of(graph)
        return ports.inputs | {str(x.origin): spelt(x.type) for x in inner} | ports.outputs

    def explicit(self, source: Source, reading: Reading, outputs: Iterable[str]) -> Reading:
        """`reading` with what was chosen or inferred, so that it does not depend on today's defaults."""
        return reading

    def write(self, graph: Graph, path: Path, writing: Writing) -> Written:
        """At `path`, where nothing is yet. `graph` stays as it is."""
        raise NotImplementedError

    def join(self, parts: Mapping[str, Path], path: Path) -> None:
        """Write one file at `path`, with each of `parts` as the signature of that name."""
        raise NotImplementedError

    def dry_run(self, graph: Graph, writing: Writing) -> None:
        """Raise for the ops that `write` would refuse, without touching the weights."""
        raise NotImplementedError

    def target(self, writing: Writing) -> Target:
        """What the consumer of a file that is written so takes."""
        raise NotImplementedError

    def arithmetic(self, writing: Writing) -> Arithmetic:
        """What that consumer's fast kernels want. Only a format with the option `precision` is asked."""
        raise NotImplementedError

    def native_ops(self, runtime: str) -> Mapping[str, str]:
        """The ops of this format that one of its `deployments` runs, each with its dtypes or limits."""
        raise NotImplementedError

    def faults(self, graph: Graph) -> list[str]:
        """Why else `write` would refuse: the interface, or the size."""
        return []

    def loader(
        self, source: Source, reading: Reading, graph: Graph | None, *, runtime: str, device: str | None, trusted: bool
    ) -> Loader:
        """For the part of `source` that `reading` chooses. `graph` is that part, if it was imported."""
        raise NotImplementedError

    def _unread(self, source: Source) -> Unsupported:
        cause = f"this is a {self} model, not a model that graphferry reads"
        return Unsupported(cause, remedy="Give the model that it was made from.", file=source.path)
