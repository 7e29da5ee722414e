"""Puts pairs of QuantizeLinear and DequantizeLinear where integer kernels want them: int8, and around every op."""

import math

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT8, INT16, UINT8
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import scalar_of, sole_producer
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.registry import has_trait
from graphferry.ir.tensors import Tensor
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import BUILTIN_OP, Scaling, name_of
from graphferry.mappings.to_lite.nn.activations import CLAMPS, bounds_of
from graphferry.mappings.to_lite.quantized.scalings import (
    INT4,
    UINT4,
    activations_of,
    dequantized,
    levels_of,
    quantized,
    rounded,
    scaling_of,
)

SIGNED_WEIGHTS, INT8_FORMS, PAIRS = Rules("sign weights"), Rules("quantise to int8"), Rules("pair every op")
# Ops whose kernels give a result of one scale only, and those whose result has the scale of their input.
FIXED_SCALINGS = {
    "LOGISTIC": Scaling((1 / 256,), (-128,)),
    "SOFTMAX": Scaling((1 / 256,), (-128,)),
    "TANH": Scaling((1 / 128,), (0,)),
}
_PICKING = ("DEPTH_TO_SPACE", "MAX_POOL_2D", "RESIZE_NEAREST_NEIGHBOR", "SPACE_TO_DEPTH")
_AVERAGING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
_GATE = Scaling((1 / 255,), (-128,))
_COARSEST = 4  # times the step that the source asks for


def _one_scaling(node: Node | None) -> Scaling | None:
    scaling = node and scaling_of(node)
    return scaling if scaling and len(scaling.scale) == 1 else None


def _signed(scaling: Scaling) -> Scaling:
    return scaling._replace(zero_point=(scaling.zero_point[0] - 128,))


@SIGNED_WEIGHTS.rule("DequantizeLinear")
def sign_stored_levels(b: Builder, node: Node) -> Replacement:
    x, zero = node.input(0), node.optional_input(2) or b.full(b.Shape(node.input(1)), 0, node.input(0).dtype)
    if x.tensor is None or zero.tensor is None or x.dtype not in (UINT8, UINT4):
        return None
    dtype = INT8 if x.dtype == UINT8 else INT4

    def shifted(old: Tensor) -> Tensor:
        return Tensor(dtype, old.shape, lambda: (old.numpy().astype(INT16) + dtypes.lowest(dtype)).astype(dtype))

    return b.repeat(node, [b.constant(shifted(x.tensor), name=x.name), node.input(1), b.constant(shifted(zero.tensor))])


def _moves(node: Node) -> bool:
    return has_trait(node.op, Trait.REARRANGES) or (node.op == "MaxPool" and len(node.outputs) == 1)


@INT8_FORMS.rule(Trait.REARRANGES, "MaxPool", "Concat")
def move_real_values(b: Builder, node: Node) -> Replacement:
    """Integers that are only moved keep their scale, which kernels must be told."""
    count = len(node.inputs) if node.op == "Concat" else 1
    scalings = {_one_scaling(node.input(at).produced_by("QuantizeLinear")) for at in range(count)}
    scaling = scalings.pop()
    if (
        scalings
        or scaling is None
        or node.output.dtype not in (INT8, UINT8)
        or not (_moves(node) or node.op == "Concat")
    ):
        return None
    moved = b.repeat(node, [*(dequantized(b, node.input(at), scaling) for at in range(count)), *node.inputs[count:]])
    return [quantized(b, y, scaling, node.output.dtype) for y in moved]


@INT8_FORMS.rule("DequantizeLinear")
def dequantize_before_moving(b: Builder, node: Node) -> Replacement:
    scaling, move = _one_scaling(node), node.input(0).producer
    if scaling is None or move is None or not _moves(move) or len(move.outputs) > 1 or move.input(0).tensor is not None:
        return None
    return b.repeat(move, [dequantized(b, move.input(0), scaling), *move.inputs[1:]])


@INT8_FORMS.rule("DequantizeLinear")
def read_as_int8(b: Builder, node: Node) -> Replacement:
    x, scaling = node.input(0), _one_scaling(node)
    if x.dtype != UINT8 or scaling is None:
        return None
    source = x.produced_by("QuantizeLinear")
    if source and (own := _one_scaling(source)):
        return dequantized(b, quantized(b, source.input(0), _signed(own)), _signed(scaling))
    is_requantized = all(user.op == "QuantizeLinear" for user in node.output.users)
    return None if is_requantized or x.producer else rounded(b, dequantized(b, x, scaling), _signed(scaling))


@PAIRS.rule("QuantizeLinear")
@INT8_FORMS.rule("QuantizeLinear")
def drop_round_trip(b: Builder, node: Node) -> Replacement:
    found = levels_of(node.input(0))
    return (
        found.levels
        if found and found.levels.dtype == node.output.dtype and found.scaling == scaling_of(node)
        else None
    )


@INT8_FORMS.rule("QuantizeLinear")
def write_as_int8(b: Builder, node: Node) -> Replacement:
    x, scaling = node.input(0), _one_scaling(node)
    if node.output.dtype != UINT8 or scaling is None or levels_of(x):
        return None
    return quantized(b, rounded(b, x, _signed(scaling)), scaling, UINT8)


def _constant(b: Builder, number: float) -> Value:
    """As an integer kernel takes it."""
    return dequantized(b, b.constant(np.sign(number) * 127, INT8), Scaling((abs(number) / 127 or 1.0,), (0,)))


@INT8_FORMS.rule("HardSigmoid")
def hard_sigmoid_in_steps(b: Builder, node: Node) -> Replacement:
    """As a sixth of a RELU6. The products only change the scale, so nothing is rounded twice."""
    x, slope, user = node.input(0), node.attrs["alpha"] * 6, node.output.only_user
    found, wanted = activations_of(x), _one_scaling(user) if user and user.op == "QuantizeLinear" else None
    if found is None or slope <= 0 or user is None or wanted is None or user.output.dtype not in (INT8, UINT8):
        return None

    def times(scaling: Scaling, factor: float) -> Scaling:
        return scaling._replace(scale=(float(np.float32(scaling.scale[0] * factor)),))

    if not math.isclose(slope, 1, rel_tol=1e-6):
        x = rounded(b, x * _constant(b, slope), times(found.scaling, slope))
    wanted = _signed(wanted) if user.output.dtype == UINT8 else wanted
    return rounded(b, b.Clip(x + _constant(b, node.attrs["beta"] * 6), 0, 6), times(wanted, 6)) * _constant(b, 1 / 6)


@INT8_FORMS.rule("HardSwish")
def hard_swish_as_product(b: Builder, node: Node) -> Replacement:
    """XNNPACK has no int8 HARD_SWISH. The gate is rounded, so the result's step must be larger than that error."""
    x, user = node.input(0), node.output.only_user
    wanted = _one_scaling(user) if user and user.op == "QuantizeLinear" else None
    if not activations_of(x) or wanted is None or wanted.scale[0] < 3 * _GATE.scale[0] / 2:
        return None
    return x * rounded(b, b.HardSigmoid(x, alpha=1 / 6, beta=0.5), _GATE)


@INT8_FORMS.rule("QuantizeLinear")
def clamp_as_kernels_do(b: Builder, node: Node) -> Replacement:
    """Quantising saturates, so many bounds are as good as none, or as those of a fused activation."""
    clamp, scaling = sole_producer(node.input(0), "Clip"), _one_scaling(node)
    bounds = clamp and bounds_of(clamp)
    if clamp is None or not bounds or bounds in CLAMPS or scaling is None or node.output.dtype != INT8:
        return None

    def levels(low: float | None, high: float | None) -> list[float]:
        ends = np.array([-np.inf if low is None else low, np.inf if high is None else high])
        return list(np.clip(np.rint(ends / scaling.scale[0]) + scaling.zero_point[0], -128, 127))

    for others in ((None, None), *CLAMPS):
        if levels(*others) == levels(*bounds):
            return b.repeat(
                node,
                [
                    b.Clip(clamp.input(0), *others) if any(x is not None for x in others) else clamp.input(0),
                    *node.inputs[1:],
                ],
            )
    return None


def _keeps_levels(node: Node) -> bool:
    if node.op == "Pad":  # nothing that a maximum picks lies below the lowest level
        is_pooled = all(name_of(user) == "MAX_POOL_2D" for user in node.output.users)
        fill = node.optional_input(2)
        return fill is None or scalar_of(fill) == 0 or (scalar_of(fill) == -np.inf and is_pooled)
    return has_trait(node.op, Trait.REARRANGES) or node.op == "Concat" or name_of(node) in _PICKING


def _is_quantized(x: Value, scaling: Scaling) -> bool:
    user = x.only_user
    return (
        user is not None and user.op == "QuantizeLinear" and user.output.dtype == INT8 and scaling_of(user) == scaling
    )


@PAIRS.rule("Split")
def slice_each_part(b: Builder, node: Node) -> Replacement:
    """An integer kernel is found by the QuantizeLinear of its one result."""
    x, axis, start, parts = node.input(0), node.attrs["axis"], 0, []
    if not activations_of(x) or not all(isinstance(y.shape[axis], int) for y in node.outputs):
        return None
    for y in node.outputs:
        parts.append(b.narrow(x, axis, start, start := start + y.shape[axis]))
    return parts


@PAIRS.rule("Concat")
def rescale_parts(b: Builder, node: Node) -> Replacement:
    user, parts = node.output.only_user, [activations_of(x) for x in node.inputs]
    scaling = _one_scaling(user) if user and user.op == "QuantizeLinear" and user.output.dtype == INT8 else None
    if scaling is None or None in parts or all(part and part.scaling == scaling for part in parts):
        return None
    return b.repeat(node, [x and rounded(b, x, scaling) for x in node.inputs])


@PAIRS.rule(Trait.MOVES_DATA, BUILTIN_OP)
def pair_moved_values(b: Builder, node: Node) -> Replacement:
    found = activations_of(node.inputs[0]) if len(node.outputs) == 1 else None
    if found is None or found.levels.tensor is not None or _is_quantized(node.output, found.scaling):
        return None
    if node.op == "Concat" and any(
        not (part := activations_of(x)) or part.scaling != found.scaling for x in node.inputs
    ):
        return None
    user = node.output.only_user
    wanted = _one_scaling(user) if user and user.op == "QuantizeLinear" else None
    is_averaged = name_of(node) in _AVERAGING and wanted and found.scaling.scale[0] <= wanted.scale[0] * 1.5
    return rounded(b, b.repeat(node, node.inputs)[0], found.scaling) if _keeps_levels(node) or is_averaged else None


@PAIRS.rule("Sigmoid", "Softmax", "Tanh")
def pair_at_fixed_scale(b: Builder, node: Node) -> Replacement:
    fixed, user = FIXED_SCALINGS["LOGISTIC" if node.op == "Sigmoid" else node.op.upper()], node.output.only_user
    wanted = _one_scaling(user) if user and user.op == "QuantizeLinear" else None
    if (
        not activations_of(node.input(0))
        or wanted is None
        or wanted == fixed
        or fixed.scale[0] > wanted.scale[0] * _COARSEST
    ):
        return None
    return rounded(b, b.repeat(node, node.inputs)[0], fixed)


@PAIRS.rule("QuantizeLinear")
def quantize_before_reshaping(b: Builder, node: Node) -> Replacement:
    reshape, scaling = sole_producer(node.input(0), Trait.RESHAPES, "Transpose"), _one_scaling(node)
    if reshape is None or scaling is None or node.output.dtype != INT8:
        return None
    if not sole_producer(reshape.input(0), BUILTIN_OP, "Clip", "Relu"):
        return None
    return b.repeat(
        node, [*b.repeat(reshape, [rounded(b, reshape.input(0), scaling), *reshape.inputs[1:]]), *node.inputs[1:]]
    )
