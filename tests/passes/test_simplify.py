import numpy as np
import pytest

from harness.rewrites import model_of, ops_left, optimized

X = "(float[n, 4] x) => (float[] y)"
ZERO, ONE, SIX = np.float32(0), np.float32(1), np.float32(6)

# The graph, its weights, and the ops that must be left. A row that keeps its ops shows a rule holding back.
CASES = {
    "identity": (X + "{a = Identity(x) y = Relu(a)}", {}, "Relu"),
    "cast there and back": (X + "{a = Cast<to=11>(x) b = Cast<to=1>(a) y = Relu(b)}", {}, "Relu"),
    "cast that rounds": (X + "{a = Cast<to=6>(x) y = Cast<to=1>(a)}", {}, "Cast Cast"),
    "neutral operands": (X + "{a = Add(zero, x) b = Div(a, one) y = Relu(b)}", {"zero": ZERO, "one": ONE}, "Relu"),
    "zero minus x": (X + "{y = Sub(zero, x)}", {"zero": ZERO}, "Sub"),
    "neutral operand that adds an axis": (X + "{y = Mul(x, one)}", {"one": np.ones((1, 1, 1), "f")}, "Mul"),
    "double negation": (X + "{a = Neg(x) b = Neg(a) y = Relu(b)}", {}, "Relu"),
    "squeeze of unsqueeze": (X + "{a = Unsqueeze(x, i) b = Squeeze(a, i) y = Relu(b)}", {"i": [1]}, "Relu"),
    "two reshapes": (X + "{a = Reshape(x, s) y = Reshape(a, t)}", {"s": [-1], "t": [-1, 2]}, "Reshape"),
    "whole slice": (X + "{a = Slice(x, s, e) y = Relu(a)}", {"s": [0], "e": [2**62]}, "Relu"),
    "reversing slice": (X + "{y = Slice(x, s, e, a, s)}", {"s": [-1], "e": [-(2**62)], "a": [1]}, "Slice"),
    "slice that may cut": (X + "{y = Slice(x, s, e)}", {"s": [0], "e": [4]}, "Slice"),
    "empty pad": (X + "{a = Pad(x, p) y = Relu(a)}", {"p": [0, 0, 0, 0]}, "Relu"),
    "pad that shifts": (X + "{y = Pad(x, p)}", {"p": [0, 1, 0, -1]}, "Pad"),
    "needless expand": (X + "{s = Shape(x) a = Expand(w, s) y = Add(x, a)}", {"w": (4,)}, "Add"),
    "needed expand": (X + "{a = Expand(x, s) y = Add(a, w)}", {"w": (4,), "s": [2, 1, 1]}, "Expand Add"),
    "relu6": (X + "{a = Relu(x) y = Min(a, six)}", {"six": SIX}, "Clip"),
    "crossed bounds": (X + "{a = Min(x, one) y = Max(a, six)}", {"one": ONE, "six": SIX}, "Min Max"),
    "duplicates": (X + "{a = Mul(x, one) b = Exp(a) c = Exp(x) y = Add(b, c)}", {"one": ONE}, "Exp Add"),
    "unlike attributes": (X + "{a = Elu<alpha=1.0>(x) b = Elu<alpha=2.0>(x) y = Add(a, b)}", {}, "Elu Elu Add"),
    "constants": (X + "{a = Transpose(w) b = Sqrt(a) y = MatMul(x, b)}", {"w": (3000, 4)}, "MatMul"),
    "large fill": (X + "{a = ConstantOfShape(s) y = MatMul(x, a)}", {"s": [4, 9000]}, "ConstantOfShape MatMul"),
    "shared weight": (
        X + "{a = MatMul(x, w) t = Transpose(w) y = MatMul(a, t)}",
        {"w": (4, 9000)},
        "MatMul Transpose MatMul",
    ),
    "shape arithmetic": (
        X + "{s = Shape(x) n = Gather(s, i) u = Unsqueeze(n, a) t = Concat<axis=0>(u, k) y = Reshape(x, t)}",
        {"i": 0, "a": [0], "k": [2, 2]},
        "Reshape",
    ),
    "two dynamic dims": (
        """(float[n, m, 4] x) => (float[] y) {
            s = Shape(x) c = Cast<to=6>(s) g = Gather(c, i) t = Concat<axis=0>(g, k) l = Cast<to=7>(t) y = Reshape(x, l)
        }""",
        {"i": [1, 0], "k": np.int32([4])},
        "Shape Shape Concat Reshape",
    ),
    "tensordot": (
        """(float[n, m, 4] x) => (float[] y) {
            f = Reshape(x, flat) p = MatMul(f, w) s = Shape<end=2>(x) t = Concat<axis=0>(s, k) y = Reshape(p, t)
        }""",
        {"flat": [-1, 4], "w": (4, 3), "k": [3]},
        "MatMul",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_ops_left(name):
    text, weights, expected = CASES[name]
    assert ops_left(text, **weights) == expected


def test_constant_shape_still_takes_an_empty_batch():
    text = """(float[n, m, 4] x) => (float[] y) {
        s = Shape<end=2>(x) t = Concat<axis=0>(s, k) y = Reshape<allowzero=1>(x, t)
    }"""
    assert ops_left(text, sizes=(0, 3), k=[2, 2]) == "Reshape"


def test_two_random_draws_stay_two():
    text = X + "{a = RandomUniformLike(x) b = RandomUniformLike(x) y = Sub(a, b)}"
    assert ops_left(text, sizes=()) == "RandomUniformLike RandomUniformLike Sub"


def test_unused_and_unchanging_loop_state_is_dropped():
    text = (
        X
        + """{
        y, unused, fixed = Loop(three, , x, x, x) <body = step (int64 i, bool c, float[] a, float[] b, float[] k)
            => (bool go, float[] a2, float[] b2, float[] k2) {
            go = Identity(c) a2 = Add(a, k) b2 = Exp(b) k2 = Identity(k)
        }>
    }"""
    )
    (loop,) = optimized(model_of(text, three=3)).nodes
    assert [len(loop.outputs), [node.op for node in loop.attrs["body"].nodes]] == [1, ["Add"]]


def test_loop_state_that_feeds_a_result_is_kept():
    text = (
        X
        + """{
        y, unused = Loop(three, , x, x) <body = step (int64 i, bool c, float[] a, float[] b)
            => (bool go, float[] a2, float[] b2) { go = Identity(c) a2 = Add(a, b) b2 = Tanh(b) }>
    }"""
    )
    assert ops_left(text, three=3) == "Loop Add Tanh"


def test_unused_result_of_a_branch_is_dropped():
    text = (
        X
        + """{
        n = Size(x) c = Greater(n, ten)
        y, unused = If(c) <
            then_branch = t () => (float[] a, float[] b) { a = Relu(x) b = Exp(x) },
            else_branch = e () => (float[] p, float[] q) { p = Neg(x) q = Cos(x) }>
    }"""
    )
    assert ops_left(text, ten=10).split("If ")[1] == "Relu Neg"
