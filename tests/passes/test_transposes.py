import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from harness.rewrites import ops_left, optimized


def between_transposes(body):
    """`body` computes b from a, channels last."""
    return f"""(float[n, 3, 4, 5] x) => (float[] y) {{
        a = Transpose<perm=[0, 2, 3, 1]>(x) {body} y = Transpose<perm=[0, 3, 1, 2]>(b)
    }}"""


@pytest.mark.parametrize(
    ("body", "weights", "expected"),
    [
        ("r = Relu(a) b = Mul(r, k)", {"k": (3,)}, "Relu Mul"),
        ("r = Sigmoid(a) b = Mul(r, a)", {}, "Sigmoid Mul"),
        ("b = Concat<axis=-1>(a, a)", {}, "Concat"),
        ("m = ReduceMean(a, k) b = Mul(a, m)", {"k": [1, 2]}, "ReduceMean Mul"),
        ("b = Pad(a, k)", {"k": [0, 1, 2, 0, 0, 3, 0, 1]}, "Pad"),
        ("b = Slice(a, s, e)", {"s": [0, 1], "e": [1, 3]}, "Slice"),
        ("b = Tile(a, k)", {"k": [1, 2, 3, 1]}, "Tile"),
        ("b = Gather<axis=3>(a, k)", {"k": [2, 0]}, "Gather"),
        ("p, q = Split<axis=2>(a, k) b = Concat<axis=2>(q, p)", {"k": [2, 3]}, "Split Concat"),
        ("b = Softmax(a)", {}, "Transpose Softmax Transpose"),
    ],
)
def test_transposes_cancel_across(body, weights, expected):
    assert ops_left(between_transposes(body), **weights) == expected


def test_one_transpose_does_not_become_two():
    text = "(float[n, 3, 4] x) => (float[] y, float[] z) {t = Transpose<perm=[0, 2, 1]>(x) y = Relu(t) z = Softmax(t)}"
    assert ops_left(text).count("Transpose") == 1


def test_other_input_is_not_transposed_for_nothing():
    text = "(float[3, 4] x, float[4, 3] z) => (float[] y) {t = Transpose(x) y = Add(t, z)}"
    assert ops_left(text) == "Transpose Add"


def test_dense_layer_takes_features_in_any_order():
    text = "(float[n, 3, 4, 5] x) => (float[] y) {t = Transpose<perm=[0, 2, 3, 1]>(x) f = Flatten(t) y = MatMul(f, w)}"
    assert ops_left(text, w=(60, 2)) == "Reshape MatMul"


class RandomModel:
    """A tangle of transposes and of the ops that they pass through."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        shape = [int(size) for size in rng.choice([1, 2, 2, 3], rng.integers(2, 5))]
        self.values = {"x": np.zeros(shape)}
        for _ in range(12):
            name = list(self.values)[-min(rng.geometric(0.6), len(self.values))]
            if self.values[name].ndim in range(1, 6) and self.values[name].size < 2000:
                self.grow(name, self.values[name])
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in list(self.values)[1:][-2:]]
        given = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
        graph = helper.make_graph(self.nodes, "tangle", [given], outputs, self.weights)
        self.model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])

    def add(self, op, inputs, result, **attrs):
        names = []
        for each in inputs:
            if not isinstance(each, str):
                self.weights.append(numpy_helper.from_array(np.asarray(each), f"w{len(self.weights)}"))
            names.append(each if isinstance(each, str) else self.weights[-1].name)
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.values)}"], **attrs))
        self.values[f"v{len(self.values)}"] = np.asarray(result)

    def grow(self, name, x):
        rng = self.rng
        axis, perm = int(rng.integers(-x.ndim, x.ndim)), rng.permutation(x.ndim).tolist()
        twin = str(rng.choice([other for other, y in self.values.items() if y.shape == x.shape]))
        widths, keep = rng.integers(0, 2, (2, x.ndim)), int(rng.integers(2))
        match rng.integers(14):
            case 0:
                self.add("Tanh", [name], x)
            case 1:
                self.add("Sub", [twin, name], x)
            case 2:
                self.add("Mul", [name, rng.standard_normal(x.shape[axis:]).astype("f")], x)
            case 3:
                self.add("Concat", [name, twin], np.concatenate([x, x], axis), axis=axis)
            case 4:
                self.add("ReduceMax", [name, [axis]], x.max(axis, keepdims=bool(keep)), keepdims=keep)
            case 5:
                self.add("Unsqueeze", [name, [axis]], np.expand_dims(x, axis))
            case 6 if x.shape[axis] == 1:
                self.add("Squeeze", [name, [axis]], x.squeeze(axis))
            case 7:
                self.add("Pad", [name, widths.ravel()], np.pad(x, widths.T))
            case 8:
                self.add("Gather", [name, [0, -1] if keep else 0], x.take([0, -1] if keep else 0, axis), axis=axis)
            case 9:
                self.add("Slice", [name, [-1], [-9], [axis], [-1]], x)
            case _:
                self.add("Transpose", [name], x.transpose(perm), perm=perm)


def test_random_tangles_keep_their_numbers():
    before = after = 0
    for seed in range(300):
        model = RandomModel(seed).model
        before += sum(node.op_type == "Transpose" for node in model.graph.node)
        after += sum(node.op == "Transpose" for node in optimized(model, sizes=(2,)).nodes)
    assert after < before / 2
