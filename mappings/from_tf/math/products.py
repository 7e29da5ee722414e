"""Matrix products and Einsum."""

import string

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, DType
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.linalg.matrix_steps import adjoint
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.nn.windows import ranked
from graphferry.mappings.from_tf.registry import from_tf

ELLIPSIS = "..."


@from_tf("MatMul")
def matmul(b: Builder, x: Value, y: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    x, y = ranked(b, x, 2), ranked(b, y, 2)
    return (b.move_axis(x, 0, 1) if transpose_a else x) @ (b.move_axis(y, 0, 1) if transpose_b else y)


@from_tf("SparseMatMul", ignores=("a_is_sparse", "b_is_sparse"))
def mostly_zero_matmul(b: Builder, x: Value, y: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    return matmul(b, b.cast(x, FLOAT32), b.cast(y, FLOAT32), transpose_a=transpose_a, transpose_b=transpose_b)


@from_tf("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(b: Builder, x: Value, y: Value, *, adj_x: bool, adj_y: bool, Tout: DType | None = None) -> Value:
    if Tout is not None:
        x, y = b.cast(x, Tout), b.cast(y, Tout)
    return (adjoint(b, x) if adj_x else x) @ (adjoint(b, y) if adj_y else y)


@from_tf("Einsum", ignores=("N",))
def einsum(b: Builder, inputs: list[Value], *, equation: str) -> Value:
    sources, output = _with_letters(equation).split("->")
    terms = sources.split(",")
    if all(ELLIPSIS in term for term in terms) and len(terms) > 1:
        inputs = _align_ellipses(b, inputs, terms)
    distinct = "".join(label for at, label in enumerate(output) if label == "." or output.index(label) == at)
    y = b.Einsum(*inputs, equation=f"{sources}->{distinct}")
    return y if distinct == output else _onto_diagonals(b, y, distinct, output)


@from_tf("XlaEinsum")
def binary_einsum(b: Builder, x: Value, y: Value, *, equation: str) -> Value:
    return einsum(b, [x, y], equation=equation)


def _with_letters(equation: str) -> str:
    """TensorFlow takes any character as a label."""
    labels = [label for label in dict.fromkeys(equation) if label not in ".,->"]
    if len(labels) > len(string.ascii_letters):
        raise Unsupported(f"an equation can have at most {len(string.ascii_letters)} labels")
    return equation.translate(dict(zip(map(ord, labels), string.ascii_letters, strict=False)))


def _align_ellipses(b: Builder, inputs: list[Value], terms: list[str]) -> list[Value]:
    """In ONNX an ellipsis stands for the same number of axes in every input."""
    spans = [x.rank - len(term) + len(ELLIPSIS) for x, term in zip(inputs, terms, strict=True)]
    return [
        x if span == max(spans) else b.Unsqueeze(x, [term.index(".") + axis for axis in range(max(spans) - span)])
        for x, term, span in zip(inputs, terms, spans, strict=True)
    ]


def _onto_diagonals(b: Builder, y: Value, distinct: str, output: str) -> Value:
    """A label that the output repeats puts the values on a diagonal, with zeros around it."""
    labels = output.replace(ELLIPSIS, "." * (y.rank - len(distinct.replace(ELLIPSIS, ""))))
    repeats = [(labels.index(label), at) for at, label in enumerate(labels) if label != "." and label in labels[:at]]
    y = b.Unsqueeze(y, [at for _, at in repeats])
    for pair in repeats:
        steps = b.arange(b.dim(y, pair[0]))
        grids = [b.Unsqueeze(steps, [other for other in range(y.rank) if other != axis]) for axis in pair]
        y = b.Where(b.Equal(*grids), y, 0)
    return y
