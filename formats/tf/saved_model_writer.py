"""Write a SavedModel's folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from graphferry.formats.tf.bundle_writer import write_bundle
from graphferry.formats.tf.dtypes import to_tf
from graphferry.formats.tf.graph_writer import graph_message, set_shape
from graphferry.formats.tf.object_graph_writer import (
    OBJECT_GRAPH_KEY,
    SIGNATURE,
    ObjectGraph,
    SavedVariable,
    Spec,
    checkpoint_key,
)
from graphferry.formats.tf.op_defs import op_protos
from graphferry.formats.tf.records import Function, NodeDef, Ref, tensor_name
from graphferry.formats.tf.schemas import VERSIONS, Message, message_class
from graphferry.ir.dtypes import STRING, decode
from graphferry.ir.tensors import Tensor

SAVER = "save"  # the scope of the nodes that save and restore; no other node may be in it
Interface = Mapping[Spec, Ref]


def write_saved_model(
    folder: Path,
    nodes: Sequence[NodeDef],
    library: Sequence[Function],
    signature: tuple[Interface, Interface],
    variables: Sequence[SavedVariable],
    objects: ObjectGraph,
) -> None:
    """`nodes` has a VarHandleOp named after each variable."""
    described = _strings(decode(objects.checkpointed.SerializeToString(deterministic=True)))
    model = message_class("SavedModel")(saved_model_schema_version=1)
    meta = model.meta_graphs.add(object_graph_def=objects.saved)
    nodes = [*nodes, *_saver(meta.saver_def, variables, described)]
    meta.graph_def.CopyFrom(graph_message(nodes, library))
    _set_meta_info(meta.meta_info_def, [*nodes, *(node for function in library for node in function.nodes.values())])
    _set_signature(meta.signature_def[SIGNATURE], *signature)
    (folder / "variables").mkdir(parents=True)
    (folder / "saved_model.pb").write_bytes(model.SerializeToString(deterministic=True))
    tensors = {checkpoint_key(index): variable.tensor for index, variable in enumerate(variables)}
    write_bundle(folder / "variables", "variables", tensors | {OBJECT_GRAPH_KEY: described})


def _set_meta_info(proto: Message, nodes: Sequence[NodeDef]) -> None:
    proto.tags.append("serve")
    proto.tensorflow_version, proto.stripped_default_attrs = VERSIONS["tensorflow"], True
    used = {node.op for node in nodes if not node.op.startswith("_")}
    proto.stripped_op_list.op.extend(op_protos()[op] for op in sorted(used))


def _set_signature(proto: Message, inputs: Interface, outputs: Interface) -> None:
    proto.method_name = "tensorflow/serving/predict"
    for infos, side in ((proto.inputs, inputs), (proto.outputs, outputs)):
        for spec, ref in side.items():
            info = infos[spec.name]
            info.name, info.dtype = tensor_name(ref), to_tf(spec.dtype)
            set_shape(info.tensor_shape, spec.shape)


def _strings(words: str | Sequence[str]) -> Tensor:
    return Tensor.of(np.array(words, STRING))


def _saver(proto: Message, variables: Sequence[SavedVariable], described: Tensor) -> list[NodeDef]:
    """The nodes by which a session restores the variables, and saves them again."""
    nodes: list[NodeDef] = []

    def add(name: str, op: str, *inputs: Ref, after: Sequence[Ref] = (), **attrs: object) -> Ref:
        nodes.append(NodeDef(f"{SAVER}/{name}", op, inputs, attrs, [source for source, _ in after]))
        return nodes[-1].name, 0

    def constant(name: str, tensor: Tensor) -> Ref:
        return add(name, "Const", dtype=STRING, value=tensor)

    keys = [*map(checkpoint_key, range(len(variables))), OBJECT_GRAPH_KEY]
    dtypes = [*(variable.tensor.dtype for variable in variables), STRING]
    path = add("filename", "Placeholder", dtype=STRING, shape=())
    where = path, constant("keys", _strings(keys)), constant("slices", _strings([""] * len(keys)))
    restored = add("RestoreV2", "RestoreV2", *where, dtypes=dtypes)[0]
    reads, assignments = [], []
    for index, variable in enumerate(variables):
        handle, dtype = (variable.name, 0), variable.tensor.dtype
        reads.append(add(f"read_{index}", "ReadVariableOp", handle, dtype=dtype))
        value = add(f"restored_{index}", "Identity", (restored, index), T=dtype)
        assignments.append(add(f"assign_{index}", "AssignVariableOp", handle, value, dtype=dtype))
    saved = add("SaveV2", "SaveV2", *where, *reads, constant("object_graph", described), dtypes=dtypes)
    proto.filename_tensor_name = tensor_name(path)
    proto.save_tensor_name = tensor_name(add("saved", "Identity", path, after=[saved], T=STRING))
    proto.restore_op_name = add("restore_all", "NoOp", after=assignments)[0]
    proto.version = proto.V2
    return nodes
