"""Adds the decoded inputs to a graph."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphferry.formats.options import Shapes
from graphferry.formats.tf.tensors import Shape
from graphferry.importer.tf.decoding.forms import Encoding, Examples, ParsedFeature, Pixels
from graphferry.importer.tf.input_types import named_dims, pinned
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, STRING, UINT8, DType
from graphferry.ir.errors import Unsupported
from graphferry.ir.value import Value

Place = tuple[str, ...]  # an input's name, and perhaps the key of a feature in it
Dims = Sequence[int | str | None]


@dataclass(frozen=True)
class Encoded:
    """Stands for a tensor of strings that have not been decoded yet. Ops that only move them move `positions`."""

    place: Place
    positions: Value  # of the strings in the flattened input
    is_whole: bool = True  # nothing has moved
    is_in_order: bool = True  # it has only been reshaped
    is_base64: bool = False


@dataclass
class DecodingPlan:
    """What the attempts so far have shown about each string input and string feature."""

    given: Shapes  # for the decoded inputs
    has_images: bool  # else string features are text
    forms: dict[Place, Pixels | Examples] = field(default_factory=dict)
    plain: dict[Place, str] = field(default_factory=dict)  # what reads them as they are
    shapes: dict[Place, Shape | None] = field(default_factory=dict)

    def encodings(self) -> list[Encoding]:
        found = []
        for (name, *inner), form in self.forms.items():
            if isinstance(form, Examples):
                images = {x[1]: y for x, y in self.forms.items() if x[0] == name and isinstance(y, Pixels)}
                form = form._replace(images=images)
            found += [] if inner else [Encoding(name, self.shapes[name,] or (), form)]
        return found


class DecodedInputs:
    """The inputs of one attempt."""

    def __init__(self, b: Builder, plan: DecodingPlan) -> None:
        self.b, self.plan = b, plan
        self.pixels: dict[Place, Value] = {}
        self.features: dict[Place, list[Any]] = {}  # the parts of each, as a parser of the whole input gives them
        self._shapes = shapes = {key: x for name, x in plan.given.items() for key in (f"{name}:0", name)}
        self._taken = {dim for shape in shapes.values() for dim in shape if isinstance(dim, str)}

    def strings(self, place: Place, shape: Dims | None) -> Value | Encoded:
        """The input or dense feature at `place`, in the form that the plan has for it."""
        b, name, form = self.b, place[-1], self.plan.forms.get(place)
        declared = None if shape is None else tuple(dim if isinstance(dim, int) else None for dim in shape)
        known = self.plan.shapes.setdefault(place, declared)
        shape = known if shape is None else shape
        if place in self.plan.plain:
            return self._input(name, STRING, shape)
        if isinstance(form, Pixels):
            self.pixels[place] = self._input(name, UINT8, [*(shape or ()), None, None, form.channels])
            sizes = b.Shape(self.pixels[place], end=-3)
        elif isinstance(form, Examples):
            sizes = self._examples(name, shape or (), form)
        else:
            sizes = b.Shape(self._input(name, STRING, [None] if shape is None else shape, is_final=False))
        return Encoded(place, b.reshape(b.arange(b.ReduceProd(sizes, keepdims=0)), sizes))

    def _input(self, name: str, dtype: DType, shape: Dims | None, *, is_final: bool = True) -> Value:
        if any(x.name == name for x in self.b.graph.inputs):
            raise Unsupported(f"two decoded inputs would be called {name!r}", remedy="Cut the model with --inputs.")
        if name in self._shapes and is_final:
            declared = None if shape is None else tuple(dim if isinstance(dim, int) else None for dim in shape)
            given = pinned(name, declared, self._shapes[name])
            shape = [new if new is not None else old for old, new in zip(shape or given, given, strict=True)]
        return self.b.input(name, dtype, None if shape is None else list(named_dims(name, shape, self._taken)))

    def _examples(self, name: str, shape: Dims, form: Examples) -> Value:
        """Add the features, and give the shape that the examples had."""
        b, batch = self.b, self._batch(name, shape, form)
        counts: list[Value] = []
        for key, feature in sorted(form.features.items()):
            parts = self.features[name, key] = list(self._feature((name, key), feature, batch))
            first = parts[0].positions if isinstance(parts[0], Encoded) else parts[0]
            if batch and feature.kind == "dense":
                counts.insert(0, b.dim(first, 0))
            elif batch:
                counts.append(b.Gather(parts[2], 0) if feature.kind == "sparse" else b.dim(parts[1], 0) - 1)
        fixed = [dim if isinstance(dim, int) else 1 for dim in shape]
        open_axis = next((at for at, dim in enumerate(shape) if not isinstance(dim, int)), None)
        return b.vector([counts[0] / math.prod(fixed) if at == open_axis else dim for at, dim in enumerate(fixed)])

    def _batch(self, name: str, shape: Dims, form: Examples) -> list[int | str]:
        """The first axis of every feature; none for a single example. A shape for one feature sets it for all."""
        if not shape or all(isinstance(dim, int) for dim in shape):
            return [math.prod(dim for dim in shape if isinstance(dim, int))] * bool(shape)
        dense = [key for key, feature in form.features.items() if feature.kind == "dense"]
        given = (dim for key in (name, *dense) for dim in self._shapes.get(key, ())[:1] if dim not in (None, -1))
        return list(named_dims(name, [next(given, None)], self._taken))

    def _feature(self, place: Place, feature: ParsedFeature, batch: list[int | str]) -> Iterator[Value | Encoded]:
        names = feature.names(place[1])
        if feature.kind == "dense":
            shape, may_hold_images = [*batch, *feature.shape], feature.dtype == STRING and self.plan.has_images
            yield self.strings(place, shape) if may_hold_images else self._input(place[1], feature.dtype, shape)
        elif feature.kind == "sparse":
            given = (dim for name in names[:2] for dim in self._shapes.get(name, ())[:1] if dim not in (None, -1))
            count = next(named_dims(names[1], [next(given, None)], self._taken))
            yield self._input(names[0], INT64, [count, len(batch) + 1])
            yield self._input(names[1], feature.dtype, [count])
            yield self._input(names[2], INT64, [len(batch) + 1])
        else:
            yield self._input(names[0], feature.dtype, [None])
            if batch:
                rows = batch[0] + 1 if isinstance(batch[0], int) else None
                yield self._input(names[1], feature.split_dtype or INT64, [rows])
