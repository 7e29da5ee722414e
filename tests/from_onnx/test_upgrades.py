"""Ops of older opsets keep the meaning that ONNX Runtime gives them there."""

import numpy as np
import onnx
import pytest

from graphferry.formats.onnx.signatures import signature_of
from graphferry.ir.schemas import DOMAIN_VERSIONS
from graphferry.mappings.onnx_versions.registry import upgrade_for
from graphferry.mappings.onnx_versions.upgrades import REDUCTIONS
from harness.onnx_models import Fixed, assert_like_runtime, case, integers, normal, parse

X, IMAGE = normal(2, 3, 4), normal(1, 4, 5, 7)
NOTHING = Fixed([], "f")
WORDS = np.array(["b", "z", "a"], object)


def statistics(*shape):
    return normal(*shape), normal(*shape), normal(*shape), np.abs(normal(*shape))


CASES = [
    *(case(op, np.abs(X), opset=13, axes=[0, -1], keepdims=0) for op in REDUCTIONS),
    case("ReduceSum", X, opset=11, axes=[1]),
    case("ReduceMean", X, opset=7),
    case("Squeeze", normal(1, 3, 1), opset=11, axes=[-1]),
    case("Squeeze", normal(1, 3, 1), opset=7),
    case("Unsqueeze", X, opset=11, axes=[4, 0]),
    case("Split", X, opset=7, axis=2, outputs=2, dynamic=3),
    case("Split", X, opset=11, axis=1, split=[1, 2], outputs=2),
    case("Split", X, np.int64([3, 1]), opset=13, axis=-1, outputs=2),
    case("Slice", X, opset=9, starts=[1, -3], ends=[1000, -1], axes=[0, 2]),
    case("Slice", X, opset=9, starts=[1], ends=[2**63 - 1]),
    case("Pad", X, opset=10, pads=[0, 1, 2, 1, 0, -1], value=1.5),
    case("Pad", X, opset=7, pads=[0, 1, 2, 0, 0, 1], mode="reflect"),
    case("Clip", X, opset=7, min=-0.5),
    case("Clip", X, opset=10, min=-0.5, max=0.25),
    case("Clip", np.float32([np.inf, -np.inf, 0]), opset=10),
    case("TopK", X, opset=9, k=2, axis=1, outputs=2),
    case("TopK", X, np.int64([2]), opset=10, outputs=2),
    case("Scatter", X, np.zeros((2, 1, 4), "q"), normal(2, 1, 4), opset=10, axis=1),
    *(case("Dropout", X, opset=opset, ratio=0.3) for opset in (7, 10)),
    *(
        case(op, X, opset=opset, dynamic=dynamic, **attrs)
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset, dynamic, attrs in ((7, 0, {}), (11, 3, {"axis": 0}), (12, 1, {"axis": -2}), (11, 0, {"axis": 2}))
    ),
    case("Softmax", normal(2, 5, 1, 1), opset=9),
    case("BatchNormalization", X, *statistics(3), opset=7),
    case("BatchNormalization", X, *statistics(3, 4), opset=8, spatial=0, dynamic=1),
    case("BatchNormalization", X, *statistics(3), opset=13, epsilon=0.1),
    case("GroupNormalization", IMAGE, normal(4), normal(4), opset=21, num_groups=2),
    *(case("Upsample", IMAGE, opset=7, mode=mode, scales=[1, 1, 2.0, 1.5]) for mode in ("nearest", "linear")),
    case("Upsample", IMAGE, np.float32([1, 1, 2.5, 3]), opset=9),
    *(
        case("Resize", IMAGE, scales, opset=10, mode=mode)
        for mode in ("nearest", "linear")
        for factors in ([1, 1, 0.6, 0.6], [1, 1, 1.7, 0.6], [1, 1, 2, 3])
        for scales in (Fixed(factors, "f"), np.float32(factors))
    ),
    case("Resize", IMAGE, NOTHING, NOTHING, Fixed([1, 4, 8, 3]), opset=11, mode="linear"),
    case("Resize", IMAGE, NOTHING, Fixed([1, 1, 2, 2], "f"), opset=13, mode="cubic"),
    case(
        "Resize",
        *(IMAGE, NOTHING, NOTHING, Fixed([1, 4, 12, 3])),
        opset=11,
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        nearest_mode="floor",
    ),
    *(
        case(
            "Resize",
            *(IMAGE, NOTHING, Fixed([1, 1, 2, 1.5], "f")),
            opset=11,
            coordinate_transformation_mode="tf_half_pixel_for_nn",
            mode=mode,
        )
        for mode in ("nearest", "linear", "cubic")
    ),
    case("RoiAlign", IMAGE, np.float32([[0.5, 1, 4, 3.5]]), np.int64([0]), opset=10, output_height=2, output_width=3),
    *(
        case("GridSample", IMAGE, normal(1, 2, 3, 2), opset=16, mode=mode)
        for mode in ("bilinear", "bicubic", "nearest")
    ),
    case("DFT", normal(2, 4, 3, 1), opset=17),
    case("DFT", normal(2, 4, 3, 2), np.int64(5), opset=19, axis=2, inverse=1),
    case("HammingWindow", np.int64(7), opset=17),
    case("MeanVarianceNormalization", IMAGE, opset=9),
    case("QuantizeLinear", normal(5), np.float32([0.02]), np.uint8([100]), opset=10),
    case("DequantizeLinear", integers(0, 256, 5, dtype="B"), np.float32([0.02]), opset=10),
    case("OneHot", np.int64([0, 2, 5]), np.int64([3]), np.float32([0, 1]), opset=9),
    case("Gemm", normal(3, 2), normal(3, 4), normal(1), opset=7, transA=1, beta=0.5),
    *(
        case("ConvTranspose", IMAGE, normal(4, 2, 3, 3), opset=opset, strides=[2, 2], auto_pad="SAME_UPPER")
        for opset in (7, 11)
    ),
    case("MaxPool", IMAGE, opset=10, kernel_shape=[2, 2], strides=[3, 3], pads=[1, 1, 1, 1], ceil_mode=1),
    case("ai.onnx.ml.LabelEncoder", WORDS, classes_strings=["a", "b"], default_int64=-5),
    case("ai.onnx.ml.LabelEncoder", np.int64([1, 7, 0]), classes_strings=["a", "b"], default_string="?"),
]


@pytest.mark.parametrize(("model", "feeds"), CASES)
def test_matches_onnx_runtime(model, feeds):
    assert_like_runtime(model, feeds)


def test_group_normalization_had_a_scale_for_each_group():
    """ONNX Runtime refuses this deprecated version, so it runs the definition."""
    header = "g (float[1, 4, 5, 7] x, float[2] scale, float[2] bias) => (y)"
    old = parse(header + "{ y = GroupNormalization <num_groups = 2> (x, scale, bias) }")
    definition = """{
        grouped = Constant <value_ints = [1, 2, -1]> ()
        rows = Reshape(x, grouped)
        normal = InstanceNormalization(rows, scale, bias)
        shape = Shape(x)
        y = Reshape(normal, shape)
    }"""
    assert_like_runtime(old, {"x": IMAGE, "scale": normal(2), "bias": normal(2)}, judged=parse(header + definition))


@pytest.mark.parametrize("lengths", ['""', "lengths"])
@pytest.mark.parametrize("direction", [0, 1])
def test_scan_with_a_batch_axis(lengths, direction):
    text = f"""g (float[2, 4] start, float[2, 3, 4] x, int64[2] lengths) => (total, sums) {{
        total, sums = Scan <num_scan_inputs = 1, directions = [{direction}],
                            body = b (float[4] s, float[4] e) => (float[4] t, float[4] u) {{
            t = Add(s, e)
            u = Neg(t)
        }}> ({lengths}, start, x)
    }}"""
    assert_like_runtime(parse(text, 8), {"start": normal(2, 4), "x": X, "lengths": np.int64([3, 2])})


def test_every_change_of_signature_has_an_upgrade():
    """An op passes as it is only if today's version has its attributes, with their defaults."""
    missed = []
    for schema in onnx.defs.get_all_schemas_with_history():
        key = schema.name, schema.domain
        version = max(schema.since_version, 1 if schema.domain else 7)
        old, new = signature_of(*key, version), signature_of(*key, DOMAIN_VERSIONS.get(schema.domain, 0))
        if old and not upgrade_for(schema.domain, schema.name, version):
            is_changed = any(old.schema.defaults.get(name) != new.schema.defaults.get(name) for name in old.kinds)
            if is_changed or not old.kinds.items() <= new.kinds.items():
                missed.append((*key, version))
    assert missed == []
