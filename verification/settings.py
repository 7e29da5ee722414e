"""What a verification is asked to do."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from numpy.typing import ArrayLike

from graphferry.formats.format import Deployment, Source, Written
from graphferry.ir.passes.interface import InterfaceEdits

Sample: TypeAlias = str | os.PathLike[str] | Mapping[str, ArrayLike]
Data: TypeAlias = Sample | Iterable[Sample]


@dataclass(frozen=True)
class Settings:
    data: Data | None = None
    rtol: float | None = None
    atol: float | None = None
    trusted: bool = False
    timeout: float | None = None
    repro: str | os.PathLike[str] | None = None
    backend: str | None = None  # that runs the target; None for the runtime of its format
    device: str = "cpu"
    source_python: Path | None = None  # the interpreters that have each side's runtime, if not graphferry's own
    target_python: Path | None = None
    exact: bool = True  # else each runtime is set up as users get it, even where that costs accuracy
    traces: bool = False  # whether to compare inner tensors even if the outputs match
    deployment: Deployment | None = None  # that the target was written for


@dataclass(frozen=True)
class TargetFile:
    model: Source  # where it lies now
    label: str  # what the user calls it
    edits: InterfaceEdits
    written: Written | None = None  # if we wrote it
    signature: str | None = None  # of the several that it has

    @property
    def tensors(self) -> Mapping[str, str]:
        """The tensor of each input and output, where the file itself lists none."""
        return self.written.tensors if self.written else {}
