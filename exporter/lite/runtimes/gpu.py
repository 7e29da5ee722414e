"""LiteRT's GPU accelerator. It refuses many forms of the ops that it has, and computes some others wrongly.

It keeps every tensor as [batch, height, width, channels]. Fewer axes are placed there one way for a computed tensor and
another for a constant, so the ops that mind get four.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphferry.exporter.lite.runtimes.fixed import SIMPLER, in_floats, kernels_for
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, is_integer
from graphferry.ir.graph import Node
from graphferry.ir.ops.special.approximation import polynomial
from graphferry.ir.passes.matching import scalar_of
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import (
    BUILTIN_OP,
    SAME,
    BuiltinCall,
    Operand,
    builtin,
    builtin_like,
    int32,
    name_of,
)
from graphferry.mappings.to_lite.kernels import KERNELS, KernelSet, rank_of
from graphferry.mappings.to_lite.quantized.weights import is_stored

_OPS = {
    "float32": "ATAN2 BATCH_MATMUL CEIL CUMSUM ELU EXP FLOOR GELU LOG MIRROR_PAD POW PRELU ROUND RSQRT SIGN"
    " SQRT SQUARE SQUARED_DIFFERENCE ARG_MAX AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE"
    " FULLY_CONNECTED HARD_SWISH LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN PAD PADV2 RELU RELU6 RELU_N1_TO_1"
    " RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SOFTMAX SPACE_TO_DEPTH SPLIT SPLIT_V TANH TRANSPOSE_CONV",
    "float32 int32": "ABS ADD DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL MAXIMUM MINIMUM MUL NEG REDUCE_MAX"
    " REDUCE_MIN REDUCE_PROD SUB SUM TILE",
    "float32 int32 bool": "CAST CONCATENATION EQUAL GATHER NOT_EQUAL RESHAPE SELECT_V2 SLICE STRIDED_SLICE TRANSPOSE",
    "float16": "DEQUANTIZE",  # of weights alone
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR",
}
_RANK = 4
_TAKE_ONE_TWICE = ("ADD", "CONCATENATION", "MUL")
_LOWEST = float(np.finfo(FLOAT32).min)
_PI_IN_PARTS = (3.140625, 0.0009675025939941406, math.pi - 3.140625 - 0.0009675025939941406)  # of few bits each
_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]
_REWRITES = Rules("suit LiteRT's GPU accelerator")


def _is_computed(x: Operand) -> bool:
    return isinstance(x, Value) and not is_stored(x)


def _is_scalar(x: Operand) -> bool:
    return not _is_computed(x) and rank_of(x) == 0


def _broadcasts_well(operands: list[Value], result: Value) -> bool:
    computed, tensors = [x for x in operands if _is_computed(x)], [x for x in operands if not _is_scalar(x)]
    if all(_is_computed(x) and x.shape == result.shape for x in tensors):
        return True
    is_whole = all(x.shape == result.shape for x in computed) and result.rank > 1
    if is_whole and all(x.shape == result.shape[-1:] for x in tensors if x not in computed):
        return True
    return all(x.rank == _RANK for x in tensors) and (
        not computed or any(x.shape[0] == result.shape[0] for x in computed)
    )


def _is_held_by_float(x: Operand) -> bool:
    """A scalar constant is compiled in as one."""
    known = (
        scalar_of(x) if isinstance(x, Value) and is_integer(x.dtype) and x.static_shape in ((), (1,) * x.rank) else None
    )
    return known is None or abs(known) >= 2**31 - 1 or int(np.float32(known)) == known


def _admits(call: BuiltinCall, node: Node) -> bool:
    values, options, result = [x for x in call.inputs if isinstance(x, Value)], call.options, node.output
    computed = [x for x in values if _is_computed(x)]
    if len(set(computed)) < len(computed) and call.op not in _TAKE_ONE_TWICE:
        return False
    match call.op:
        case "BATCH_MATMUL":
            return _is_computed(values[0]) and values[0].shape[:-2] == values[1].shape[:-2]
        case "CAST":
            return result.dtype.name in ("bool", "float32", "int32", "int64")
        case "CUMSUM":
            is_plain = not options["exclusive"] and not options["reverse"]
            return is_plain and result.rank == _RANK and min(node.input(1).ints() or [-1]) >= 0
        case "DEQUANTIZE":
            return node.input(0).tensor is not None
        case "GATHER":
            return rank_of(call.inputs[1]) == 1
        case "PAD" | "PADV2":
            return result.rank == _RANK and (call.op == "PAD" or np.isfinite(scalar_of(values[-1]) or np.nan))
        case "SELECT_V2" if not all(_is_scalar(x) or x.shape == result.shape for x in values[1:]):
            return False
        case "SOFTMAX":
            return result.rank > 1
        case "STRIDED_SLICE":
            return isinstance(steps := call.inputs[3], np.ndarray) and bool((steps > 0).all())
        case "TRANSPOSE_CONV" if "fused_activation_function" in options:
            return False
        case "TRANSPOSE_CONV":
            return not _crops_unevenly(node.input(1), options)
    is_binary = has_trait(node.op, Trait.ELEMENTWISE) and len(values) > 1 and call.op != "PRELU"
    return not is_binary or (_broadcasts_well(values, result) and all(map(_is_held_by_float, values)))


def _four(b: Builder, x: Value) -> Value:
    return x if x.rank >= _RANK else b.reshape(x, [1] * (_RANK - x.rank) + [*(x.static_shape or ())])


def _is_static(node: Node) -> bool:
    return all(x is None or x.static_shape is not None for x in (*node.inputs, *node.outputs))


def _twin(b: Builder, x: Value) -> Value:
    """The same numbers in another tensor, by ops that no pass takes out again."""
    op = "LOGICAL_NOT" if x.dtype == BOOL else "NEG"
    return builtin_like(b, op, [builtin_like(b, op, [x], x)], x)


@_REWRITES.rule(Trait.ELEMENTWISE, "MatMul")
def distinct_operands(b: Builder, node: Node) -> Replacement:
    repeats = [at for at, x in enumerate(node.inputs) if _is_computed(x) and x in node.inputs[:at]]
    if not repeats or node.op in ("Add", "Mul"):
        return None
    return b.repeat(node, [_twin(b, node.input(at)) if at == repeats[0] else x for at, x in enumerate(node.inputs)])


@_REWRITES.rule(Trait.ELEMENTWISE)
def broadcast_in_four_axes(b: Builder, node: Node) -> Replacement:
    values, shape = [x for x in node.inputs if x is not None], node.output.static_shape
    if shape is None or not _is_static(node) or len(shape) > _RANK or len(values) < 2:
        return None
    if has_trait(node.op, Trait.BOUND_TO_DTYPE) or not any(map(_is_computed, values)):
        return None
    if node.op == "Where" and not all(_is_scalar(x) or x.shape == shape for x in values[1:]):
        return b.Where(values[0], *(x if _is_scalar(x) or x.shape == shape else b.Expand(x, shape) for x in values[1:]))
    if _broadcasts_well(values, node.output):
        return None
    if any(not _is_scalar(x) and x.rank < _RANK for x in values):
        return b.reshape(b.repeat(node, [x and (x if _is_scalar(x) else _four(b, x)) for x in node.inputs])[0], shape)
    first = next(x for x in values if _is_computed(x))
    return b.repeat(node, [b.Tile(x, [shape[0], 1, 1, 1]) if x is first else x for x in node.inputs])


@_REWRITES.rule("Expand")
def expand_by_tiling(b: Builder, node: Node) -> Replacement:
    x, shape = node.input(0), node.output.static_shape
    if shape is None or x.static_shape is None:
        return None
    sizes = [1] * (len(shape) - x.rank) + [*x.static_shape]
    repeats = [size // own for size, own in zip(shape, sizes, strict=True)]
    return b.Tile(b.reshape(x, sizes), repeats) if max(repeats, default=1) > 1 else b.reshape(x, shape)


@_REWRITES.rule("MatMul")
def product_of_like_batches(b: Builder, node: Node) -> Replacement:
    x, y, shape = node.input(0), node.input(1), node.output.static_shape
    if shape is None or min(x.rank, y.rank) < 2 or x.dtype != FLOAT32 or (y.rank == 2 and not _is_computed(y)):
        return None
    if not _is_computed(x) and _is_computed(y):
        return b.move_axis(b.move_axis(y, -1, -2) @ b.move_axis(x, -1, -2), -1, -2)
    if (flip := y.produced_by("Transpose")) and flip.input(0) is x:  # the op would take it twice
        return _twin(b, x) @ y
    if x.shape[:-2] == y.shape[:-2]:
        return None
    return b.MatMul(*(z if z.shape[:-2] == shape[:-2] else b.Expand(z, [*shape[:-2], 1, 1]) for z in (x, y)))


@_REWRITES.rule("Softmax")
def softmax_of_row(b: Builder, node: Node) -> Replacement:
    return b.Squeeze(b.Softmax(b.Unsqueeze(node.input(0), [0])), [0]) if node.output.rank == 1 else None


@_REWRITES.rule("ArgMin")
def least_as_greatest(b: Builder, node: Node) -> Replacement:
    return b.emit("ArgMax", [-node.input(0)], node.attrs) if node.input(0).dtype == FLOAT32 else None


@_REWRITES.rule("CumSum")
def plain_running_sum(b: Builder, node: Node) -> Replacement:
    x, given, shape = node.input(0), node.input(1).ints(), node.output.static_shape
    if not given or shape is None or x.rank > _RANK or x.dtype != FLOAT32:
        return None
    axis = given[0] % x.rank + _RANK - x.rank
    flipped = [axis] * node.attrs["reverse"]
    y = b.flip(_four(b, x), flipped)
    y = b.narrow(b.Pad(y, [1, 0], None, [axis]), axis, 0, -1) if node.attrs["exclusive"] else y
    return b.reshape(b.flip(b.CumSum(y, axis), flipped), shape)


@_REWRITES.rule("Slice")
def backward_slice(b: Builder, node: Node) -> Replacement:
    x, bounds = node.input(0), [y and y.ints() for y in map(node.optional_input, range(1, 5))]
    starts, ends, axes, steps = bounds
    if not (starts and ends and steps) or min(steps) > 0 or x.static_shape is None or (node.inputs[3] and not axes):
        return None
    for start, end, axis, step in zip(starts, ends, axes or range(len(starts)), steps, strict=True):
        positions = b.Slice(b.arange(b.dim(x, axis)), [start], [end], [0], [step])
        x = b.Gather(x, positions, axis=axis) if step < 0 else b.Slice(x, [start], [end], [axis], [step])
    return x


@_REWRITES.rule("Pad")
def pad_in_four_axes(b: Builder, node: Node) -> Replacement:
    x, amounts, fill, shape = node.input(0), node.input(1).ints(), node.optional_input(2), node.output.static_shape
    if not amounts or min(amounts) < 0 or node.optional_input(3) or shape is None or x.rank > _RANK:
        return None
    known = 0 if fill is None else scalar_of(fill)
    if known == -np.inf and all(name_of(user) == "MAX_POOL_2D" for user in node.output.users):
        return b.Pad(x, amounts, _LOWEST)
    if node.attrs["mode"] == "constant" and (x.dtype != FLOAT32 or known is None or not np.isfinite(known)):
        for axis in range(x.rank):
            own = x.static_shape or ()
            sides = [[*own[:axis], count, *own[axis + 1 :]] for count in amounts[axis :: x.rank]]
            before, after = (b.Expand(fill or b.constant(0, x.dtype), sizes) for sizes in sides)
            x = b.Concat(before, x, after, axis=axis) if any(amounts[axis :: x.rank]) else x
        return x
    none = [0] * (_RANK - x.rank)
    padded = [*none, *amounts[: x.rank], *none, *amounts[x.rank :]]
    return b.reshape(b.Pad(_four(b, x), padded, fill, **node.attrs), shape) if none else None


def _crops_unevenly(filters: Value, options: Mapping[str, Any]) -> bool:
    """The kernel would crop the odd one at the wrong end."""
    spare = (filters.shape[1] - options["stride_h"], filters.shape[2] - options["stride_w"])
    return options["padding"] == "SAME" and any(amount > 0 and amount % 2 for amount in spare)


@_REWRITES.rule(BUILTIN_OP)
def crop_afterwards(b: Builder, node: Node) -> Replacement:
    options, shape = dict(node.attrs["builtin"].options), node.output.static_shape
    if name_of(node) != "TRANSPOSE_CONV" or shape is None or not _crops_unevenly(node.input(1), options):
        return None
    spare = [max(node.input(1).shape[at] - options[f"stride_{axis}"], 0) for at, axis in enumerate("hw", 1)]
    grown = [shape[0], shape[1] + spare[0], shape[2] + spare[1], shape[3]]
    inputs = [int32(b, *grown), *node.inputs[1:]]
    whole = builtin(b, "TRANSPOSE_CONV", inputs, FLOAT32, grown, **options | {"padding": "VALID"})
    return b.Slice(whole, [x // 2 for x in spare], [x // 2 + n for x, n in zip(spare, shape[1:3], strict=True)], [1, 2])


@_REWRITES.rule("Cos", "Sin")
def sine_by_series(b: Builder, node: Node) -> Replacement:
    """A shader's own may be off by 2**-11, and by any amount beyond a half turn. Rotary embeddings show that."""
    x, is_cosine = node.input(0), node.op == "Cos"
    whole = b.Floor(x / math.pi) if is_cosine else b.Round(x / math.pi)
    turns = whole + 0.5 if is_cosine else whole
    for part in _PI_IN_PARTS:
        x = x - turns * part
    sign = b.Mod(whole, 2.0) * 2 - 1
    return x * polynomial(x * x, _SINE_SERIES) * (sign if is_cosine else -sign)


@_REWRITES.rule("If")
def both_branches(b: Builder, node: Node) -> Replacement:
    if any(y.static_shape is None for y in node.outputs):
        return None
    bodies, condition = node.bodies(), b.reshape(node.input(0), [])
    sides = zip(b.inline(bodies["then_branch"], []), b.inline(bodies["else_branch"], []), strict=True)
    return [b.Where(condition, x, y) for x, y in sides]


LITERT_GPU = KernelSet(
    "LiteRT GPU",
    {SAME: KERNELS[SAME]} | kernels_for(_OPS),
    highest_rank=_RANK,
    is_static=True,
    has_int64=False,
    keeps_float16=True,
    copies_constants=False,
    ports=frozenset({"float32", "int32"}),
    admits=_admits,
    rewrites=(_REWRITES, SIMPLER),
    last_resorts=(in_floats,),
)
