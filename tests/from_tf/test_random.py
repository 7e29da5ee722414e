"""Seeded random ops give TensorFlow's numbers; the others give its distributions."""

import numpy as np

from harness.differential import case
from harness.draw import FLOATS, INDICES
from harness.tensorflow import tf

SAMPLES = 20_000


def seed(draw):
    dtype = draw.choice(INDICES)
    return draw.operand(draw.array([2], dtype, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max))


def state(draw):
    return key_and_counter(draw) if draw.op.endswith(("V2", "Shuffle")) else [seed(draw)]


def key_and_counter(draw):
    """What the newer ops take: a key, a counter that may carry, and the algorithm."""
    key, counter = (draw.array([size], "uint64", high=2**64 - 1) for size in (1, 2))
    counter[0] = draw.choice([counter[0], 2**64 - 2, 2**32 - 1])
    return [draw.operand(key), draw.operand(counter), draw.choice([1, 3])]


@case(
    *("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"),
    *("StatelessRandomUniformV2", "StatelessRandomNormalV2", "StatelessTruncatedNormalV2"),
)
def test_seeded_floats(draw):
    return draw.call(draw.operand(draw.shape()), *state(draw), dtype=draw.choice((*FLOATS, "bfloat16")))


@case("StatelessRandomUniformInt", "StatelessRandomUniformIntV2")
def test_seeded_integers(draw):
    dtype = draw.choice(INDICES)
    bounds = draw.choice([(-3, 8), (np.iinfo(dtype).min + 5, np.iinfo(dtype).max)])
    return draw.call(draw.operand(draw.shape()), *state(draw), *(draw.operand(bound, dtype) for bound in bounds))


@case("StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2")
def test_seeded_bits(draw):
    return draw.call(draw.operand(draw.shape()), *state(draw), dtype=draw.choice((*INDICES, "uint32", "uint64")))


@case("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg", also=("StatelessRandomGetAlg",))
def test_key_and_counter(draw):
    return draw.call(seed(draw)), tf.raw_ops.StatelessRandomGetAlg()


@case("StatelessShuffle")
def test_seeded_shuffle(draw):
    return draw.call(draw.tensor(draw.shape((0, 2), high=9)), *state(draw))


def is_near(x, expected):
    """Within six standard errors, for a spread of up to 2."""
    return tf.abs(tf.reduce_mean(tf.cast(x, tf.float64)) - expected) < 12 / SAMPLES**0.5


@case("RandomUniform", "RandomStandardNormal", "TruncatedNormal")
def test_distribution(draw):
    x = draw.call(draw.operand([2, SAMPLES // 2]), draw.choice(FLOATS), seed=draw.integer(0, 2))
    mean, square, low, high = {
        "RandomUniform": (0.5, 1 / 3, 0, np.nextafter(1, 0)),
        "RandomStandardNormal": (0, 1, -9, 9),
        "TruncatedNormal": (0, 0.774, -2.001, 2.001),
    }[draw.op]
    wide = tf.cast(x, tf.float64)
    return tf.zeros_like(x), is_near(x, mean), is_near(x * x, square), (wide >= low) & (wide <= high)


@case("RandomUniform")
def test_two_nodes_draw_apart(draw):
    first, second = (draw.call([SAMPLES], tf.float32) for _ in range(2))
    return is_near(first > second, 0.5), is_near(first + draw.tensor([]) * 0 - first, 0)


@case("RandomUniformInt")
def test_uniform_integers(draw):
    dtype = draw.choice(INDICES)
    x = draw.call([SAMPLES], draw.operand(-2, dtype), draw.operand(3, dtype))
    return tf.reduce_min(x), tf.reduce_max(x), is_near(x, 0)


@case("RandomShuffle")
def test_shuffle(draw):
    x = draw.input(np.arange(100, dtype="int32"))
    shuffled = draw.call(x)
    return tf.sort(shuffled), tf.reduce_all(tf.equal(shuffled, x))


@case("Multinomial")
def test_multinomial(draw):
    logits = draw.input([[0, -np.inf, np.log(3), -np.inf]], draw.choice(FLOATS))
    x = draw.call(logits, draw.operand(SAMPLES), output_dtype=draw.choice(INDICES))
    return x % 2, is_near(x, 1.5)


@case("StatelessMultinomial")
def test_seeded_multinomial(draw):
    logits = draw.tensor(draw.shape(2, empty=False), draw.choice(["float32", "float64"]))
    return draw.call(logits, draw.operand(draw.integer(0, 7)), seed(draw), output_dtype=draw.choice(INDICES))


@case("RandomGamma", "RandomPoissonV2")
def test_mean_and_variance_equal_the_parameter(draw):
    parameter = draw.operand([draw.real(0.5, 1), draw.real(2, 40)], draw.choice(["float32", "float64"]))
    x = draw.call([SAMPLES // 2], parameter)
    standard = (tf.cast(x, parameter.dtype) - parameter) / tf.sqrt(parameter)
    return x >= 0, is_near(standard, 0), is_near(standard**2 / 2, 0.5)


@case("ParameterizedTruncatedNormal")
def test_bounded_normal(draw):
    low, high = np.float32([[1], [21]]), np.float32([[99], [23]])
    x = draw.call([2, SAMPLES], draw.operand(1.0), draw.operand(2.0), low[:, 0], high[:, 0])
    return (x >= low) & (x <= high), is_near(x[0], 1 + 2 * np.sqrt(2 / np.pi)), is_near(x[1], 21.196)


@case("StatelessRandomGammaV2", "StatelessRandomGammaV3")
def test_seeded_gamma(draw):
    alpha = draw.rng.choice([0.4, 1, 1.01, 7.5], draw.shape((0, 2), empty=False))
    numbers = [seed(draw)] if draw.op.endswith("V2") else key_and_counter(draw)
    return draw.call([40, *alpha.shape], *numbers, draw.operand(alpha, draw.choice(FLOATS)))


@case("FractionalAvgPool", "FractionalMaxPool")
def test_fractional_pool(draw):
    x = draw.tensor([2, *draw.integers(3, 12, 2), 2], draw.choice(["float32", "float64", "int32"]))
    ratios = [1, draw.real(1, 3), draw.real(1, 3), 1]
    return draw.call(x, ratios, draw.flag(), draw.flag(), True, draw.integer(1, 99), draw.integer(0, 99))


@case("FractionalMaxPool")
def test_fractional_pool_without_a_seed(draw):
    pooled, rows, _ = draw.call(draw.tensor([1, 11, 5, 1]), [1, 1.5, 1.5, 1])
    return tf.reduce_max(pooled), tf.sort(rows[1:] - rows[:-1])
