"""Encodes the feeds of a graph with decoded inputs as its source takes them: as tf.Examples and image files."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.formats.runtime import Feeds, Rejected
from graphferry.importer.tf.decoding.forms import Encoding, Examples, ParsedFeature, Pixels
from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array
from graphferry.ir.ops.text.example_parsing import serialized_example

_JPEG_BLOCK = 8
_ROWS = 3  # of a batch of examples whose size no input's shape shows


def encoded(encodings: Sequence[Encoding], feeds: Feeds) -> Feeds:
    """An input is left out if its parts are not all among `feeds`."""
    result = dict(feeds)
    for name, shape, form in encodings:
        parts = [name] if isinstance(form, Pixels) else form.names(is_batch=bool(shape))
        given = {part: result.pop(part) for part in parts if part in result}
        if len(given) < len(parts):
            continue
        if isinstance(form, Pixels):
            result[name] = _files(name, given[name], form)
        else:
            open_axis = [*shape, None].index(None)
            sizes = [-1 if at == open_axis else size or 1 for at, size in enumerate(shape)]
            result[name] = _strings(_examples(given, form, is_batch=bool(shape)), form.is_base64).reshape(sizes)
    return result


def encodable(encodings: Sequence[Encoding], feeds: Feeds) -> dict[str, Any]:
    """Generated `feeds`, changed so that a parser or decoder can give exactly these."""
    result, rng = dict(feeds), np.random.default_rng(0)
    for name, shape, form in encodings:
        for key, pixels in ({name: form} if isinstance(form, Pixels) else form.images).items():
            if pixels.file_format == "JPEG" and result[key].size:
                result[key] = _in_blocks(result[key], pixels)
        if isinstance(form, Examples):
            rows = _row_count(result, form, shape)
            for key, feature in form.features.items():
                result |= _spread(result, key, feature, rows, rng)
    return result


def _strings(items: Sequence[bytes], is_base64: bool) -> Array:
    return dtypes.as_strings(np.array([base64.urlsafe_b64encode(x) if is_base64 else x for x in items], object))


def _files(name: str, pixels: Array, form: Pixels) -> Array:
    try:
        images = pixels.reshape(math.prod(pixels.shape[:-3]), *pixels.shape[-3:])
        files = [_file(image, form) for image in images]
    except (TypeError, ValueError, OSError, SystemError):
        raise Rejected(f"no {form.file_format} file holds {name!r}, of shape {list(pixels.shape)}") from None
    if form.file_format == "JPEG" and not all(map(np.array_equal, map(_decoded, files), images)):
        raise Rejected(f"it reads only JPEG files, and none holds exactly the pixels of {name!r}")
    return _strings(files, form.is_base64).reshape(pixels.shape[:-3])


def _file(image: Array, form: Pixels) -> bytes:
    from PIL import Image

    picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    picture.save(stream := io.BytesIO(), form.file_format, quality=100, subsampling=0)
    return stream.getvalue()


def _decoded(file: bytes) -> Array:
    from PIL import Image

    return np.atleast_3d(np.asarray(Image.open(io.BytesIO(file))))


def _in_blocks(pixels: Array, form: Pixels) -> Array:
    """JPEG loses nothing of blocks of one colour, if that colour survives being turned into YCbCr. Grey does."""
    if pixels.shape[-1] not in (1, 3):
        return pixels
    rows, columns = (np.arange(size) // _JPEG_BLOCK * _JPEG_BLOCK for size in pixels.shape[-3:-1])
    images = []
    for image in pixels.reshape(-1, *pixels.shape[-3:])[:, rows][:, :, columns]:
        image = _decoded(_file(image, form))
        survives = (_decoded(_file(image, form)) == image).all(-1, keepdims=True)
        images.append(np.where(survives, image, image[..., :1]))
    return np.reshape(images, pixels.shape)


def _row_count(feeds: Feeds, form: Examples, shape: Sequence[int | None]) -> int | None:
    """None for a single example."""
    fixed = math.prod(size or 1 for size in shape)
    dense = (len(feeds[key]) for key, feature in form.features.items() if feature.kind == "dense")
    return None if not shape else next(dense, fixed * (_ROWS if None in shape else 1))


def _spread(
    feeds: Feeds, key: str, feature: ParsedFeature, rows: int | None, rng: np.random.Generator
) -> dict[str, Array]:
    """The parts of a sparse or ragged feature that put its values into rows."""
    names = feature.names(key)
    if feature.kind == "dense" or (feature.kind == "ragged" and rows is None):
        return {}
    count = len(feeds[names[feature.kind == "sparse"]])
    lengths = np.bincount(rng.integers(0, rows or 1, count), minlength=1 if rows is None else rows)
    if feature.kind == "ragged":
        return {names[1]: np.cumsum([0, *lengths]).astype(feature.split_dtype)}
    indices, shape = _packed(lengths, is_batch=rows is not None)
    return {names[0]: indices, names[2]: shape}


def _packed(lengths: Array, *, is_batch: bool) -> tuple[Array, Array]:
    """The indices and the shape of a sparse tensor as a parser gives it."""
    shape = np.array([len(lengths), lengths.max(initial=0)], np.int64)
    indices = np.argwhere(np.arange(shape[1]) < lengths[:, None]).astype(np.int64)
    return (indices, shape) if is_batch else (indices[:, 1:], shape[1:])


def _examples(feeds: Feeds, form: Examples, *, is_batch: bool) -> list[bytes]:
    feeds = {**feeds, **{key: _files(key, feeds[key], pixels) for key, pixels in form.images.items()}}
    columns = {
        key: _rows(key, x, [feeds[name] for name in x.names(key) if name in feeds], is_batch)
        for key, x in form.features.items()
    }
    if len({len(rows) for rows in columns.values()}) > 1:
        raise Rejected("the features differ in their numbers of examples")
    return [serialized_example(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


def _rows(key: str, feature: ParsedFeature, parts: list[Array], is_batch: bool) -> list[Array]:
    if feature.kind == "dense":
        return [np.ravel(np.asarray(row, parts[0].dtype)) for row in (parts[0] if is_batch else parts)]
    if feature.kind == "ragged":
        values, lengths = parts[0], np.diff(parts[1]) if is_batch else np.array([len(parts[0])])
        is_sound = not is_batch or (parts[1][:1].tolist() == [0] and lengths.min(initial=0) >= 0)
    else:
        indices, values, shape = parts
        rows = np.arange(shape[0] if is_batch else 1)
        lengths = np.searchsorted(indices[:, 0], rows + 1) if is_batch else np.array([len(values)])
        lengths = np.diff([0, *lengths]).astype(np.int64)
        is_sound = all(map(np.array_equal, _packed(lengths, is_batch=is_batch), (indices, shape)))
    if not is_sound or lengths.sum() != len(values):
        raise Rejected(f"no tf.Example parses to these parts of {key!r}: its rows must be in order, and without gaps")
    return np.split(values, np.cumsum(lengths))[:-1]
