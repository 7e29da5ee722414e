"""Reductions, running totals, segments and counts."""

import numpy as np

from harness.differential import case
from harness.draw import FLOATS, INDICES, NUMBERS, WIDE_FLOATS
from harness.tensorflow import tf


def reduce(draw, dtype, **options):
    shape = draw.shape()
    axes = draw.axes(len(shape))
    axes = axes[0] if len(axes) == 1 and draw.flag() else axes
    x = draw.tensor(shape, dtype, **options)
    return draw.call(x, draw.operand(axes, draw.choice(INDICES), static=draw.choice([True, ()])), draw.flag())


@case("Sum", "Mean", "Max", "Min", unranked=True)
def test_reduction(draw):
    return reduce(draw, draw.choice((*WIDE_FLOATS, *INDICES) if draw.op == "Sum" else NUMBERS), edges=True)


@case("Prod", "EuclideanNorm", unranked=True)
def test_reduction_of_products(draw):
    dtype = draw.choice((*WIDE_FLOATS, *INDICES, "complex64"))
    return reduce(draw, dtype, low=-1, high=1 if dtype in INDICES else 1.5)


@case("All", "Any", unranked=True)
def test_logical_reduction(draw):
    return reduce(draw, "bool")


@case("Mean")
def test_global_average_pooling(draw):
    rank = draw.integer(3, 6)
    return draw.call(draw.tensor(draw.shape(rank, high=3)), list(range(1, rank - 1)), draw.flag())


@case("ArgMax", "ArgMin")
def test_position_of_extreme(draw):
    shape = draw.shape((1, 4))
    x = draw.tensor(shape, draw.choice((*NUMBERS, "bool")))
    return draw.call(x, draw.operand(draw.axis(len(shape)), draw.choice(INDICES)), draw.choice(INDICES))


@case("Cumsum", "Cumprod", "CumulativeLogsumexp")
def test_running_total(draw):
    shape, is_log = draw.shape((1, 4)), draw.op == "CumulativeLogsumexp"
    x = draw.tensor(shape, draw.choice(FLOATS if is_log else (*FLOATS, *INDICES)), edges=not is_log)
    return draw.call(x, draw.operand(draw.axis(len(shape))), draw.flag(), draw.flag())


@case("SegmentSum", "SegmentProd", "SegmentMax", "SegmentMin", "SegmentMean", unranked=True)
def test_sorted_segments(draw):
    shape = draw.shape((1, 3), high=6)
    ids = np.sort(draw.array(shape[:1], draw.choice(INDICES), low=0, high=5))
    return draw.call(draw.tensor(shape, draw.choice((*FLOATS, *INDICES))), draw.operand(ids, static=()))


@case("SegmentSumV2", "SegmentProdV2", "SegmentMaxV2", "SegmentMinV2", unranked=True)
def test_sorted_segments_with_a_count(draw):
    shape = draw.shape((1, 3), high=6)
    ids = np.sort(draw.array(shape[:1], draw.choice(INDICES), low=0, high=5))
    x = draw.tensor(shape, draw.choice((*FLOATS, *INDICES)))
    return draw.call(x, draw.operand(ids, static=()), draw.operand(draw.integer(6, 8)))


@case("UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin", unranked=True)
def test_unsorted_segments(draw):
    shape, count = draw.shape((1, 3), high=3), draw.integer(0, 5)
    ids = draw.array(shape[: draw.integer(0, len(shape))], draw.choice(INDICES), low=-2, high=count - 1)
    x = draw.tensor(shape, draw.choice((*FLOATS, *INDICES)), low=-2, high=2)
    return draw.call(x, draw.operand(ids, static=()), draw.operand(count))


@case("UnsortedSegmentSum")
def test_many_repeats_all_count(draw):
    ids = tf.zeros([draw.operand(100_000)], tf.int32)
    return draw.call(tf.ones_like(ids), ids, 2)


@case("Bincount", "DenseBincount")
def test_bincount(draw):
    shape, dtype = draw.shape((1, 2), high=6), draw.choice((*WIDE_FLOATS, *INDICES))
    attrs = {"binary_output": draw.flag()} if draw.op == "DenseBincount" else {}
    weights = draw.array(shape if draw.flag() and not any(attrs.values()) else [0], dtype)
    x = draw.tensor(shape, "int32", low=0, high=6)
    return draw.call(x, draw.operand(draw.integer(0, 8)), draw.operand(weights, static=()), **attrs)


@case("HistogramFixedWidth", unranked=True)
def test_histogram(draw):
    dtype = draw.choice((*FLOATS, *INDICES))
    bounds = draw.operand([draw.integer(-4, 0), draw.integer(1, 5)], dtype)
    return draw.call(draw.tensor(None, dtype), bounds, draw.operand(draw.integer(1, 9)), draw.choice(INDICES))
