"""Looks inside a TensorFlow Lite model with LiteRT's own tools, without the importer. This runs in its process."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from graphferry.executor.lite_session import LiteSession
from graphferry.executor.worker import wire

Array = NDArray[Any]


def open_cut(
    model: Path,
    signature: str | None,
    package: str,
    inputs: Mapping[str, int],
    outputs: Mapping[str, int],
    state: Mapping[str, Any],
    dtypes: Mapping[str, str],
) -> LiteSession:
    """A session that takes and gives the tensors of these indices, under these names.

    It also takes each NAME of `state`, and gives NAME_next: a variable tensor by its index, or a variable by its
    container and its name. `dtypes` has their tensor types.
    """
    session = LiteSession(model, None, signature, package)
    unpacked, inputs, outputs = _unpacked(session), dict(inputs), dict(outputs)
    for name, place in state.items():
        ends = (place, place) if isinstance(place, int) else _expose(session, unpacked, place, dtypes[name])
        inputs[name], outputs[f"{name}_next"] = ends
    return LiteSession(_cut(session, unpacked, inputs, outputs), package=package)


def _expose(session: LiteSession, model: Any, key: Sequence[str], type: str) -> tuple[int, int]:
    """Add a tensor that the variable is set to once it is initialised, and one that it is read into at the end."""
    schema, graph = session.tools.schema_fb, model.subgraphs[session.subgraph]
    handle, first, last = range(len(graph.tensors), len(graph.tensors) + 3)
    graph.tensors += [schema.TensorT([], getattr(schema.TensorType, each)) for each in ("RESOURCE", type, type)]

    def operator(op: str, *sides: list[int]) -> Any:
        code = getattr(schema.BuiltinOperator, op)
        model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), None, 1, code))
        return schema.OperatorT(len(model.operatorCodes) - 1, *sides)

    opening = operator("VAR_HANDLE", [], [handle])
    opening.builtinOptionsType = schema.BuiltinOptions.VarHandleOptions
    opening.builtinOptions = schema.VarHandleOptionsT(*key)
    starts = [at + 1 for at, op in enumerate(graph.operators) if isinstance(op.builtinOptions, schema.CallOnceOptionsT)]
    start = max(starts, default=0)
    graph.operators[start:start] = [opening, operator("ASSIGN_VARIABLE", [handle, first], [])]
    graph.operators.append(operator("READ_VARIABLE", [handle], [last]))
    return first, last


def tensor_names(session: LiteSession) -> list[str]:
    return [*session.feeds, *session.fetches, *session.tensors]


def run_part(session: LiteSession, feeds: Mapping[str, Array], outputs: Sequence[str]) -> list[Any]:
    known = session.feeds | session.fetches | session.tensors
    inputs, wanted = ({name: known[name] for name in side} for side in (feeds, outputs))
    part = _cut(session, _unpacked(session), inputs, wanted, feeds)
    return LiteSession(part, package=session.package, uses_xnnpack=session.uses_xnnpack).run(feeds, outputs)


def tensors(session: LiteSession, feeds: Mapping[str, Any], names: Sequence[str], budget: int) -> dict[str, Array]:
    keeping = LiteSession(
        session.model, None, session.signature, session.package, keeps_tensors=True, uses_xnnpack=session.uses_xnnpack
    )
    keeping.invoke(feeds)
    found = {}
    for name in names:
        # Handles have no content, nor has what XNNPACK unpacks for itself.
        with contextlib.suppress(KeyError, ValueError):
            found[name] = keeping.read((keeping.tensors if name in keeping.tensors else keeping.fetches)[name])
    return wire.within(budget, found.items())


def attributes(session: LiteSession, tensor: str) -> dict[str, str]:
    """The options of the operator that makes `tensor`."""
    operators = _unpacked(session).subgraphs[session.subgraph].operators or ()
    makers = [op for op in operators if session.tensors.get(tensor) in _listed(op.outputs)]
    tables = [table for op in makers for table in (op.builtinOptions, op.builtinOptions2) if table is not None]
    return {name: str(value) for table in tables for name, value in vars(table).items()}


def excerpt(session: LiteSession, inputs: Mapping[str, Array], output: str) -> bytes:
    """The operators from `inputs` to `output`, as a model of its own."""
    known = session.feeds | session.fetches | session.tensors
    fed = {name: known[name] for name in inputs}
    return _cut(session, _unpacked(session), fed, {output: known[output]}, inputs)


def plan(session: LiteSession) -> tuple[int, dict[str, int]]:
    """How many parts of the first subgraph XNNPACK takes, and how many operators of each kind it leaves."""
    native = session.native
    native.AllocateTensors(0)
    # A part is listed after the operators that it replaces.
    makers = {tensor: node for node in range(native.NumNodes()) for tensor in native.NodeOutputs(node).tolist()}
    running: set[int] = set()
    wanted = native.OutputIndices().tolist()
    while wanted:
        if (node := makers.get(wanted.pop())) is not None and node not in running:
            running.add(node)
            wanted += native.NodeInputs(node).tolist()
    counts = Counter(native.NodeName(node) for node in sorted(running))
    return counts.pop("DELEGATE", 0), dict(counts.most_common())


def _unpacked(session: LiteSession) -> Any:
    content = session.model if isinstance(session.model, bytes) else session.model.read_bytes()
    return session.tools.read_model_from_bytearray(content)


def _listed(indices: Any) -> list[int]:
    return [] if indices is None else [int(index) for index in indices]


def _cut(
    session: LiteSession,
    model: Any,
    inputs: Mapping[str, int],
    outputs: Mapping[str, int],
    fed: Mapping[str, Array] | None = None,
) -> bytes:
    """`fed` gives inputs their shapes."""
    schema, graph = session.tools.schema_fb, model.subgraphs[session.subgraph]
    given, needed, kept = set(inputs.values()), set(outputs.values()), []
    handles = {index for index, x in enumerate(graph.tensors) if x.type == schema.TensorType.RESOURCE}
    state = {index for index, x in enumerate(graph.tensors) if x.isVariable}
    for op in reversed(graph.operators or ()):
        made, read = _listed(op.outputs), _listed(op.inputs)
        # Once a variable is read, whatever comes before may have set it.
        may_write = not made or any("SubgraphIndex" in name for name in dir(op.builtinOptions))
        is_wanted = any(x in needed and x not in given for x in made) or any(x in needed and x in state for x in read)
        if is_wanted or not (made or read) or (may_write and not needed.isdisjoint(handles)):
            kept.append(op)
            needed.update(read)
            for place in (place for place, index in enumerate(made) if index in given):  # fed, and so not to be made
                made[place] = len(graph.tensors)
                graph.tensors.append(schema.TensorT(**vars(graph.tensors[op.outputs[place]])))
            op.outputs = made
    graph.operators, graph.inputs, graph.outputs = kept[::-1], [*inputs.values()], [*outputs.values()]
    for name, array in (fed or {}).items():
        graph.tensors[inputs[name]].shape = list(array.shape)
    for index, tensor in enumerate(graph.tensors):
        if index in given or index not in needed:
            tensor.buffer, tensor.sparsity = 0, None
    used = {0, *(tensor.buffer for each in model.subgraphs for tensor in each.tensors or ())}
    model.buffers = [buffer if index in used else schema.BufferT() for index, buffer in enumerate(model.buffers)]
    sides = ([schema.TensorMapT(name, index) for name, index in side.items()] for side in (inputs, outputs))
    model.signatureDefs, model.metadata = [schema.SignatureDefT(*sides, "serving_default", session.subgraph)], None
    return bytes(session.tools.convert_object_to_bytearray(model))
