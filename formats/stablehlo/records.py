"""A StableHLO module as plain records."""

from __future__ import annotations

import functools
import importlib.util
import marshal
import math
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphferry.formats.files import DOWNLOAD_AGAIN
from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array, DType
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.tensors import Repeated, Tensor

_SECONDS, _BYTES_PER_SECOND = 30, 1 << 20  # that decoding may take: many times what a sound module needs
_DTYPES = {
    "i1": dtypes.BOOL,
    "index": dtypes.INT64,
    "complex<f32>": dtypes.COMPLEX64,
    "complex<f64>": dtypes.COMPLEX128,
} | {
    dtype.name.replace("float", "f").replace("int", "i").replace("_", ""): dtype
    for dtype in dtypes.ALL
    if dtypes.is_float(dtype) or dtypes.is_integer(dtype)
}


class Declared(NamedTuple):
    """A value that an operation or a block defines."""

    number: int  # unique in its function
    element: str  # as MLIR spells it; the whole type, if that is no tensor
    shape: list[int | None] | None

    @property
    def dtype(self) -> DType:
        return _dtype(self.element)

    @property
    def is_token(self) -> bool:
        return self.element == "!stablehlo.token"


class Operation(NamedTuple):
    name: str
    operands: list[int]
    results: list[Declared]
    attrs: dict[str, Any]
    regions: list[Block]


class Block(NamedTuple):
    parameters: list[Declared]
    operations: list[Operation]
    results: list[int]

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for region in operation.regions:
                yield from region.walk()


class HloModule(NamedTuple):
    functions: dict[str, Block]
    devices: int


@functools.lru_cache(maxsize=4)  # a model is imported, checked for hazards and summarised
def read_module(artifact: bytes) -> HloModule:
    if importlib.util.find_spec("jaxlib") is None:
        raise Unsupported("reading a model from JAX needs jaxlib", remedy="Install it: pip install 'graphferry[jax]'.")
    command = [sys.executable, "-P", str(Path(__file__).with_name("decoder.py"))]
    try:
        seconds = _SECONDS + len(artifact) / _BYTES_PER_SECOND
        done = subprocess.run(command, input=artifact, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise InvalidModel("its StableHLO module is damaged: decoding does not end", remedy=DOWNLOAD_AGAIN) from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines() or ["the decoder crashed"]
        reason = next((line.partition("error: ")[2] for line in lines if "error: " in line), lines[-1])
        raise InvalidModel(
            f"its StableHLO module is damaged, or newer than jaxlib: {reason[:200]}",
            remedy="If a newer JAX wrote the model, upgrade jaxlib. Otherwise copy or export the model again.",
        )
    functions, devices = marshal.loads(done.stdout)
    if "main" not in functions:
        raise InvalidModel("its StableHLO module has no function 'main'")
    return HloModule({name: _block(*block) for name, block in functions.items()}, devices)


def _dtype(element: str) -> DType:
    if element.lower() not in _DTYPES:
        raise Unsupported(f"StableHLO's type {element[:60]} is not supported")
    return _DTYPES[element.lower()]


def _block(parameters: list[Any], operations: list[Any], results: list[int]) -> Block:
    return Block([Declared(*each) for each in parameters], [_operation(*each) for each in operations], results)


def _operation(name: str, operands: list[int], results: list[Any], attrs: Any, regions: list[Any]) -> Operation:
    declared = [Declared(*each) for each in results]
    return Operation(name, operands, declared, _attribute(attrs), [_block(*each) for each in regions])


def _attribute(attr: Any) -> Any:
    if isinstance(attr, dict):
        return {name: _attribute(item) for name, item in attr.items()}
    if isinstance(attr, list):
        return list(map(_attribute, attr))
    return _tensor(*attr) if isinstance(attr, tuple) else attr


def _tensor(element: str, shape: list[int], content: bytes | list[Any]) -> Tensor:
    dtype = _dtype(element)
    if isinstance(content, bytes):
        array = np.frombuffer(content, dtype)
    elif content and isinstance(content[0], str):
        part = np.finfo(dtype).dtype if dtypes.is_complex(dtype) else dtype
        array = np.array([_number(text, part) for text in content if text], part).view(dtype)
    else:
        array = np.array(content, dtypes.FLOAT64 if dtypes.is_float(dtype) else None).astype(dtype)
    if array.size == 1 and math.prod(shape) != 1:
        return Repeated(array.reshape(()), shape)
    return Tensor.of(array.reshape(shape))


def _number(text: str, dtype: DType) -> Array:
    """MLIR prints what decimals would not keep as its bits."""
    return (
        np.array(int(text, 16), f"u{dtype.itemsize}").view(dtype)
        if "x" in text
        else np.array(float(text)).astype(dtype)
    )
