import numpy as np
import pytest

from graphferry.formats.tf.bundle import Bundle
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
