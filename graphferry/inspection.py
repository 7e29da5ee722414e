"""What is in a model, as plain data and as text."""

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from graphferry.blockers import BlockerSearch
from graphferry.detection import detect
from graphferry.format_table import WRITTEN, find_deployment
from graphferry.formats.options import Reading, Writing
from graphferry.formats.paths import files_in
from graphferry.formats.summary import Ports
from graphferry.importing import opened, with_batch_of_one
from graphferry.ir.errors import BadArgument, printable

Facts = dict[str, Any]


def inspect_model(path: Path, reading: Reading, runtime: str | None = None, python: Path | None = None) -> Facts:
    formats = WRITTEN.values() if runtime is None else [find_deployment(runtime)[0]]
    source = replace(detect(path), python=python)
    with opened(source, reading) as readable:
        summary = readable.format.summarize(readable, reading)
        reading = reading._replace(signature=reading.signature or summary.signature)
        search = BlockerSearch(readable, reading, summary.flow)
        is_fixed = runtime is not None and find_deployment(runtime)[1].fixes_batch
        if is_fixed and search.graph and (pinned := with_batch_of_one(reading, search.graph)):
            search = BlockerSearch(readable, pinned, summary.flow)
        targets = search.by_target(formats, Writing(runtime=runtime))
    graph = search.graph
    ports = summary.declared if graph is None else Ports.of(graph)
    stages = {"read": search.on_reading.blockers}
    return {
        "model": str(path),
        "format": source.format.name,
        "producer": None if source.format.is_traced else summary.producer,
        "opsets": summary.opsets,
        "bytes": sum(file.stat().st_size for file in files_in(source.parts())),
        "parameters": summary.parameters,
        "signatures": [
            {"name": name, "tag": tag, **each._asdict()}
            for tag, named in summary.signatures.items()
            for name, each in named.items()
        ],
        "signature": summary.signature,
        **ports._asdict(),
        "ops": dict(sorted(summary.ops.items(), key=lambda item: (-item[1], item[0]))),
        **({"delegation": summary.delegation._asdict()} if summary.delegation else {}),
        **({} if runtime is None else {"runtime": runtime}),
        "targets": {
            target: {
                "blockers": [
                    {"stage": stage, "op": x.op, "nodes": x.nodes, "reason": x.reason, "certain": x.is_certain}
                    for stage, blockers in (stages | {"write": found.blockers}).items()
                    for x in blockers
                ],
                "complete": found.is_complete,
            }
            for target, found in targets.items()
        },
        "notes": [*source.notes, *([] if graph is None else graph.notes)],
    }


def find_tensors(path: Path, reading: Reading, pattern: str, python: Path | None = None) -> dict[str, str]:
    """The types of those whose names hold `pattern`, in which * and ? stand for any text and any character."""
    with opened(replace(detect(path), python=python), reading) as readable:
        tensors = readable.format.tensors(readable, reading)
    glob = f"*{pattern.lower().replace('[', '[[]')}*"
    if found := {name: type for name, type in tensors.items() if fnmatchcase(name.lower(), glob)}:
        return found
    raise BadArgument(f"no tensor's name holds {pattern!r}", remedy="Leave the pattern out, to list all.", file=path)


def as_text(facts: Facts) -> str:
    from rich.filesize import decimal

    summary = {
        "format": facts["format"],
        "producer": facts["producer"],
        "opsets": ", ".join(f"{domain} {version}" for domain, version in facts["opsets"].items()),
        "size": decimal(facts["bytes"]),
        "parameters": f"{facts['parameters']:,}",
        "signature": facts["signature"],
        "runtime": facts.get("runtime"),
    }
    lines = [facts["model"], *_rows({key: text for key, text in summary.items() if text})]
    for side in ("inputs", "outputs"):
        lines += [side, *_rows(facts[side])]
    lines += ["signatures", *map(_signature_line, facts["signatures"])] if facts["signatures"] else []
    lines += [f"ops ({sum(facts['ops'].values()):,} nodes)", *_rows(facts["ops"])]
    lines += _delegation_lines(**facts["delegation"]) if "delegation" in facts else []
    lines += [*_blocker_lines(facts["targets"]), *(f"note: {note}" for note in facts["notes"])]
    return "\n".join(map(printable, lines))


def _rows(table: Facts) -> list[str]:
    width = max(map(len, table), default=0)
    return [f"  {key:{width}}  {value}" for key, value in table.items()]


def _delegation_lines(delegate: str, parts: int, left: dict[str, int]) -> list[str]:
    count = sum(left.values())
    head = f"{delegate} takes {parts} part{'s' * (parts != 1)}, and leaves {count or 'no'} op{'s' * (count != 1)}"
    return [head, *_rows(left)]


def _signature_line(signature: Facts) -> str:
    inputs, outputs = (", ".join(f"{x}: {y}" for x, y in signature[side].items()) for side in ("inputs", "outputs"))
    tag = f" [{signature['tag']}]" * bool(signature["tag"])
    return f"  {signature['name']}{tag}  ({inputs}) -> ({outputs})"


def _blocker_lines(targets: Facts) -> Iterator[str]:
    if unread := [blocker for blocker in next(iter(targets.values()))["blockers"] if blocker["stage"] == "read"]:
        yield "blockers for every target"
        yield from (f"  {_blocker_line(blocker)}" for blocker in unread)
    yield "targets"
    width = max(map(len, targets))
    for target, found in targets.items():
        count = len(found["blockers"])
        status = f"{count or 'no'} blocker{'s' * (count != 1)}"
        status += "; part of the model could not be examined" * (not found["complete"])
        yield f"  {target:{width}}  {status}"
        yield from (f"    {_blocker_line(blocker)}" for blocker in found["blockers"] if blocker["stage"] == "write")


def _blocker_line(blocker: Facts) -> str:
    nodes, reason = blocker["nodes"], " ".join(blocker["reason"].split())
    where = f" ({len(nodes)} nodes, such as {nodes[0]!r})" if nodes[1:] else "".join(f" (node {x!r})" for x in nodes)
    return f"{'perhaps ' * (not blocker['certain'])}{blocker['op']}{where}: {reason}" if blocker["op"] else reason
