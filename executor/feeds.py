"""Checks what a caller feeds against a graph's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import Array, DType
from graphferry.ir.errors import BadArgument, suggest
from graphferry.ir.graph import Graph
from graphferry.ir.types import MapType, OptionalType, SequenceType, TensorType, Type


def arrange_feeds(graph: Graph, feeds: Mapping[str, Any]) -> list[Any]:
    """The feeds in the order of the graph's inputs, each in its input's dtype."""
    types = {str(value.name): value.type for value in graph.inputs}
    if not isinstance(feeds, Mapping):
        raise BadArgument(f"feeds must map input names to arrays, such as {{{next(iter(types), 'x')!r}: array}}")
    given = {name if name in types or f"{name}:0" not in types else f"{name}:0": x for name, x in feeds.items()}
    for name in given:
        if name not in types:
            raise BadArgument(f"there is no input {name!r}", remedy=f"{suggest(str(name), types)} {_listed(types)}")
    for name, type in types.items():
        if name not in given and not isinstance(type, OptionalType):
            raise BadArgument(f"the input {name!r} is not fed", remedy=_listed(types))
    return [_conform(name, type, given.get(name)) for name, type in types.items()]


def names_agree(graph: Graph, arguments: Sequence[Any]) -> bool:
    """Whether each dynamic dim is fed one size wherever it stands. Raises where the graph has relied on that."""
    sizes: dict[Dim, int] = {}
    shaped = [(x.maybe_shape, array.shape) for x, array in zip(graph.inputs, arguments, strict=True) if x.maybe_shape]
    clashes = {
        dim: size for pair in shaped for dim, size in zip(*pair, strict=True) if sizes.setdefault(dim, size) != size
    }
    for dim, size in clashes.items():
        if str(dim) in graph.metadata.get("cancelled_dims", ()):
            remedy = "If these dims may differ, give them names of their own with --shape, or shapes= in Python."
            raise BadArgument(f"the dim {str(dim)!r} is fed both {sizes[dim]} and {size}", remedy=remedy)
    return not clashes


def _listed(types: Mapping[str, Type]) -> str:
    return "The inputs are: " + (", ".join(f"{name!r} {type}" for name, type in types.items()) or "none") + "."


def _conform(name: str, type: Type, feed: Any) -> Any:
    if isinstance(type, OptionalType):
        return None if feed is None else _conform(name, type.content, feed)
    if not isinstance(type, TensorType):
        return _conform_container(name, type, feed)
    try:
        array = np.asarray(feed)
    except ValueError as error:
        raise BadArgument(f"the input {name!r} must be {type}, but its feed is no array: {error}") from None
    converted = _convert(array, type.dtype)
    if converted is None or not fits(array.shape, type):
        strays = [item for item in array.flat if not isinstance(item, str | bytes)] if array.dtype == object else []
        got = f"Python's {strays[0].__class__.__name__}" if strays else TensorType(array.dtype, array.shape)
        raise BadArgument(f"the input {name!r} must be {type}, but is fed {got}")
    return converted


def _conform_container(name: str, type: SequenceType | MapType, feed: Any) -> Any:
    is_list = isinstance(type, SequenceType) or type.is_list
    if not (isinstance(feed, list | tuple) or np.ndim(feed) > 0 if is_list else isinstance(feed, Mapping)):
        raise BadArgument(f"the input {name!r} must be {type}, but its feed is no {'list' if is_list else 'dict'}")
    if isinstance(type, SequenceType):
        return [_conform(name, type.element(), item) for item in feed]
    if is_list:
        return [_conform(name, MapType(type.key, type.item), item) for item in feed]
    sides = ((type.key, feed.keys()), (type.item, feed.values()))
    keys, items = (_conform(name, TensorType(dtype, (len(feed),)), list(side)).tolist() for dtype, side in sides)
    return dict(zip(keys, items, strict=True))


def fits(shape: tuple[int, ...], type: TensorType) -> bool:
    if type.shape is None:
        return True
    pairs = zip(type.shape, shape, strict=False)
    return len(shape) == len(type.shape) and all(dim == size for dim, size in pairs if isinstance(dim, int))


def _convert(array: Array, dtype: DType) -> Array | None:
    """Floats may be rounded to a narrower float; no other conversion may change a value."""
    if dtype == dtypes.STRING:
        is_text = array.dtype.kind in "OSUT" and all(isinstance(word, str | bytes) for word in array.flat)
        return dtypes.as_strings(array) if is_text or not array.size else None
    if array.dtype == dtype:
        return array
    if array.dtype.kind in "OSUT" or (dtypes.is_complex(array.dtype) and not dtypes.is_complex(dtype)):
        return None
    if dtypes.is_float(dtype) or dtypes.is_complex(dtype):
        return array.astype(dtype)
    if array.dtype.kind == "f" and array.size:
        return None
    converted = array.astype(dtype)
    return converted if np.array_equal(converted, array) else None
