"""Makes seeded sample inputs for a graph."""

from enum import Enum
from typing import Any

import numpy as np

from graphferry.importer.tf.decoding.forms import encodings_of
from graphferry.ir import dims, dtypes
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import Array, DType
from graphferry.ir.graph import Graph
from graphferry.ir.types import MapType, OptionalType, SequenceType, Type
from graphferry.verification.running.encoding import encodable
from graphferry.verification.sampling.arguments import argument_for
from graphferry.verification.sampling.boxes import boxes_for
from graphferry.verification.sampling.sizes import Sizes
from graphferry.verification.sampling.usage import Usage, Usages, vocabulary

Feeds = dict[str, Any]

_UNKNOWN_WORDS = ("The quick, brown fox!", "zürich 42", "", "x")
_SHARE_OF_ZEROS = 0.1


class Style(Enum):
    WILD = "negative values and zeros"
    TAME = "small positive values"  # for logarithms, divisors and indices that the graph hides
    PLAIN = "ones and false for scalars"  # which turns dropout and training off
    SPANNING = "the range that the model's own rescaling implies"
    # These are for a source that rejects the others, as by an assertion.
    ZERO = "integers that are 0, and equal floats"
    RISING = "each input above the one before it"
    FALLING = "each input below the one before it, and all negative"


class Sampler:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        usages = Usages(graph)
        self.usage = {str(x.name): usages.of(x) for x in graph.inputs}
        self._words = vocabulary(graph) if any("string" in str(x.type) for x in graph.inputs) else []
        self._rng = np.random.default_rng(0)

    def draw(self, sizes: Sizes, style: Style) -> Feeds:
        draw = _Draw(self._rng, sizes, style, self._words)
        feeds = {
            str(x.name): draw.of_type(x.type, self.usage[str(x.name)], str(x.name).lower()) for x in self._graph.inputs
        }
        return self.feedable(feeds)

    def feedable(self, feeds: Feeds) -> Feeds:
        """With values that survive the encoding in which the source takes them."""
        return encodable(encodings_of(self._graph), feeds)


def spanning(rng: np.random.Generator, shape: tuple[int, ...], span: float) -> Array:
    """From 0 to `span`. Each slice has a brightness of its own, or else pooling would make all channels alike."""
    values = rng.uniform(0, span, shape)
    for axis, size in enumerate(shape):
        gains = (
            rng.uniform(0.2, 1, size) if size <= 4 else np.abs(np.sin(rng.uniform(0, 3) + np.arange(size) * 4 / size))
        )
        values *= np.sqrt(gains / gains.max(initial=1e-9)).reshape(-1, *[1] * (len(shape) - axis - 1))
    return values


class _Draw:
    def __init__(self, rng: np.random.Generator, sizes: Sizes, style: Style, words: list[str]) -> None:
        self.rng, self.sizes, self.style, self.words = rng, sizes, style, words
        self.count = 0  # of the tensors that were drawn

    def of_type(self, type: Type, usage: Usage, name: str) -> Any:
        if isinstance(type, OptionalType):
            return self.of_type(type.content, usage, name)
        if isinstance(type, SequenceType):
            return [self.of_type(type.element(), usage, name) for _ in range(3)]
        if isinstance(type, MapType):
            keys, items = (self.tensor(dtype, (3,), usage, name).tolist() for dtype in (type.key, type.item))
            return [dict(zip(keys, items, strict=True))] if type.is_list else dict(zip(keys, items, strict=True))
        shape = () if type.shape is None else tuple(map(self.size, type.shape))
        return np.asarray(self.tensor(type.dtype, shape, usage, name)).astype(type.dtype)

    def size(self, dim: Dim) -> int:
        size = dims.evaluate(dim, self.sizes)
        return 3 if size is None else size

    def tensor(self, dtype: DType, shape: tuple[int, ...], usage: Usage, name: str) -> Array:
        is_scalar = np.prod(shape) == 1
        if dtype == dtypes.STRING:
            return self.text(shape, usage)
        self.count += 1
        if self.style is Style.ZERO and dtype != dtypes.BOOL:
            return np.zeros(shape) if dtypes.is_integer(dtype) else np.random.default_rng(0).integers(1, 9, shape)
        if self.style in (Style.RISING, Style.FALLING) and dtype != dtypes.BOOL:
            return (self.rng.uniform(0, 3, shape) + 4 * self.count - 3) * (1 if self.style is Style.RISING else -1)
        if usage.argument is not None and self.style is not Style.PLAIN:
            valid = argument_for(*usage.argument, shape, self.rng, self.size)
            if valid is not None:
                return valid
        if usage.boxes is not None and shape[-1:] == (4,):
            return boxes_for(usage.boxes, shape, self.rng, self.size)
        if ("mask" in name or (usage.is_flag and len(shape) > 1 and not usage.edges)) and shape and not usage.limits:
            kept = self.rng.integers(1, max(shape[-1], 1) + 1, (*shape[:-1], 1))
            return np.arange(shape[-1]) < kept
        if dtype == dtypes.BOOL:
            if is_scalar and self.style is not Style.WILD:
                return np.full(shape, False)
            return self.rng.random(shape) < 0.6
        if dtypes.is_integer(dtype) or (usage.is_whole and (usage.limits or usage.is_size)):
            return self.integers(dtype, shape, usage, name)
        if self.style is Style.PLAIN and is_scalar:
            return np.ones(shape)
        if self.style is Style.TAME or usage.is_score:
            return self.rng.uniform(0.05, 0.95, shape)
        if self.style is Style.SPANNING and usage.span and not usage.sets_sizes:
            return spanning(self.rng, shape, usage.span)
        values = self.rng.standard_normal(shape)
        if dtypes.is_complex(dtype):
            values = values + 1j * self.rng.standard_normal(shape)
        return values if is_scalar else np.where(self.rng.random(shape) < _SHARE_OF_ZEROS, 0, values)

    def integers(self, dtype: DType, shape: tuple[int, ...], usage: Usage, name: str) -> Array:
        limits = [size for dim in usage.limits if (size := dims.evaluate(dim, self.sizes)) is not None]
        words = [word for word in usage.words if isinstance(word, int | float)]
        if limits:
            top = min(*limits, int(dtypes.highest(dtype))) if dtypes.is_integer(dtype) else min(limits)
            values = self.rng.integers(0, max(top, 1), shape)
            if values.size > 3:
                values.flat[1:3] = max(top, 1) - 1, 0
            words = [word for word in words if 0 <= word < top]
        elif self.style is Style.PLAIN:
            return np.ones(shape)
        elif usage.lengths or "len" in name:
            longest = min(map(self.size, usage.lengths), default=max(self.sizes.values(), default=3))
            values = self.rng.integers(1, max(longest, 1) + 1, shape)
            values.flat[:1] = longest
            return values
        elif usage.is_size:
            values = self.rng.integers(2, 7, shape)
        elif self.style is Style.TAME or usage.limits:
            values = self.rng.integers(1, 3, shape)
        elif dtype in (dtypes.UINT8, dtypes.INT8):
            values = self.rng.integers(int(dtypes.lowest(dtype)), int(dtypes.highest(dtype)) + 1, shape)
        else:
            values = self.rng.integers(max(-4, int(dtypes.lowest(dtype))), min(10, int(dtypes.highest(dtype))), shape)
        return self.mixed(values, words, share=0.25 if limits else 0.7)

    def mixed(self, values: Array, words: list[Any], share: float) -> Array:
        """Some of the values replaced by words that the graph looks for. A lone value, such as a mode, always is."""
        if not words:
            return values
        chosen = np.array(words, values.dtype)[self.rng.integers(0, len(words), values.shape)]
        return np.where(self.rng.random(values.shape) < (share if values.ndim else 1), chosen, values)

    def text(self, shape: tuple[int, ...], usage: Usage) -> Array:
        keys = [word for word in usage.words if isinstance(word, str)]
        if self.style is Style.PLAIN:
            pool = [str(number) for number in range(1, 10)]
        elif keys or not self.words:
            pool = list(_UNKNOWN_WORDS)
        else:  # the text is split or cleaned before it meets a table
            pool = [" ".join([*self.rng.choice(self.words, count), "Unheard-of"]) for count in (1, 3, 5, 8)]
        return self.mixed(np.asarray(np.array(pool, object)[self.rng.integers(0, len(pool), shape)], object), keys, 0.7)
