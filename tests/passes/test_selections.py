import numpy as np
import pytest

from harness.rewrites import ops_left

X = "(float[n, 4] x) => (float[] y)"
F = np.float32
STACK = (
    X
    + """{
    e = Exp(x) u = Unsqueeze(x, a) v = Unsqueeze(e, a) s = Concat<axis=2>(u, v)
    g = Gather<axis=%d>(s, i) y = Relu(g)
}"""
)
INDICATOR = X + "{c = Less(x, one) y = Where(c, one, other)}"

# The graph, its weights, and the ops that must be left. A row that keeps its ops shows a rule holding back.
CASES = {
    "constant condition": (X + "{e = Exp(x) a = Where(c, x, e) y = Relu(a)}", {"c": False}, "Exp Relu"),
    "constant condition that broadcasts": (X + "{y = Where(c, one, x)}", {"c": True, "one": F(1)}, "Where"),
    "mixed condition": (X + "{e = Exp(x) y = Where(c, x, e)}", {"c": [True, False] * 2}, "Exp Where"),
    "indicator": (INDICATOR, {"one": F(1), "other": F(0)}, "Less Cast"),
    "indicator with negative zero": (INDICATOR, {"one": F(1), "other": F(-0.0)}, "Less Where"),
    "indicator that adds an axis": (INDICATOR, {"one": F(1), "other": np.zeros((1, 1, 1), F)}, "Less Where"),
    "empty part": (X + "{e = Slice(x, z, z) a = Concat<axis=0>(x, e) y = Relu(a)}", {"z": [0]}, "Relu"),
    "part that may be empty": (X + "{e = Exp(x) y = Concat<axis=0>(x, e)}", {}, "Exp Concat"),
    "part of a stack": (STACK % -1, {"a": [2], "i": -1}, "Exp Relu"),
    "across a stack": (STACK % 1, {"a": [2], "i": 1}, "Unsqueeze Exp Unsqueeze Concat Gather Relu"),
    "row of wide parts": (X + "{s = Concat<axis=1>(x, x) y = Gather<axis=1>(s, i)}", {"i": 1}, "Concat Gather"),
}


@pytest.mark.parametrize("name", CASES)
def test_ops_left(name):
    text, weights, expected = CASES[name]
    assert ops_left(text, **weights) == expected
