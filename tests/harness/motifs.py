"""The pieces that random graphs are made of: what the optimiser's rules look for, and near misses of it."""

import math

import numpy as np
from onnx import TensorProto, helper

from harness.growing import Growing, Rejected

MOTIFS = []
FAR = 2**63 - 1
_DTYPES = tuple(map(np.dtype, ("float32", "float32", "float64", "int64", "int32", "uint8", "int8", "bool")))


def motif(weight):
    def register(function):
        MOTIFS.extend([function] * weight)
        return function

    return register


def random_graph(seed, never_empty=()):
    """A graph of about 5 to 25 nodes, and its outputs."""
    g = Growing(seed, never_empty)
    dims = g.choice([["n", "n", "m", "m", 1, 2, 3, 4]] * 4 + [[1, 2, 3, 4, 6]])
    if g.chance(0.25):  # on either side of the sizes at which folding and symbolic elements stop
        g.pool.append(
            g.constant(g.numbers(g.choice([[2, 3], [1, 2, 3, 4], [65], [32, 32], [2, 23, 23]]), g.choice(_DTYPES)))
        )
    for _ in range(g.randint(1, 3)):
        shape = [g.choice(dims) for _ in range(g.choice([1, 2, 2, 3, 3, 4, 4]))]
        g.input(shape, g.choice(_DTYPES) if g.chance(0.2) else np.float32)
    g.shuffle(g.pool)
    count = g.randint(5, 25)
    while len(g.nodes) < count:
        g.attempt(g.choice(MOTIFS))
    made = [g.tensors[name] for node in g.nodes for name in node.output]
    read = {name for node in g.nodes for name in node.input}
    return g, [x for x in made if x is made[-1] or g.chance(0.06 if x.name in read else 0.9)]


def pick(g, kinds="fiub", ranks=range(6), exact=False):
    """A tensor of the pool, most often a recent one."""
    fitting = [x for x in g.pool if x.dtype.kind in kinds and x.rank in ranks and (x.is_exact or not exact)]
    if not fitting:
        raise Rejected
    return fitting[-1] if g.chance(0.6) else g.choice(fitting)


def array(g, kinds="fiub"):
    return pick(g, kinds, range(1, 6))


def axis_of(g, rank):
    return g.randrange(-rank, rank)


def axes_of(g, rank):
    return [axis - rank * g.chance() for axis in g.sample(range(rank), g.randint(1, min(rank, 2)))]


def fixed(x, axis):
    if not x.fixed(axis):
        raise Rejected
    return x.fixed(axis)


def constant_for(g, x):
    """It broadcasts against `x`, and may add axes to it."""
    if g.chance(0.4):
        return np.full([1] * g.choice([0, 0, 0, 1, x.rank, x.rank + 1]), g.choice([0, 1, 1, 2, 6]), x.dtype)
    shape = [(x.fixed(axis) or 1) if g.chance() else 1 for axis in range(x.rank)]
    shape = [3 if size == 1 and g.chance(0.05) else size for size in shape]
    return g.numbers([2, *shape] if g.chance(0.05) else shape[g.randint(0, x.rank) :], x.dtype)


def partner(g, x):
    others = [y for y in g.pool if y.dtype == x.dtype and (y.is_exact or not x.is_exact)]
    return g.choice(others[-4:]) if others and g.chance() else constant_for(g, x)


def size(g, depth=2):
    """A vector of one element, computed from the dims of the pool."""
    if depth and g.chance():
        op = g.choice(["Add", "Sub", "Sub", "Mul", "Div", "Div", "Mod", "Min", "Max", "Neg", "Abs", "Where", "Cast"])
        a = size(g, depth - 1)
        if op in ("Neg", "Abs"):
            return g.many(op, [a], 1)[0]
        if op == "Cast":
            return g.Cast(g.Cast(a, to=g.choice([1, 6, 6, 9])), to=TensorProto.INT64)
        b = size(g, depth - 1) if g.chance(0.3) else [g.choice([-2, -1, 1, 2, 2, 3])]
        if op in ("Div", "Mod") and not isinstance(b, list):
            b = g.Add(g.Abs(b), [1])
        if op == "Where":
            test = g.choice(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"])
            return g.Where(g.many(test, [a, b], 1)[0], [g.randint(0, 2)], a)
        return g.many(op, [a, b], 1, **({"fmod": 1} if op == "Mod" and g.chance() else {}))[0]
    x = array(g)
    return g.Unsqueeze(g.Size(x), [0]) if g.chance(0.1) else dim(g, x, axis_of(g, x.rank))


def dim(g, x, axis):
    end = {} if axis == -1 else {"end": axis + 1}
    return g.Shape(x, start=axis, **end) if g.chance(0.7) else g.Gather(g.Shape(x), [axis])


def vector(g, parts):
    if all(isinstance(part, int) for part in parts):
        return parts
    return g.Concat(*([part] if isinstance(part, int) else part for part in parts), axis=0)


motif(3)(lambda g: size(g, 3))


@motif(1)
def shape(g):
    x = array(g)
    sizes = g.Shape(x, start=g.randint(-x.rank - 1, x.rank)) if g.chance() else g.Shape(x)
    return g.ReduceProd(sizes, keepdims=g.randint(0, 1)) if g.chance(0.3) else sizes


@motif(10)
def transpose(g):
    x = pick(g, ranks=range(2, 6))
    return g.Transpose(x) if g.chance(0.15) else g.Transpose(x, perm=g.sample(range(x.rank), x.rank))


@motif(5)
def reshape(g):
    x = array(g)
    cut = g.randrange(x.rank)
    if g.chance(0.2):
        return g.Flatten(x, axis=g.randint(-x.rank, x.rank))
    if g.chance(0.3):
        return g.Reshape(x, [0] * cut + g.choice([[-1], [-1, 1], [2, -1], [-1, 2], [1, -1]]))
    if g.chance(0.15):
        return g.Reshape(x, g.Shape(g.choice(g.pool)), allowzero=g.randint(0, 1))
    parts = [(g.chance() and x.fixed(axis)) or dim(g, x, axis) for axis in range(x.rank)]
    if cut and g.chance():
        parts[cut - 1 : cut + 1] = [g.Mul(vector(g, [parts[cut - 1]]), vector(g, [parts[cut]]))]
    elif g.chance():
        parts[cut : cut + 1] = [g.Div(vector(g, [parts[cut]]), [2]), 2]
    if g.chance(0.3):
        g.shuffle(parts)
    if g.chance():
        parts[g.randrange(len(parts))] = -1
    return g.Reshape(x, vector(g, parts), allowzero=int(-1 not in parts and g.chance()))


@motif(4)
def unit_axes(g):
    x = pick(g)
    ones = [axis - x.rank * g.chance() for axis in range(x.rank) if x.fixed(axis) == 1]
    if ones and g.chance(0.6):
        return g.Squeeze(x, g.sample(ones, g.randint(1, len(ones))) if g.chance(0.9) else None)
    return g.Unsqueeze(x, [axis_of(g, x.rank + 1)] if g.chance(0.8) else g.sample(range(x.rank + 2), 2))


@motif(5)
def slices(g):
    x = array(g)
    axes = axes_of(g, x.rank)
    steps = [g.choice([1, 1, 1, 2, 3, -1, -2]) for _ in axes]

    def bounds(usual):
        return vector(g, [size(g, 1) if g.chance(0.25) else g.choice([each, g.randint(-4, 4)]) for each in usual])

    starts = bounds([0 if step > 0 else -1 for step in steps])
    ends = bounds([FAR if step > 0 else -FAR for step in steps])
    return g.Slice(x, starts, ends, axes if g.chance(0.85) else None, None if set(steps) == {1} else steps)


@motif(3)
def pad(g, x=None, axes=None):
    x = x or array(g, "fi")
    axes = axes or axes_of(g, x.rank)
    amounts = [size(g, 1) if g.chance(0.08) else g.choice([0, 0, 1, 1, 1, 2, -1]) for _ in axes * 2]
    if g.chance():
        placed = {axis % x.rank + x.rank * (at >= len(axes)): amounts[at] for at, axis in enumerate(axes * 2)}
        axes, amounts = None, [placed.get(at, 0) for at in range(2 * x.rank)]
    mode = g.choice(["constant"] * 6 + ["edge", "reflect", "wrap"])
    return g.Pad(x, vector(g, amounts), g.choice([None, *np.array([0, 1], x.dtype)]), axes, mode=mode)


@motif(4)
def cast(g):
    x, target = pick(g, exact=True), g.choice(_DTYPES)
    if x.dtype.kind == "f" and target.itemsize == 1 and target.kind != "b":  # out of range, ONNX leaves that open
        x = g.Cast(x, to=TensorProto.INT32)
    return g.Cast(x, to=helper.np_dtype_to_tensor_dtype(target))


@motif(3)
def expand(g):
    x = pick(g)
    if g.chance(0.25):
        return g.Tile(x, vector(g, [size(g, 0) if g.chance(0.2) else g.choice([1, 1, 2]) for _ in range(x.rank)]))
    if g.chance():
        return g.Expand(constant_for(g, x), g.Shape(x))
    return g.Expand(
        x, vector(g, [size(g, 1) if g.chance(0.3) else g.choice([1, 1, 2]) for _ in range(g.randint(1, 4))])
    )


@motif(1)
def generate(g):
    if g.chance():
        return g.ConstantOfShape(vector(g, [size(g), g.randint(1, 2)]))
    start, limit = g.sample([g.Squeeze(size(g), [0]), g.randint(-1, 3)], 2)
    return g.Range(start, limit, g.choice([1, 1, 2, -1, -2]))


@motif(4)
def reduce(g):
    x, keeps = array(g, "fi"), g.randint(0, 1)
    if x.is_exact and g.chance(0.2):
        op = g.choice(["ArgMax", "ArgMin"])
        return g.many(op, [x], 1, axis=axis_of(g, x.rank), keepdims=keeps, select_last_index=g.randint(0, 1))
    op = g.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceSumSquare"])
    axes = axes_of(g, x.rank) if g.chance(0.85) else g.choice([None, []])
    return g.many(op, [x, axes], 1, keepdims=keeps, noop_with_empty_axes=int(g.chance(0.2)))


@motif(9)
def arithmetic(g):
    x = pick(g, "fiu")
    op = g.choice(["Add", "Add", "Sub", "Mul", "Mul", "Div", "Min", "Max", "Sum", "PRelu", "Pow"])
    if op in ("Div", "Pow"):
        return g.many(op, [x, np.full(constant_for(g, x).shape, g.randint(1, 2), x.dtype)], 1)
    return g.many(op, g.sample([x, partner(g, x)], 2), 1)


@motif(3)
def unary(g):
    x = pick(g, "fi")
    if x.rank and g.chance(0.2):
        axis = axis_of(g, x.rank)
        return g.Softmax(x, axis=axis) if g.chance() else g.CumSum(x, axis, reverse=g.randint(0, 1))
    return g.many(g.choice(["Relu", "Relu", "Neg", "Neg", "Abs", "Identity", "Tanh", "LeakyRelu"]), [x], 1)


@motif(2)
def clip(g):
    x = pick(g, "fi")
    low, high = (np.array(g.randint(-2, 3), x.dtype) for _ in range(2))
    if g.chance(0.3):
        return g.Clip(x, low if g.chance(0.8) else None, high if g.chance(0.8) else None)
    return g.Min(high, g.Max(x, low) if g.chance() else g.Relu(x)) if g.chance() else g.Max(g.Min(high, x), low)


@motif(3)
def where(g):
    x = pick(g, "fi", exact=True)
    if g.chance(0.25):
        condition = g.numbers([1] * g.randint(0, 3), bool)
    else:
        condition = g.many(g.choice(["Less", "Greater", "Equal"]), [x, partner(g, x)], 1)[0]
        condition = g.Not(condition) if g.chance(0.2) else condition
    sides = [np.ones([1] * g.randint(0, 2), x.dtype), np.zeros((), x.dtype)] if g.chance(0.3) else [x, partner(g, x)]
    return g.Where(condition, *g.sample(sides, 2))


@motif(3)
def concat(g):
    x = array(g)
    twins = [y for y in g.pool if (y.dtype, y.rank) == (x.dtype, x.rank)]
    parts = [x, *g.choices(twins, k=g.randint(0, 2))]
    if g.chance(0.7):
        return g.Concat(*parts, axis=axis_of(g, x.rank))
    axis = axis_of(g, x.rank + 1)
    stack = g.Concat(*(g.Unsqueeze(part, [axis]) for part in parts), axis=axis)
    return g.Gather(stack, axis_of(g, len(parts)), axis=axis if g.chance(0.8) else 0)


@motif(2)
def split(g):
    x = array(g)
    axis, count = axis_of(g, x.rank), g.randint(1, 3)
    if g.chance():
        return g.many("Split", [x], count, axis=axis, num_outputs=count)
    whole = dim(g, x, axis)
    part = g.Div(whole, [2]) if g.chance() else g.Min(whole, [g.randint(0, 2)])
    return g.many("Split", [x, vector(g, [part, g.Sub(whole, part)])], 2, axis=axis)


@motif(3)
def gather(g):
    x = array(g)
    axis = axis_of(g, x.rank)
    if g.chance(0.15):
        return g.Transpose(g.NonZero(pick(g, ranks=(1, 2), exact=True)))
    last = g.chance(0.2) and g.Sub(dim(g, x, axis), [1])
    return g.Gather(x, last or g.choice([0, -1, 1, [0], [-1, 0], [[0], [-1]]]), axis=axis)


def scaled(g, y):
    """`y` after a few ops that work on each channel."""
    for _ in range(g.randint(0, 3)):
        count = fixed(y, 1)
        if g.chance(0.3):
            gain, bias, mean = (g.numbers(count, y.dtype) for _ in range(3))
            y = g.BatchNormalization(y, gain, bias, mean, np.full(count, 3.5, y.dtype), epsilon=0.5)
            y = y._replace(is_exact=False)
            continue
        other = g.numbers([count] + [1] * (y.rank - 2), y.dtype) if g.chance(0.7) else constant_for(g, y)
        op = g.choice(["Add", "Sub", "Mul", "Div"])
        y = g.many(op, [y, 2 ** np.floor(other / 2)] if op == "Div" else g.sample([y, other], 2), 1)[0]
    return y


@motif(5)
def convolve(g):
    x = pick(g, "f", (3, 4))
    spatial, is_last = x.rank - 2, g.chance()
    x = g.Relu(x) if g.chance(0.3) else x
    x = pad(g, x, list(range(2 - is_last, x.rank - is_last))) if g.chance() else x
    x = g.Transpose(x, perm=[0, x.rank - 1, *range(1, x.rank - 1)]) if is_last else x
    op = g.choice(["Conv", "Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    kernel = [g.randint(1, 3) for _ in range(spatial)]
    attrs = {"kernel_shape": kernel, "strides": [g.choice([1, 1, 2]) for _ in kernel]}
    attrs |= g.choice([{}, {"pads": [g.randrange(each) for each in kernel * 2]}, {"auto_pad": "VALID"}])
    if op.endswith("Pool"):
        y = g.many(op, [x], 1, **attrs, ceil_mode=int("auto_pad" not in attrs and g.chance(0.2)))[0]
    else:
        channels, each = fixed(x, 1), g.randint(1, 3)
        group = g.choice([1, 1, channels])
        weight = g.numbers([each * group, channels // group, *kernel] if op == "Conv" else [channels, each, *kernel])
        bias = g.numbers(each * group) if g.chance() else None
        y = g.many(op, [x, weight, bias], 1, **attrs, group=group, dilations=[g.choice([1, 1, 2])] * spatial)[0]
    y = g.Transpose(y, perm=[0, *range(2, y.rank), 1]) if is_last and g.chance() else y
    return g.Add(y, constant_for(g, y)) if g.chance(0.3) else scaled(g, y)


@motif(4)
def dense(g):
    x, width = array(g, "fi"), g.randint(1, 4)
    if g.chance(0.2):
        return g.MatMul(x, g.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]) if x.rank > 1 else x)
    if g.chance(0.3):
        depth = fixed(x, -1)
        flat = g.MatMul(g.Reshape(x, [-1, depth]), g.numbers([depth, width], x.dtype))
        return g.Reshape(flat, vector(g, [g.Shape(x, end=-1), width]))
    x = x if x.rank == 2 else g.Flatten(x)
    if g.chance():
        return scaled(g, g.MatMul(x, g.numbers([fixed(x, 1), width], x.dtype)))
    flips = {"transA": int(g.chance(0.3)), "transB": g.randint(0, 1)}
    weight = g.numbers([fixed(x, 1 - flips["transA"]), width][:: -1 if flips["transB"] else 1], x.dtype)
    bias = g.numbers(g.choice([[], [width], [1, width], [x.fixed(0) or 1, 1]]), x.dtype) if g.chance(0.7) else None
    return scaled(g, g.Gemm(x, weight, bias, **flips, alpha=g.choice([1.0, 1.0, 2.0]), beta=g.choice([1.0, 1.0, 0.5])))


@motif(2)
def formula(g):
    x = array(g, "f")

    def number(value):
        return np.full([1] * g.choice([0] * 8 + [1, x.rank + 1]), value * g.choice([1] * 12 + [2]), x.dtype)

    if g.chance(0.2):
        return g.Mul(g.Mul(x, number(0.5)), g.Add(g.Erf(g.Div(x, number(math.sqrt(2)))), number(1)))
    if g.chance(0.3):
        ramp = g.Clip(g.Add(x, number(3)), *np.array([0, 6], x.dtype))
        return g.Div(g.Mul(ramp, g.choice([x, partner(g, x)])) if g.chance() else ramp, number(6))._replace(
            is_exact=False
        )
    axes = list(range(-g.randint(1, x.rank), 0)) if g.chance(0.8) else axes_of(g, x.rank)
    centered = g.Sub(x, g.ReduceMean(x, axes))
    y = g.Div(centered, g.Sqrt(g.Add(g.ReduceMean(g.Mul(centered, centered), axes), number(0.5))))
    return g.Add(g.Mul(y, constant_for(g, y)), constant_for(g, y))._replace(is_exact=False)


def grown_like(g, x):
    """A tensor with the dtype and the rank of `x`, after a few more motifs."""
    for _ in range(g.randint(0, 3)):
        g.attempt(g.choice(MOTIFS))
    return next((y for y in reversed(g.pool) if (y.dtype, y.rank) == (x.dtype, x.rank)), x)


@motif(2)
def branch(g):
    models = [pick(g) for _ in range(g.randint(1, 2))]
    condition = g.Greater(size(g, 1), [g.randint(-1, 3)])
    then, otherwise = (g.subgraph([], lambda: [grown_like(g, x) for x in models]) for _ in range(2))
    return g.many("If", [condition], len(models), then_branch=then, else_branch=otherwise)


@motif(2)
def loop(g):
    state = [pick(g) for _ in range(g.randint(1, 2))]
    trips = g.Squeeze(g.Min(size(g, 1), [3]), [0]) if g.chance() else g.randint(0, 3)
    turn, again = (g.named(dict.fromkeys(g.live, np.array(first))) for first in (0, True))
    current = [g.named(x.samples, is_exact=x.dtype.kind != "f") for x in state]

    def step():
        results = [x if g.chance(0.2) else grown_like(g, x) for x in current]
        is_steady = all(
            y.samples[at].shape == x.samples[at].shape for x, y in zip(current, results, strict=True) for at in g.live
        )
        stacked = [g.choice(g.pool[-3:])] if is_steady and g.chance() else []
        return [again if g.chance(0.7) else g.Less(turn, 1), *results, *stacked]

    body = g.subgraph([turn, again, *current], step)
    return g.many("Loop", [trips, np.array(True), *state], len(body.output) - 1, body=body)
