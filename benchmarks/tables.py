"""Prints results as Markdown, a row at a time."""

from cost import Cost


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    print("|", " | ".join(map(_spelt, cells)), "|", flush=True)


def ratio(above: Cost | None, below: Cost | None) -> str | None:
    """Of CPU time."""
    if above is None or below is None or above.failure or below.failure:
        return None
    return f"{above.cpu / below.cpu:.1f}"


def _spelt(cell: object) -> str:
    if isinstance(cell, Cost):
        return "fails" if cell.failure else f"{cell.cpu:.2f} s, {cell.megabytes:,.0f} MB"
    return "" if cell is None else str(cell)
