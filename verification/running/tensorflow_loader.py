"""Prepares a GraphDef, a SavedModel or a checkpoint for TensorFlow's session, as TensorFlow Serving's loader would."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from graphferry.executor.worker.tensorflow_graph import Carried, Feed, GraphSession, SetupStep
from graphferry.formats.files import OpenFile
from graphferry.formats.format import Source
from graphferry.formats.runtime import Loader, Rejected
from graphferry.formats.tf import schemas
from graphferry.formats.tf.graph_def import GraphDef
from graphferry.formats.tf.records import parse_ref, tensor_name
from graphferry.formats.tf.schemas import Message
from graphferry.importer.tf.boundary import top_level
from graphferry.importer.tf.decoding.forms import encodings_of, source_inputs
from graphferry.importer.tf.model import Model
from graphferry.importer.tf.ordering import ancestors
from graphferry.importer.tf.store import asset_paths, init_ops, restore_ops
from graphferry.ir.graph import Graph
from graphferry.verification.running.encoding import encoded
from graphferry.verification.running.tensorflow_inlining import Inlined, callees
from graphferry.verification.running.tensorflow_probe import TensorFlowProbe
from graphferry.verification.running.tensorflow_state import carried_state, in_our_order

_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
_MISSING_KERNEL = re.compile("support|implement|OpKernel", re.IGNORECASE)
_MISSING_OP = re.compile("Op type not registered|Registered kernels: <no registered kernels>")
_WITHOUT_CUDNN = "TensorFlow runs cuDNN's ops only on a GPU, so it was given their equations in plain ops instead."


def tensorflow_loader(
    source: Source,
    model: Model,
    signature: str | None,
    imported: Graph | None,
    device: str | None,
    plugins: Sequence[str] = (),
) -> Loader:
    """`model` is `source`, opened. If a part of it was `imported`, only that part is loaded. `plugins` may add ops."""
    graph, records = _whole_graph(source, model), model.graph
    chosen = model.meta.signature_def[signature] if signature else schemas.message_class("SignatureDef")()
    inputs, outputs = _tensor_names(chosen.inputs), _tensor_names(chosen.outputs)
    setup = _setup(model)
    if imported is not None:
        inputs = {name: inputs.get(name, name) for name in source_inputs(imported)}
        outputs = {str(x.name): outputs.get(str(x.name), str(x.name)) for x in imported.outputs}
        for name in imported.state:
            del inputs[name], outputs[f"{name}_next"]
    elif not signature:
        inputs = {f"{name}:0": f"{name}:0" for name, node in records.nodes.items() if node.op == "Placeholder"}
    ends = [parse_ref(tensor)[0] for tensor in (*inputs.values(), *outputs.values())]
    roots = [top_level(name, records.nodes) or name for name in ends] if outputs else list(records.nodes)
    if imported is not None:
        fed = [parse_ref(tensor)[0] for step in setup for tensor in step.paths]
        _prune(graph, records, [*roots, *fed, *(op for step in setup for op in step.ops)])
    for node in graph.node:
        node.ClearField("device")
    inlined = cache(partial(Inlined, graph, records, roots))
    placeholders = {node.name: node for node in graph.node if node.op == "Placeholder"}
    feeds, fetches = {name: _feed(records, placeholders, tensor) for name, tensor in inputs.items()}, outputs
    carried: list[Carried] = []
    cuts = [tensor for tensor in inputs.values() if parse_ref(tensor)[0] not in placeholders]
    is_cut_inside = not records.nodes.keys() >= {*ends} or any(inlined().tensor(x) != x for x in cuts)
    if imported is not None and imported.state:
        if is_cut_inside:
            raise Rejected("it cannot be fed the model's state and be cut inside a function")
        carried, added = carried_state(imported, records)
        graph.node.extend(added.node)
    if is_cut_inside:
        feeds = {name: x._replace(tensor=inlined().tensor(x.tensor) or x.tensor) for name, x in feeds.items()}
        fetches = {name: inlined().tensor(tensor) or tensor for name, tensor in outputs.items()}
        graph.node.extend(inlined().extension().node)
    session = partial(GraphSession, graph.SerializeToString(), feeds, fetches, setup, device, carried, plugins)
    encode = partial(encoded, [] if imported is None else encodings_of(imported))
    probe = partial(TensorFlowProbe, graph=graph, inlined=inlined, ports=outputs, encode=encode)
    loader = Loader(session, probe, encode=encode)
    if imported is None:  # a target is run as its users will run it
        loader = _with(loader, optimizes=True)
    if imported is not None and carried:
        loader = loader._replace(arrange=partial(in_our_order, imported, carried))
    return loader._replace(retry=partial(_retried, loader))


def _retried(failed: Loader, cause: str) -> Loader | None:
    """The C library lacks the ops that Python packages add, and the plain CPU kernels lack channels first, and many
    groups and dilations. oneDNN is not on from the start: with AVX2 alone, it can convolve 150 times more slowly."""
    tried = failed.open.keywords
    if "CudnnRNN" in cause and "lacks_cudnn" not in tried and failed.probe:
        loader = _with(failed._replace(probe=partial(failed.probe, notes=[_WITHOUT_CUDNN])), lacks_cudnn=True)
    elif _MISSING_KERNEL.search(cause) and _ONEDNN not in {**os.environ, **failed.environment}:
        loader = failed._replace(environment={_ONEDNN: "1"})
    elif "OpKernel" in cause and "optimizes" not in tried:  # Grappler may remove that op
        loader = failed._replace(open=partial(failed.open, optimizes=True))
    elif _MISSING_OP.search(cause) and "needs_python" not in tried:
        loader = _with(failed, needs_python=True)
    else:
        return None
    return loader._replace(retry=partial(_retried, loader))


def _with(loader: Loader, **keywords: bool) -> Loader:
    """With further arguments for its session."""
    assert loader.probe is not None
    session = partial(loader.open, **keywords)
    plain = partial(session, optimizes=False) if session.keywords.get("optimizes") else None
    return loader._replace(open=session, probe=partial(loader.probe, plain=plain))


def _whole_graph(source: Source, model: Model) -> Message:
    """The GraphDef of `model`, with the large tensors that the importer leaves on disk."""
    name = source.format.name
    if source.path is not None and source.is_text:
        proto = schemas.parse_file(name, OpenFile(source.path), text=True)
    else:
        proto = schemas.parse(name, source.path.read_bytes() if source.path else source.live.SerializeToString())
    if model.has_tags:
        proto = next(x for x in proto.meta_graphs if x.meta_info_def.tags == model.meta.meta_info_def.tags)
    graph: Message = getattr(proto, "graph_def", proto)
    graph.node.extend(model.meta.graph_def.node[len(graph.node) :])  # the calls of the signatures that were added
    return graph


def _setup(model: Model) -> list[SetupStep]:
    assets = {f"{node}:0": Path(model.folder or "", path) for node, path in asset_paths(model).items()}
    steps = [SetupStep(init_ops(model), assets)]
    if model.checkpoint and any(os.path.exists(f"{model.checkpoint}{suffix}") for suffix in ("", ".index")):
        prefix = tensor_name(parse_ref(model.meta.saver_def.filename_tensor_name))
        steps.insert(0, SetupStep(restore_ops(model), {prefix: model.checkpoint} | assets))
    return [step for step in steps if step.ops]


def _prune(graph: Message, records: GraphDef, roots: Iterable[str]) -> None:
    """Training and saving take longer to load than the model, and may have ops that this TensorFlow lacks."""
    kept = ancestors(records.nodes, [name for name in roots if name in records.nodes])
    _keep(graph.node, [node.name in kept for node in graph.node])
    for node in graph.node:
        if "_class" in node.attr:  # it may be placed with a node that is gone
            del node.attr["_class"]
    library = {function.signature.name: function for function in graph.library.function}
    called = set(records.implementations())  # Grappler may swap one for another
    pending = [graph.node, *(library[name].node_def for name in called)]
    while pending:
        fresh = {name for node in pending.pop() for name in callees(node, library)} - called
        called |= fresh
        pending += [library[name].node_def for name in fresh]
    _keep(graph.library.function, [function.signature.name in called for function in graph.library.function])
    graph.library.ClearField("gradient")


def _keep(field: Message, flags: list[bool]) -> None:
    for index in reversed(range(len(flags))):
        if not flags[index]:
            del field[index]


def _feed(records: GraphDef, placeholders: Mapping[str, Message], tensor: str) -> Feed:
    name = parse_ref(tensor)[0]
    if name not in placeholders:
        return Feed(tensor)
    shape = records.nodes[name].attrs["shape"]
    sizes = None if shape is None else [-1 if size is None else size for size in shape]
    return Feed(tensor, placeholders[name].attr["dtype"].type, sizes)


def _tensor_names(infos: Mapping[str, Message]) -> dict[str, str]:
    """A sparse or ragged tensor is given as its parts, named as the importer names them."""
    names: dict[str, str] = {}
    for key, info in infos.items():
        if info.HasField("coo_sparse"):
            parts = ("indices", "values", "dense_shape")
            names |= {f"{key}_{part}": getattr(info.coo_sparse, f"{part}_tensor_name") for part in parts}
        else:
            components = {f"{key}_{index}": part.name for index, part in enumerate(info.composite_tensor.components)}
            names |= components or {key: info.name}
    return {key: tensor_name(parse_ref(name)) for key, name in names.items()}
