"""How an older opset spells a node, where it has the same op with other inputs or attributes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import onnx

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.graph import Node
from graphferry.ir.ops.nn.windows import windows_of
from graphferry.ir.registry import definition
from graphferry.ir.schemas import Schema, schema_of
from graphferry.ir.value import Value
from graphferry.mappings.onnx_versions.upgrades import GRID_MODES, OLD_HAMMING, REDUCTIONS


class Form(NamedTuple):
    schema: Schema
    inputs: list[Value | None]
    attrs: dict[str, Any]


# Edits the form's inputs and attributes, and tells whether the older op then means the same.
Respelling = Callable[[Node, Form], bool]
_RESPELLINGS: dict[str, list[tuple[int, Respelling]]] = {}

_ML = "ai.onnx.ml"
# The opset that added a choice to an attribute.
_NEWER_CHOICES = {
    ("Pad", "mode"): {"wrap": 19},
    ("Resize", "coordinate_transformation_mode"): {"half_pixel_symmetric": 19},
    ("ScatterElements", "reduction"): {"max": 18, "min": 18, "mean": 29},
    ("ScatterND", "reduction"): {"max": 18, "min": 18, "mean": 29},
}


def form_at(node: Node, opset: int) -> Form | None:
    """None if `opset` has no single node that means the same."""
    newest, schema = definition(node.op).schema, schema_of(node.op, opset)
    if newest is None or schema is None:
        return None
    if schema.domain == _ML:
        return Form(_ml_schema(node, schema), node.operands, node.attrs)
    if schema.since == newest.since:
        return Form(schema, node.operands, node.attrs)
    form = Form(schema, list(node.operands), dict(node.attrs))
    if not all(respell(node, form) for before, respell in _RESPELLINGS.get(node.op, ()) if opset < before):
        return None
    for name, attr in list(form.attrs.items()):
        if name not in schema.attributes:
            if name not in newest.defaults or attr != newest.defaults[name]:
                return None
            del form.attrs[name]
        if isinstance(attr, str) and opset < _NEWER_CHOICES.get((node.op, name), {}).get(attr, 0):
            return None
    fits = schema.fewest_inputs <= len(form.inputs) <= schema.most_inputs and len(node.outputs) <= schema.most_outputs
    return form if fits else None


def _ml_schema(node: Node, newest: Schema) -> Schema:
    """Version 5 withdraws the two older tree ensembles, and more runtimes have LabelEncoder's version 2 than its 4."""
    if node.op in ("TreeEnsembleClassifier", "TreeEnsembleRegressor"):
        return _ml_schema_at(node.op, 3)
    if node.op == "LabelEncoder" and "keys_floats" not in node.attrs:  # a key that is NaN matches differently
        older = _ml_schema_at(node.op, 2)
        return older if node.attrs.keys() <= older.attributes else newest
    return newest


@functools.cache
def _ml_schema_at(op: str, version: int) -> Schema:
    return Schema(onnx.defs.get_schema(op, version, _ML))


def _before(opset: int, *ops: str) -> Callable[[Respelling], Respelling]:
    def decorate(respell: Respelling) -> Respelling:
        for op in ops:
            _RESPELLINGS.setdefault(op, []).append((opset, respell))
        return respell

    return decorate


@_before(18, *REDUCTIONS)
@_before(13, "ReduceSum", "Split", "Squeeze", "Unsqueeze")
def input_as_attribute(node: Node, form: Form) -> bool:
    given = node.optional_input(1)
    numbers = [] if given is None else given.ints()
    del form.inputs[1:]
    if numbers:
        form.attrs["split" if node.op == "Split" else "axes"] = tuple(numbers)
        form.attrs.pop("noop_with_empty_axes", None)
    return bool(numbers) if node.op == "Unsqueeze" else numbers is not None


@_before(13, "Hardmax", "LogSoftmax", "Softmax")
def along_last_axis(node: Node, form: Form) -> bool:
    """The old op spans all axes from `axis` on."""
    axis, shape = node.attrs["axis"], node.input(0).maybe_shape
    return axis == -1 or (shape is not None and all(size == 1 for size in shape[axis:][1:]))


@_before(13, "DequantizeLinear", "QuantizeLinear")
def one_scale(node: Node, form: Form) -> bool:
    del form.attrs["axis"]
    return node.input(1).maybe_shape == ()


@_before(13, "Resize")
def empty_for_absent(node: Node, form: Form) -> bool:
    form.inputs[1:3] = [node.optional_input(at) or Builder().constant([], FLOAT32) for at in (1, 2)]
    return True


@_before(12, "Dropout")
def without_mask(node: Node, form: Form) -> bool:
    return len(node.outputs) == 1


@_before(18, "Split")
def even_split(node: Node, form: Form) -> bool:
    count, shape = form.attrs.pop("num_outputs", None), node.input(0).maybe_shape
    return count is None or (shape is not None and shape[node.attrs["axis"]] % count == 0)


@_before(14, "Reshape")
def reshape_without_zeros(node: Node, form: Form) -> bool:
    """A 0 then copies the input's size, which does no harm where that is the size that is asked for."""
    if not form.attrs.pop("allowzero"):
        return True
    sizes, present = node.input(1).sizes(), dict(enumerate(node.input(0).maybe_shape or ()))
    return sizes is not None and all(
        size is not None and (size == present.get(axis) or (isinstance(size, int) and size != 0))
        for axis, size in enumerate(sizes)
    )


@_before(19, "AveragePool")
@_before(18, "LpPool")
def undilated_pool(node: Node, form: Form) -> bool:
    return all(step == 1 for step in form.attrs.pop("dilations", ()))


@_before(16, "RoiAlign")
def unshifted_regions(node: Node, form: Form) -> bool:
    return bool(form.attrs.pop("coordinate_transformation_mode") == "output_half_pixel")


@_before(20, "GridSample")
def planar_grid(node: Node, form: Form) -> bool:
    mode = form.attrs["mode"]
    form.attrs["mode"] = next((old for old, new in GRID_MODES.items() if new == mode), mode)
    return len(node.input(0).maybe_shape or ()) == 4


@_before(20, "DFT")
def axis_as_attribute(node: Node, form: Form) -> bool:
    given, shape = node.optional_input(2), node.input(0).maybe_shape
    axis = [-2] if given is None else given.ints()
    del form.inputs[2:]
    if axis is None or (axis[0] < 0 and shape is None):
        return False
    form.attrs["axis"] = axis[0] + (len(shape or ()) if axis[0] < 0 else 0)
    return True


@_before(29, "HammingWindow")
def exact_hamming(node: Node, form: Form) -> bool:
    return all(form.attrs.pop(name) == number for name, number in OLD_HAMMING.items())


@_before(21, "GroupNormalization")
def withdrawn(node: Node, form: Form) -> bool:
    """The first version is deprecated, and the checker rejects it."""
    return False


@_before(24, "Cast", "CastLike")
def cast_without_rounding(node: Node, form: Form) -> bool:
    del form.attrs["round_mode"]  # it concerns only a dtype that these opsets lack
    return True


@_before(19, "Cast", "CastLike", "QuantizeLinear")
def cast_without_saturation(node: Node, form: Form) -> bool:
    del form.attrs["saturate"]  # it concerns only dtypes that these opsets lack
    return True


@_before(21, "QuantizeLinear")
def dtype_from_zero_point(node: Node, form: Form) -> bool:
    del form.attrs["output_dtype"]
    return node.optional_input(2) is not None or node.output.dtype.name == "uint8"


@_before(23, "DequantizeLinear")
def dtype_from_scale(node: Node, form: Form) -> bool:
    del form.attrs["output_dtype"]
    return node.output.dtype == node.input(1).dtype


@_before(14, "BatchNormalization")
def inference_only(node: Node, form: Form) -> bool:
    return len(node.outputs) == 1


@_before(28, "Mod")
def floored_integers(node: Node, form: Form) -> bool:
    return bool(node.attrs["fmod"]) or node.output.dtype.kind in "iu"


@_before(28, "BitShift")
def unsigned_shift(node: Node, form: Form) -> bool:
    return node.output.dtype.kind == "u"


@_before(29, "Gemm")
def product_of_matrices(node: Node, form: Form) -> bool:
    shape = node.input(0).maybe_shape
    return shape is None or len(shape) == 2


@_before(22, "AveragePool", "LpPool", "MaxPool")
def windows_start_inside(node: Node, form: Form) -> bool:
    """Older shape inference counts a window that starts in the padding, which runtimes leave out."""
    shape = node.input(0).maybe_shape
    if not node.attrs["ceil_mode"] or shape is None:
        return True
    pairs = zip(windows_of(node.attrs), shape[2:], strict=True)
    return not any(
        isinstance(length, int) and w.places(length) != -((w.span - length - sum(w.pads(length))) // w.stride) + 1
        for w, length in pairs
    )
