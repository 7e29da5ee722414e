"""Recovers the activations that JAX spells with a selection or an exponential: Sigmoid, Softplus, Elu and the like."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import either_order, keeps_shape, scalar_of, sole_producer
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.value import Value

PIECEWISE_FUSIONS = Rules("recover piecewise activations")


def _argument(y: Value | None, *ops: str) -> Value | None:
    """x, if `y` is these functions of x, the outermost first."""
    for op in ops:
        node = y and y.produced_by(op)
        y = node and node.input(0)
    return y


def _with_number(y: Value, op: str) -> tuple[Value, float | None]:
    """The other operand and the scalar of a commutative op; `y` and None if it is none such."""
    node = y.produced_by(op)
    pairs = either_order(node) if node else ()
    return next(((x, number) for x, other in pairs if not other.rank and (number := scalar_of(other))), (y, None))


@PIECEWISE_FUSIONS.rule("Div")
def recover_sigmoid_and_softsign(b: Builder, node: Node) -> Replacement:
    rest, one = _with_number(node.input(1), "Add")
    if one != 1 or node.output.dtype != FLOAT32 or not keeps_shape(node, rest):
        return None
    if _argument(rest, "Abs") is node.input(0):
        return b.Softsign(node.input(0))
    x = _argument(rest, "Exp", "Neg")
    return b.Sigmoid(x) if x and scalar_of(node.input(0)) == 1 else None


@PIECEWISE_FUSIONS.rule("Where")
def recover_softplus(b: Builder, node: Node) -> Replacement:
    """As logaddexp(x, 0): NaN, or else max(x, 0) + log1p(exp(-|x|))."""
    x, total = node.input(1), node.input(2).produced_by("Add")
    if total is None or x.dtype != FLOAT32 or _argument(node.input(0), "IsNaN") is not x:
        return None
    ramp, bend = _argument(total.input(0), "Relu"), _argument(total.input(1), "Log1p", "Exp", "Neg", "Abs")
    return b.Softplus(x) if ramp is x and bend is x else None


def _below_zero(node: Node) -> tuple[Value, Value] | None:
    """x, and what a selection gives in its place where x is negative."""
    test = node.input(0).produced_by("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    if test is None or scalar_of(test.input(1)) != 0:
        return None
    x, (above, below) = test.input(0), (node.input(1), node.input(2))[:: 1 if "Greater" in test.op else -1]
    return (x, below) if above is x and x.dtype == FLOAT32 and keeps_shape(node, x) else None


@PIECEWISE_FUSIONS.rule("Where")
def recover_rectifier(b: Builder, node: Node) -> Replacement:
    x, below = _below_zero(node) or (None, None)
    if x is None or below is None:
        return None
    curve, alpha = _with_number(below, "Mul")
    if curve is x and alpha is not None:
        return b.LeakyRelu(x, alpha=alpha)
    if bent := _argument(curve, "Expm1"):
        safe = bent.produced_by("Where")  # JAX keeps the positive numbers from the exponential
        is_elu = bent is x or (safe is not None and safe.input(0) is node.input(0) and safe.inputs[2] is x)
        is_above_first = node.input(1) is x
        return b.Elu(x, alpha=alpha or 1.0) if is_elu and is_above_first else None
    product = below.produced_by("Mul")
    slope = next((other for one, other in either_order(product) if one is x), None) if product else None
    return b.PRelu(x, slope) if slope and slope.tensor is not None else None


@PIECEWISE_FUSIONS.rule("Mul")
def recover_selu(b: Builder, node: Node) -> Replacement:
    y, gamma = _with_number(node.output, "Mul")
    elu = sole_producer(y, "Elu") if gamma is not None and y.dtype == FLOAT32 else None
    return b.Selu(elu.input(0), alpha=elu.attrs["alpha"], gamma=gamma) if elu and gamma and gamma > 0 else None
