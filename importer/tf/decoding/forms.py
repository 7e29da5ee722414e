"""What the bytes of a string input stand for, and the inputs that take their place."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from graphferry.formats.tf.tensors import Shape
from graphferry.ir.dtypes import DType
from graphferry.ir.errors import Error, Unsupported
from graphferry.ir.graph import Graph

IMAGE_DECODERS = frozenset({"DecodeJpeg", "DecodePng", "DecodeBmp", "DecodeImage", "DecodeAndCropJpeg"})
IMAGE_READERS = IMAGE_DECODERS | {"ExtractJpegShape"}
PARSERS = frozenset({"ParseExample", "ParseExampleV2", "ParseSingleExample"})


class Pixels(NamedTuple):
    """Images. The input has their name, and three more axes."""

    channels: int | None  # None if the decoder takes those of the file
    file_format: str = "PNG"  # one that the decoders accept; they tell it from the content
    is_base64: bool = False


class ParsedFeature(NamedTuple):
    kind: str  # "dense", "sparse" or "ragged"
    dtype: DType
    shape: Shape = ()  # of a dense one; a first size of None is padded to the longest in the batch
    split_dtype: DType | None = None  # of a ragged one
    default: str | None = None  # as it is shown

    def names(self, key: str) -> list[str]:
        """Of its inputs, as a signature would call them."""
        parts = {"dense": [""], "sparse": ["_indices", "_values", "_dense_shape"], "ragged": ["_0", "_1"]}
        return [key + part for part in parts[self.kind]]


class Examples(NamedTuple):
    features: Mapping[str, ParsedFeature]
    is_base64: bool = False
    images: Mapping[str, Pixels] = {}  # the features that are decoded in turn

    def names(self, *, is_batch: bool) -> list[str]:
        """Of its inputs. A single example has no row splits."""
        features = self.features.items()
        return [name for key, x in features for name in x.names(key)[: 1 if x.kind == "ragged" and not is_batch else 3]]


class Encoding(NamedTuple):
    """An input of the source that the graph takes decoded."""

    name: str
    shape: Shape
    form: Pixels | Examples


def encodings_of(graph: Graph) -> list[Encoding]:
    return list(graph.metadata.get("encodings", ()))


def source_inputs(graph: Graph) -> list[str]:
    """The names of the inputs that the source of `graph` is fed."""
    examples = {
        x.name: x.form.names(is_batch=bool(x.shape)) for x in encodings_of(graph) if isinstance(x.form, Examples)
    }
    features = {name for names in examples.values() for name in names}
    return [*examples, *(str(x.name) for x in graph.inputs if x.name not in features)]


def suggest_decoding(error: Error) -> None:
    """Put the flag first among the remedies, if it would remove a blocker."""
    if isinstance(error, Unsupported) and any(blocker.op in IMAGE_READERS | PARSERS for blocker in error.blockers):
        remedy = "To give the model its features or pixels already decoded, pass --decoded-inputs."
        error.remedy = f"{remedy}\n{error.remedy}" if error.remedy else remedy


def notes_on(encoding: Encoding) -> Iterator[str]:
    """What the caller must now do."""
    name, form = encoding.name, encoding.form
    if isinstance(form, Pixels):
        yield _image_note(name, form, len(encoding.shape))
        return
    listed = "; ".join(_described(key, feature) for key, feature in form.features.items())
    yield f"{name!r} is no longer an input. Parse each tf.Example yourself, and give its features: {listed}."
    for key, pixels in form.images.items():
        yield _image_note(key, pixels, min(len(encoding.shape), 1) + len(form.features[key].shape))


def _described(key: str, feature: ParsedFeature) -> str:
    names = ", ".join(map(repr, feature.names(key)))
    if feature.kind != "dense":
        return f"{names} (the parts of a SparseTensor)" if feature.kind == "sparse" else f"{names} (values, row splits)"
    if feature.default is None:
        return names
    return f"{names} ({'padded with' if feature.shape[:1] == (None,) else 'where it is missing,'} {feature.default})"


def _image_note(name: str, pixels: Pixels, batch_rank: int) -> str:
    axes = [*["batch"] * batch_rank, "height", "width", str(pixels.channels or "channels")]
    order = {1: "grey", 2: "grey and alpha", 3: "RGB", 4: "RGBA", None: "as the file has them"}[pixels.channels]
    return (
        f"{name!r} now takes pixels, not {'base64 of ' * pixels.is_base64}image files. Decode each yourself,"
        f" to uint8 [{', '.join(axes)}], {order}.{' The images of one call have one size.' * bool(batch_rank)}"
    )
