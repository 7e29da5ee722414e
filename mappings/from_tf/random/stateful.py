"""Random ops that draw anew in each run. The distribution carries over; the numbers do not."""

import math

import ml_dtypes

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from graphferry.ir.ops.special.approximation import is_any
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import scalar
from graphferry.mappings.from_tf.arrays.searches import search_sorted
from graphferry.mappings.from_tf.registry import from_tf

_SEEDS = ("seed", "seed2")
_LIMITS = "draws other numbers than TensorFlow, from the same distribution"
_MASS_WITHIN_TWO = math.erf(math.sqrt(2))
_POISSON_DEVIATIONS, _POISSON_MARGIN = 9, 30  # no count beyond these is as likely as 2**-53
_MOST_HALVINGS = 64


def _noise(b: Builder, op: str, shape: Value | list[Value], dtype: DType) -> Value:
    return b.emit(op, [b.full(shape, 0, FLOAT64 if dtype == FLOAT64 else FLOAT32)])[0]


@from_tf("RandomUniform", ignores=_SEEDS, limits=_LIMITS)
def uniform(b: Builder, shape: Value, *, dtype: DType) -> Value:
    numbers = _noise(b, "RandomUniformLike", shape, dtype)
    if numbers.dtype == dtype:
        return numbers
    steps = 2 ** int(ml_dtypes.finfo(dtype).nmant)  # rounding to the nearest could reach 1
    return b.cast(b.Floor(numbers * steps) / steps, dtype)


@from_tf("RandomStandardNormal", ignores=_SEEDS, limits=_LIMITS)
def normal(b: Builder, shape: Value, *, dtype: DType) -> Value:
    return b.cast(_noise(b, "RandomNormalLike", shape, dtype), dtype)


@from_tf("TruncatedNormal", ignores=_SEEDS, limits=_LIMITS)
def truncated_normal(b: Builder, shape: Value, *, dtype: DType) -> Value:
    centred = (_noise(b, "RandomUniformLike", shape, dtype) * 2 - 1) * _MASS_WITHIN_TWO
    return b.cast(b.Erfinv(centred) * math.sqrt(2), dtype)


@from_tf("RandomUniformInt", ignores=_SEEDS, limits=_LIMITS)
def uniform_integers(b: Builder, shape: Value, low: Value, high: Value) -> Value:
    span = b.cast(high, FLOAT64) - b.cast(low, FLOAT64)
    offsets = b.cast(b.Floor(_noise(b, "RandomUniformLike", shape, FLOAT64) * span), INT64)
    return b.Min(b.cast(offsets + b.cast(low, INT64), low.dtype), high - 1)


@from_tf("RandomShuffle", ignores=_SEEDS, limits=_LIMITS)
def shuffle(b: Builder, x: Value) -> Value:
    if x.maybe_shape == ():
        return x
    size = b.Shape(x, end=1)
    return b.Gather(x, b.many("TopK", _noise(b, "RandomUniformLike", size, FLOAT64), size, outputs=2)[1])


@from_tf("Multinomial", ignores=_SEEDS, limits=_LIMITS)
def multinomial(b: Builder, logits: Value, count: Value, *, output_dtype: DType) -> Value:
    picks = _noise(b, "RandomUniformLike", [b.dim(logits, 0), scalar(b, count)], FLOAT64)
    return pick_classes(b, logits, picks, output_dtype)


def pick_classes(b: Builder, logits: Value, picks: Value, dtype: DType) -> Value:
    """A uniform number picks the class at which the running total of the probabilities passes it."""
    wide = b.cast(logits, FLOAT64)
    totals = b.CumSum(b.Softmax(b.Where(wide < math.inf, wide, -math.inf), axis=1), 1)
    return search_sorted(b, totals, picks * b.narrow(totals, 1, -1), op="UpperBound", out_type=dtype)


@from_tf("ParameterizedTruncatedNormal", ignores=_SEEDS, limits=_LIMITS)
def bounded_normal(b: Builder, shape: Value, *parameters: Value) -> Value:
    """Each row has its own parameters. Quantiles are taken on the lower side, where they keep their digits."""
    sizes = b.vector([shape])
    per_row = b.vector([-1, b.Expand(1, [b.Size(sizes) - 1])])
    mean, deviation, low, high = (b.reshape(b.cast(each, FLOAT64), per_row) for each in parameters)
    scale = b.Where(low > mean, -deviation, deviation)
    first, last = (b.Erfc((mean - bound) / scale / math.sqrt(2)) / 2 for bound in (low, high))
    numbers = mean + scale * b.Ndtri(first + (last - first) * _noise(b, "RandomUniformLike", sizes, FLOAT64))
    return b.cast(b.Max(b.Min(numbers, high), low), parameters[0].dtype)


def gamma_proposal(b: Builder, centre: Value, x: Value) -> tuple[Value, Value, Value]:
    """Marsaglia and Tsang's candidate for a normal `x`, whether it is one, and the log of its chance of acceptance."""
    root = 1 + x / b.Sqrt(centre * 9)
    cube = root * root * root
    return centre * cube, ~(root <= 0), x * x / 2 + centre * (1 - cube + b.Log(cube))


@from_tf("RandomGamma", ignores=_SEEDS, limits=_LIMITS)
def gamma(b: Builder, shape: Value, alpha: Value) -> Value:
    """Numbers are drawn for alpha + 1; a power of a uniform number takes the 1 off again."""
    order = b.Expand(b.cast(alpha, FLOAT64), b.vector([shape, b.Shape(alpha)]))

    def attempt(_turn: Value, _goes_on: Value, numbers: Value, is_open: Value) -> list[Value]:
        proposed, is_possible, bound = gamma_proposal(b, order + 2 / 3, b.RandomNormalLike(order))
        is_rejected = is_open & (~is_possible | (b.Log(b.RandomUniformLike(order)) >= bound))
        return [is_any(b, is_rejected), b.Where(is_open, proposed, numbers), is_rejected]

    numbers = b.loop(None, b.constant(True), [order, b.full(b.Shape(order), True, BOOL)], attempt)[0]
    return b.cast(numbers * b.Pow(b.RandomUniformLike(order), 1 / order), alpha.dtype)


@from_tf("RandomPoissonV2", ignores=_SEEDS, limits=_LIMITS)
def poisson(b: Builder, shape: Value, rate: Value, *, dtype: DType) -> Value:
    """A binary search for the first count at which the distribution function passes a uniform number."""
    mean = b.cast(rate, FLOAT64)
    picks = _noise(b, "RandomUniformLike", b.vector([shape, b.Shape(rate)]), FLOAT64)
    reach = b.Sqrt(mean) * _POISSON_DEVIATIONS + _POISSON_MARGIN

    def halve(_turn: Value, _goes_on: Value, low: Value, high: Value) -> list[Value]:
        middle = b.Floor((low + high) / 2)
        is_passed = b.Igammac(middle + 1, mean) > picks
        low, high = b.Where(is_passed, low, middle + 1), b.Where(is_passed, middle, high)
        return [is_any(b, low < high), low, high]

    ends = [b.Expand(b.Floor(b.Max(end, 0)), b.Shape(picks)) for end in (mean - reach, mean + reach)]
    return b.cast(b.loop(_MOST_HALVINGS, b.constant(True), ends, halve)[0], dtype)
