"""What ops meant in older opsets, in terms of today's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, INT64, STRING
from graphferry.ir.graph import Attributes
from graphferry.ir.types import Ints, axis_in
from graphferry.ir.value import Value
from graphferry.mappings.onnx_versions.registry import upgrade

# Their axes became an input at opset 18.
REDUCTIONS = tuple(
    f"Reduce{name}" for name in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
)
OLD_HAMMING = {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}
GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


@upgrade("ReduceSum", before=13)
@upgrade(*REDUCTIONS, before=18)
def reduce(b: Builder, x: Value, *, op: str, keepdims: int, axes: Ints = ()) -> list[Value]:
    return b.many(op, x, axes or None, keepdims=keepdims)


@upgrade("Squeeze", "Unsqueeze", before=13)
def squeeze(b: Builder, x: Value, *, op: str, axes: Ints = ()) -> list[Value]:
    return b.many(op, x, axes if axes or op == "Unsqueeze" else None)


@upgrade("Split", before=18)
def split(
    b: Builder, x: Value, sizes: Value | None = None, *, axis: int, outputs: int, split: Ints = ()
) -> list[Value]:
    parts = sizes or split or None
    return b.many("Split", x, parts, axis=axis, num_outputs=None if parts else outputs, outputs=outputs)


@upgrade("Slice", before=10)
def slice_(b: Builder, x: Value, *, starts: Ints, ends: Ints, axes: Ints | None = None) -> Value:
    return b.Slice(
        x, b.constant(starts, INT64), b.constant(ends, INT64), None if axes is None else b.constant(axes, INT64)
    )


@upgrade("Pad", before=11)
def pad(b: Builder, x: Value, *, pads: Ints, mode: str, value: float) -> Value:
    return b.Pad(x, pads, value if mode == "constant" else None, mode=mode)


@upgrade("Clip", before=11)
def clip(b: Builder, x: Value, *, min: float, max: float) -> Value:
    return b.Clip(x, min, max)


@upgrade("TopK", before=10)
def top_k(b: Builder, x: Value, *, k: int, axis: int) -> list[Value]:
    return b.many("TopK", x, [k], axis=axis)


@upgrade("Scatter")
def scatter(b: Builder, x: Value, indices: Value, updates: Value, *, axis: int) -> Value:
    return b.ScatterElements(x, indices, updates, axis=axis)


@upgrade("Dropout", before=12)
def dropout(b: Builder, x: Value, *, outputs: int) -> list[Value]:
    return [x, b.full(b.Shape(x), True, BOOL)] if outputs > 1 else [x]


@upgrade("Dropout", before=10)
def dropout_with_float_mask(b: Builder, x: Value, *, outputs: int) -> list[Value]:
    return [x, b.full_like(x, 1)] if outputs > 1 else [x]


@upgrade("Softmax", "LogSoftmax", "Hardmax", before=13)
def softmax(b: Builder, x: Value, *, op: str, axis: int) -> Value:
    """It worked on all the axes from `axis` on, as one."""
    if axis == -1 or (x.maybe_shape is not None and all(dim == 1 for dim in x.shape[axis_in(axis, x.rank) + 1 :])):
        return b.many(op, x, axis=axis)[0]
    return b.reshape(b.many(op, b.Flatten(x, axis=axis), axis=-1)[0], b.Shape(x))


@upgrade("BatchNormalization", before=14)
def batch_normalization(
    b: Builder, x: Value, *weights: Value, epsilon: float, momentum: float, outputs: int, spatial: int = 1
) -> list[Value]:
    """More than one output meant training. Without `spatial`, every position has statistics of its own."""
    data = x if spatial else b.Flatten(x, axis=1)
    flat = weights if spatial else [b.Reshape(weight, [-1]) for weight in weights]
    attrs = {"epsilon": epsilon, "momentum": momentum, "training_mode": outputs > 1}
    results = b.many("BatchNormalization", data, *flat, outputs=3 if outputs > 1 else 1, **attrs)
    if outputs > 3:
        axes = [0, *range(2, data.rank)]
        centred = data - b.ReduceMean(data, axes)
        results += b.ReduceMean(data, axes, keepdims=0), b.ReduceMean(centred * centred, axes, keepdims=0)
    if spatial:
        return results
    return [b.reshape(results[0], b.Shape(x)), *(b.reshape(y, b.Shape(weights[0])) for y in results[1:])]


@upgrade("GroupNormalization", before=21)
def group_normalization(b: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int) -> Value:
    """Scale and bias had an element for each group, not for each channel."""
    spread = b.vector([num_groups, b.dim(x, 1) / num_groups])
    per_channel = (b.Reshape(b.Expand(b.Unsqueeze(weight, [1]), spread), [-1]) for weight in (scale, bias))
    return b.GroupNormalization(x, *per_channel, epsilon=epsilon, num_groups=num_groups)


@upgrade("Upsample")
@upgrade("Resize", before=11)
def upsample(
    b: Builder, x: Value, factors: Value | None = None, *, op: str, mode: str, scales: Sequence[float] = ()
) -> Value:
    factors = factors or b.constant(scales, FLOAT32)
    known = factors.constant()
    attrs: Attributes = {
        "mode": mode.lower().replace("bilinear", "linear"),
        "coordinate_transformation_mode": "asymmetric",
    }
    if attrs["mode"] != "nearest" or op == "Upsample" or (known is not None and (known >= 1).all()):
        return b.Resize(x, None, factors, nearest_mode="floor", **attrs)
    # ONNX Runtime, the only definition there is, rounds down where it enlarges and up where it shrinks.
    y = b.Resize(x, None, b.Min(factors, 1), nearest_mode="ceil", **attrs)
    if known is not None and (known <= 1).all():
        return y
    return b.Resize(y, None, b.Max(factors, 1), nearest_mode="floor", **attrs)


@upgrade("Resize", before=18)
def resize(b: Builder, x: Value, *operands: Value | None, op: str, outputs: int, **attrs: Any) -> Value:
    """An empty tensor stands for an input that is left out."""
    roi, scales, sizes, *_ = (*(None if y is None or y.maybe_shape == (0,) else y for y in operands), None, None, None)
    if attrs["coordinate_transformation_mode"] != "tf_half_pixel_for_nn":
        return b.Resize(x, roi, scales, sizes, **attrs)
    if attrs["mode"] != "nearest" or attrs["nearest_mode"] != "floor":
        later = {"antialias": 0, "keep_aspect_ratio_policy": "stretch"}
        return b.decompose(op, [x, roi, scales, sizes], later | attrs, 1)[0]  # no later opset has these coordinates
    # floor(p) is p - 0.5 rounded with halves going up.
    same: Attributes = {"coordinate_transformation_mode": "half_pixel", "nearest_mode": "round_prefer_ceil"}
    return b.Resize(x, roi, scales, sizes, **attrs | same)


@upgrade("RoiAlign", before=16)
def roi_align(b: Builder, *inputs: Value, op: str, outputs: int, **attrs: Any) -> Value:
    return b.RoiAlign(*inputs, coordinate_transformation_mode="output_half_pixel", **attrs)


@upgrade("GridSample", before=20)
def grid_sample(b: Builder, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: int) -> Value:
    return b.GridSample(
        x, grid, mode=GRID_MODES.get(mode, mode), padding_mode=padding_mode, align_corners=align_corners
    )


@upgrade("DFT", before=20)
def dft(b: Builder, x: Value, length: Value | None = None, *, axis: int, inverse: int, onesided: int) -> Value:
    return b.DFT(x, length, axis, inverse=inverse, onesided=onesided)


@upgrade("HammingWindow", before=29)
def hamming_window(b: Builder, size: Value, *, periodic: int, output_datatype: int) -> Value:
    return b.HammingWindow(size, periodic=periodic, output_datatype=output_datatype, **OLD_HAMMING)


@upgrade("LabelEncoder", before=2, domain="ai.onnx.ml")
def label_encoder(
    b: Builder, x: Value, *, default_int64: int, default_string: str, classes_strings: Sequence[str] = ()
) -> Value:
    """It mapped between the classes and their positions, in the direction that the input's dtype tells."""
    positions = range(len(classes_strings))
    if x.dtype == STRING:
        return b.LabelEncoder(x, keys_strings=classes_strings, values_int64s=positions, default_int64=default_int64)
    return b.LabelEncoder(x, keys_int64s=positions, values_strings=classes_strings, default_string=default_string)
