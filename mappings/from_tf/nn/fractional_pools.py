"""Fractional pooling, whose cells have random bounds."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, INT64, UINT64
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.nn.windows import ranked
from graphferry.mappings.from_tf.random.philox import Stream
from graphferry.mappings.from_tf.random.stateless import shuffled, uniform_from
from graphferry.mappings.from_tf.registry import from_tf


@from_tf("FractionalAvgPool", "FractionalMaxPool", limits="without a seed, the cells differ from TensorFlow's")
def fractional_pool(
    b: Builder,
    x: Value,
    *,
    op: str,
    pooling_ratio: tuple[float, ...],
    pseudo_random: bool,
    overlapping: bool,
    deterministic: bool,
    seed: int,
    seed2: int,
) -> list[Value]:
    key = b.cast(b.constant(seed), UINT64)
    if not (deterministic and (seed or seed2)):
        key = b.cast(b.RandomUniformLike(b.constant(0, FLOAT64)) * 2.0**53, UINT64)
    stream = Stream(key, b.constant(0, UINT64), b.cast(b.constant(seed2), UINT64))
    x, all_bounds, areas = ranked(b, x, 4), [], b.constant(1)
    for axis in (1, 2):
        size = b.dim(x, axis)
        count = b.cast(b.Floor(b.cast(size, FLOAT32) / pooling_ratio[axis]), INT64)
        bounds = (_even_bounds if pseudo_random else _shuffled_bounds)(b, size, count, stream)
        stream = stream._replace(low=stream.low + (1 if pseudo_random else b.cast((count + 3) / 4, UINT64)))
        stops = b.Unsqueeze(b.Min(b.narrow(bounds, 0, 1) + int(overlapping), size), [1])
        positions = b.Unsqueeze(b.narrow(bounds, 0, 0, -1), [1]) + b.arange(size / count + 2)
        cells = b.Gather(x, b.Min(positions, stops - 1), axis=axis)
        if op == "FractionalMaxPool":
            x = b.ReduceMax(cells, [axis + 1], keepdims=0)
        else:
            is_inside = b.Unsqueeze(positions < stops, list(range(2, 5 - axis)))
            x = b.ReduceSum(b.Where(is_inside, cells, 0), [axis + 1], keepdims=0)
            areas = areas * b.ReduceSum(b.cast(is_inside, INT64), [1], keepdims=0)
        all_bounds.append(bounds)
    return [x if op == "FractionalMaxPool" else x / b.cast(areas, x.dtype), *all_bounds]


def _shuffled_bounds(b: Builder, size: Value, count: Value, stream: Stream) -> Value:
    widths = size / count + b.cast(b.arange(count) < b.Mod(size, count), INT64)
    return b.vector([0, b.CumSum(shuffled(b, widths, stream), 0)])


def _even_bounds(b: Builder, size: Value, count: Value, stream: Stream) -> Value:
    """Evenly spaced from a random offset, which is small enough to keep the outer cells as wide as the others."""
    length, cells, narrowest = (b.cast(each, FLOAT64) for each in (size, count, size / count))
    step = length / cells
    latest = b.Min((narrowest + 2) / step - 1, (length + 1 - narrowest) / step - (cells - 1))
    offset = uniform_from(b, stream.words(b, b.constant(2)), FLOAT64) * latest
    return b.vector([0, b.cast(b.Ceil(step * (b.cast(b.Range(1, count, 1), FLOAT64) + offset)), INT64) - 1, size])
