import runpy
from pathlib import Path

import pytest

from graphferry.formats.tf import schemas
from graphferry.formats.tf.dtypes import from_tf, to_tf
from graphferry.formats.tf.op_defs import op_def, op_protos
from harness.tensorflow import tf

SCRIPT = Path(__file__).parents[2] / "scripts" / "generate_tf_schemas.py"


def test_schemas_have_not_drifted_from_tensorflow():
    if tf.__version__.split(".")[:2] != schemas.VERSIONS["tensorflow"].split(".")[:2]:
        pytest.fail(f"TensorFlow is now {tf.__version__}: run {SCRIPT.name}, and review the new ops and attributes")
    script = runpy.run_path(str(SCRIPT))
    assert (
        script["descriptors"]().SerializeToString(deterministic=True)
        == (schemas.FOLDER / "descriptors.binpb").read_bytes()
    )
    installed = {op.name: op.SerializeToString(deterministic=True) for op in script["op_list"]().op}
    shipped = {name: op.SerializeToString(deterministic=True) for name, op in op_protos().items()}
    # Which ops exist depends on the build, but their definitions do not.
    assert [name for name in installed.keys() & shipped.keys() if installed[name] != shipped[name]] == []
    assert len(installed.keys() & shipped.keys()) > 0.9 * len(installed)


def test_every_op_definition_reads():
    assert all(op_def(name).name == name for name in op_protos())
    assert op_def("Conv2D").defaults["dilations"] == (1, 1, 1, 1)
    assert op_def("NoSuchOp") is None


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "float64", "uint16", "int64", "bool", "string"])
def test_dtypes_agree_with_tensorflow(name):
    dtype = tf.as_dtype(name)
    assert from_tf(dtype.as_datatype_enum) == from_tf(dtype._as_ref.as_datatype_enum) == dtype.as_numpy_dtype
    assert to_tf(from_tf(dtype.as_datatype_enum)) == dtype.as_datatype_enum
