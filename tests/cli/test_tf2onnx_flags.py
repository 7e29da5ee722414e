"""tf2onnx's flags. The expected names and orders are those that tf2onnx 1.17 wrote for these models and flags."""

import os

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from click.testing import CliRunner

import graphferry
from graphferry.cli import main

NAMES = {"zebra": 1, "apple": 2, "Mid": 3, "x10": 4, "x2": 5}  # each port is known by its size


class Negation(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([size], name=name) for name, size in NAMES.items()])
    def __call__(self, a, b, c, d, e):
        return {"z": -a, "a": -b, "M": -c, "output_10": -d, "output_2": -e}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, v1 = tmp_path_factory.mktemp("models"), tf.compat.v1
    tf.saved_model.save(module := Negation(), str(folder / "v2"), signatures=module.__call__)
    with tf.Graph().as_default(), v1.Session() as session:
        fed = {
            key: v1.placeholder("float32", [size], name)
            for key, name, size in zip(["zebra", "mid", "apple"], "qcm", [1, 2, 3], strict=True)
        }
        given = {
            key: tf.negative(x, name) for key, name, x in zip("zam", ["o2", "o3", "o1"], fed.values(), strict=True)
        }
        v1.saved_model.simple_save(session, str(folder / "v1"), fed, given)
    with tf.Graph().as_default() as graph:
        tf.add(v1.placeholder("float32", [2], "x"), v1.placeholder_with_default([1.0], [1], "bias"), "y")
    (folder / "default.pb").write_bytes(graph.as_graph_def().SerializeToString())
    inputs = [keras.Input([size], name=name) for name, size in (("zebra", 1), ("apple", 2))]
    keras.Model(inputs, [keras.layers.ReLU(name=n)(x) for n, x in zip("za", inputs, strict=True)]).save(
        folder / "k.keras"
    )
    return folder


def convert(models, flags):
    flag, name, *rest = flags.split()
    arguments = ["convert", flag, str(models / name), "--output", str(models / "out.onnx"), "--no-verify", *rest]
    return CliRunner().invoke(main, arguments)


def ports(path):
    graph = onnx.load(path).graph
    return " ".join(f"{x.name}={x.type.tensor_type.shape.dim[-1].dim_value}" for x in (*graph.input, *graph.output))


AS_TF2ONNX = pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "--saved-model v2 --rename-inputs A,B,C,D,E --rename-outputs V,W,X,Y,Z",
            "A=3 B=2 C=4 D=5 E=1 V=3 W=2 X=4 Y=5 Z=1",
        ),
        ("--saved-model v2 --rename-inputs A", "A=3 apple=2 x10=4 x2=5 zebra=1 M=3 a=2 output_10=4 output_2=5 z=1"),
        (
            "--saved-model v2 --use-graph-names",
            "mid:0=3 apple:0=2 x10:0=4 x2:0=5 zebra:0=1"
            " Identity:0=3 Identity_1:0=2 Identity_2:0=4 Identity_3:0=5 Identity_4:0=1",
        ),
        ("--saved-model v2 --inputs apple:0[2] --outputs Identity_1:0", "apple:0=2 Identity_1:0=2"),
        ("--saved-model v1 -vv --continue_on_error --extra_opset com.microsoft:1", "apple=3 mid=2 zebra=1 a=2 m=3 z=1"),
        ("--saved-model v1 --rename-inputs A,B,C --rename-outputs V,W,X", "A=3 B=2 C=1 V=2 W=3 X=1"),
        ("--saved-model v1 --use-graph-names", "m:0=3 c:0=2 q:0=1 o3:0=2 o1:0=3 o2:0=1"),
        ("--keras k.keras --rename-inputs A,B --rename-outputs V,W", "A=1 B=2 V=2 W=1"),
        ("--graphdef default.pb --inputs x:0 --outputs y:0 --use_default bias", "x:0=2 y:0=2"),
        ("--graphdef default.pb --inputs x:0 --outputs y:0 --ignore_default bias", "x:0=2 bias:0=1 y:0=2"),
        (
            "--graphdef default.pb --inputs x:0,bias:0 --outputs y:0 --target tensorrt --custom-ops Mine",
            "x:0=2 bias:0=1 y:0=2",
        ),
    ],
)


@AS_TF2ONNX
def test_ports_are_those_of_tf2onnx(models, flags, expected):
    result = convert(models, flags)
    assert result.exit_code == 0, result.output
    assert ports(models / "out.onnx") == expected


@AS_TF2ONNX
def test_tf2onnx_still_writes_those(models, flags, expected, monkeypatch):
    peer = pytest.importorskip("tf2onnx.convert")
    flag, name, *rest = flags.split()
    monkeypatch.setattr("sys.argv", ["tf2onnx", flag, str(models / name), "--output", str(models / "peer.onnx"), *rest])
    peer.main()
    assert ports(models / "peer.onnx") == expected


@pytest.mark.parametrize(
    ("flag", "equivalent"),
    [
        ("--concrete_function 0", "concrete_functions[INDEX]"),
        ("--load_op_libraries ops.so", "--plugin"),
        ("--output_frozen_graph frozen.pb", "convert SOURCE frozen.pb"),
        ("--dequantize", "DequantizeLinear"),
        ("--target rs6", "--opset"),
        ("--custom-ops A:one,B:two", "--keep-unknown"),
        ("--rename-inputs a,b,c,d", "'apple', 'mid', 'zebra'"),
    ],
)
def test_refusal_names_the_equivalent(models, flag, equivalent):
    result = convert(models, f"--saved-model v1 {flag}")
    assert result.exit_code == 2 and equivalent in result.output


@pytest.mark.parametrize("flag", ["--saved-model", "--keras"])
def test_channels_move_by_tf2onnx_s_name(tmp_path, flag):
    image = keras.Input([4, 5, 3], name="image")
    model, name = keras.Model(image, keras.layers.GlobalAveragePooling2D()(image)), "m.keras"
    model.save(tmp_path / name) if flag == "--keras" else model.export(tmp_path / (name := "m"), verbose=False)
    assert convert(tmp_path, f"{flag} {name} --inputs-as-nchw image:0").exit_code == 0
    assert ports(tmp_path / "out.onnx").startswith("image=5")


def test_equivalent_of_concrete_function(models):
    loaded = tf.saved_model.load(str(models / "v2"))
    graph = graphferry.import_graph(loaded.__call__.concrete_functions[0])
    results = graphferry.run(graph, {name: np.ones(size, "f") for name, size in NAMES.items()})
    assert results["a"].tolist() == [-1, -1]


def test_debug_shows_the_traceback(models, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    assert isinstance(convert(models, "--graphdef missing.pb --debug").exception, graphferry.Error)
