import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import onnx
import onnxruntime
import pytest

import graphferry
from graphferry import plugins
from graphferry.cli import main
from harness.graph_text import FLOAT, graph_def, node, placeholder
from harness.onnx_models import parse
from harness.pairs import cli

EXAMPLE = Path(__file__).parents[2] / "examples/plugin"
MODULE = EXAMPLE / "graphferry_example.py"
X = np.array([-8, 0.25], "f")
SHRINKING = placeholder("x") + node("y", "Addons>Softshrink", "x", T=FLOAT, lower="f: -1")


@pytest.fixture
def example():
    runpy.run_path(str(MODULE))


def model(body):
    proto = parse(f"g(float[N] x) => (float[N] y) {{ {body} }}")
    proto.opset_import.add(domain="com.example", version=3)
    return proto


def result(body, **options):
    return graphferry.run(graphferry.import_graph(model(body)), {"x": X}, **options)["y"]


def in_onnx_runtime(path):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: X})[0]


def test_an_installed_package_is_found_and_a_named_plugin_has_the_last_word(tmp_path):
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", tmp_path / "site"]
    subprocess.run([*install, shutil.copytree(EXAMPLE, tmp_path / "package")], check=True)
    (tmp_path / "m.pbtxt").write_text(SHRINKING)
    (tmp_path / "mine.py").write_text(
        "from graphferry import plugins\n"
        "plugins.from_tf('Addons>Softshrink', ignores=['lower'])(lambda b, x: b.Abs(x))\n"
        "plugins.from_tf('Relu')(lambda b, x: x * 3)\n"
    )
    (tmp_path / "relu.pbtxt").write_text(SHRINKING + node("z", "Relu", "y", T=FLOAT))

    def converted(*arguments):
        command = [sys.executable, "-m", "graphferry", "convert", *arguments, "m.onnx", "--no-verify"]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}, check=True)
        return in_onnx_runtime(tmp_path / "m.onnx").tolist()

    assert converted("m.pbtxt") == [-7, 0]
    assert converted("relu.pbtxt", "--plugin", "mine.py") == [24, 0.75]  # over the package's, and over a built-in


def test_a_broken_package_is_named(tmp_path, monkeypatch):
    (tmp_path / "broken-1.dist-info").mkdir()
    (tmp_path / "broken-1.dist-info/METADATA").write_text("Name: broken\nVersion: 1\n")
    (tmp_path / "broken-1.dist-info/entry_points.txt").write_text("[graphferry.plugins]\nours = not_there\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("graphferry.ir.plugin_loading._has_begun", False)
    with pytest.raises(graphferry.Error, match=r"(?s)'ours' cannot be loaded.*not_there.*uninstall the package broken"):
        plugins.infer("com.example.Any")(lambda x: x.type)


def test_every_command_takes_plugins():
    def leaves(command):
        return (
            [x for y in command.commands.values() for x in leaves(y)] if isinstance(command, click.Group) else [command]
        )

    assert [x.name for x in leaves(main) if not any("--plugin" in flag.opts for flag in x.params)] == []
    assert "com.example.Snake" in cli("ops", "snake", "--plugin", MODULE).stdout


def test_a_batch_hands_its_plugins_to_its_workers(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    (tmp_path / "models").mkdir()
    (tmp_path / "models/m.pbtxt").write_text(SHRINKING)
    command = ["batch", tmp_path / "models", tmp_path / "out", "--no-verify", "--plugin", tmp_path / "mine.py"]
    for op, expected in (("Abs", [8, 0.25]), ("Neg", [8, -0.25])):  # a changed plug-in is a reason to convert again
        rule = f"plugins.from_tf('Addons>Softshrink')(lambda b, x, **_: b.{op}(x))"
        (tmp_path / "mine.py").write_text(f"from graphferry import plugins\n{rule}")
        os.utime(tmp_path / "mine.py", (0, 0))  # cached bytecode would look fresh
        assert cli(*command).exit_code == 0
        assert in_onnx_runtime(tmp_path / "out/m.onnx").tolist() == expected


@pytest.mark.parametrize(
    ("code", "message"),
    [(None, "no such Python file"), ("\n1 / 0", "bad.py, line 2"), ("def", "SyntaxError")],
    ids=["missing", "raising", "unparsed"],
)
def test_a_bad_file_is_named(code, message, tmp_path):
    if code:
        (tmp_path / "bad.py").write_text(code)
    outcome = cli("ops", "--plugin", tmp_path / "bad.py")
    assert outcome.exit_code == 1
    assert message in outcome.stderr
    assert "bug in graphferry" not in outcome.stderr


def test_a_fault_in_a_rule_is_the_plugins():
    @plugins.decomposition("com.example.Broken")
    def broken(b, x):
        return x.colour

    with pytest.raises(graphferry.Error, match=r"node 'y' \(Broken\): the plug-in's broken failed.*test_plugins.py"):
        result("y = com.example.Broken(x)")


@pytest.mark.parametrize("source", [graph_def(SHRINKING), model("y = com.example.Snake(x)")], ids=["tf", "onnx"])
def test_an_unsupported_op_points_to_the_guide(source):
    with pytest.raises(graphferry.Error, match=r"docs/plugins\.md.*--keep-unknown"):
        graphferry.import_graph(source)


def test_an_attribute_that_no_rule_names_is_refused(example):
    with pytest.raises(graphferry.Error, match="phase=2 is not supported"):
        result("y = com.example.Snake<phase=2>(x)")
    with pytest.raises(graphferry.Error, match="phase=2 is not supported"):
        graphferry.import_graph(graph_def(placeholder("x"), node("y", "Addons>Softshrink", "x", phase="i: 2")))


def test_a_decomposition_runs_converts_and_differentiates(example, tmp_path):
    source, expected = model("y = com.example.Snake<frequency=2.0>(x)"), X + np.sin(2 * X) ** 2 / 2
    graph = graphferry.import_graph(source)
    np.testing.assert_allclose(graphferry.run(graph, {"x": X})["y"], expected, 1e-6)
    report = graphferry.convert(source, tmp_path / "m.onnx")
    assert report.verdict == "consistent"  # ONNX Runtime cannot load the source
    np.testing.assert_allclose(in_onnx_runtime(tmp_path / "m.onnx"), expected, 1e-6)
    (slope,) = graphferry.run(graphferry.grad(graph, of="y", wrt=["x"]), {"x": X}).values()
    np.testing.assert_allclose(slope, 1 + np.sin(4 * X), 1e-5)


def test_an_op_with_a_kernel_runs_differentiates_and_is_written_as_itself(example, tmp_path):
    source = model("y = com.example.CubeRoot(x)")
    graph = graphferry.import_graph(source)
    (slope,) = graphferry.run(graphferry.grad(graph, of="y", wrt=["x"]), {"x": X}).values()
    np.testing.assert_allclose(slope, np.abs(X) ** (-2 / 3) / 3, 1e-6)
    assert graphferry.convert(source, tmp_path / "m.onnx").verdict == "consistent"
    written = onnx.load(tmp_path / "m.onnx")
    assert [(x.domain, x.op_type) for x in written.graph.node] == [("com.example", "CubeRoot")]
    assert {x.domain: x.version for x in written.opset_import}["com.example"] == 3
    with pytest.raises(graphferry.Error, match=r"TensorFlow cannot express these ops:\s+com.example.CubeRoot"):
        graphferry.export_graph(graph, tmp_path / "m.pb")


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
def test_a_kernel_runs_between_the_backends_own(example, backend):
    body = """a = Neg(x)  r = com.example.CubeRoot(a)  s = com.example.CubeRoot(r)  t = Mul(s, a)
        c = Constant<value_floats=[27.0]>()  u = com.example.CubeRoot(c)  y = Sum(t, u, r, x)"""
    expected = np.cbrt(np.cbrt(-X)) * -X + 3 + np.cbrt(-X) + X
    np.testing.assert_allclose(result(body, backend=backend), expected, 1e-6)


def test_a_backend_without_the_kernel_says_so(example):
    with pytest.raises(graphferry.Error, match=r"(?s)OpenVINO cannot load.*docs/plugins\.md"):
        result("y = com.example.CubeRoot(x)", backend="openvino")


@pytest.mark.parametrize(("backend", "other"), [("numpy", "onnxruntime"), ("onnxruntime", "numpy")])
def test_a_kernel_replaces_a_standard_ops_on_its_backend_alone(backend, other):
    graph = graphferry.import_graph(model("y = Relu(x)"))
    graphferry.run(graph, {"x": X}, backend=backend)
    plugins.kernel("Relu", backend=backend)(lambda x: np.abs(x))
    assert graphferry.run(graph, {"x": X}, backend=backend)["y"].tolist() == [8, 0.25]
    assert graphferry.run(graph, {"x": X}, backend=other)["y"].tolist() == [0, 0.25]


def test_a_backend_runs_and_checks(example, tmp_path):
    np.testing.assert_allclose(result("y = Exp(x)", backend="reference"), np.exp(X), 1e-6)
    report = graphferry.convert(model("y = Exp(x)"), tmp_path / "m.onnx", backend="reference")
    assert (report.verdict, report.target_runtime) == ("consistent", "the backend 'reference'")


def test_a_backend_gets_only_its_ops_and_its_devices():
    functions = {"Add": np.add, "Mul": np.multiply}

    @plugins.backend("tiny", devices=["left", "right"], ops=functions)
    def compile(graph, device):
        def call(feeds):
            memory = {x: feeds[x.name] for x in graph.inputs}
            for x in graph.nodes:
                memory[x.outputs[0]] = functions[x.op](*(memory[value] for value in x.inputs))
            return {output.name: memory[value] for output, value in zip(graph.outputs, graph.results, strict=True)}

        return call

    assert result("y = Sum(x, x, x)", backend="tiny", device="left").tolist() == [-24, 0.75]
    with pytest.raises(graphferry.Error, match=r"'tiny' cannot express these ops:\s+Sin"):
        result("y = Sin(x)", backend="tiny", device="left")
    with pytest.raises(graphferry.Error, match="Choose from: 'left', 'right'"):
        result("y = Sin(x)", backend="tiny")


@pytest.mark.parametrize(("results", "message"), [({}, "no output 'y'"), ({"y": [[1.0]]}, r"the shape \[1, 1\]")])
def test_a_backends_results_are_checked(results, message):
    plugins.backend("wrong")(lambda graph, device: lambda feeds: results)
    with pytest.raises(graphferry.Error, match=message):
        result("y = Neg(x)", backend="wrong")


def test_a_decorator_without_names_is_refused():
    for decorator in (plugins.kernel, plugins.backend):
        with pytest.raises(graphferry.Error, match="name"):
            decorator(lambda x: x)
