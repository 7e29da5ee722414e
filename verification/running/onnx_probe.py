"""Looks inside an ONNX model by editing its proto, without the importer."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from graphferry.executor.worker.onnx_reference import ReferenceSession
from graphferry.executor.worker.onnx_runtime import OnnxRuntimeSession
from graphferry.formats import wire
from graphferry.formats.files import OpenFile
from graphferry.formats.runtime import Feeds, Host, Loader, Opener, Probe, Rejected
from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array, DType

_SATURATION = (
    "On this CPU, a default session of ONNX Runtime gives other results: without VNNI, its uint8 by int8 kernels"
    " saturate. The check used its exact arithmetic, which the session option session.x64quantprecision=1 turns on."
)
# That option rewrites int8 weights, and fails on those that share a zero point, or have scales by channel and none.
_FAULTS_OF_EXACTNESS = ("Attempt to replace the existing tensor", "running DequantizeLinear node")


def onnx_loader(model: Path | bytes, device: str, folder: Path | None = None, *, is_exact: bool = True) -> Loader:
    """`folder` holds the external data of a model that is given as bytes."""
    folder = model.parent if isinstance(model, Path) else folder
    opener = partial(OnnxRuntimeSession, device=device, folder=folder, is_exact=is_exact)
    probe = partial(OnnxProbe, model=model, opener=opener, folder=folder)

    def retry(cause: str) -> Loader | None:
        is_to_blame = is_exact and any(words in cause for words in _FAULTS_OF_EXACTNESS)
        return onnx_loader(model, device, folder, is_exact=False) if is_to_blame else None

    reference = partial(ReferenceSession, folder=folder)
    fallback = Loader(partial(reference, model), partial(_ReferenceProbe, model=model, opener=reference, folder=folder))
    usual = partial(opener, model, is_exact=False)
    return Loader(partial(opener, model), probe, usual=usual, retry=retry, fallback=fallback)


def cut_loader(model: Path | bytes, inputs: Mapping[str, DType], outputs: Sequence[str], device: str) -> Loader:
    """For the part that takes `inputs`, of any shape, and gives `outputs`."""
    part = _cut(_load(model), {name: _info(name, dtype) for name, dtype in inputs.items()}, outputs)
    return onnx_loader(part.SerializeToString(), device, model.parent if isinstance(model, Path) else None)


class OnnxProbe(Probe):
    def __init__(self, host: Host, model: Path | bytes, opener: Opener, folder: Path | None) -> None:
        """`opener` opens a session, given a model and perhaps a `patch` to merge into it."""
        super().__init__(host)
        self._model, self._opener, self._folder = model, opener, folder
        self._exposing = lru_cache(4)(self._open_exposing)
        self._part = lru_cache(4)(self._open_part)

    @cached_property
    def _outline(self) -> onnx.ModelProto:
        """The model, perhaps without the content of its large tensors."""
        if isinstance(self._model, bytes):
            return self._whole
        outline: onnx.ModelProto = wire.parse_file(OpenFile(self._model), onnx.ModelProto, "onnx.TensorProto.raw_data")
        return outline

    @cached_property
    def _whole(self) -> onnx.ModelProto:
        return _load(self._model)

    @cached_property
    def _producers(self) -> dict[str, onnx.NodeProto]:
        return {name: node for node in self._outline.graph.node for name in node.output if name}

    def has(self, name: str) -> bool:
        return name in self._producers

    def _tensors(self, feeds: Feeds, names: Sequence[str], budget: int) -> dict[str, Array]:
        if not names:
            return {}
        added = frozenset(names) - set(self.host.outputs)
        return dict(self.host.call("tensors", feeds, names, budget, on=self._exposing(added) if added else None))

    def _open_exposing(self, names: frozenset[str]) -> Opener:
        patch = onnx.ModelProto(graph=onnx.GraphProto(output=[onnx.ValueInfoProto(name=x) for x in sorted(names)]))
        return partial(self._opener, self._model, patch=patch.SerializeToString())

    def run_part(self, feeds: Feeds, outputs: Sequence[str]) -> list[Any]:
        types = tuple((name, x.dtype if isinstance(x, np.ndarray) else None) for name, x in feeds.items())
        opener, needed = self._part(types, tuple(dict.fromkeys(outputs)))
        if missing := [name for name in needed if name not in feeds]:
            raise Rejected(f"that part also depends on {missing[0]!r}")
        return list(self.host.call("run", {name: feeds[name] for name in needed}, outputs, on=opener))

    def _open_part(
        self, types: tuple[tuple[str, DType | None], ...], outputs: tuple[str, ...]
    ) -> tuple[Opener, list[str]]:
        inputs = {name: _info(name, dtype) for name, dtype in types if dtype is not None}
        part = _cut(self._whole, inputs, outputs, drops_unused=True)
        stored = {tensor.name for tensor in part.graph.initializer}
        needed = [value.name for value in part.graph.input if value.name not in stored]
        return partial(self._opener, part.SerializeToString()), needed

    def attributes(self, tensor: str) -> dict[str, str]:
        node = self._producers.get(tensor, onnx.NodeProto())
        printed = [onnx.helper.printable_attribute(attribute) for attribute in node.attribute]
        return {name: value for name, _, value in (str(text).partition(" = ") for text in printed)}

    def excerpt(self, feeds: Feeds, inputs: Mapping[str, Array], output: str, result: Array) -> bytes:
        part = _cut(self._whole, {name: _info(name, x.dtype, x.shape) for name, x in inputs.items()}, [output])
        part.graph.output[0].CopyFrom(_info(output, result.dtype, result.shape))
        if self._folder is not None:
            onnx.load_external_data_for_model(part, str(self._folder))
        return part.SerializeToString()

    def caveats(self, feeds: Feeds) -> list[str]:
        if not any(word in node.op_type for node in self._producers.values() for word in ("Quant", "QLin", "Integer")):
            return []
        usual, outputs = partial(self._opener, self._model, is_exact=False), self.host.outputs
        results = [self.host.run(feeds, outputs), self.host.run(feeds, outputs)]
        is_steady = all(map(_are_close, *results))
        saturates = is_steady and not all(map(_are_close, results[0], self.host.call("run", feeds, outputs, on=usual)))
        return [_SATURATION] * saturates


class _ReferenceProbe(OnnxProbe):
    def caveats(self, feeds: Feeds) -> list[str]:
        return []


def _are_close(one: object, other: object) -> bool:
    if not isinstance(one, np.ndarray) or not isinstance(other, np.ndarray) or one.dtype == dtypes.STRING:
        return True
    mine, theirs = (np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0) for x in (one, other))
    return mine.shape == theirs.shape and np.allclose(mine, theirs, 0, 1e-4 * np.abs(mine).max(initial=0))


def _load(model: Path | bytes) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(model.read_bytes() if isinstance(model, Path) else model)


def _info(name: str, dtype: DType, shape: Sequence[int] | None = None) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, dtypes.to_onnx(dtype), shape)


def _cut(
    model: onnx.ModelProto,
    inputs: Mapping[str, onnx.ValueInfoProto],
    outputs: Sequence[str],
    *,
    drops_unused: bool = False,
) -> onnx.ModelProto:
    graph = model.graph
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    needed, kept, pending = set(outputs), set(), list(outputs)
    while pending:
        name = pending.pop()
        if name not in inputs and name in producers and producers[name] not in kept:
            kept.add(producers[name])
            fresh = set(_reads(graph.node[producers[name]])) - needed
            needed |= fresh
            pending += fresh
    part = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    part.graph.name = graph.name
    part.graph.node.extend(graph.node[index] for index in sorted(kept))
    for node in part.graph.node:  # a node that is kept for one output must not also define another that is now fed
        node.output[:] = [f"{name}/replaced" if name in inputs else name for name in node.output]
    unfed = needed - inputs.keys()
    part.graph.initializer.extend(item for item in graph.initializer if item.name in unfed)
    part.graph.sparse_initializer.extend(item for item in graph.sparse_initializer if item.values.name in unfed)
    part.graph.input.extend(item for item in graph.input if item.name in unfed)
    part.graph.input.extend(info for name, info in inputs.items() if name in needed or not drops_unused)
    part.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    return part


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)
