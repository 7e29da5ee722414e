"""ONNX models with loops, sequences, optionals and narrow types inside."""

import numpy as np

from harness.rewrites import model_of

SPLIT = "items = SplitToSequence (x, one)"
CONSTANTS = {
    "one": np.array(1),
    "two": np.array(2),
    "back": np.array(-1),
    "half": np.float32(0.5),
    "yes": np.array(True),
}
MODELS = {
    "insert": f"{SPLIT} more = SequenceInsert (items, x, back) y = ConcatFromSequence <axis = 0> (more)",
    "erase": f"{SPLIT} less = SequenceErase (items, one) y = ConcatFromSequence <axis = 1> (less)",
    "drop last": f"{SPLIT} less = SequenceErase (items) y = ConcatFromSequence <axis = -1, new_axis = 1> (less)",
    "uneven split": "items = SplitToSequence <axis = 1> (x, two) y = SequenceAt (items, back)",
    "map": f"""{SPLIT} mapped = SequenceMap (items) <body = f (float[1, 3] a) => (float[1, 3] b) {{ b = Exp (a) }}>
        y = ConcatFromSequence <axis = 0> (mapped)""",
    "optional": """maybe = Optional (x) has = OptionalHasElement (maybe) z = OptionalGetElement (maybe)
        y = Where (has, z, half)""",
    "counted loop": """rows = Size (x) trips = Sub (rows, two)
        last, y = Loop (trips, yes, x) <body = f (int64 i, bool go, float[N, 3] a) => (bool on, b, c) {
            on = Identity (go) b = Mul (a, half) c = Add (b, x) }>""",
    "growing loop": """y, sizes = Loop (, yes, x) <body = f (int64 i, bool go, float[?, 3] a) => (on, b, n) {
            b = Concat <axis = 0> (a, x) n = Size (b) on = Less (i, two) }>""",
    "loop that never turns": """trips = Sub (one, one)
        last, y = Loop (trips, yes, half) <body = f (int64 i, bool go, float a) => (bool on, float b, float c) {
            on = Identity (go) b = Neg (a) c = Exp (a) }>""",
    "branch in a loop": """y = Loop (two, yes, x) <body = f (int64 i, bool go, float[N, 3] a) => (bool on, b) {
            on = Identity (go) is_first = Less (i, one)
            b = If (is_first) <then_branch = g () => (c) { c = Mul (a, x) }, else_branch = h () => (c) { c = Sin (a) }>
        }>""",
    "float8": "narrow = Cast <to = 17> (x) y = Cast <to = 1> (narrow)",
    "quantised": "q = QuantizeLinear (x, half) y = DequantizeLinear (q, half)",
}


def container_model(name):
    text = MODELS[name]
    return model_of(f"(float[N, 3] x) => (y) {{ {text} }}", **{key: x for key, x in CONSTANTS.items() if key in text})
