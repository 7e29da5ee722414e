"""Symbolic dimensions: integer polynomials over named sizes.

Two dims compare equal only when they are provably the same, so `!=` means "not known to be equal".
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from graphferry.ir.errors import ShapeMismatch

ANONYMOUS = "?"
_LONGEST_EXPRESSION = 160  # past this, a dim is as good as unknown and only slows inference down
_MOST_TERMS = 12
_serial = itertools.count()


class Atom(NamedTuple):
    """A name, or a function of dims that no polynomial expresses. `text` identifies it."""

    text: str
    is_size: bool = True  # known not to be negative
    function: str = ""
    arguments: tuple[Dim, ...] = ()


Monomial = tuple[Atom, ...]


class Sym:
    """A dim that is not a plain integer. Arithmetic gives an `int` whenever the symbols cancel."""

    __slots__ = ("terms", "text")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms
        self.text = _spell(terms)

    @property
    def atom(self) -> Atom | None:
        """The one atom that this is, if it is no more than that."""
        (monomial, factor), *others = self.terms.items()
        return monomial[0] if not others and factor == 1 and len(monomial) == 1 else None

    def __add__(self, other: Dim) -> Dim:
        terms = dict(self.terms)
        for monomial, factor in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _polynomial(terms)

    def __mul__(self, other: Dim) -> Dim:
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), _terms(other).items()):
            monomial = tuple(sorted(left + right, key=lambda atom: atom.text))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return _polynomial(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __eq__(self, other: object) -> bool:
        # The text alone could mislead: a model may name a dim "n + 1", and twice that is not 2*n + 1.
        return self is other or (isinstance(other, Sym) and self.text == other.text and self.terms == other.terms)

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


Dim: TypeAlias = int | Sym


def named(name: str) -> Sym:
    """The size called `name`. Dims of one name are the same."""
    return Sym({(Atom(name),): 1})


def unknown(*, is_size: bool = True) -> Sym:
    """A new symbol, equal to nothing else."""
    return Sym({(Atom(f"{ANONYMOUS}{next(_serial)}", is_size),): 1})


def is_anonymous(dim: Dim) -> bool:
    return any(name.startswith(ANONYMOUS) for name in symbols(dim))


def symbols(dim: Dim) -> set[str]:
    names: set[str] = set()
    for atom in itertools.chain.from_iterable(_terms(dim)):
        names.update(*map(symbols, atom.arguments)) if atom.function else names.add(atom.text)
    return names


def is_nonnegative(dim: Dim) -> bool:
    """True only when that is provable."""
    return all(factor >= 0 and all(atom.is_size for atom in monomial) for monomial, factor in _terms(dim).items())


def is_from_sizes(dim: Dim) -> bool:
    """Whether `dim` is computed from sizes alone, and not from the content of a tensor."""
    atoms = itertools.chain.from_iterable(_terms(dim))
    return all(all(map(is_from_sizes, atom.arguments)) if atom.function else atom.is_size for atom in atoms)


def may_overflow(dim: Dim, bits: int) -> bool:
    """Whether `dim` has so large a coefficient that everyday sizes take it out of a signed integer's range."""
    return any(abs(factor) >> (bits - (7 if monomial else 2)) for monomial, factor in _terms(dim).items())


def differ(a: Dim, b: Dim) -> bool:
    """True only when the two are provably different."""
    difference = a - b
    return isinstance(difference, int) and difference != 0


def agree(a: Dim, b: Dim, what: str = "dims") -> Dim:
    """The more telling of two dims that an op requires to be equal."""
    if isinstance(a, int) and isinstance(b, int) and a != b:
        raise ShapeMismatch(f"{what} must be equal, but are {a} and {b}")
    if a == b or isinstance(a, int):
        return a
    return b if isinstance(b, int) or (is_anonymous(a) and not is_anonymous(b)) else a


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceil_divide(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def minimum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(b - a):
        return a
    return b if is_nonnegative(a - b) else _symmetric("min", (a, b), is_nonnegative(a) and is_nonnegative(b))


def maximum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(a - b):
        return a
    return b if is_nonnegative(b - a) else _symmetric("max", (a, b), is_nonnegative(a) or is_nonnegative(b))


def broadcast(a: Dim, b: Dim) -> Dim:
    if a == b or b == 1 or (a != 1 and _is_capped(b, a)):
        return a
    if a == 1 or _is_capped(a, b):
        return b
    if isinstance(a, int) or isinstance(b, int):
        return agree(a, b, "dims that broadcast")
    return _symmetric("broadcast", (a, b), True)


def _is_capped(capped: Dim, dim: Dim) -> bool:
    """Whether `capped` is min(dim, limit), as when a table of positions is sliced to a sequence's length."""
    arguments = _arguments("min", capped)
    return len(arguments) == 2 and dim in arguments and any(isinstance(x, int) and x > 0 for x in arguments)


def _arguments(function: str, dim: Dim) -> tuple[Dim, ...]:
    atom = dim.atom if isinstance(dim, Sym) else None
    return atom.arguments if atom and atom.function == function else (dim,)


def _symmetric(function: str, operands: tuple[Dim, Dim], is_size: bool) -> Dim:
    arguments = tuple(sorted({x for operand in operands for x in _arguments(function, operand)}, key=str))
    return _polynomial({(Atom(f"{function}({', '.join(map(str, arguments))})", is_size, function, arguments),): 1})


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if a == b:
        return 1
    if isinstance(b, Sym) or b < 0:
        quotient = _divide_exactly(a, b)
        return _quotient_atom(a, b) if quotient is None else quotient
    terms = _terms(a)
    whole = {monomial: factor // b for monomial, factor in terms.items() if not monomial or factor % b == 0}
    rest = a - _polynomial(whole) * b
    if isinstance(rest, int):
        return _polynomial(whole)
    offset = rest.terms.get((), 0)
    match _arguments("floor", rest - offset):
        case (inner, int(divisor)) if divisor > 0:  # keeps a chain of strided convolutions short
            return _polynomial(whole) + (inner + offset * divisor) // (divisor * b)
    return _polynomial(whole) + _quotient_atom(rest, b)


def _quotient_atom(a: Dim, b: Dim) -> Dim:
    top, bottom = (x if isinstance(x, int) or x.atom else f"({x})" for x in (a, b))
    return _polynomial({(Atom(f"floor({top}/{bottom})", is_nonnegative(a) and is_nonnegative(b), "floor", (a, b)),): 1})


def _divide_exactly(a: Dim, b: Dim) -> Dim | None:
    (divisor, divisor_factor), *others = _terms(b).items()
    if others:
        return None
    terms: dict[Monomial, int] = {}
    for monomial, factor in _terms(a).items():
        remaining = list(monomial)
        for atom in divisor:
            if atom not in remaining:
                return None
            remaining.remove(atom)
        if factor % divisor_factor:
            return None
        terms[tuple(remaining)] = factor // divisor_factor
    return _polynomial(terms)


def _terms(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Sym) else {(): int(dim)} if dim else {}


def _polynomial(terms: Mapping[Monomial, int]) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    result = Sym(terms)
    if len(terms) > _MOST_TERMS or len(result.text) > _LONGEST_EXPRESSION:
        if not is_from_sizes(result):
            return unknown(is_size=False)
        return unknown() if is_nonnegative(result) else unknown() - unknown()  # a size alone would claim a sign
    return result


def _spell(terms: Mapping[Monomial, int]) -> str:
    parts = []
    for monomial, factor in terms.items():
        name = "*".join(atom.text for atom in monomial)
        text = str(abs(factor)) if not name else name if abs(factor) == 1 else f"{abs(factor)}*{name}"
        parts.append((not name, name, f"{'-' if factor < 0 else '+'} {text}"))
    return " ".join(text for _, _, text in sorted(parts)).removeprefix("+ ")


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int | None:
    """The dim's value given the `sizes` of symbols, or None if it uses another symbol."""
    total = 0
    for monomial, term in _terms(dim).items():
        for atom in monomial:
            size = _evaluate_atom(atom, sizes)
            if size is None:
                return None
            term *= size
        total += term
    return total


def _evaluate_atom(atom: Atom, sizes: Mapping[str, int]) -> int | None:
    if not atom.function:
        return sizes.get(atom.text)
    arguments = [size for argument in atom.arguments if (size := evaluate(argument, sizes)) is not None]
    if len(arguments) < len(atom.arguments):
        return None
    if atom.function == "floor":
        return arguments[0] // arguments[1] if arguments[1] else None
    return (
        min(arguments)
        if atom.function == "min" or (atom.function == "broadcast" and 0 in arguments)
        else max(arguments)
    )
