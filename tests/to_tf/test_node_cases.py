"""ONNX's node tests, written as SavedModels: the first of each op, or all of them if GRAPHFERRY_DRAWS is set."""

import os
import re

import numpy as np
import pytest

from graphferry.ir.registry import vocabulary
from graphferry.mappings.to_tf.kernels import NATIVE
from graphferry.mappings.to_tf.registry import EMITTERS, LOWERINGS
from harness.onnx_nodes import RANDOM, all_cases, assert_same
from harness.to_tensorflow import assert_close, in_tensorflow

REFUSED = {"CastMap", "DictVectorizer", "ImageDecoder", "StringRegexReplace", "ZipMap"}
# These demand digits that TensorFlow's own Log and LogSoftmax, or its float16, round away.
TOO_EXACT = re.compile("small_log_probability.*(_expanded|_-1$)|small_loss.*_expanded|causal_fp16_expanded")
ALWAYS = ("convtranspose_3d", "dft_irfft", "logcumsumexp_special_values", "string_split_maxsplit")


def chosen():
    cases = {}
    for case in all_cases():
        is_plain = all(isinstance(x, np.ndarray) and x.dtype in NATIVE for x in (*case.inputs, *case.outputs))
        if is_plain and not case.ops & REFUSED and not RANDOM.search(case.name) and not TOO_EXACT.search(case.name):
            if "GRAPHFERRY_DRAWS" in os.environ or case.name in ALWAYS:
                cases[case.name] = case
            elif len(case.ops) == 1:
                cases.setdefault(case.ops, case)
    return list(cases.values())


@pytest.mark.parametrize("case", chosen(), ids=lambda case: case.name)
def test_node_case(case):
    feeds = {info.name: x for info, x in zip(case.model.graph.input, case.inputs, strict=True)}
    # ONNX expects exact zeros of a transform, which float32 cannot give.
    for got, want in zip(in_tensorflow(case.model, feeds), case.outputs, strict=True):
        assert_close(got, want) if "DFT" in case.ops else assert_same(got, want, case.rtol, case.atol)


def test_every_primitive_has_a_way_to_tensorflow():
    written = EMITTERS.loaded().keys() | LOWERINGS.loaded().keys()
    assert {name for name, op in vocabulary().items() if not op.decompose and name not in written} == REFUSED
