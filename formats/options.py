"""How a model is to be read or written. Each record travels whole from the public function to the format."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

Shapes = Mapping[str, Sequence[int | str | None]]


class Reading(NamedTuple):
    """The keywords of `import_graph`."""

    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    signature: str | None = None
    tag: str | None = None
    shapes: Shapes | None = None
    state: bool = False
    keep_unknown: str | None = None
    trust: bool = False
    decoded_inputs: bool = False


class Writing(NamedTuple):
    """The keywords of `export_graph`."""

    opset: int | None = None
    optimize: bool = True
    extensions: bool = False
    runtime: str | None = None  # the name of one of the format's `deployments`
