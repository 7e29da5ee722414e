"""ImageDecoder, through Pillow."""

import io

import numpy as np

from graphferry.ir.dtypes import UINT8, Array
from graphferry.ir.errors import InvalidModel
from graphferry.ir.registry import declare, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType, tensor_type
from graphferry.ir.value import Value

declare(Trait.NO_GRADIENT, "ImageDecoder")
_CHANNELS = {"RGB": 3, "BGR": 3, "Grayscale": 1}
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")  # ONNX's list; Pillow would open many more


@infer("ImageDecoder")
def image_type(encoded: Value, *, pixel_format: str) -> TensorType:
    if pixel_format not in _CHANNELS:
        raise InvalidModel(f"ImageDecoder has no pixel format {pixel_format!r}")
    return tensor_type(UINT8, [None, None, _CHANNELS[pixel_format]])


@kernel("ImageDecoder", folds=False)
def decode_image(encoded: Array, *, pixel_format: str) -> Array:
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(encoded.tobytes()), formats=_FORMATS)
        pixels = np.atleast_3d(np.asarray(image.convert("L" if pixel_format == "Grayscale" else "RGB")))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):  # ONNX asks for an empty image then
        return np.empty((0, 0, _CHANNELS[pixel_format]), UINT8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
