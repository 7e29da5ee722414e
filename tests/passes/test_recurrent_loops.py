"""A loop around a cell becomes the op, and stays a loop wherever the op would compute something else."""

import pytest

from harness.rewrites import ops_left

PLAIN = "new = Tanh(sum) next = Identity(new) out = Identity(new)"
MASKED = "new = Tanh(sum) live = Gather(mask, turn) next = Where(live, new, {held}) out = Where(live, new, {gap})"


def recurrent_ops(cell, *, row="turn", source="x", again="Identity(go)"):
    text = f"""(float[T, N, 3] x, float[N, 2] start, float[T, N, 1] m, float[T, N, 2] wide)
    => (float[N, 2] last, float[T, N, 2] y) {{
        zero = Constant<value_float = 0.0>()
        first = Constant<value_int = 0>()
        true = Constant<value = bool {{1}}>()
        shape = Shape(x)
        steps = Gather(shape, first)
        mask = Greater(m, zero)
        by_unit = Greater(wide, zero)
        zeros = Expand(zero, two)
        flipped = Slice(x, minus, end, axis, minus)
        last, y = Loop(steps, true, start) <body = step (int64 turn, bool go, float[N, 2] h)
        => (bool again, float[N, 2] next, float[N, 2] out) {{
            again = {again}
            row = Gather({source}, {row})
            seen = MatMul(row, w)
            recalled = MatMul(h, r)
            sum = Add(seen, recalled)
            {cell}
        }}>
    }}"""
    constants = {"two": [1, 2], "minus": [-1], "end": [-(2**63)], "axis": [0]}
    ops = ops_left(text, w=(3, 2), r=(2, 2), **constants).split()
    return [op for op in ops if op in ("Loop", "RNN")]


@pytest.mark.parametrize("source", ["x", "flipped"])
@pytest.mark.parametrize("cell", [PLAIN, MASKED.format(held="h", gap="zeros"), MASKED.format(held="h", gap="h")])
def test_fires(cell, source):
    assert recurrent_ops(cell, source=source) == ["RNN"]


HELD_BACK = {
    "a gap resets the state": (MASKED.format(held="zeros", gap="zeros"), {}),
    "a gap gives something else": (MASKED.format(held="h", gap="start"), {}),
    "a mask for each unit": (MASKED.format(held="h", gap="h").replace("mask", "by_unit"), {}),
    "only the state is masked": ("out = Tanh(sum) live = Gather(mask, turn) next = Where(live, out, h)", {}),
    "the sum is stacked": ("next = Tanh(sum) out = Identity(sum)", {}),
    "the old state is stacked": ("next = Tanh(sum) out = Identity(h)", {}),
    "a further term": ("more = Add(sum, h) next = Tanh(more) out = Identity(next)", {}),
    "one row for every turn": (PLAIN, {"row": "first"}),
    "the loop may end early": (PLAIN, {"again": "Less(turn, steps)"}),
}


@pytest.mark.parametrize("name", HELD_BACK)
def test_holds_back(name):
    cell, options = HELD_BACK[name]
    assert recurrent_ops(cell, **options) == ["Loop"]
