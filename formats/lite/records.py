"""A TensorFlow Lite model as plain records. Tensors and subgraphs are referred to by index, as in the file."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from graphferry.formats.lite.schema import ENUMS, FlatTable
from graphferry.ir.dtypes import STRING, Array, DType
from graphferry.ir.tensors import Tensor

OMITTED = -1  # in the place of an optional operand
_SPELLED_OTHERWISE = {"STRING": STRING, "FLOAT8_E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn)}
# By the name of a tensor type. Resources and variants have no dtype.
DTYPES: dict[str, DType] = {
    name: _SPELLED_OTHERWISE[name] if name in _SPELLED_OTHERWISE else np.dtype(name.lower())
    for name in ENUMS["TensorType"]
    if name not in ("RESOURCE", "VARIANT")
}
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}  # several to a byte, the first in its lowest bits


@dataclass(slots=True)
class LiteQuantization:
    """A real value is `scale * (stored - zero_point)`. Both have one element, or one for each index of `axis`."""

    scale: Array  # float32
    zero_point: Array  # int64
    axis: int = 0
    details: FlatTable | None = None  # such as a BlockwiseQuantization, which then stands for the rest


@dataclass(slots=True)
class LiteTensor:
    name: str
    type: str  # such as FLOAT32
    shape: Sequence[int]  # with 1 for a dynamic dim
    shape_signature: Sequence[int] | None = None  # with -1 for a dynamic dim; None if there is none
    has_rank: bool = True  # tells a scalar from a tensor of unknown rank, in the files that set it
    content: Tensor | None = None  # of a constant: dense, and one element to an item
    quantization: LiteQuantization | None = None
    is_variable: bool = False  # an op keeps its state in it


@dataclass(slots=True)
class LiteOperator:
    op: str  # a builtin's name, such as CONV_2D, or a custom op's
    inputs: Sequence[int]
    outputs: Sequence[int]
    options: FlatTable | None = None  # a member of BuiltinOptions or BuiltinOptions2
    version: int = 1
    is_custom: bool = False
    custom_options: bytes = b""
    intermediates: Sequence[int] = ()


@dataclass(slots=True)
class LiteSubgraph:
    name: str = ""
    tensors: list[LiteTensor] = field(default_factory=list)
    operators: list[LiteOperator] = field(default_factory=list)  # in the order in which they run
    inputs: Sequence[int] = ()
    outputs: Sequence[int] = ()


@dataclass(slots=True)
class LiteSignature:
    key: str
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(slots=True)
class LiteModel:
    subgraphs: list[LiteSubgraph]
    signatures: list[LiteSignature] = field(default_factory=list)
    description: str = ""
    metadata: dict[str, bytes] = field(default_factory=dict)  # such as TFLITE_METADATA and min_runtime_version
    files: dict[str, bytes] = field(default_factory=dict)  # of the zip archive after the model, such as labels
