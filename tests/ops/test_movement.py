"""Ops that move, pick and fill elements, on every kind of dtype and on empty tensors."""

import numpy as np

from harness.single_op import Fixed, drawn

FAR = 2**63 - 1


def tensor(draw, fewest_axes=1, least=0, dtypes=("f4", "i8", "?", "O")):
    return draw.array(draw.shape(fewest_axes, least), draw.choice(*dtypes))


def resized(x, axis, size):
    shape = list(x.shape)
    shape[axis] = size
    return shape


@drawn("Slice")
def test_slice(draw):
    x = tensor(draw)
    axes = draw.axes(x.ndim, 1)
    starts, ends = ([draw.choice(FAR, -FAR, *draw.integers(-6, 6, 5)) for _ in axes] for _ in range(2))
    # Going backwards, ONNX Runtime takes the largest int64 as an end before the first element.
    steps = [draw.choice(1, 2) if end == FAR else draw.choice(1, 2, -1, -3) for end in ends]
    draw.check(x, Fixed(starts), Fixed(ends), Fixed(axes), draw.maybe(Fixed(steps)))


@drawn("Reshape")
def test_reshape(draw):
    x = tensor(draw, 2, least=1)
    draw.check(x, Fixed(draw.choice([-1], [0, -1], [1, 0, -1], x.shape[::-1], [-1, x.shape[-1], 1])))
    draw.check(x[:0], Fixed([3, 0]), allowzero=1)


@drawn("Flatten", "Shape", "Transpose")
def test_rearrangement(draw):
    x = tensor(draw)
    attrs = {
        "Flatten": {"axis": draw.integer(-x.ndim, x.ndim)},
        "Shape": {"start": draw.integer(-5, 5), "end": draw.maybe(draw.integer(-5, 5))},
        "Transpose": {"perm": draw.maybe(draw.rng.permutation(x.ndim).tolist())},
    }
    draw.check(x, **attrs[draw.op])


@drawn("Squeeze", "Unsqueeze")
def test_unit_axes(draw):
    x = tensor(draw, 0)
    count = draw.integer(1, 2)
    axes = draw.axes(x.ndim + count, count)[:count]
    draw.check(np.expand_dims(x, tuple(axes)) if draw.op == "Squeeze" else x, Fixed(axes))


@drawn("Expand", "Tile")
def test_repetition(draw):
    x = tensor(draw)
    shape = [*draw.shape()[:1], *(draw.integer(1, 3) if size == 1 else draw.choice(1, size) for size in x.shape)]
    draw.check(x, Fixed(shape if draw.op == "Expand" else draw.integers(0, 2, x.ndim)))


@drawn("Concat")
def test_concat(draw):
    x = tensor(draw)
    axis = draw.axis(x.ndim)
    draw.check(x, *(draw.array(resized(x, axis, n), x.dtype) for n in draw.integers(0, 2, 2)), axis=axis)


@drawn("Split")
def test_split(draw):
    x, sizes = tensor(draw), draw.integers(0, 3, 3)
    axis = draw.axis(x.ndim)
    draw.check(draw.array(resized(x, axis, sum(sizes)), x.dtype), Fixed(sizes), axis=axis, outputs=3)
    draw.check(draw.array(resized(x, axis, draw.integer(5, 9)), x.dtype), axis=axis, num_outputs=3, outputs=3)


@drawn("Range")
def test_range(draw):
    start, limit = draw.array([2], draw.choice("f4", "f8", "i2", "i8"))
    draw.check(Fixed(start), Fixed(limit), Fixed(start.dtype.type(draw.choice(1, 2, -1, -3))))


@drawn("Pad")
def test_pad(draw):
    mode, axes = draw.choice("constant", "reflect", "edge", "wrap"), draw.axes(3, 1)
    x = draw.array(draw.integers(5, 6, 3), draw.choice("f4", "i4"))
    pads = draw.integers(-1, 2, 2 * len(axes))
    draw.check(x, Fixed(pads), draw.maybe(draw.array([], x.dtype)), Fixed(axes), mode=mode)


@drawn("Gather")
def test_gather(draw):
    x = tensor(draw, least=1, dtypes=("f4", "i8", "?"))  # ONNX Runtime loses strings from the slices it gathers
    axis = draw.axis(x.ndim)
    draw.check(x, draw.rng.integers(-x.shape[axis], x.shape[axis], draw.shape(), draw.choice("i4", "i8")), axis=axis)


@drawn("GatherElements", "ScatterElements")
def test_elements_along_an_axis(draw):
    x = tensor(draw, least=1, dtypes=("f4", "i8"))
    axis = draw.axis(x.ndim)
    indices = draw.rng.integers(-x.shape[axis], x.shape[axis], [draw.integer(1, size) for size in x.shape])
    if draw.op == "GatherElements":
        draw.check(x, indices, axis=axis)
    else:
        reduction = draw.choice("none", "add", "mul", "max", "min")
        draw.check(x, indices, draw.array(indices.shape, x.dtype), axis=axis, reduction=reduction)


def coordinates(draw, outer, sizes):
    return np.stack([draw.rng.integers(-size, size, outer) for size in sizes], -1)


@drawn("GatherND")
def test_gather_at_coordinates(draw):
    x = tensor(draw, least=1)
    batch_dims = draw.integer(0, x.ndim - 1)
    outer = [*x.shape[:batch_dims], *draw.integers(1, 3, draw.integer(0, 2))]
    indices = coordinates(draw, outer, x.shape[batch_dims : draw.integer(batch_dims + 1, x.ndim)])
    draw.check(x, indices, batch_dims=batch_dims)


@drawn("ScatterND")
def test_scatter_at_coordinates(draw):
    x = tensor(draw, least=1, dtypes=("f4", "i8"))
    depth, outer = draw.integer(1, x.ndim), draw.integers(0, 3, draw.integer(0, 2))
    updates, reduction = draw.array([*outer, *x.shape[depth:]], x.dtype), draw.choice("none", "add", "mul", "max")
    draw.check(x, coordinates(draw, outer, x.shape[:depth]), updates, reduction=reduction)


@drawn("OneHot")
def test_one_hot(draw):
    indices = draw.array(draw.shape(1), "i8")
    draw.check(indices, Fixed(draw.integer(1, 5)), draw.floats(2), axis=draw.axis(indices.ndim + 1))


@drawn("ReverseSequence")
def test_reverse_sequence(draw):
    x, batch_axis = tensor(draw, 2, least=1), draw.flag()
    lengths = draw.rng.integers(0, x.shape[1 - batch_axis] + 1, x.shape[batch_axis])
    draw.check(x, lengths, batch_axis=batch_axis, time_axis=1 - batch_axis)


@drawn("Trilu")
def test_triangle(draw):
    draw.check(tensor(draw, 2, dtypes=("f4", "i8", "?")), draw.maybe(Fixed(draw.integer(-4, 4))), upper=draw.flag())


@drawn("EyeLike")
def test_eye(draw):
    draw.check(draw.floats(*draw.integers(1, 4, 2)), k=draw.integer(-4, 4), dtype=draw.maybe(7))


@drawn("TopK")
def test_top_k(draw):
    x = tensor(draw, least=1, dtypes=["i4"]).astype(draw.choice("f4", "i8"))
    axis = draw.axis(x.ndim)
    draw.check(x, Fixed([draw.integer(0, x.shape[axis])]), axis=axis, largest=draw.flag(), outputs=2)


@drawn("NonZero")
def test_non_zero(draw):
    draw.check(tensor(draw, dtypes=("f4", "i8", "?")))


@drawn("Compress")
def test_compress(draw):
    x = tensor(draw, least=1)
    axis = draw.maybe(draw.axis(x.ndim))
    draw.check(x, draw.array([draw.integer(1, x.size if axis is None else x.shape[axis])], "?"), axis=axis)


@drawn("Unique")
def test_unique(draw):
    x = draw.array(draw.shape(1, least=1), "?").astype(draw.choice("f4", "i8"))
    x = draw.choice(x, x.astype(str).astype(object))
    draw.check(x, axis=draw.maybe(draw.axis(x.ndim)), sorted=draw.flag(), outputs=4)


@drawn("StringConcat")
def test_string_concat(draw):
    draw.check(draw.array(draw.choice([], [2, 1]), "O"), draw.array(draw.choice([], [3]), "O"))


@drawn("StringSplit")
def test_string_split(draw):
    x = np.array(["".join(draw.rng.choice(list("ab  ,,"), draw.integer(0, 7))) for _ in range(4)], object)
    attrs = {"delimiter": draw.choice(None, ",", " ", ",,"), "maxsplit": draw.maybe(draw.integer(1, 2))}
    draw.check(x.reshape(draw.choice(4, (2, 2))), outputs=2, **attrs)


@drawn("TfIdfVectorizer")
def test_n_gram_counts(draw):
    shortest = draw.integer(1, 2)
    attrs = {"min_gram_length": shortest, "max_gram_length": draw.integer(shortest, 2), "ngram_counts": [0, 2]}
    attrs |= {"pool_int64s": [0, 2, 0, 1, 2, 2], "ngram_indexes": draw.rng.permutation(4).tolist()}
    attrs |= {"max_skip_count": draw.integer(0, 2), "weights": draw.maybe(draw.floats(4).tolist())}
    draw.check(draw.rng.integers(0, 3, draw.choice([9], [2, 6])), mode=draw.choice("TF", "IDF", "TFIDF"), **attrs)
