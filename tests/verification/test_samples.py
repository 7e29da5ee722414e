"""Generated inputs must be valid, telling, and honest about what they cannot show."""

import numpy as np
import pytest

import graphferry
from graphferry.verification.running.runners import ExecutorRunner
from graphferry.verification.sampling.trials import TrialFinder
from harness.pairs import saved
from harness.rewrites import model_of


def feeds_for(text, **weights):
    graph = graphferry.import_graph(model_of(text, **weights))
    return [trial.feeds for trial in TrialFinder(graph, ExecutorRunner(graph)).generated()]


def test_each_dynamic_dim_gets_two_sizes_and_floats_get_negatives_and_zeros():
    first, second = (feeds["x"] for feeds in feeds_for("(float[n, h, 3] x) => (float[n, h, 3] y) { y = Relu(x) }"))
    assert first.shape[0] != second.shape[0]
    assert first.shape[1] != second.shape[1]
    assert (first < 0).any()
    assert (first == 0).any()


def test_indices_span_the_embedding_and_stay_inside_it():
    text = "(int32[n, 40] ids) => (float[n, 40, 2] y) { i = Cast <to = 7> (ids)  y = Gather(table, i) }"
    ids = np.concatenate([feeds["ids"].ravel() for feeds in feeds_for(text, table=(500, 2))])
    assert ids.min() >= 0
    assert 400 < ids.max() < 500


def test_sizes_suit_the_strides():
    text = """(float[n, 1, h, w] x) => (float[n, 1, h, w] y) {
        small = MaxPool <kernel_shape = [16, 16], strides = [16, 16]> (x)
        large = Resize(small, , scales)  y = Add(large, x) }"""
    shapes = [feeds["x"].shape for feeds in feeds_for(text, scales=np.float32([1, 1, 16, 16]))]
    assert len(set(shapes)) == 2
    assert all(size % 16 == 0 for shape in shapes for size in shape[2:])


def test_a_batch_that_is_dynamic_in_name_only_is_checked_at_one(tmp_path):
    text = """(float[n, t, 3] x) => (float[] y) {
        s = Transpose <perm = [1, 0, 2]> (x)  y = GRU <hidden_size = 2> (s, w, r, , , h) }"""
    source = saved(tmp_path / "a.onnx", text, w=(1, 6, 3), r=(1, 6, 2), h=(1, 1, 2))
    assert graphferry.verify(source, source).verdict == "verified"


def test_a_logarithm_gets_positive_values():
    assert all((feeds["x"] > 0).all() for feeds in feeds_for("(float[n, 9] x) => (float[n, 9] y) { y = Log(x) }"))


BRANCHING = """(float[n, 8] x) => (float[n, 8] y) {
    top = ReduceMax <keepdims = 0> (x)  is_low = Less(top, limit)
    [choice] y = If (is_low) <then_branch = a () => (float[n, 8] p) { p = %s(x) },
                              else_branch = b () => (float[n, 8] q) { q = Tanh(x) }> }"""


def test_a_fault_in_a_rare_branch_is_reached(tmp_path):
    source, target = (saved(tmp_path / f"{op}.onnx", BRANCHING % op, limit=np.float32(0)) for op in ("Sin", "Cos"))
    report = graphferry.verify(source, target)
    assert (report.verdict, report.divergence.node) == ("differs", "choice")


@pytest.mark.parametrize(
    ("text", "weights", "verdict", "note"),
    [
        ("(float[n] x) => (float[n] y) { y = Sub(x, x) }", {}, "verified", "it is constant"),
        ("(float[n] x) => (float[n] y) { z = Sub(x, x)  y = Div(z, z) }", {}, "inconclusive", "NaN throughout"),
        ("(float[n] x) => (float[n] y) { y = RandomUniformLike(x) }", {}, "inconclusive", "only its dtype and shape"),
        (
            "(float[6] x, int64[2] s) => (float[a, b] y) { t = Mul(s, k)  y = Reshape(x, t) }",
            {"k": np.int64(7)},
            "unchecked",
            "Give data for 'x', 's' with --data",
        ),
    ],
    ids=["constant", "nan", "random", "rejected"],
)
def test_a_weak_or_impossible_check_says_so(tmp_path, text, weights, verdict, note):
    report = graphferry.convert(saved(tmp_path / "a.onnx", text, **weights), tmp_path / "b.onnx")
    assert report.verdict == verdict
    assert note in str(report)
    assert ("verified" in str(report)) == (verdict == "verified")


def test_noise_is_turned_off_where_an_input_allows_it(tmp_path):
    text = """(float[n, 9] x, float[1] temperature) => (float[n, 9] y) {
        noise = RandomNormalLike(x)  scaled = Mul(noise, temperature)  y = Add(x, scaled) }"""
    assert graphferry.convert(saved(tmp_path / "a.onnx", text), tmp_path / "b.onnx").verified


def test_samples_are_found_for_a_written_file_whose_ranks_are_unknown(tmp_path):
    text = "(float[] x, float[] rate) => (float[] y) { r = Reshape(x, shape)  y = Mul(r, rate) }"
    graphferry.convert(model_of(text, shape=np.int64([-1, 7, 7])), tmp_path / "m.onnx", verify=False)
    assert graphferry.verify(tmp_path / "m.onnx", tmp_path / "m.onnx").verified


def test_a_rate_of_unknown_rank_beside_ranked_data_is_a_scalar():
    samples = feeds_for("(float[n, 4] x, float[] rate) => (float[n, 4] y) { y = Div(x, rate) }")
    assert {feeds["rate"].shape for feeds in samples} == {()}
