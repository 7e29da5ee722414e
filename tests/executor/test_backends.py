"""One suite, on every backend. The expected values are NumPy's own functions', or a fixture's golden record."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import graphferry
from graphferry.executor import runtimes
from graphferry.ir.builder import Builder
from graphferry.verification.golden.record import read_record
from harness.pairs import FIXTURES, cli

RUNTIMES = ["onnxruntime", "openvino", "tensorflow"]
every_backend = pytest.mark.parametrize("backend", ["numpy", *RUNTIMES])
X = np.random.default_rng(0).standard_normal((3, 4)).astype("f")
ONNX = FIXTURES / "onnx_cnn/model.onnx"


def graph_of(build, **inputs):
    """Each input is a dtype and a shape. `build` gives the outputs by name."""
    with Builder() as b:
        for name, value in build(b, *(b.input(name, *type) for name, type in inputs.items())).items():
            b.output(name, value)
    return b.graph


def doubling(dtype="f", shape=("n", 4)):
    return graph_of(lambda b, x: {"y": x + x}, x=(dtype, shape))


def assert_gives(graph, feeds, backend, expected):
    results = graphferry.run(graph, feeds, backend=backend)
    assert list(results) == list(expected)
    for name, want in expected.items():
        assert isinstance(results[name], np.ndarray)
        if np.asarray(want).dtype.kind in "fc":
            np.testing.assert_allclose(results[name], want, rtol=1e-4, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(results[name], want, strict=True)


@every_backend
@pytest.mark.parametrize("fixture", ["keras_cnn/saved_model", "onnx_cnn/model.onnx", "onnx_recurrent/model.onnx"])
def test_a_fixture_gives_what_its_framework_gave(backend, fixture):
    graph = graphferry.import_graph(FIXTURES / fixture)
    for trial in read_record((FIXTURES / fixture).with_name("golden")).trials:
        assert_gives(graph, trial.feeds, backend, {x.name: trial.expected[x.name] for x in graph.outputs})


@every_backend
def test_names_and_dtypes_are_the_graphs_own(backend):
    def build(b, x, flag, unused):
        total = b.ReduceSum(x, keepdims=0)
        return {"a b:1": total, "again": total, "x:0": x, "größe": b.ArgMax(x, axis=1), "c": b.constant(7), "no": ~flag}

    graph = graph_of(build, **{"x:0": ("f", ["n", 4]), "is/on": ("?", []), "unused": ("i", [1])})
    expected = {"a b:1": X.sum(), "again": X.sum(), "x:0": X, "größe": X.argmax(1)[:, None], "c": 7, "no": False}
    assert_gives(graph, {"x:0": X, "is/on": True, "unused": [1]}, backend, expected)


@every_backend
def test_an_input_may_pass_through_a_node_unchanged(backend):
    assert_gives(graph_of(lambda b, x: {"y": b.Dropout(x)}, x=("f", [3, 4])), {"x": X}, backend, {"y": X})


@every_backend
@pytest.mark.parametrize("dtype", ["float16", "int32", "int64", "uint8", "complex64"])
def test_a_dtype_comes_back(backend, dtype):
    x = np.arange(12).reshape(4, 3).T.astype(dtype)  # not contiguous
    assert_gives(doubling(dtype), {"x": x}, backend, {"y": x + x})


@every_backend
def test_complex_values_stay_complex(backend):
    graph, z = graph_of(lambda b, z: {"square": z * z, "part": b.Imag(z)}, z=("c8", ["n", 4])), X + 2j * X[::-1]
    assert_gives(graph, {"z": z}, backend, {"square": z * z, "part": z.imag})


@every_backend
def test_shapes_may_change_between_calls(backend):
    graph = doubling(shape=None)
    for x in (X, X[:1], X[0], X[:0], X[0, 0]):
        assert_gives(graph, {"x": x}, backend, {"y": x + x})


@every_backend
def test_a_named_dim_may_be_fed_two_sizes(backend):
    graph = graph_of(lambda b, x, y: {"z": b.Concat(x, y, axis=0)}, x=("f", ["n", 4]), y=("f", ["n", 4]))
    assert_gives(graph, {"x": X, "y": X[:1]}, backend, {"z": np.concatenate([X, X[:1]])})


@every_backend
def test_control_flow(backend):
    def build(b, x, count):
        (grown,) = b.loop(count, b.constant(True), [x], lambda turn, goes_on, state: [goes_on, state + x])
        return {"y": b.if_(count > 2, lambda: [-grown], lambda: [grown * 2])[0]}

    graph = graph_of(build, x=("f", ["n", 4]), count=("int64", []))
    assert_gives(graph, {"x": X, "count": 3}, backend, {"y": -4 * X})
    assert_gives(graph, {"x": X, "count": 1}, backend, {"y": 4 * X})


@every_backend
def test_products_keep_single_precision(backend):
    """OpenVINO's default, on a processor that has bfloat16, is off by a hundredth."""
    left, right = np.random.default_rng(1).standard_normal((2, 64, 64)).astype("f")
    graph = graph_of(lambda b, x: {"y": x @ right}, x=("f", [64, 64]))
    assert_gives(graph, {"x": left}, backend, {"y": (left.astype("d") @ right).astype("f")})


@every_backend
@pytest.mark.parametrize("x", [np.array([1 + 1e-12]), np.array([2**40]), np.array(["é", ""], object)], ids=str)
def test_a_wide_value_is_exact_or_refused(backend, x):
    graph = graph_of(lambda b, x: {"y": b.Concat(x, x, axis=0)}, x=(x.dtype, ["n"]))
    if backend == "openvino":
        with pytest.raises(graphferry.Error, match=r"(?s)OpenVINO.*another backend"):
            graphferry.run(graph, {"x": x}, backend=backend)
    else:
        np.testing.assert_array_equal(graphferry.run(graph, {"x": x}, backend=backend)["y"], np.tile(x, 2), strict=True)


def test_openvino_refuses_a_constant_that_it_would_clip():
    with pytest.raises(graphferry.Error, match="32 bits"):
        graphferry.run(graph_of(lambda b, x: {"y": x + 2**40}, x=("int64", [1])), {"x": [1]}, backend="openvino")


@every_backend
def test_a_transform_takes_the_axis_that_it_is_given(backend):
    signal = np.random.default_rng(2).standard_normal((1, 4, 6, 1)).astype("f")
    spectrum = np.fft.rfft(signal[..., 0], axis=2).astype("c8")
    graph = graph_of(lambda b, x: {"y": b.DFT(x, None, 2, onesided=1)}, x=("f", signal.shape))
    assert_gives(graph, {"x": signal}, backend, {"y": np.stack([spectrum.real, spectrum.imag], -1)})


@every_backend
def test_ties_keep_their_order(backend):
    x = np.random.default_rng(3).integers(0, 2, (40, 3), "i")
    graph = graph_of(lambda b, x: {"order": b.many("TopK", x, b.Shape(x, end=1), axis=0)[1]}, x=("i", ["n", 3]))
    assert_gives(graph, {"x": x}, backend, {"order": np.argsort(-x, 0, kind="stable")})


@pytest.mark.parametrize("backend", ["numpy", "openvino", "tensorflow"])
def test_a_recurrence_stops_at_each_length(backend):
    def build(b, x, lengths):
        weights = np.random.default_rng(4).standard_normal((2, 2, 16, 4)).astype("f")
        return {"y": b.LSTM(x, *weights, None, lengths, hidden_size=4, direction="bidirectional")}

    graph = graph_of(build, x=("f", ["t", "n", 4]), lengths=("i", ["n"]))
    feeds = {"x": np.stack([X, -X], 1), "lengths": [3, 1]}
    assert_gives(graph, feeds, backend, graphferry.run(graph, feeds, backend="onnxruntime"))


def test_openvino_refuses_what_it_miscomputes():
    graph = graph_of(lambda b, x: {"y": b.Unique(x, sorted=0)}, x=("f", [4]))
    with pytest.raises(graphferry.Error, match=r"(?s)Unique.*another backend"):
        graphferry.run(graph, {"x": X[0]}, backend="openvino")


@every_backend
def test_a_failure_is_an_error_of_ours(backend):
    graph = graph_of(lambda b, x: {"y": b.Reshape(x, [5])}, x=("f", ["n"]))
    with pytest.raises(graphferry.Error, match="failed"):
        graphferry.run(graph, {"x": X[0]}, backend=backend)


@pytest.mark.parametrize("backend", RUNTIMES)
def test_threads_share_one_conversion_that_leaves_no_files(backend, monkeypatch, tmp_path):
    writes = []

    def spied(write):
        return lambda graph, path, writing: writes.append(path) or write(graph, path, writing)

    for writer in ("write_onnx", "write_graph"):
        monkeypatch.setattr(runtimes, writer, spied(getattr(runtimes, writer)))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    graph, feeds = doubling(), [X[: 1 + index % 3] * index for index in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: graphferry.run(graph, {"x": x}, backend=backend)["y"], feeds))
    assert all(np.array_equal(y, x + x) for x, y in zip(feeds, results, strict=True))
    assert [path.is_relative_to(tmp_path) for path in writes] == [True]
    assert list(tmp_path.glob("graphferry*")) == []


@every_backend
def test_a_changed_graph_is_compiled_again(backend):
    graph = doubling()
    graphferry.run(graph, {"x": X}, backend=backend)
    with Builder(graph) as b:
        b.output("z", -graph.inputs[0])
    assert_gives(graph, {"x": X}, backend, {"y": X + X, "z": -X})


def test_tensorflow_takes_large_weights_as_a_saved_model(monkeypatch):
    monkeypatch.setattr(runtimes, "LARGEST_FROZEN_BYTES", 0)
    graph = graph_of(lambda b, x: {"y": x @ b.constant(X.T, name="w")}, x=("f", ["n", 4]))
    assert_gives(graph, {"x": X}, "tensorflow", {"y": X @ X.T})


@every_backend
def test_a_missing_device_is_refused_with_those_that_exist(backend):
    assert graphferry.run(doubling(), {"x": X}, backend=backend, device="CPU")["y"].shape == X.shape
    with pytest.raises(graphferry.Error, match=r"(?is)no device 'abacus'.*Choose from: .*'cpu"):
        graphferry.run(doubling(), {"x": X}, backend=backend, device="abacus")


def test_a_missing_backend_is_refused_with_those_that_exist(monkeypatch):
    with pytest.raises(graphferry.Error, match="Choose from: 'numpy', 'onnxruntime', 'openvino', 'tensorflow'"):
        graphferry.run(doubling(), {"x": X}, backend="torch")
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(graphferry.Error, match=r"graphferry\[openvino\].*'numpy', 'onnxruntime', 'tensorflow'"):
        graphferry.run(doubling(), {"x": X}, backend="openvino")


@pytest.mark.skipif("AzureExecutionProvider" not in onnxruntime.get_available_providers(), reason="no second provider")
def test_onnx_runtime_leaves_work_to_the_cpu_only_on_request():
    """This provider has no kernel for any standard op, so it never does anything."""
    with pytest.raises(graphferry.Error, match="fallback to CPU"):
        graphferry.run(doubling(), {"x": X}, backend="onnxruntime", device="azure")
    assert np.array_equal(graphferry.run(doubling(), {"x": X}, backend="onnxruntime", device="azure,cpu")["y"], X + X)


@pytest.mark.parametrize(
    ("backend", "target", "conclusion"),
    [
        ("onnxruntime", "m.onnx", "verified: ONNX Runtime"),
        ("numpy", "m.onnx", "consistent: graphferry's executor against"),
        ("onnxruntime", "m.pb", "consistent: the backend 'onnxruntime' against"),
    ],
)
def test_only_a_backend_that_loads_the_file_earns_a_proof(backend, target, conclusion, tmp_path):
    result = cli("convert", ONNX, tmp_path / target, "--backend", backend)
    assert result.exit_code == 0
    assert conclusion in result.stdout
    assert ("verified" in result.stdout) == conclusion.startswith("verified")


@pytest.mark.parametrize("backend", ["onnxruntime", "numpy"])
def test_a_missing_device_is_no_verdict(backend, tmp_path):
    with pytest.raises(graphferry.Error, match="no device 'abacus'"):
        graphferry.convert(ONNX, tmp_path / "m.onnx", backend=backend, device="abacus")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("backend", ["openvino", "tensorflow"])
def test_a_divergence_is_located_on_the_backend(backend, tmp_path):
    for name, op in (("source", "Sin"), ("target", "Cos")):
        graph = graph_of(lambda b, x, op=op: {"y": b.Exp(b.many(op, b.Tanh(x))[0])}, x=("f", [3, 4]))
        graphferry.export_graph(graph, tmp_path / f"{name}.onnx")
    report = graphferry.verify(tmp_path / "source.onnx", tmp_path / "target.onnx", backend=backend)
    assert (report.verdict, report.divergence.op) == ("differs", "Sin")
    assert backend in report.target_runtime.lower()


def test_openvino_never_loads_its_telemetry(tmp_path):
    """A stand-in for that package tells of any import, in this process or in the one that runs the target."""
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    (tmp_path / "home").mkdir()
    graphferry.export_graph(doubling(), tmp_path / "m.onnx")
    script = """
import graphferry
graphferry.run(graphferry.import_graph("m.onnx"), {"x": [[1, 2, 3, 4]]}, backend="openvino")
print(graphferry.verify("m.onnx", "m.onnx", backend="openvino"))
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "HOME": str(tmp_path / "home")}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert "verified: OpenVINO" in printed
    assert not (tmp_path / "imported").exists()
    assert not (tmp_path / "home/intel").exists()


def test_the_command_takes_a_backend_and_a_device(tmp_path):
    graphferry.export_graph(doubling(), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    command = ["run", tmp_path / "m.onnx", "--data", tmp_path / "x.npy", "--backend", "onnxruntime"]
    assert cli(*command, "--output", tmp_path / "y.npz").exit_code == 0
    assert np.array_equal(np.load(tmp_path / "y.npz")["y"], X + X)
    refused = cli(*command, "--device", "abacus")
    assert (refused.exit_code, "CPUExecutionProvider" in refused.stderr) == (1, True)
