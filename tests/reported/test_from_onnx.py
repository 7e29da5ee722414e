"""ONNX graphs of the kinds that converters get wrong, in the executor and in TensorFlow, against ONNX Runtime."""

import numpy as np
import pytest

import graphferry
from harness.rewrites import feeds_for, in_onnxruntime, model_of
from harness.to_tensorflow import assert_close, export, session_on

IMAGE = "(float[n, 4, h, w] x)"
MODELS = {
    "size_rounded_from_a_quotient": model_of(
        """(float[n] x) => (int64[1] y, float[1] z) {
            s = Shape(x) f = Cast<to=1>(s) q = Div(f, d) y = Cast<to=7>(q) shifted = Sub(q, zero) z = Floor(shifted)
        }""",
        d=np.float32(41),
        zero=np.float32(0),
    ),
    "padding_that_is_heavier_in_front": model_of(
        IMAGE
        + """ => (float[] y, float[] z) {
            y = Conv<auto_pad="SAME_LOWER", strides=[2, 3]>(x, k)
            z = ConvTranspose<auto_pad="SAME_LOWER", strides=[2, 2]>(x, k)
        }""",
        k=(4, 4, 3, 4),
    ),
    "ceil_mode_on_dynamic_sizes": model_of(
        IMAGE
        + """ => (float[] y, float[] z, int64[] at) {
            y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1, count_include_pad=1>(x)
            z, at = MaxPool<kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, storage_order=1>(x)
        }"""
    ),
    "opset_7": model_of(
        IMAGE + ' => (float[] y) { up = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 3.0]>(x) y = Softmax(up) }', 7
    ),
    "squeeze_that_depends_on_the_size": model_of(
        """(float[n, 3] x) => (float[] y, float[] z) {
            n = Shape<end=1>(x) is_one = Equal(n, one)
            some = If(is_one) <
                then_branch = a() => (float[] row) { row = Squeeze(x, zero) },
                else_branch = b() => (float[] rows) { rows = Identity(x) }
            >
            y = Softmax<axis=0>(some) z = Transpose(some)
        }""",
        zero=[0],
        one=[1],
    ),
    "squeeze_before_ops_that_need_a_rank": model_of(
        """(float[n, 1, 3] x) => (float[] y, float[] top, int64[] at) {
            some = Squeeze(x) y = Einsum<equation="...i,ij->...j">(some, w) top, at = TopK<axis=0>(some, one)
        }""",
        w=(3, 2),
        one=[1],
    ),
    "loop_with_only_a_count": model_of(
        """(float[n, 3] x) => (float[] y) {
            y = Loop(three, "") <body = turn(int64 i, bool go) => (bool again, float[] row) {
                again = Identity(go) f = Cast<to=1>(i) row = Mul(x, f)
            }>
        }""",
        three=3,
    ),
    "template_that_is_fed": model_of(
        "(float[1, 4, h, w] x, float[4, 1, k, k] t) => (float[] y) { y = Conv<group=4>(x, t) }"
    ),
    "no_detections": model_of(
        """(float[1, n, 4] boxes, float[1, 2, n] scores) => (float[] y) {
            kept = NonMaxSuppression(boxes, scores, every, overlap, least)
            at = Gather<axis=1>(kept, two) y = Gather<axis=1>(boxes, at)
        }""",
        every=[2**63 - 1],
        overlap=np.float32([0.3]),
        least=np.float32([99]),
        two=2,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_executes_and_converts(name, tmp_path):
    model = MODELS[name]
    graph, session = graphferry.import_graph(model), session_on(export(model, tmp_path / "model"))
    for size in (1, 41) if name.startswith("squeeze") else (6, 41):
        feeds = feeds_for(model, size)
        wanted, executed = in_onnxruntime(model, feeds), graphferry.run(graph, feeds)
        for (output, want), written in zip(wanted.items(), session.run(feeds, list(wanted)), strict=True):
            assert_close(executed[output], want, output)
            assert_close(written, want, output)
