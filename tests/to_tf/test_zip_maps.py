"""A classifier that ends in ZipMap, for a target without maps."""

import numpy as np
import pytest

import graphferry
from harness.onnx_models import in_runtime, parse

CLASSIFIER = """g (float[N, 3] x) => (seq(map(string, float)) probabilities) {
    scores = Softmax(x)
    probabilities = ai.onnx.ml.ZipMap<classlabels_strings = ["owl", "ant", "cat"]>(scores)
}"""


@pytest.mark.parametrize("target", ["saved_model", "model.tflite"])
def test_the_probabilities_are_a_tensor(target, tmp_path):
    model, feeds = parse(CLASSIFIER), {"x": np.float32([[1, 2, 4]])}
    report = graphferry.convert(model, tmp_path / target)
    assert report.verdict == "verified"
    assert "a column for each class: 'owl', 'ant', 'cat'." in str(report)
    (row,) = in_runtime(model, feeds)[0]
    scores = graphferry.run(graphferry.import_graph(tmp_path / target), feeds)["probabilities"]
    np.testing.assert_allclose(scores, [[row["owl"], row["ant"], row["cat"]]], 1e-5)
    other = parse(CLASSIFIER.replace("Softmax", "Sigmoid"))
    assert graphferry.verify(other, tmp_path / target).verdict == "differs"
