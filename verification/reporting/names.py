"""Names as people want to read them: without the scopes that all of them share."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

_CALL_SCOPES = re.compile(r"^((Stateful)?PartitionedCall(_\d+)?/)+")
_SCOPE = re.compile(r"[\w.-]*/(?=.)")


def without_calls(name: str) -> str:
    """TensorFlow 2 wraps each function in calls, which say nothing."""
    return _CALL_SCOPES.sub("", name)


class ShortNames:
    """The shortest ending of each name, in whole scopes, that no other name has."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._counts = Counter(ending for name in self._names for ending in _endings(name))

    def of(self, name: str) -> str:
        if name not in self._names:
            return without_calls(name)
        return next((ending for ending in _endings(name) if self._counts[ending] == 1), name)

    def within(self, text: str) -> str:
        """`text`, with the names that it quotes shortened."""
        return re.sub(r"'([^']*/[^']*)'", lambda found: f"'{self.of(found[1])}'", text)


def _endings(name: str) -> Iterator[str]:
    """The shortest first."""
    starts = [0]
    while scope := _SCOPE.match(name, starts[-1]):
        starts.append(scope.end())
    return (name[start:] for start in reversed(starts))
