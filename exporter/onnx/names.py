"""The names in a written file."""

import re
from collections.abc import Iterable

from graphferry.ir import dims, dtypes
from graphferry.ir.dims import Sym

_LONGEST_STEM = 24


class ValueNames:
    """Hands out each name once."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = set(reserved)
        self._counts: dict[str, int] = {}

    def claim(self, wish: str) -> str:
        wish = name = writable(wish)
        while name in self._taken:
            self._counts[wish] = self._counts.get(wish, 0) + 1
            name = f"{wish}__{self._counts[wish]}"  # frameworks use one underscore for their own tensors
        self._taken.add(name)
        return name


class DimNames:
    """One name for each dynamic dim of the interface."""

    def __init__(self, symbols: Iterable[str]) -> None:
        self._by_dim = {dims.named(name): name for name in symbols if not name.startswith(dims.ANONYMOUS)}
        self._names = ValueNames(self._by_dim.values())

    def name(self, dim: Sym, tensor: str, axis: int, declared: object) -> str:
        """`declared` is what the source called the dim at this place."""
        if dim not in self._by_dim:
            if isinstance(declared, str):
                return declared
            self._by_dim[dim] = self._names.claim(f"{_identifier(tensor)}_dim{axis}")
        return writable(self._by_dim[dim])


def _identifier(tensor: str) -> str:
    """Tools take a dim's name for a variable's, in flags and in generated code."""
    stem = re.sub(r"\W+", "_", tensor.removesuffix(":0"), flags=re.ASCII)[-_LONGEST_STEM:].strip("_")
    return stem if stem.isidentifier() else f"x{stem}"


def writable(name: str) -> str:
    """protobuf takes only valid Unicode."""
    return name if name.isascii() else dtypes.encode(name).decode(errors="backslashreplace")
