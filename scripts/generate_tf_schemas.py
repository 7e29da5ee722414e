"""Write the installed TensorFlow's protobuf schemas and op definitions to formats/tf/.

usage: python scripts/generate_tf_schemas.py
"""

import json
from pathlib import Path

import tensorflow as tf
from google.protobuf import descriptor_pb2
from tensorflow.core.example import example_pb2
from tensorflow.core.framework import op_def_pb2, variable_pb2
from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2, trackable_object_graph_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.training import checkpoint_state_pb2

FOLDER = Path(__file__).parent.parent / "formats" / "tf"
ROOTS = (
    saved_model_pb2,
    tensor_bundle_pb2,
    trackable_object_graph_pb2,
    variable_pb2,
    checkpoint_state_pb2,
    example_pb2,
)


def descriptors():
    """Every file that the roots need, each after its dependencies."""
    files = {}

    def add(file):
        for dependency in file.dependencies:
            add(dependency)
        files.setdefault(file.name, descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb))

    for module in ROOTS:
        add(module.DESCRIPTOR)
    return descriptor_pb2.FileDescriptorSet(file=files.values())


def op_list():
    ops = op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())).op
    for op in ops:
        op.ClearField("summary")
        for part in (op, *op.input_arg, *op.output_arg, *op.attr):
            part.ClearField("description")
    return op_def_pb2.OpList(op=sorted(ops, key=lambda op: op.name))


def main():
    (FOLDER / "descriptors.binpb").write_bytes(descriptors().SerializeToString(deterministic=True))
    (FOLDER / "ops.binpb").write_bytes(op_list().SerializeToString(deterministic=True))
    version = {"tensorflow": tf.__version__, "graph_def": tf.version.GRAPH_DEF_VERSION}
    (FOLDER / "version.json").write_text(json.dumps(version) + "\n")


if __name__ == "__main__":
    main()
