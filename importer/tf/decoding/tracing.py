"""Follows string inputs to the ops that decode them, through calls, branches and loops.

Each string input is first taken to be encoded. Whatever a node shows of it goes into the plan, and the import starts
again: its inputs are then those that the plan asks for.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from graphferry.formats.tf.records import Attrs, NodeDef
from graphferry.importer.tf.decoding.forms import IMAGE_READERS, PARSERS, Examples, ParsedFeature, Pixels, notes_on
from graphferry.importer.tf.decoding.inputs import DecodedInputs, Encoded
from graphferry.importer.tf.effects import BRANCHES, LOOPS
from graphferry.importer.tf.translator import TfTranslator
from graphferry.ir.dtypes import FLOAT32, INT32, INT64, UINT8, as_strings
from graphferry.ir.errors import BadArgument, Unsupported, suggest
from graphferry.ir.value import Value

Apply = Callable[[str, list[Any], Attrs], list[Any]]

_COPYING = {"Identity", "Snapshot", "StopGradient", "PlaceholderWithDefault", "EnsureShape", "TensorListFromTensor"}
_RESHAPING = {"Reshape", "Squeeze", "ExpandDims"}
_SELECTING = {"StridedSlice", "Slice", "Gather", "GatherV2", "Unpack"}
_MEASURING = {"Shape", "Size", "Rank"}
_MAGIC = {"PNG": b"\x89PNG\r\n\x1a\n", "JPEG": b"\xff\xd8\xff\xe0", "BMP": b"BM\0\0"}
_FILE_FORMATS = {"DecodeBmp": "BMP", "DecodeAndCropJpeg": "JPEG", "ExtractJpegShape": "JPEG"}  # these take no other
_CUT = "Cut the model after this node with --inputs."


class PlanChanged(Exception):
    pass


class DecodingTranslator(TfTranslator):
    decoding: "Decoding"

    def map(self, node: NodeDef, inputs: list[Any], prefix: str = "", used: int = 1) -> Sequence[Any]:
        results = self.decoding.map(node, inputs, self.apply)
        return super().map(node, inputs, prefix, used) if results is None else results


class Decoding(DecodedInputs):
    def map(self, node: NodeDef, inputs: list[Any], apply: Apply) -> Sequence[Any] | None:
        """None if the node's own mapper is to take it."""
        op, b = node.op, self.b
        found = [x for x in inputs if isinstance(x, Encoded)]
        if not found and op in IMAGE_READERS:
            readers = "".join(f"; {place[-1]!r} is read by {reader}" for place, reader in self.plan.plain.items())
            raise Unsupported(f"what it decodes does not come straight from an input{readers}", remedy=_CUT)
        if not found or op == "IdentityN" or op in LOOPS or op in BRANCHES:
            return None
        x = found[0]
        if op == "TensorArrayScatterV3" and x is inputs[2] and len(found) == 1:  # TF1's map_fn: the flow carries them
            return [_moved(x, b.ScatterND(x.positions, b.Unsqueeze(b.cast(inputs[1], INT64), [1]), x.positions))]
        if op in ("TensorListGetItem", "TensorArrayReadV3"):
            return [_moved(x, b.Gather(x.positions, b.reshape(inputs[1], [])))]
        if x is not inputs[0] or len(found) > 1:
            self.keep_plain(found[-1], op)
        if op in _COPYING or op == "DecodeBase64":
            return [x if op in _COPYING else replace(x, is_base64=True)]
        if op in _RESHAPING | _SELECTING | _MEASURING:
            results = apply(op, [x.positions, *inputs[1:]], node.attrs)
            return results if op in _MEASURING else [_moved(x, y, is_reshaped=op in _RESHAPING) for y in results]
        if op == "Substr" and inputs[1].ints() == [0] and (size := inputs[2].ints()) in ([2], [3], [4]):
            return [self._magic(x, size[0])]
        if op in IMAGE_READERS:
            return [self._image(x, op, inputs[1:], node.attrs)]
        if op in PARSERS and len(x.place) == 1:
            return self._parsed(x, op, inputs[1:], node.attrs)
        self.keep_plain(x, op)

    def keep_plain(self, x: Encoded, reader: str) -> NoReturn:
        if x.place in self.plan.forms:
            raise Unsupported(f"the bytes of {x.place[-1]!r} are decoded, but also read by {reader}", remedy=_CUT)
        self.plan.plain[x.place] = reader
        raise PlanChanged

    def finish(self, results: Sequence[object]) -> None:
        """What is returned, or what nothing has decoded, is text after all."""
        for x in results:
            if isinstance(x, Encoded):
                self.keep_plain(x, "an output")
        if unknown := self.plan.shapes.keys() - self.plan.forms.keys() - self.plan.plain.keys():
            self.plan.plain.update(dict.fromkeys(sorted(unknown), "no decoder"))
            raise PlanChanged
        graph, encodings = self.b.graph, self.plan.encodings()
        known = [*(str(x.name) for x in graph.inputs), *(x.name for x in encodings)]
        if strays := [name for name in self.plan.given if name not in known and f"{name}:0" not in known]:
            raise BadArgument(
                f"a shape is given for {strays[0]!r}, which is no input", remedy=suggest(strays[0], known)
            )
        graph.metadata["encodings"] = encodings
        graph.notes += [note for encoding in encodings for note in notes_on(encoding)]

    def _settle(self, x: Encoded, form: Pixels | Examples, rank: int) -> None:
        """`rank` is what the decoder takes, for an input that declares none."""
        if self.plan.forms.get(x.place) != form:
            self.plan.forms[x.place] = form
            if self.plan.shapes[x.place] is None:
                self.plan.shapes[x.place] = (None,) * (rank if x.is_whole else 1)
            raise PlanChanged

    def _magic(self, x: Encoded, size: int) -> Value:
        """The start of each file, by which tf.io.is_jpeg and TF1's decode_image choose a decoder."""
        form = self.plan.forms.get(x.place)
        start = _MAGIC[form.file_format if isinstance(form, Pixels) else "PNG"][:size]
        word = self.b.constant(as_strings(np.array(start, object)))
        is_scalar = x.positions.rank == 0 or (x.is_whole and self.plan.shapes[x.place] is None)
        return word if is_scalar else self.b.Expand(word, self.b.Shape(x.positions))

    def _image(self, x: Encoded, op: str, others: list[Value], attrs: Attrs) -> Value:
        b, known = self.b, self.plan.forms.get(x.place) or Pixels(None, is_base64=x.is_base64)
        channels, dtype = attrs.get("channels") or None, attrs.get("dtype", UINT8)
        if not isinstance(known, Pixels) or len({known.channels or channels, channels or known.channels}) > 1:
            raise Unsupported(f"{x.place[-1]!r} is decoded in two different ways", remedy=_CUT)
        if dtype not in (UINT8, FLOAT32) or channels not in (None, 1, 2, 3, 4):
            raise Unsupported(f"{op} to {channels or 0} channels of {dtype} is not supported", remedy=_CUT)
        file_format = _FILE_FORMATS.get(op, "PNG") if known.file_format == "PNG" else known.file_format
        self._settle(x, known._replace(channels=known.channels or channels, file_format=file_format), 0)
        pixels = self._selected(self.pixels[x.place], x, 3)
        pixels = pixels if pixels.rank == 3 else b.reshape(pixels, b.Shape(pixels, start=-3))
        if op == "ExtractJpegShape":
            return b.cast(b.Shape(pixels), attrs.get("output_type", INT32))
        if op == "DecodeAndCropJpeg":
            corner, size = (b.narrow(b.cast(others[0], INT64), 0, at, at + 2) for at in (0, 2))
            return b.Slice(pixels, corner, corner + size, [0, 1])
        return pixels if dtype == UINT8 else b.cast(pixels, FLOAT32) * (1 / 255)

    def _selected(self, whole: Value, x: Encoded, item_rank: int) -> Value:
        """The items of `whole` that the strings `x` stand for."""
        b = self.b
        if x.is_in_order and whole.rank - item_rank == x.positions.rank < 2:
            return whole
        item = b.Shape(whole, start=whole.rank - item_rank)
        if whole.rank != item_rank + 1:
            whole = b.reshape(whole, [b.ReduceProd(b.Shape(whole, end=whole.rank - item_rank)), item])
        return b.Gather(whole, x.positions)

    def _parsed(self, x: Encoded, op: str, others: list[Value], attrs: Attrs) -> list[Any]:
        wanted, known = _features(op, others, attrs), self.plan.forms.get(x.place) or Examples({}, x.is_base64)
        if not isinstance(known, Examples) or any(known.features.get(key, new) != new for key, new in wanted.items()):
            raise Unsupported(f"{x.place[-1]!r} is parsed in two different ways", remedy=_CUT)
        self._settle(x, known._replace(features={**known.features, **wanted}), int(op != "ParseSingleExample"))
        found: dict[str, list[list[Any]]] = {"sparse": [], "dense": [], "ragged": []}
        selectors: dict[str, Callable[..., list[Any]]] = {
            "sparse": self._sparse,
            "dense": self._dense,
            "ragged": self._ragged,
        }
        for key, feature in wanted.items():
            is_variable = None in feature.shape if feature.kind == "dense" else x.positions.rank > 0
            if is_variable and not x.is_in_order:
                raise Unsupported(f"{key!r} has no fixed length, and is parsed from a part of the batch", remedy=_CUT)
            found[feature.kind].append(selectors[feature.kind](x, feature, *self.features[x.place[0], key]))
        return [part for features in found.values() for parts in zip(*features, strict=True) for part in parts]

    def _dense(self, x: Encoded, feature: ParsedFeature, whole: Value | Encoded) -> list[Any]:
        if isinstance(whole, Value):
            return [self._selected(whole, x, len(feature.shape))]
        positions = self._selected(whole.positions, x, len(feature.shape))
        return [whole if positions is whole.positions else _moved(whole, positions, is_reshaped=x.is_in_order)]

    def _sparse(self, x: Encoded, _: ParsedFeature, indices: Value, values: Value, shape: Value) -> list[Value]:
        b = self.b
        if indices.shape[1] == x.positions.rank + 1:
            return [indices, values, shape]
        if x.positions.rank:  # a single example, as a batch of one
            return [b.Pad(indices, [0, 1, 0, 0]), values, b.vector([1, shape])]
        values = b.Compress(values, b.Equal(b.Gather(indices, 0, axis=1), x.positions), axis=0)
        return [b.Unsqueeze(b.arange(b.dim(values, 0)), [1]), values, b.Shape(values)]

    def _ragged(self, x: Encoded, feature: ParsedFeature, values: Value, splits: Value | None = None) -> list[Value]:
        b, dtype = self.b, feature.split_dtype
        if x.positions.rank:
            return [values, splits or b.cast(b.vector([0, b.Shape(values)]), dtype)]
        if splits is not None:
            values = b.narrow(values, 0, b.Gather(splits, x.positions), b.Gather(splits, x.positions + 1))
        return [values, b.constant(np.zeros(0, dtype))]


def _moved(x: Encoded, positions: Value, *, is_reshaped: bool = False) -> Encoded:
    return replace(x, positions=positions, is_whole=False, is_in_order=x.is_in_order and is_reshaped)


def _features(op: str, inputs: list[Value], attrs: Attrs) -> dict[str, ParsedFeature]:
    """In the order of the op's outputs. `inputs` are those after the examples."""
    counts = len(attrs["sparse_types"]), len(attrs["Tdense"])
    defaults = inputs[len(inputs) - counts[1] :]
    named = inputs[1 : len(inputs) - counts[1]]
    keys = [key for x in named for key in x.require_constant("the keys of the features").flat]
    keys = [*attrs["sparse_keys"], *attrs["dense_keys"]] if op == "ParseSingleExample" else keys
    features = [ParsedFeature("sparse", dtype) for dtype in attrs["sparse_types"]]
    for default, shape in zip(defaults, attrs["dense_shapes"], strict=True):
        features.append(ParsedFeature("dense", default.dtype, tuple(shape), default=_shown(default)))
    ragged = zip(attrs.get("ragged_value_types", ()), attrs.get("ragged_split_types", ()), strict=True)
    features += [ParsedFeature("ragged", dtype, split_dtype=split_dtype) for dtype, split_dtype in ragged]
    if len(set(keys)) < len(keys):
        raise Unsupported("a feature is parsed in two different ways", remedy=_CUT)
    return dict(zip(keys, features, strict=True))


def _shown(default: Value) -> str | None:
    content = default.constant()
    if content is None:
        return "the model's default"
    items = [repr(x) if isinstance(x, str) else str(x) for x in content.flat]
    return f"[{', '.join(items[:8])}{', ...' * bool(items[8:])}]" if len(set(items)) > 1 else next(iter(items), None)
