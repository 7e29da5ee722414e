"""Models that are made to measure: `python synthetic.py FOLDER NAME...`. Each takes `x` and gives `y`."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

WIDTH = 8
LARGE_WIDTH, LARGE_LAYERS = 4096, 38  # 2.55 GB
_DEPTHS = {"chain": None, "towers": 10}  # in layers


def made(folder: Path, *names: str) -> list[Path]:
    """In a process of its own, which takes TensorFlow's memory away with it."""
    if missing := [name for name in names if not (folder / name).exists()]:
        subprocess.run([sys.executable, __file__, folder, *missing], check=True)
    return [folder / name for name in names]


def _layers(form: str, count: int) -> Iterator[tuple[str, str, list[str]]]:
    """`count` layers of MatMul, Add and Tanh, in one chain or in towers side by side, as (name, op, inputs)."""
    depth, tops = _DEPTHS[form] or count, []
    for index in range(count):
        below = f"tanh{index - 1}" if index % depth else "x"
        yield f"kernel{index}", "Const", []
        yield f"bias{index}", "Const", []
        yield f"product{index}", "MatMul", [below, f"kernel{index}"]
        yield f"sum{index}", "Add", [f"product{index}", f"bias{index}"]
        yield f"tanh{index}", "Tanh", [f"sum{index}"]
        if index % depth == depth - 1:
            tops.append(f"tanh{index}")
    yield "y", "Sum", tops


def _weight(name: str, rng: np.random.Generator) -> Any:
    return rng.normal(0, 0.3, (WIDTH, WIDTH) if name.startswith("kernel") else WIDTH).astype(np.float32)


def graph_def(path: Path, layers: list[tuple[str, str, list[str]]]) -> None:
    import tensorflow as tf

    graph, rng = tf.compat.v1.GraphDef(versions={"producer": 1000}), np.random.default_rng(0)
    floats = {"type": tf.float32.as_datatype_enum}
    shape = {"shape": tf.TensorShape([None, WIDTH]).as_proto()}
    graph.node.add(name="x", op="Placeholder", attr={"dtype": floats, "shape": shape})
    for name, op, inputs in layers:
        attrs: dict[str, Any] = {"T": floats}
        if op == "Const":
            attrs = {"dtype": floats, "value": {"tensor": tf.make_tensor_proto(_weight(name, rng))}}
        elif op == "Sum":
            op, attrs = "AddN", {"T": floats, "N": {"i": len(inputs)}}
        graph.node.add(name=name, op=op, input=inputs, attr=attrs)
    path.write_bytes(graph.SerializeToString())


def onnx_model(path: Path, layers: list[tuple[str, str, list[str]]]) -> None:
    rng = np.random.default_rng(0)
    nodes = [onnx.helper.make_node(op, inputs, [name], name) for name, op, inputs in layers if op != "Const"]
    weights = [onnx.numpy_helper.from_array(_weight(name, rng), name) for name, op, _ in layers if op == "Const"]
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", WIDTH]) for name in "xy")
    graph = onnx.helper.make_graph(nodes, "layers", [x], [y], weights)
    onnx.save(onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", 18)]), path)


def large_weights(path: Path) -> None:
    import tensorflow as tf

    module = tf.Module()
    shape = (LARGE_WIDTH, LARGE_WIDTH)
    module.kernels = [tf.Variable(tf.random.stateless_uniform(shape, (0, i), -0.03, 0.03)) for i in range(LARGE_LAYERS)]

    def serve(x: Any) -> Any:
        for kernel in module.kernels:
            x = tf.tanh(x @ kernel)
        return {"y": x}

    tf.saved_model.save(module, path, tf.function(serve).get_concrete_function(tf.TensorSpec([None, LARGE_WIDTH])))


def keras_lstm(path: Path) -> None:
    """Laid out as a folder of models is."""
    import keras

    keras.utils.set_random_seed(0)
    x = keras.Input((None, 64), name="x")
    model = keras.Model(x, {"y": keras.layers.LSTM(128, return_sequences=True)(x)})
    model.export(path / "saved_model", verbose=False)
    np.savez(path / "io_0.npz", **{"in:x": np.random.default_rng(0).normal(size=(1, 100, 64)).astype("f")})


def make(path: Path) -> None:
    if path.name == "tiny.pb":
        graph_def(path, [("bias", "Const", []), ("y", "Add", ["x", "bias"])])
    elif path.suffix:  # such as chain_10000.onnx
        form, nodes = path.stem.split("_")
        (graph_def if path.suffix == ".pb" else onnx_model)(path, list(_layers(form, int(nodes) // 5)))
    else:
        {"large_weights": large_weights, "keras_lstm": keras_lstm}[path.name](path)


if __name__ == "__main__":
    drafts = Path(sys.argv[1], "drafts")  # so that an interrupted run leaves nothing that looks finished
    drafts.mkdir(parents=True, exist_ok=True)
    for model_name in sys.argv[2:]:
        make(drafts / model_name)
        (drafts / model_name).rename(drafts.with_name(model_name))
