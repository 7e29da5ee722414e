"""Past a limit, a model is refused by a process that has little memory and little time."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import graphferry
from graphferry.verification.running.runners import ExecutorRunner
from harness.graph_text import FLOAT, const, dims, function, graph_def, library, node, placeholder, tower
from harness.tensorflow import tf

X = placeholder("x", [1])
TYPES = f"list {{ {FLOAT} }}"
CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from graphferry.cli import main
main()
"""


def capped(parts, folder, *command):
    (folder / "model.pbtxt").write_text("".join(parts))
    arguments = [sys.executable, "-c", CAPPED, *(command or ("convert", "model.pbtxt", "out.onnx", "--no-verify"))]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread reserves memory
    return subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def plus_x(name):
    return node("y", "AddV2", "x", name, T=FLOAT)


def filled(size):
    shape = f"tensor {{ dtype: DT_INT64 tensor_shape {{ {dims([1])} }} int64_val: {size} }}"
    fill = node("c", "Fill", "shape", "one", T=FLOAT, index_type="type: DT_INT64")
    return [node("shape", "Const", dtype="type: DT_INT64", value=shape), const("one", [], "float_val: 1"), fill]


def nested_branches(depth):
    def branch(name, level, x, field):
        callee = f'func {{ name: "f{level}" }}'
        sides = {"then_branch": callee, "else_branch": 'func { name: "same" }'}
        return node(name, "StatelessIf", x, x, field=field, Tcond=FLOAT, Tin=TYPES, Tout=TYPES, **sides)

    levels = [function(f"f{i}", branch("n", i + 1, "a", "node_def"), result="n:output:0") for i in range(depth)]
    ends = [function(name, result="a") for name in ("same", f"f{depth}")]
    return [placeholder("x", []), branch("y", 0, "x", "node"), library(*levels, *ends), "versions { producer: 27 }"]


PAST_A_LIMIT = {
    "nested more than 100 deep": tower(150, 1),
    "nested more than 24 deep": nested_branches(30),
    "expand to more than 2,000,000 nodes": tower(60, 2),
    "declares 1,000,000,000,000 elements": [X, const("c", [10**12], "float_val: [1, 2]"), plus_x("c")],
    "too deep": [node("y", "Neg", f='func { attr { key: "f" value { ' * 5000 + "} } }" * 5000)],
}


@pytest.mark.parametrize("cause", PAST_A_LIMIT)
def test_a_quick_refusal(cause, tmp_path):
    result = capped(PAST_A_LIMIT[cause], tmp_path)
    assert (result.returncode, cause in result.stderr, "Traceback" in result.stderr) == (1, True, False), result.stderr
    assert os.listdir(tmp_path) == ["model.pbtxt"]


@pytest.mark.parametrize(
    "parts",
    [[const("c", [5 * 10**8], "float_val: 1")], filled(5 * 10**8), filled(10**12)],
    ids=["const", "fill", "huge"],
)
def test_a_repeated_value_is_never_spelled_out(parts, tmp_path):
    result = capped([X, *parts, plus_x("c")], tmp_path)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "out.onnx").stat().st_size < 2000
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)


@pytest.mark.parametrize("parts", [tower(99, 1), nested_branches(23)], ids=["calls", "branches"])
def test_nesting_up_to_the_limit(parts):
    graph = graphferry.import_graph(graph_def(*parts))
    x = np.full(graph.inputs[0].shape, 3, "float32")
    np.testing.assert_array_equal(graphferry.run(graph, {"x:0": x})["y:0"], x)


def test_an_endless_loop_is_neither_folded_nor_waited_for():
    with tf.Graph().as_default() as source:
        tf.while_loop(lambda x: x >= 0, lambda x: [tf.abs(x)], [1.0])
    graph = graphferry.import_graph(source.as_graph_def())
    with pytest.raises(graphferry.Error, match="a loop did not end in time"):
        ExecutorRunner(graph, timeout=0.1).run({}, [])
