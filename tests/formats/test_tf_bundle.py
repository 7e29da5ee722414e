import cramjam
import numpy as np
import pytest

from graphferry.formats.tf.bundle import Bundle
from graphferry.formats.tf.bundle_index import FOOTER_SIZE, MAGIC, masked_crc
from graphferry.formats.wire import read_varint, varint
from graphferry.ir.errors import InvalidModel
from harness.tensorflow import tf


def save(prefix, entries):
    """Each entry is a key, a slice spec and a tensor."""
    keys, specs, tensors = zip(*entries, strict=True)
    tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=keys, shape_and_slices=specs, tensors=list(tensors))
    return prefix


def test_dtypes_at_unaligned_offsets(tmp_path):
    names = ["bool", "float64", "int8", "float16", "bfloat16", "complex64", "uint64"]
    arrays = {name: np.arange(3).astype(tf.as_dtype(name).as_numpy_dtype) for name in names}
    arrays |= {"scalar": np.array(2.5, "float32"), "empty": np.zeros((0, 2), "int32")}
    bundle = Bundle(save(tmp_path / "c", [(key, "", array) for key, array in arrays.items()]))
    for key, array in arrays.items():
        np.testing.assert_array_equal(bundle.tensor(key).numpy(), array, strict=True)


def test_strings(tmp_path):
    words = [["", "é"], ["x" * 300, "z"]]
    assert Bundle(save(tmp_path / "c", [("w", "", words)])).tensor("w").numpy().tolist() == words


def test_an_index_of_several_blocks(tmp_path):
    keys = [f"shared/prefix/{index}/{'x' * 3000}" for index in range(200)]
    bundle = Bundle(save(tmp_path / "c", [(key, "", np.int32(index)) for index, key in enumerate(keys)]))
    assert (tmp_path / "c.index").stat().st_size > 2 * 262144
    assert [bundle.tensor(key).numpy() for key in keys] == list(range(200))


def test_slices_across_shards(tmp_path):
    whole = np.arange(20000, dtype="float32").reshape(10000, 2)
    cuts = [(0, 64), (64, 8200), (8264, 1736)]
    parts = [str(save(tmp_path / f"p{s}", [("v", f"10000 2 {s},{n}:-", whole[s : s + n])])) for s, n in cuts]
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=parts, destination_prefix=str(tmp_path / "c"), delete_old_dirs=False
    )
    bundle = Bundle(tmp_path / "c")
    np.testing.assert_array_equal(bundle.tensor("v").numpy(), whole)
    np.testing.assert_array_equal(bundle.part("v", "10000 2 64,8200:-").numpy(), whole[64:8264])
    np.testing.assert_array_equal(bundle.part("v", "10000 2 60,10:1,1").numpy(), whole[60:70, 1:])


def test_a_missing_slice_is_refused(tmp_path):
    with pytest.raises(InvalidModel, match="missing"):
        Bundle(save(tmp_path / "c", [("v", "4 0,2", np.ones(2))])).tensor("v")


@pytest.mark.parametrize("tensor", [np.ones(4), ["some", "words"]])
@pytest.mark.parametrize("suffix", ["index", "data-00000-of-00001"])
def test_a_flipped_bit_fails_the_checksum(tmp_path, tensor, suffix):
    save(tmp_path / "c", [("v", "", tensor)])
    data = bytearray((tmp_path / f"c.{suffix}").read_bytes())
    data[8] ^= 1
    (tmp_path / f"c.{suffix}").write_bytes(data)
    with pytest.raises(InvalidModel, match=f"c.{suffix}: checksum mismatch"):
        Bundle(tmp_path / "c").tensor("v").numpy()


def test_shared_prefixes_cannot_inflate_the_index(tmp_path):
    def block(*entries):
        data = b"".join(varint(shared) + varint(len(key)) + varint(len(x)) + key + x for shared, key, x in entries)
        return (data := data + bytes(4) + b"\1\0\0\0" + b"\0") + masked_crc(data).to_bytes(4, "little")

    def write(count):
        keys = block((0, bytes(50_000), b""), *((50_000, str(index).encode(), b"") for index in range(count)))
        index = block((0, b"z", varint(0) + varint(len(keys) - 5)))
        footer = (bytes(2) + varint(len(keys)) + varint(len(index) - 5)).ljust(FOOTER_SIZE - 8, b"\0") + MAGIC
        (tmp_path / "c.index").write_bytes(keys + index + footer)
        return tmp_path / "c"

    Bundle(write(15))
    with pytest.raises(InvalidModel, match="damaged"):
        Bundle(write(1000))


def test_an_index_compressed_with_snappy(tmp_path):
    """Google's own builds of TensorFlow write these."""
    prefix = save(tmp_path / "c", [(f"dense_{index}/kernel", "", np.float32([index, 2])) for index in range(9)])
    plain = (path := tmp_path / "c.index").read_bytes()
    size = read_varint(plain[-FOOTER_SIZE:], 0)[0] - 5  # the meta index follows the one block of data

    def block(data, compression):
        return (data := data + bytes([compression])) + masked_crc(data).to_bytes(4, "little")

    def write(packed):
        handle, restarts = varint(0) + varint(len(packed)), bytes(4) + b"\1\0\0\0"
        blocks = [block(packed, 1), block(restarts, 0), block(bytes([0, 1, len(handle)]) + b"z" + handle + restarts, 0)]
        handles = [len(blocks[0]), len(restarts), len(blocks[0] + blocks[1]), len(blocks[2]) - 5]
        path.write_bytes(b"".join(blocks) + b"".join(map(varint, handles)).ljust(FOOTER_SIZE - 8, b"\0") + MAGIC)

    write(packed := bytes(cramjam.snappy.compress_raw(plain[:size])))
    expected = tf.train.load_variable(str(prefix), "dense_7/kernel")
    assert Bundle(prefix).tensor("dense_7/kernel").numpy().tolist() == expected.tolist() == [7, 2]
    for damaged in (packed[:-3], varint(2**32 - 1) + packed):
        write(damaged)
        with pytest.raises(InvalidModel, match="damaged"):
            Bundle(prefix)
