"""The seeded source of shapes, dtypes and values that a differential case builds its TensorFlow graph from."""

import inspect

import numpy as np

from graphferry.ir.dtypes import is_float
from harness.tensorflow import gen_xla_ops, tf

FLOATS = ("float32", "float32", "float64", "float16")
WIDE_FLOATS = ("float32", "float32", "float64")
INDICES = ("int32", "int64")
SIGNED = ("int32", "int64", "int8", "int16")
INTEGERS = (*SIGNED, "uint8", "uint16", "uint32", "uint64")
NUMBERS = (*FLOATS, "float32", "bfloat16", "int32", *INTEGERS)
COMPLEX = ("complex64", "complex128")
ANY = (*NUMBERS, "bool", "bool", "string")

_XLA_ONLY = ("SegmentMaxV2", "SegmentMinV2", "SegmentProdV2", "SegmentSumV2")  # they have no other kernel on a CPU
_EDGES = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 1.5, 2.5)
_WORDS = ("", "a", "b", "ab", "Ferry", "two words", "é", "12")


class Draw:
    """One graph's worth of choices. Each graph has static shapes, some dynamic dims, or unknown ranks."""

    def __init__(self, op, seed):
        self.op = op
        self.rng = np.random.default_rng(seed)
        self.feeds = {}
        self.knowledge = self.choice(["static"] * 4 + ["dynamic"] * 5 + ["unranked"])

    def call(self, *inputs, **attrs):
        """Add the op under test, with inputs and attributes in the order of `tf.raw_ops`."""
        function = getattr(tf.raw_ops, self.op, None) or getattr(gen_xla_ops, self.op)
        names = inspect.signature(inspect.unwrap(function)).parameters

        def add_op():
            return function(**dict(zip(names, inputs, strict=False)), **attrs)

        needs_xla = self.op in _XLA_ONLY or self.op.startswith("Xla")
        return tf.function(add_op, jit_compile=True, autograph=False)() if needs_xla else add_op()

    def know_ranks(self, is_needed):
        """For a case that takes unknown ranks with most of what it draws, but not with all."""
        if is_needed and self.knowledge == "unranked":
            self.knowledge = "dynamic"

    def choice(self, options):
        return options[self.rng.integers(len(options))]

    def flag(self, chance=0.5):
        return bool(self.rng.random() < chance)

    def integer(self, low, high):
        """Both ends are included."""
        return int(self.rng.integers(low, high + 1))

    def integers(self, low, high, count):
        return [self.integer(low, high) for _ in range(count)]

    def real(self, low, high):
        return float(self.rng.uniform(low, high))

    def axis(self, rank):
        """Counted from either end."""
        return self.integer(-rank, rank - 1)

    def axes(self, rank, *, fewest=0):
        """Distinct axes in any order, counted from either end."""
        chosen = self.rng.permutation(rank)[: self.integer(fewest, rank)]
        return [int(axis) - rank * self.flag() for axis in chosen]

    def shape(self, rank=(0, 4), *, low=1, high=4, empty=True):
        """`rank` is a number or a (fewest, most) pair. With `empty`, a dim is sometimes 0."""
        shape = self.integers(low, high, rank if isinstance(rank, int) else self.integer(*rank))
        if empty and shape and self.flag(0.12):
            shape[self.integer(0, len(shape) - 1)] = 0
        return shape

    def broadcastable(self, shape):
        """A shape that broadcasts to `shape`."""
        if self.flag(0.4):
            return list(shape)
        return [1 if self.flag(0.3) else size for size in shape[self.integer(0, len(shape)) :]]

    def array(self, shape, dtype="float32", *, low=None, high=None, edges=False):
        """NumPy values from `low` to `high`. With `edges`, some floats are NaN, infinite, zero or ties."""
        dtype = np.dtype(object if dtype == "string" else dtype)
        if dtype.kind == "O":
            return np.asarray(np.array(_WORDS, object)[self.rng.integers(len(_WORDS), size=shape)], object)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind == "c":
            real, imaginary = (self.array(shape, low=low, high=high) for _ in range(2))
            return np.asarray(real + 1j * imaginary, dtype)
        if not is_float(dtype):
            low = (-9 if dtype.kind == "i" else 0) if low is None else low
            return np.asarray(self.rng.integers(low, 9 if high is None else high, shape, dtype, endpoint=True))
        values = self.rng.uniform(-3 if low is None else low, 3 if high is None else high, shape)
        if edges and self.flag(0.7):
            values = np.where(self.rng.random(shape) < 0.3, self.rng.choice(_EDGES, shape), values)
        return np.asarray(values).astype(dtype)

    def tensor(self, shape=None, dtype="float32", **options):
        """A run-time input that is fed `array(...)`."""
        return self.input(self.array(self.shape() if shape is None else shape, dtype, **options))

    def input(self, values, dtype=None, *, static=()):
        """A run-time input that is fed `values`. The axes in `static`, or all if it is True, are never dynamic."""
        values = _as_array(values, dtype)
        if values.dtype.name == "bfloat16":  # ONNX Runtime's Python API takes none
            return tf.cast(self.input(values.astype("float32"), static=static), tf.bfloat16)
        shape = list(values.shape)
        if static is not True and self.knowledge != "static":
            fixed = [axis % values.ndim for axis in static]
            shape = [size if axis in fixed or self.flag(0.35) else None for axis, size in enumerate(shape)]
            shape = None if self.knowledge == "unranked" and not fixed else shape
        name = f"input_{len(self.feeds)}"
        self.feeds[f"{name}:0"] = values
        with tf.control_dependencies(None):  # those of a placeholder are lost when it is fed
            return tf.compat.v1.placeholder(tf.as_dtype(values.dtype), shape, name)

    def operand(self, values, dtype=None, *, static=True):
        """`values` as a constant or as a run-time input, whose shape is known unless `static` is `()`."""
        return tf.constant(_as_array(values, dtype)) if self.flag() else self.input(values, dtype, static=static)


def _as_array(values, dtype):
    """Plain Python becomes int32 and float32, as in TensorFlow."""
    if dtype is not None or isinstance(values, np.ndarray | np.generic):
        return np.asarray(values, object if dtype == "string" else dtype)
    array = np.asarray(values)
    kind = array.dtype.kind if array.size else "i"
    return np.asarray(values, {"i": "int32", "f": "float32", "U": object, "S": object}.get(kind, array.dtype))
