"""The first content of variables and tables.

It is found as TensorFlow Serving finds it: by following the model's restore op, and then its init op.
"""

import os
import posixpath
from collections.abc import Iterable
from functools import cached_property, partial

import numpy as np

from graphferry.formats.files import OpenFile, refuse_lfs_pointer
from graphferry.formats.paths import file_inside
from graphferry.formats.tf import schemas
from graphferry.formats.tf.bundle import Bundle
from graphferry.formats.tf.records import Attrs, Function, NodeDef, parse_ref
from graphferry.importer.tf.effects import TABLE_INITIALIZER, resource_key, source_of
from graphferry.importer.tf.endpoints import PLACEHOLDERS
from graphferry.importer.tf.model import Model
from graphferry.importer.tf.ordering import ancestors
from graphferry.importer.tf.program import Program
from graphferry.importer.tf.translator import Outputs, TfTranslator
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import STRING, DType
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.tensors import Tensor
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.state.resources import Resource, Variable

INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")
_DEEPEST_SETUP = 32


class ResourceStore:
    """Initialises each resource when a node first asks for it, and reads nothing for the others."""

    def __init__(self, model: Model, program: Program) -> None:
        self._model = model
        self._program = program
        self._resources: dict[object, Resource] = {}
        self._names: set[str] = set()
        self._depth = 0

    def resources(self) -> Iterable[Resource]:
        return self._resources.values()

    def adopt(self, node: NodeDef, fresh: Resource) -> Resource:
        """The resource that the handle `node` stands for. `fresh` becomes it, if there is none yet."""
        key = resource_key(node)
        if key is None:
            return fresh
        if key not in self._resources:
            while fresh.name in self._names:
                fresh.name += "_"
            self._names.add(fresh.name)
            self._resources[key] = fresh
            self._initialise(fresh, self._setup[1].get(key, []))
        return self._resources[key]

    def asset(self, name: Value) -> bytes:
        path = name.require_constant("the name of a vocabulary file").item()
        if self._model.folder is None:
            raise Unsupported(f"a graph in memory cannot read the asset {path!r}", remedy="Give a SavedModel.")
        path = path.removeprefix(f"{self._model.folder.resolve()}{os.sep}")
        file = OpenFile(file_inside(self._model.folder, path, what="asset"))
        refuse_lfs_pointer(file)
        return file.read(0, file.size)

    def _initialise(self, resource: Resource, writers: list[str]) -> None:
        if self._depth > _DEEPEST_SETUP:
            raise Unsupported(f"initialisers depend on each other more than {_DEEPEST_SETUP} deep")
        self._depth += 1
        outputs: Outputs = {}
        with Builder() as b:
            TfTranslator(b, self._program, self).run(self._needed_by(writers), outputs)
        self._depth -= 1
        if resource.content is not None:
            name = resource.name if isinstance(resource, Variable) else None
            resource.content = tuple(b.constant(_tensor(value, resource), name=name) for value in resource.content)

    def _needed_by(self, writers: list[str]) -> list[NodeDef]:
        nodes, _ = self._setup
        needed, pending = set(writers), list(writers)
        while pending:
            for name, _index in nodes[pending.pop()].inputs:
                if name not in needed:
                    needed.add(name)
                    pending.append(name)
        return [nodes[name] for name in sorted(needed, key=self._positions.__getitem__)]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self._setup[0])}

    @cached_property
    def _setup(self) -> tuple[dict[str, NodeDef], dict[object, list[str]]]:
        """The nodes that loading the model runs, and by resource those of them that write to it."""
        flat = setup_nodes(self._model, self._program)
        nodes: dict[str, NodeDef] = {}
        writers: dict[object, list[str]] = {}
        for node in flat.values():
            inputs = [self._restored(ref, flat, nodes) for ref in node.inputs]
            nodes[node.name] = NodeDef(node.name, node.op, inputs, partial(getattr, node, "attrs"))
            for target in self._program.written_by(node, flat):
                writers.setdefault(resource_key(target), []).append(node.name)
        return nodes, writers

    def _restored(self, ref: tuple[str, int], flat: dict[str, NodeDef], nodes: dict[str, NodeDef]) -> tuple[str, int]:
        """`ref` itself, or for an output of RestoreV2 a new constant in `nodes` that reads the checkpoint."""
        restore = flat[ref[0]]
        if restore.op != "RestoreV2":
            return ref
        name = f"{ref[0]}:{ref[1]}"
        nodes.setdefault(name, NodeDef(name, "Const", (), partial(self._read, restore, ref[1], flat)))
        return name, 0

    def _read(self, restore: NodeDef, index: int, flat: dict[str, NodeDef]) -> Attrs:
        dtype: DType = restore.attrs["dtypes"][index]
        sources = [source_of(ref, flat)[0] for ref in restore.inputs[1:]]
        if any(source.op != "Const" for source in sources):
            raise Unsupported("the names in the checkpoint are computed")
        key, spec = (source.attrs["value"].numpy()[index] for source in sources)
        tensor = self._bundle.part(key, spec)
        if tensor.dtype != dtype:
            raise InvalidModel(f"the checkpoint holds {key!r} as {tensor.dtype}, but the graph wants {dtype}")
        return {"value": tensor, "dtype": dtype}

    @cached_property
    def _bundle(self) -> Bundle:
        if self._model.checkpoint is None:
            raise InvalidModel("the graph restores from a checkpoint, but has none")
        return Bundle(self._model.checkpoint)


def asset_paths(model: Model) -> dict[str, str]:
    """By the node that a loader feeds it to, the path of each asset from the model's folder."""
    packed = model.meta.collection_def["saved_model_assets"].any_list.value
    assets = model.meta.asset_file_def or [schemas.parse("AssetFileDef", item.value) for item in packed]
    return {parse_ref(asset.tensor_info.name)[0]: posixpath.join("assets", asset.filename) for asset in assets}


def setup_nodes(model: Model, program: Program) -> dict[str, NodeDef]:
    """What loading the model runs, in order and with calls inlined. The paths of assets are constants there."""
    nodes = dict(model.graph.nodes)
    for name, path in asset_paths(model).items():
        nodes[name] = NodeDef(name, "Const", (), {"value": Tensor.of(np.array(path, STRING)), "dtype": STRING})
    restoring, initialising = (Function("", nodes, [], [], find(model)) for find in (restore_ops, init_ops))
    return program.flatten(restoring)[0] | program.flatten(initialising)[0]


def restore_ops(model: Model) -> list[str]:
    name = model.meta.saver_def.restore_op_name
    return [parse_ref(name)[0]] if name else []


def init_ops(model: Model) -> list[str]:
    meta = model.meta
    if INIT_SIGNATURE in meta.signature_def:
        return [parse_ref(info.name)[0] for info in meta.signature_def[INIT_SIGNATURE].outputs.values()]
    for key in _INIT_COLLECTIONS:
        if key in meta.collection_def:
            return [parse_ref(name)[0] for name in meta.collection_def[key].node_list.value]
    if meta.HasField("saver_def"):  # its tables are the restore op's to fill
        return []
    nodes = model.graph.nodes
    found = [node.name for node in nodes.values() if TABLE_INITIALIZER.match(node.op)]
    # One that needs an input is part of a call.
    return [name for name in found if not any(node.op in PLACEHOLDERS for node in ancestors(nodes, [name]).values())]


def _tensor(value: Value, resource: Resource) -> Tensor:
    if value.tensor is None:
        raise Unsupported(f"{resource.name!r} is not in the checkpoint, and starts with a value that is not a constant")
    return value.tensor
