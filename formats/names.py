"""The short names by which a caller may give a tensor."""

import re
from collections.abc import Callable, Iterable, Sequence

from graphferry.formats.options import Reading
from graphferry.ir.errors import BadArgument

LIST_THEM = "`graphferry inspect MODEL --tensors` lists the tensors."
_AS_PRINTED = re.compile(r"(?:node )?'(.+)'(?: \([\w.]+\))?|(.+) \([\w.]+\)")


def unquoted(name: str) -> str:
    """`name`, if it was copied from an error with its quotes and its op."""
    printed = _AS_PRINTED.fullmatch(name)
    return printed[1] or printed[2] if printed else name


def ending_in(suffix: str, names: Iterable[str]) -> list[str]:
    """Those that are `suffix`, or end in it after a slash."""
    ending = "/" + suffix.removeprefix("/")
    return [name for name in names if name == suffix or name.endswith(ending)]


def the_only(name: str, found: Sequence[str]) -> str:
    if len(found) > 1:
        listed = ", ".join(map(repr, found[:8])) + ", ..." * (len(found) > 8)
        raise BadArgument(f"{name!r} fits {len(found)} tensors", remedy=f"Give more of its name: {listed}.")
    return found[0]


def with_full_names(reading: Reading, full_name: Callable[[str, bool], str]) -> Reading:
    """`full_name` is also told whether the name is an input's."""
    inputs = {name: full_name(name, True) for name in reading.inputs or ()}
    return reading._replace(
        inputs=reading.inputs and [inputs[name] for name in reading.inputs],
        outputs=reading.outputs and [full_name(name, False) for name in reading.outputs],
        shapes=reading.shapes and {inputs.get(name, name): shape for name, shape in reading.shapes.items()},
    )
