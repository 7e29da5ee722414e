"""What a verification is asked to do."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from graphferry.ir.passes.interface import InterfaceEdits

if TYPE_CHECKING:
    from graphferry.verification.sampling.data import Data

Shapes = Mapping[str, Sequence[int | str | None]]


class Reading(NamedTuple):
    """The arguments that the source is imported with."""

    inputs: Sequence[str] | None
    outputs: Sequence[str] | None
    signature: str | None
    tag: str | None
    shapes: Shapes | None
    state: bool


@dataclass(frozen=True)
class Settings:
    data: "Data | None" = None
    rtol: float | None = None
    atol: float | None = None
    trusted: bool = False
    timeout: float | None = None
    repro: str | os.PathLike[str] | None = None
    backend: str | None = None  # that runs the target; None for the runtime of its format
    device: str = "cpu"
    traces: bool = False  # whether to compare inner tensors even if the outputs match


@dataclass(frozen=True)
class Target:
    path: Path  # where it lies now
    label: str  # what the user calls it
    edits: InterfaceEdits
    tensors: Mapping[str, str] | None = None  # for a GraphDef that we wrote: the tensor of each input and output
    is_beyond_runtime: bool = False  # it is valid, but asks for more than its runtime has
