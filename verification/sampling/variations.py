"""Other contents for a tensor, each meant to show one kind of fault that ordinary values do not."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import FLOAT64, Array
from graphferry.verification.sampling.boxes import boxes_for
from graphferry.verification.sampling.samples import spanning
from graphferry.verification.sampling.usage import Usage

Rng = np.random.Generator
Variation = Callable[[Rng, Array, Usage], Iterable[Array]]

_MOST_ROUNDS = 24  # of one variation
_TRIPS = (0, 1, 40)
_ODD_TEXTS = ("  Two  spaces\t", "ÉCOLE Straße", "-1.5e3", "a,b;c", "日本語", "0")


def _is_free_float(x: Array, usage: Usage) -> bool:
    is_float = dtypes.is_float(x.dtype) or dtypes.is_complex(x.dtype)
    return is_float and not (usage.sets_sizes or usage.limits or usage.boxes)


def _is_free_integer(x: Array, usage: Usage) -> bool:
    return dtypes.is_integer(x.dtype) and not (usage.sets_sizes or usage.limits or usage.lengths)


def _scaled(factor: float) -> Variation:
    def scaled(rng: Rng, x: Array, usage: Usage) -> Iterator[Array]:
        if _is_free_float(x, usage):
            yield (x if (x.real > 0).all() and x.size > 8 else rng.standard_normal(x.shape)) * factor

    return scaled


def _ranged(rng: Rng, x: Array, usage: Usage) -> Iterator[Array]:
    """Pixels, fractions, and what is all negative."""
    if _is_free_float(x, usage):
        yield from (spanning(rng, x.shape, usage.span or 255), rng.random(x.shape), -rng.uniform(0.05, 3, x.shape))


def _around(edges: Iterable[float], x: Array) -> Array:
    """Each edge, then what lies just beside it, then what lies further off."""
    points = np.unique(np.array(list(edges), FLOAT64))
    if dtypes.is_integer(x.dtype):
        beside = [np.rint(points), np.rint(points) - 1, np.rint(points) + 1]
    else:
        steps = np.where(points == 0, 1, np.abs(points))
        beside = [points, *(points + share * steps for share in (2e-3, -2e-3, 0.5, -0.5))]
    return np.concatenate(beside)


def cycled(rng: Rng, values: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """Tensors that hold all of `values` between them."""
    size = int(np.prod(shape))
    for start in range(0, len(values), size) if size else ():
        yield rng.permutation(np.resize(values[start : start + size], size)).reshape(shape)


def _edges(rng: Rng, x: Array, usage: Usage) -> Iterator[Array]:
    if x.dtype == dtypes.STRING or not (usage.edges or (usage.levels and x.size == 1)):
        return
    points = _around(usage.edges + usage.levels, x)
    if usage.sets_sizes:
        points = points[(points >= 0) & (points <= 1024)]
    for chosen in cycled(rng, points, x.shape):
        yield chosen
        if x.size > 8:  # an edge may count only beside ordinary values
            yield np.where(rng.random(x.shape) < 0.5, chosen, x)


def _levels(rng: Rng, x: Array, usage: Usage) -> Iterator[Array]:
    """All of the tensor on one side of a level."""
    if x.size > 1 and (_is_free_float(x, usage) or _is_free_integer(x, usage)):
        for level in np.unique(usage.levels).tolist():
            away = rng.uniform(0.01, 0.5, x.shape) * (abs(level) or 1) + dtypes.is_integer(x.dtype)
            yield from (level + away, level - away, np.full(x.shape, level))
        for edge in [x for x in dict.fromkeys(usage.edges) if x][:2]:  # so that nothing passes a filter, or all
            yield from (edge + sign * (rng.uniform(0.01, 0.5, x.shape) * abs(edge) + 1) for sign in (1, -1))


def _zeros(rng: Rng, x: Array, usage: Usage) -> Iterator[Array]:
    """Padding at either end and in between; a whole row of zeros."""
    if x.dtype == dtypes.STRING or usage.sets_sizes or usage.lengths or usage.boxes or x.size < 2:
        return
    is_mask = bool(np.isin(x, (0, 1)).all())
    full = np.ones_like(x) if is_mask else x
    axis = min(x.ndim - 1, 1)
    places = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
    cuts = rng.integers(1, max(x.shape[axis], 2), (*x.shape[:axis], *[1] * (x.ndim - axis)))
    yield from (full * (places >= cuts), full * (places < cuts))
    if is_mask:
        yield full * ((rng.random(x.shape) < 0.6) | (places == 0))
    elif not dtypes.is_integer(x.dtype):
        yield np.concatenate([x[:1] * 0, x[1:]])


def _halves(rng: Rng, x: Array, usage: Usage) -> Iterator[Array]:
    """Values that round either way, and that equal one another."""
    if _is_free_float(x, usage):
        for route in usage.roundings[:3]:
            yield np.resize(route.inverse(rng.integers(-12, 13, x.shape) / 2), x.shape)
        yield rng.integers(-4, 5, x.shape) / 2


def _integers(rng: Rng, x: Array, usage: Usage) -> Iterator[Array]:
    if not _is_free_integer(x, usage):
        return
    signs = rng.choice([-1, 1], x.shape)
    yield from itertools.islice(cycled(rng, np.array([0, -1, 1, -7, 2]), x.shape), 3)
    yield (2 ** rng.uniform(7, 20, x.shape)).astype(int)
    yield (2 ** rng.uniform(0, 20, x.shape)).astype(int) * signs
    if usage.uses_bits:
        yield np.frombuffer(rng.bytes(x.nbytes), x.dtype).reshape(x.shape)
    if x.dtype.itemsize == 8:
        yield (2 ** rng.uniform(24, 40, x.shape)).astype(int) | 1


def _counts(rng: Rng, x: Array, usage: Usage) -> Iterator[Array]:
    if dtypes.is_integer(x.dtype) and usage.sets_sizes and x.size == 1:
        yield from (np.full(x.shape, count) for count in _TRIPS)
    elif dtypes.is_integer(x.dtype) and usage.lengths:
        yield from (np.ones(x.shape), np.full(x.shape, x.max(initial=1)))


def _flags(rng: Rng, x: Array, usage: Usage) -> Iterator[Array]:
    if x.dtype == dtypes.BOOL:
        yield from (np.ones(x.shape), np.zeros(x.shape), *(rng.random(x.shape) < 0.5 for _ in range(2)))


def _missing(rng: Rng, x: Array, usage: Usage) -> Iterator[Array]:
    if usage.handles_nan and dtypes.is_float(x.dtype) and x.size:
        yield np.where((rng.random(x.shape) < 0.3) | (x == x.max()), np.nan, x)
    if usage.handles_infinity and dtypes.is_float(x.dtype):
        yield np.where(rng.random(x.shape) < 0.3, np.copysign(np.inf, x), x)


def _offset(rng: Rng, x: Array, usage: Usage) -> Iterator[Array]:
    """Times, prices and coordinates: small differences between large numbers."""
    if _is_free_float(x, usage) and x.dtype.itemsize >= 4:
        yield rng.uniform(0, 60, x.shape) + (1.7e9 if x.dtype == FLOAT64 else 1e3)


def _detections(rng: Rng, x: Array, usage: Usage) -> Iterator[Array]:
    for floor in (0, 0.5, 0.9):
        if usage.boxes is not None and usage.boxes.op != "RoiAlign" and x.shape[-1:] == (4,):
            yield boxes_for(usage.boxes, x.shape, rng, lambda _: 1)
        elif usage.is_score:
            yield rng.uniform(floor, 1, x.shape)


def _texts(rng: Rng, x: Array, usage: Usage) -> Iterator[Array]:
    if x.dtype == dtypes.STRING:
        keys = np.array([word for word in usage.words if isinstance(word, str)] or x.ravel(), object)
        for change in (str.upper, str.title, str):
            changed = np.array([change(word) for word in rng.permutation(keys)[: max(x.size, 4)]], object)
            yield from itertools.islice(cycled(rng, changed, x.shape), 2)
        yield from cycled(rng, np.array(_ODD_TEXTS, object), x.shape)


def _words(rng: Rng, x: Array, usage: Usage) -> Iterator[Array]:
    """The keys of both models' tables, and their neighbours."""
    keys = [word for word in usage.words[:512] if isinstance(word, int | float)]
    if keys and dtypes.is_integer(x.dtype) and not usage.sets_sizes:
        yield from itertools.islice(cycled(rng, _around(keys, x), x.shape), 4)


# The likeliest to show something come first, as a large model has time for few.
VARIATIONS: dict[str, Variation] = {
    "values around 10": _scaled(10),
    "values at and beside the constants that they are compared with": _edges,
    "values that all lie on one side of a threshold": _levels,
    "other flags": _flags,
    "zeros and padding": _zeros,
    "other counts": _counts,
    "NaN or infinity": _missing,
    "overlapping boxes": _detections,
    "other texts": _texts,
    "values around 0.01": _scaled(1e-2),
    "values of one sign": _ranged,
    "negative and large integers": _integers,
    "the keys of tables": _words,
    "halves": _halves,
    "values around 100": _scaled(100),
    "values around 0.0001": _scaled(1e-4),
    "a large offset": _offset,
    "values around 3": _scaled(3),
    "ordinary values": _scaled(1),
}
INNER_VARIATIONS = (
    _scaled(1),
    _scaled(10),
    _detections,
    _edges,
    _levels,
    _scaled(1e-2),
    _zeros,
    _halves,
    _integers,
    _scaled(1e-4),
)


def varied(variation: Variation, rng: Rng, x: Array, usage: Usage, limit: int | None = None) -> list[Array]:
    """In the dtype of `x`. Indices stay below `limit`, and negative only where the source tests for that."""
    found = []
    with np.errstate(all="ignore"):
        for array in itertools.islice(variation(rng, x, usage), _MOST_ROUNDS):
            if limit is not None and x.dtype != dtypes.STRING:
                array = np.where((array >= -usage.tests_sign) & (array < limit), array, x)
            if dtypes.is_integer(x.dtype):
                array = np.where((array >= dtypes.lowest(x.dtype)) & (array <= dtypes.highest(x.dtype)), array, x)
            found.append(np.asarray(array).astype(x.dtype))
    return found
