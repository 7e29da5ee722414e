"""The lowest version of a builtin op that has what a call needs. A runtime refuses a version that it does not know."""

from graphferry.ir.dtypes import INT8
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import BuiltinCall, Scaled
from graphferry.mappings.to_lite.kernels import KernelSet, rank_of

# For more than four axes.
_FIVE_AXES = {"DIV": 2, "MAXIMUM": 3, "MINIMUM": 3, "PAD": 4, "PADV2": 4, "SLICE": 5, "STRIDED_SLICE": 4, "SUB": 3}


def version_of(call: BuiltinCall, kernels: KernelSet) -> int:
    kernel = kernels.kernels[call.op]
    return max(kernel.versions[kernels.kind_of(call.inputs[kernel.data])], _for_features(call))


def _for_features(call: BuiltinCall) -> int:
    options, rank = call.options, max(map(rank_of, call.inputs))
    data, weights = (*call.inputs, None)[:2]
    is_hybrid = isinstance(weights, Scaled) and not isinstance(data, Scaled)
    is_by_channel = isinstance(weights, Scaled) and len(weights.scaling.scale) > 1
    match call.op:
        case "CONV_2D":
            return 6 if _depth(data) != _depth(weights) else 5 if is_hybrid else 1
        case "DEPTHWISE_CONV_2D":
            return 6 if is_hybrid else 2 if any(name.startswith("dilation") for name in options) else 1
        case "FULLY_CONNECTED":
            if is_hybrid:
                return 12 if is_by_channel or (isinstance(weights, Scaled) and weights.levels.dtype != INT8) else 9
            if isinstance(weights, Scaled) and weights.levels.dtype != INT8:
                return 10
            return 5 if options["keep_num_dims"] else 1
        case "TRANSPOSE_CONV":
            return 4 if "fused_activation_function" in options else 3
        case "TRANSPOSE":
            return 8 if rank > 6 else 6 if rank > 5 else 4 if rank > 4 else 1
        case "DEQUANTIZE":
            return 5 if isinstance(data, Scaled) and len(data.scaling.scale) > 1 else 1
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR":
            return 3 if options.get("half_pixel_centers") else 1
    return _FIVE_AXES.get(call.op, 1) if rank > 4 else 1


def _depth(x: object) -> object:
    value = x.levels if isinstance(x, Scaled) else x
    assert isinstance(value, Value)
    return value.shape[3]
