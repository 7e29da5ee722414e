import tracemalloc

import numpy as np
import pytest
from google.protobuf import text_format

import graphferry
from graphferry.formats.files import OpenFile
from graphferry.formats.tf import schemas
from graphferry.formats.tf.tensors import read_tensor
from graphferry.ir.errors import InvalidModel
from harness.graph_text import FLOAT, const, graph_def, node, placeholder
from harness.tensorflow import tf

NUMBERS = "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool complex64 complex128"


def read(proto):
    return read_tensor(schemas.parse("TensorProto", proto.SerializeToString()), None).numpy()


def from_text(text):
    return text_format.Parse(text, schemas.message_class("TensorProto")())


@pytest.mark.parametrize("name", NUMBERS.split())
@pytest.mark.parametrize(
    ("values", "shape"), [([1, 0, -3, 100], [2, 2]), ([-2], []), ([7], [2, 3]), ([1, 0], [5]), ([], [0, 3])]
)
def test_numbers_read_as_tensorflow_reads_them(name, values, shape):
    proto = tf.make_tensor_proto(np.array(values).astype(tf.as_dtype(name).as_numpy_dtype), shape=shape)
    expected = tf.io.parse_tensor(proto.SerializeToString(), name).numpy()
    np.testing.assert_array_equal(read(proto), expected, strict=True)


def test_strings_in_both_encodings():
    assert read(tf.make_tensor_proto([b"a", b"\xff"], shape=[3])).tolist() == ["a", "\udcff", "\udcff"]
    packed = from_text(r'dtype: DT_STRING tensor_shape { dim { size: 3 } } tensor_content: "\002\000\001abc"')
    assert read(packed).tolist() == [
        word.decode() for word in tf.io.parse_tensor(packed.SerializeToString(), "string").numpy()
    ]


def test_no_values_mean_zeros():
    np.testing.assert_array_equal(read(from_text("dtype: DT_HALF tensor_shape { dim { size: 2 } }")), [0, 0])


@pytest.mark.parametrize(
    "text",
    [
        'dtype: DT_FLOAT tensor_shape { dim { size: 2 } } tensor_content: "1234"',
        "dtype: DT_FLOAT tensor_shape { dim { size: 1 } } float_val: [1, 2]",
        'dtype: DT_STRING tensor_shape { dim { size: 1000000000000 } } tensor_content: "\\001a"',
        "dtype: DT_FLOAT tensor_shape { dim { size: -1 } }",
        "dtype: DT_FLOAT tensor_shape { dim { size: 4000000000000 } dim { size: 4000000000000 } }",
    ],
)
def test_content_that_disagrees_with_the_shape_is_refused(text):
    with pytest.raises(InvalidModel, match="shape"):
        read(from_text(text))


def peak_memory(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("content", ["float_val: 1", "float_val: [1, 2]", ""])
def test_a_huge_constant_allocates_nothing(content):
    source = graph_def(placeholder("x", [1]), const("c", [10**8], content), node("y", "AddV2", "x", "c", T=FLOAT))
    graphferry.import_graph(source)  # loads the modules
    graph, peak = peak_memory(lambda: graphferry.import_graph(source))
    assert graph.outputs[0].shape == (10**8,)
    assert peak < 1e6


@pytest.fixture
def large_file(tmp_path):
    source = graph_def(*(const(f"c{index}", [1 << 20], "") for index in range(3)), placeholder("x"))
    for index in range(3):
        source.node[index].attr["value"].tensor.tensor_content = np.full(1 << 20, index, "float32").tobytes()
    (tmp_path / "large.pb").write_bytes(source.SerializeToString())
    return tmp_path / "large.pb"


def test_large_tensors_stay_on_disk_and_survive_the_file(large_file):
    file = OpenFile(large_file)
    proto, peak = peak_memory(lambda: schemas.parse_file("GraphDef", file, text=False))
    assert peak < 1e5 and proto.ByteSize() < 1000
    large_file.unlink()
    assert [node.name for node in proto.node] == ["c0", "c1", "c2", "x"]
    assert (read_tensor(proto.node[2].attr["value"].tensor, file).numpy() == 2).all()


def test_a_file_that_changed_is_not_read(large_file):
    graph = graphferry.import_graph(large_file, outputs=["c1"])
    with large_file.open("ab") as stream:
        stream.write(b"more")
    with pytest.raises(InvalidModel, match="changed"):
        graphferry.run(graph, {})


def test_a_truncated_large_file_is_refused(large_file):
    large_file.write_bytes(large_file.read_bytes()[:6_000_000])
    with pytest.raises(InvalidModel, match="truncated"):
        graphferry.import_graph(large_file)
