"""Names that TensorFlow accepts, made from any text."""

import re

_INVALID = re.compile(r"[^A-Za-z0-9_./-]")


class NodeNames:
    """The names that are taken in one graph or function."""

    def __init__(self, *reserved: str) -> None:
        self._counts = dict.fromkeys(reserved, 0)

    def take(self, wish: str) -> str:
        base = name = valid_name(wish)
        while name in self._counts:
            self._counts[base] += 1
            name = f"{base}_{self._counts[base]}"
        self._counts[name] = 0
        return name

    def __contains__(self, name: str) -> bool:
        return name in self._counts


def valid_name(wish: str) -> str:
    """A tensor `name:0` becomes the node `name`."""
    name = _INVALID.sub("_", wish.removesuffix(":0")).strip("/")
    return name if re.match(r"[A-Za-z0-9.]", name) else f"x{name}"
