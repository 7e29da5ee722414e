"""Reads a few nodes of float arithmetic as a polynomial, so that a pattern need not list each way to write it."""

import math
from collections.abc import Callable, Collection, Iterator

from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import scalar_of
from graphferry.ir.value import Value

Monomial = frozenset[tuple[Value, int]]  # each value with its power, which may be negative
Polynomial = dict[Monomial, float]

_ARITHMETIC = frozenset({"Add", "Div", "Mul", "Neg", "Pow", "Reciprocal", "Sub"})
_DEEPEST = 6
_MOST_TERMS = 6


def term(*values: Value, over: Value | None = None) -> Monomial:
    return frozenset([(value, values.count(value)) for value in values] + ([(over, -1)] if over else []))


def expand(value: Value, variables: Collection[Value], depth: int = _DEEPEST) -> Polynomial:
    """What is neither arithmetic nor a single number counts as one more variable."""
    node, opaque = value.producer, {term(value): 1.0}
    if value in variables:
        return opaque
    if (number := scalar_of(value)) is not None:
        return {term(): float(number)}
    if node is None or node.op not in _ARITHMETIC or not depth:
        return opaque
    first, *rest = (expand(node.input(index), variables, depth - 1) for index in range(len(node.inputs)))
    second = rest[0] if rest else {}
    result: Polynomial | None
    if node.op in ("Add", "Sub", "Neg"):
        first, second = ({}, first) if node.op == "Neg" else (first, second)
        sign = 1 if node.op == "Add" else -1
        result = {key: first.get(key, 0) + sign * second.get(key, 0) for key in first | second}
    elif node.op == "Pow":
        exponent = scalar_of(node.input(1))
        result = _product(first, first if exponent == 2 else _product(first, first)) if exponent in (2, 3) else None
    elif node.op == "Reciprocal":
        result = _inverse(first)
    else:
        factor = second if node.op == "Mul" else _inverse(second)
        result = factor and _product(first, factor)
    return opaque if result is None or len(result) > _MOST_TERMS else result


def is_close(found: Polynomial, wanted: Polynomial) -> bool:
    """Coefficients may be off by what writing them in float32, or to seven digits, costs."""
    return found.keys() == wanted.keys() and all(math.isclose(found[key], wanted[key], rel_tol=1e-6) for key in found)


def operands_below(node: Node, depth: int = 4) -> Iterator[Value]:
    """The values that `node` reaches through arithmetic alone, nearest first."""
    level = [node]
    for _ in range(depth):
        values = [x for x in dict.fromkeys(x for each in level for x in each.inputs) if x and x.tensor is None]
        yield from values
        level = [x.producer for x in values if x.producer is not None and x.producer.op in _ARITHMETIC]


def producers_below(node: Node, is_wanted: Callable[[Node], bool]) -> list[Node]:
    return [x.producer for x in operands_below(node) if x.producer is not None and is_wanted(x.producer)]


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    result: Polynomial = {}
    for left, factor in a.items():
        for right, other in b.items():
            powers = dict(left)
            for value, power in right:
                powers[value] = powers.get(value, 0) + power
            key = frozenset(powers.items())  # a power of 0 stays: x / x is not 1 where x is 0
            result[key] = result.get(key, 0) + factor * other
    return result


def _inverse(polynomial: Polynomial) -> Polynomial | None:
    if len(polynomial) != 1 or 0 in polynomial.values():
        return None
    return {frozenset((value, -power) for value, power in key): 1 / factor for key, factor in polynomial.items()}
