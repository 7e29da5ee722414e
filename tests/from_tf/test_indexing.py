"""Gathering, scattering and searching."""

import numpy as np

from harness.differential import case
from harness.draw import ANY, FLOATS, INDICES, NUMBERS, WIDE_FLOATS


def positions(draw, shape, size, dtype=None):
    return draw.operand(draw.array(shape, dtype or draw.choice(INDICES), low=0, high=max(size - 1, 0)), static=())


def coordinates(draw, batch, sizes, policy):
    """Some lie outside where the policy allows it."""
    margin = int(policy == "IGNORE")
    columns = [draw.array([*batch, 1], "int32", low=-margin, high=max(size - 1, 0) + margin) for size in sizes]
    return draw.operand(np.concatenate([np.zeros([*batch, 0], "int32"), *columns], -1), static=())


@case("Gather", unranked=True)
def test_gather_rows(draw):
    shape = draw.shape((1, 3))
    return draw.call(draw.tensor(shape, draw.choice(ANY)), positions(draw, draw.shape((0, 2)), shape[0]))


@case("GatherV2")
def test_gather(draw):
    shape = draw.shape((1, 4))
    axis = draw.axis(len(shape))
    batch, own = shape[: draw.integer(0, axis % len(shape))], draw.shape((0, 2))
    indices = positions(draw, batch + own, shape[axis], draw.choice((*INDICES, "int16")))
    batch_dims = -len(own) if own and draw.flag(0.3) else len(batch)
    return draw.call(draw.tensor(shape, draw.choice(ANY)), indices, draw.operand(axis), batch_dims)


@case("GatherNd", unranked=True)
def test_gather_nd(draw):
    shape, policy = draw.shape((1, 4)), draw.choice(["", "", "ERROR", "IGNORE"])
    indices = coordinates(draw, draw.shape((0, 2)), shape[: draw.integer(0, len(shape))], policy)
    return draw.call(draw.tensor(shape, draw.choice(ANY)), indices, bad_indices_policy=policy)


@case(
    *("ScatterNd", "ScatterNdNonAliasingAdd"),
    *("TensorScatterAdd", "TensorScatterSub", "TensorScatterMax", "TensorScatterMin", "TensorScatterUpdate"),
    unranked=True,
)
def test_scatter(draw):
    shape, batch, policy = draw.shape((1, 3)), draw.shape((1, 2)), draw.choice(["", "", "IGNORE"])
    depth, dtype = draw.integer(1, len(shape)), draw.choice((*FLOATS, *INDICES, "bool", "uint8", "string"))
    draw.know_ranks(dtype == "string")
    indices, updates = coordinates(draw, batch, shape[:depth], policy), draw.tensor(batch + shape[depth:], dtype)
    if draw.op == "ScatterNd":
        return draw.call(indices, updates, draw.operand(shape), bad_indices_policy=policy)
    return draw.call(draw.tensor(shape, dtype), indices, updates, bad_indices_policy=policy)


@case("InplaceUpdate", "InplaceAdd", "InplaceSub")
def test_update_rows(draw):
    shape, count = draw.shape((1, 3), empty=False), draw.integer(1, 4)
    x, rows = draw.tensor(shape) + 1, draw.tensor([count], "int32", low=-shape[0], high=shape[0] - 1)
    return draw.call(x, rows, draw.tensor([count, *shape[1:]]))


@case("OneHot")
def test_one_hot(draw):
    shape, dtype = draw.shape((0, 3)), draw.choice(ANY)
    indices = draw.tensor(shape, draw.choice((*INDICES, "uint8")), high=5)
    on, off = (draw.operand(draw.array([], dtype, edges=True)) for _ in range(2))
    return draw.call(indices, draw.operand(draw.integer(0, 5)), on, off, draw.integer(-1, len(shape)))


@case("Where", unranked=True)
def test_true_positions(draw):
    return draw.call(draw.tensor(None, draw.choice(("bool", "bool", "float32", "int8", "complex64")), edges=True))


@case("UnravelIndex")
def test_unravel_index(draw):
    shape, dtype = draw.shape((1, 4), empty=False), draw.choice(INDICES)
    offsets = positions(draw, draw.shape((0, 1), empty=False), int(np.prod(shape)), dtype)
    return draw.call(offsets, draw.operand(shape, dtype, static=()))


@case("InvertPermutation")
def test_invert_permutation(draw):
    return draw.call(draw.operand(draw.rng.permutation(draw.integer(0, 6)), draw.choice(INDICES), static=()))


@case("DynamicPartition", unranked=True)
def test_partition(draw):
    shape, count = draw.shape((1, 3)), draw.integer(1, 3)
    parts = positions(draw, shape[: draw.integer(0, len(shape))], count, "int32")
    return draw.call(draw.tensor(shape, draw.choice(ANY)), parts, count)


@case("DynamicStitch", "ParallelDynamicStitch", unranked=True)
def test_stitch(draw):
    row, dtype, count = draw.shape((0, 2), empty=False), draw.choice(ANY), draw.integer(0, 3)
    order = draw.rng.permutation(count + 5).astype("int32")
    indices = [order[0], order[1:5].reshape(2, 2), order[5:], *[order[:2]] * (draw.op == "DynamicStitch")]
    parts = [draw.tensor([*index.shape, *row], dtype) for index in indices]
    return draw.call([draw.operand(index, static=()) for index in indices], parts)


@case("TopKV2", unranked=True)
def test_top_k(draw):
    shape = draw.shape((1, 3), high=6)
    k = draw.operand(draw.integer(0, shape[-1]))
    return draw.call(draw.tensor(shape, draw.choice(NUMBERS)), k, index_type=draw.choice(INDICES))


@case("NthElement", unranked=True)
def test_nth_element(draw):
    shape = [*draw.shape((0, 2)), draw.integer(1, 6)]
    return draw.call(
        draw.tensor(shape, draw.choice(NUMBERS)), draw.operand(draw.integer(0, shape[-1] - 1)), draw.flag()
    )


@case("InTopK", "InTopKV2")
def test_in_top_k(draw):
    shape, k = draw.shape(2, high=5), draw.integer(0, 4)
    scores = draw.input(np.round(draw.array(shape, edges=draw.flag(0.3))))
    targets = draw.tensor(shape[:1], "int32", low=-1, high=shape[1])
    return draw.call(scores, targets, k if draw.op == "InTopK" else draw.operand(k))


@case("Bucketize", unranked=True)
def test_bucketize(draw):
    boundaries = sorted(draw.integer(-6, 6) / 2 for _ in range(draw.integer(0, 5)))
    return draw.call(draw.tensor(None, draw.choice((*WIDE_FLOATS, *INDICES)), edges=True), boundaries)


@case("LowerBound", "UpperBound", unranked=True)
def test_search_sorted(draw):
    (rows, count), dtype = draw.shape(2), draw.choice((*FLOATS, *INDICES))
    ordered = draw.input(draw.choice([np.sort, np.sort, np.asarray])(draw.array([rows, draw.integer(0, 20)], dtype)))
    return draw.call(ordered, draw.tensor([rows, count], dtype, edges=True), draw.choice(INDICES))


@case("Unique", "UniqueWithCounts", unranked=True)
def test_unique(draw):
    return draw.call(draw.tensor([draw.integer(0, 12)], draw.choice(ANY), edges=True), draw.choice(INDICES))


@case("UniqueV2", "UniqueWithCountsV2")
def test_unique_slices(draw):
    shape = draw.shape((1, 3), empty=False)
    values = draw.array(shape, "int32", low=0, high=1).astype(draw.choice((*WIDE_FLOATS, *INDICES)))
    axis = [] if len(shape) == 1 and draw.flag() else [draw.axis(len(shape))]
    return draw.call(draw.input(values), np.array(axis, "int32"), draw.choice(INDICES))


@case("ListDiff")
def test_list_difference(draw):
    dtype = draw.choice((*WIDE_FLOATS, *INDICES, "string"))
    x, removed = (draw.tensor([draw.integer(0, 9)], dtype, edges=True) for _ in range(2))
    return draw.call(x, removed, draw.choice(INDICES))


@case("ApproxTopK")
def test_approximate_top_k(draw):
    shape = draw.shape((1, 3), high=6, empty=False)
    return draw.call(draw.tensor(shape), k=draw.integer(1, shape[-1]), is_max_k=draw.flag())
