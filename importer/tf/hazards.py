"""Find the ops with which a model would reach files, the network or Python if TensorFlow ran it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from graphferry.formats.options import Reading
from graphferry.formats.paths import file_inside
from graphferry.formats.tf.graph_def import GraphDef
from graphferry.formats.tf.records import Function, NodeDef, Ref, parse_ref
from graphferry.importer.tf.boundary import top_level
from graphferry.importer.tf.effects import TEXT_FILE_READERS, XLA_MODULE, resource_key, source_of
from graphferry.importer.tf.endpoints import infer_outputs
from graphferry.importer.tf.model import Model
from graphferry.importer.tf.ordering import ancestors
from graphferry.importer.tf.program import Program
from graphferry.importer.tf.signatures import Signature, choose_signature, read_signature
from graphferry.importer.tf.store import asset_paths, init_ops, restore_ops, setup_nodes
from graphferry.ir.errors import InvalidModel, Unsupported

_HAZARD = re.compile(
    r"File|PyFunc|Reader|Save|Restore|Checkpoint|^Load|Dataset|RecordInput|ImmutableConst|VocabRemapping|Dump"
    r"|Summary(Db)?Writer|^Write.*Summary|Rpc|Remote|Send|Recv|Collective|^Abort|Xla(CustomCall|HostCompute)"
    r"|^Debug(Identity|NanCount|NumericSummary)|FixedUnigramCandidateSampler|Skipgram|DeserializeIterator|InFdo$"
    r"|SymbolicGradient|WorkerHeartbeat"
)
_CHECKED_IN_SETUP = ("RestoreV2", *TEXT_FILE_READERS)


def refuse_hazards(model: Model, reading: Reading, file: Path | None) -> None:
    if hazards := hazardous_ops(model, reading.signature, reading.outputs, reading.inputs):
        listed = ", ".join(f"{op} (node {nodes[0]!r})" for op, nodes in hazards.items())
        raise Unsupported(
            f"running it in TensorFlow would touch files, the network or Python, through {listed}",
            file=file,
            remedy="If you trust the model, pass --trust. To convert it without running it, pass --no-verify.",
        )


def hazardous_ops(
    model: Model, signature: str | None, outputs: Sequence[str] | None, inputs: Sequence[str] | None = None
) -> dict[str, list[str]]:
    """By op, the names of such nodes among all that a session runs to load the model and to compute the outputs.

    Restoring the model's own checkpoint, and reading vocabularies inside its folder, do not count.
    """
    graph = model.graph
    setup = setup_nodes(model, Program(graph))
    # TensorFlow may swap a function for any other that claims to implement the same interface.
    substitutes = [node for name in graph.implementations() for node in graph.function(name).nodes.values()]
    nested = [node for node in setup.values() if node.op not in _CHECKED_IN_SETUP]  # in branches and loops, unchecked
    found = [*_reach(graph, [*_running(model, signature, inputs, outputs), *substitutes, *nested])]
    found += [node for node in setup.values() if node.op in _CHECKED_IN_SETUP and not _reads_own(node, setup, model)]
    # A loader feeds the checkpoint's path to the restore op only, and the paths of assets to the init op only.
    for roots, checked in ((restore_ops(model), ("RestoreV2",)), (init_ops(model), TEXT_FILE_READERS)):
        found += [node for node in _reach(graph, ancestors(graph.nodes, roots).values()) if node.op not in checked]
    ops: dict[str, list[str]] = {}
    for node in filter(_is_hazard, found):
        ops.setdefault(node.op, []).append(node.name)
    return {op: sorted(set(names)) for op, names in sorted(ops.items())}


def _running(
    model: Model, signature: str | None, inputs: Sequence[str] | None, outputs: Sequence[str] | None
) -> list[NodeDef]:
    """The nodes of the main graph that computing the outputs runs. What is fed is not computed."""
    nodes = model.graph.nodes
    name = choose_signature(model, signature)
    keys = Signature({}, {}, {}) if name is None else read_signature(model, name)
    fed = {keys.inputs.get(x) or parse_ref(x) for x in inputs or ()}
    refs = [keys.outputs.get(x) or parse_ref(x) for x in (keys.outputs if outputs is None else outputs)]
    roots = [top_level(name, nodes) or name for name, _ in refs or infer_outputs(model.graph, {x for x, _ in fed})]
    cut = {
        key: NodeDef(key, x.op, [ref for ref in x.inputs if ref not in fed], {}, x.controls) for key, x in nodes.items()
    }
    return [nodes[key] for key in ancestors(cut, roots)]


def _reach(graph: GraphDef, nodes: Iterable[NodeDef]) -> Iterator[NodeDef]:
    """`nodes`, and every node of every function that they name."""
    pending, seen = list(nodes), set()
    while pending:
        yield (node := pending.pop())
        definition = graph.op_def(node.op)
        if definition is not None and {"func", "list(func)"}.isdisjoint(definition.attr_types.values()):
            continue  # without decoding its attributes
        for callee in node.functions():
            if callee not in seen:
                seen.add(callee)
                body = callee if isinstance(callee, Function) else graph.function(callee.name)
                pending += body.nodes.values()


def _is_hazard(node: NodeDef) -> bool:
    if node.op == XLA_MODULE:
        from graphferry.importer.stablehlo import is_self_contained

        return not is_self_contained(node.attrs["module"])
    if node.op == "PrintV2":
        return str(node.attrs["output_stream"]).startswith("file:")
    if node.op in ("DecodeProtoV2", "EncodeProto"):
        return not node.attrs["descriptor_source"].startswith(("local://", "bytes://"))
    return bool(_HAZARD.search(node.op)) and node.op not in ("ShardedFilename", "ShardedFilespec")


def _reads_own(node: NodeDef, setup: dict[str, NodeDef], model: Model) -> bool:
    _ = node.attrs  # decoding them checks the number of inputs
    if node.op == "RestoreV2":
        fed = parse_ref(model.meta.saver_def.filename_tensor_name)
        return model.checkpoint is not None and _copied_from(node.inputs[0], setup) == fed[0]
    paths = asset_paths(model) if model.has_tags else {}  # only its loader feeds them
    for name in _file_names(node.inputs[1], setup):
        if name not in paths or model.folder is None:
            return False
        try:
            file_inside(model.folder, paths[name], what="asset")
        except InvalidModel:
            return False
    return True


def _copied_from(ref: Ref, setup: dict[str, NodeDef]) -> str:
    node = setup[ref[0]]
    while node.op in ("Identity", "IdentityN") and ref[1] < len(node.inputs):
        ref = node.inputs[ref[1]]
        node = setup[ref[0]]
    return node.name


def _file_names(ref: Ref, setup: dict[str, NodeDef]) -> list[str]:
    """The nodes that a file's name may come from. TF2 passes it through a variable."""
    source = setup[_copied_from(ref, setup)]
    if source.op != "ReadVariableOp" or (key := resource_key(source_of(source.inputs[0], setup)[0])) is None:
        return [source.name]
    users = [
        node
        for node in setup.values()
        if node.op not in ("ReadVariableOp", "Identity", "IdentityN")
        and any(resource_key(source_of(operand, setup)[0]) == key for operand in node.inputs)
    ]
    return [_copied_from(n.inputs[1], setup) if n.op == "AssignVariableOp" else n.name for n in users] or [source.name]
