"""The restrictions in the table of TensorRT's parser, and ways around those and the dtypes that it lacks."""

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT8, DType
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.target import Limits
from graphferry.ir.traits import Trait
from graphferry.ir.types import Ints, TensorType
from graphferry.ir.value import Value
from graphferry.mappings.onnx_versions.before_13 import squeeze_by_reshape, unsqueeze_by_reshape

LIMITS, REWRITES = Limits(), Rules("rewrite for TensorRT")
# What holds the integers that no layer computes in.
WIDER: dict[DType, DType] = {np.dtype(x): INT32 for x in ("i1", "u1", "i2", "u2")} | {np.dtype("u4"): INT64}
_FLOAT32_NOTE = "float64 is computed in float32, as TensorRT lacks it: precision is lost."
_MOST_TOP = 3839
_TRANSFORMATIONS = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel")


@LIMITS.on("CumSum", "OneHot", "Squeeze", "Unsqueeze", Trait.REDUCES)
def fed_parameter(node: Node) -> bool:
    return (given := node.optional_input(1)) is not None and given.tensor is None


@LIMITS.on("Attention")
def other_than_plain_heads(node: Node) -> bool:
    inputs = [x for x in node.inputs if x is not None]
    has_extras = any(node.inputs[4:]) or len(node.outputs) > 1 or node.attrs["softcap"]
    return bool(has_extras) or any(x.rank != 4 for x in inputs)


@LIMITS.on("AveragePool", "LpPool", "MaxPool")
def dilated_or_along_a_line(node: Node) -> bool:
    is_dilated = any(step > 1 for step in node.attrs.get("dilations", ()))
    return is_dilated or len(node.attrs["kernel_shape"]) not in (2, 3)


@LIMITS.on("LayerNormalization", "MaxPool")
def further_outputs(node: Node) -> bool:
    return len(node.outputs) > 1


@LIMITS.on("Cast")
def bytes_inside(node: Node) -> bool:
    """uint8 is for inputs and outputs, and comes from or goes to a float."""
    x, dtype = node.input(0), node.output.dtype
    if x.dtype == UINT8:
        return x.producer is not None or x.is_literal or dtype not in (FLOAT16, FLOAT32)
    return dtype == UINT8 and x.dtype not in (FLOAT16, FLOAT32)


@LIMITS.on("DeformConv")
def uneven_or_spatial(node: Node) -> bool:
    pads = node.attrs.get("pads", ())
    return node.input(0).rank > 4 or pads[: len(pads) // 2] != pads[len(pads) // 2 :]


@LIMITS.on("DequantizeLinear", "QuantizeLinear")
def asymmetric_or_unpaired(node: Node) -> bool:
    zero = node.optional_input(2)
    if zero is not None and ((known := zero.constant()) is None or known.astype(FLOAT32).any()):
        return True
    if node.op == "QuantizeLinear":
        return any(user.op != "DequantizeLinear" or asymmetric_or_unpaired(user) for user in node.output.users)
    return not (node.input(0).is_literal or node.input(0).produced_by("QuantizeLinear"))


@LIMITS.on("Dropout")
def in_training(node: Node) -> bool:
    return (is_training := node.optional_input(2)) is not None and is_training.ints() != [0]


@LIMITS.on("EyeLike")
def dynamic_shape(node: Node) -> bool:
    return node.input(0).static_shape is None


@LIMITS.on("Hardmax")
def dynamic_axis(node: Node) -> bool:
    return not isinstance(node.input(0).shape[node.attrs["axis"]], int)


@LIMITS.on("GridSample")
def other_than_images(node: Node) -> bool:
    return node.input(0).rank != 4


@LIMITS.on("GRU", "LSTM", "RNN")
def unlike_directions(node: Node) -> bool:
    names = node.attrs.get("activations", ()) if node.attrs["direction"] == "bidirectional" else ()
    return bool(node.attrs.get("input_forget")) or names[: len(names) // 2] != names[len(names) // 2 :]


@LIMITS.on("If")
def branches_of_other_ranks(node: Node) -> bool:
    return any(x.maybe_shape is None for x in node.outputs)


@LIMITS.on("Loop")
def growing_state_or_open_end(node: Node) -> bool:
    """What it stacks needs a number of turns that is known when it starts."""
    body, count = node.attrs["body"], len(node.operands[2:])
    if any(
        x.maybe_shape is None or x.shape != y.maybe_shape
        for x, y in zip(node.operands[2:], body.inputs[2:], strict=True)
        if x
    ):
        return True
    may_stop = node.optional_input(1) is not None and body.results[0] is not body.inputs[1]
    return len(node.outputs) > count and (
        node.optional_input(0) is None or (may_stop and body.results[0].ints() != [1])
    )


@LIMITS.on("Resize")
def other_resampling(node: Node) -> bool:
    attrs = node.attrs
    is_plain = attrs["mode"] != "cubic" and not attrs["antialias"] and attrs["keep_aspect_ratio_policy"] == "stretch"
    return not is_plain or attrs["coordinate_transformation_mode"] not in _TRANSFORMATIONS or "axes" in attrs


@LIMITS.on("ScatterND")
def reducing(node: Node) -> bool:
    return bool(node.attrs["reduction"] != "none")


@LIMITS.on("STFT")
def fed_or_complex(node: Node) -> bool:
    return node.input(0).shape[-1] == 2 or any(x is not None and x.tensor is None for x in node.inputs[1:3])


@LIMITS.on("TensorScatter")
def other_than_a_cache(node: Node) -> bool:
    return node.input(0).rank != 4 or node.attrs["axis"] not in (2, -2)


@LIMITS.on("TopK")
def unsorted_or_long(node: Node) -> bool:
    return not node.attrs["sorted"] or (node.input(1).ints() or [0])[0] > _MOST_TOP


def in_float32(b: Builder, node: Node) -> Replacement:
    values = [x for x in (*node.inputs, *node.outputs) if x is not None]
    if node.op in ("BitCast", "Cast") or node.subgraphs or not all(isinstance(x.type, TensorType) for x in values):
        return None
    if not any(x is not None and x.dtype == FLOAT64 for x in node.inputs):
        return None
    b.note(_FLOAT32_NOTE)
    results = b.repeat(node, [b.cast(x, FLOAT32) if x and x.dtype == FLOAT64 else x for x in node.inputs])
    return [b.cast(y, old.dtype) for y, old in zip(results, node.outputs, strict=True)]


@REWRITES.rule("Cast")
def past_missing_dtypes(b: Builder, node: Node) -> Replacement:
    """Casts around ops leave pairs of casts through such a dtype. Each pair becomes arithmetic, or nothing."""
    x, dtype = node.input(0), node.output.dtype
    if dtypes.STRING in (x.dtype, dtype):
        return None
    if dtype != UINT8 and (known := b.cast(x, dtype).constant()) is not None:
        return b.constant(known)
    if (before := x.produced_by("Cast")) and x.dtype == FLOAT64:
        b.note(_FLOAT32_NOTE)
        return b.cast(b.cast(before.input(0), FLOAT32) if dtype != before.input(0).dtype else before.input(0), dtype)
    if before and x.dtype in WIDER:
        return b.cast(_wrapped(b, before.input(0), x.dtype), dtype)
    if (making := x.produced_by("QuantizeLinear")) and x.dtype in WIDER:
        return b.cast(b.decompose(making.op, making.operands, making.attrs, 1)[0], dtype)
    if x.dtype == UINT8 and x.producer is None and dtype != FLOAT32:
        return b.cast(b.cast(x, FLOAT32), dtype)
    if dtype == UINT8 and x.dtype != FLOAT32 and node.graph.sink in node.output.users:
        return b.cast(b.cast(_wrapped(b, x, UINT8), FLOAT32), UINT8)
    return None


def _wrapped(b: Builder, x: Value, narrow: DType) -> Value:
    """What `x` is as `narrow`, in the wider dtype."""
    wide, low = b.cast(x, WIDER[narrow]), dtypes.lowest(narrow)
    if x.dtype == BOOL or dtypes.is_float(x.dtype):  # a float beyond the range has no defined result
        return wide
    count = dtypes.highest(narrow) - low + 1
    return b.Mod(wide - low, count) + low if low else b.Mod(wide, count)


REWRITES.rule("Squeeze")(lambda b, node: squeeze_by_reshape(b, node) if fed_parameter(node) else None)
REWRITES.rule("Unsqueeze")(lambda b, node: unsqueeze_by_reshape(b, node) if fed_parameter(node) else None)


@REWRITES.rule("QuantizeLinear")
def rounding_in_floats(b: Builder, node: Node) -> Replacement:
    b.note("TensorRT quantises only symmetrically, to int8 or narrower, so other rounding is done in float ops.")
    return b.decompose(node.op, node.operands, node.attrs, 1)


@REWRITES.rule("NonZero")
def non_zero_of_floats(b: Builder, node: Node) -> Replacement:
    x = node.input(0)
    return b.NonZero(b.cast(x, FLOAT32)) if x.dtype.kind in "biu" else None


@REWRITES.rule("TopK")
def sorted_top(b: Builder, node: Node) -> Replacement:
    return None if node.attrs["sorted"] else b.emit(node.op, node.inputs, node.attrs | {"sorted": 1}, len(node.outputs))


@REWRITES.rule("AveragePool", "LpPool", "MaxPool")
def line_as_image(b: Builder, node: Node) -> Replacement:
    attrs = node.attrs
    if len(attrs["kernel_shape"]) != 1 or len(node.outputs) > 1:
        return None
    planar: dict[str, Ints] = {
        name: (*attrs[name], 1) for name in ("dilations", "kernel_shape", "strides") if name in attrs
    }
    planar |= {"pads": (attrs["pads"][0], 0, attrs["pads"][1], 0)} if "pads" in attrs else {}
    return b.Squeeze(b.emit(node.op, [b.Unsqueeze(node.input(0), [3])], attrs | planar)[0], [3])


@REWRITES.rule("CumSum")
def running_sum_by_doubling(b: Builder, node: Node) -> Replacement:
    """Of integers, which a float would round."""
    x, axes = node.input(0), node.input(1).ints()
    if x.dtype not in (INT32, INT64) or axes is None:
        return None
    axis, flipped = axes[0], axes * node.attrs["reverse"]
    size = b.dim(x, axis)

    def add_shifted(sums: Value, distance: Value) -> Value:
        positions = b.arange(size) - distance
        is_inside = b.reshape(b.cast(positions >= 0, x.dtype), [size, *[1] * (x.rank - 1 - axis % x.rank)])
        return sums + b.Gather(sums, b.Max(positions, 0), axis=axis) * is_inside

    def step(_turn: Value, _: Value, sums: Value, distance: Value) -> list[Value]:
        longer = add_shifted(sums, distance)
        longer.type = sums.type
        return [distance * 2 < size, longer, distance * 2]

    sums, _ = b.loop(None, size > 1, [b.flip(x, flipped), b.constant(1)], step)
    return b.flip(sums, flipped) - x if node.attrs["exclusive"] else b.flip(sums, flipped)
