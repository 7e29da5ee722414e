"""`graphferry ops`."""

import click

from graphferry.cli.output import aligned, command, show

_HEADINGS = {"tensorflow": ("TensorFlow op", "to ONNX"), "onnx": ("ONNX op", "to TensorFlow")}


@command
@click.argument("words", metavar="[WORD]...", nargs=-1)
@click.option("--from", "source", type=click.Choice(list(_HEADINGS)), help="List this framework's ops alone.")
def ops(words: tuple[str, ...], source: str | None, as_json: bool) -> None:
    """List the ops that execute and convert, with their limits; or those that have a WORD in their name."""
    from graphferry import op_support

    listed = {}
    for framework, rows in (("tensorflow", op_support.tensorflow_ops), ("onnx", op_support.onnx_ops)):
        if source in (None, framework):
            listed[framework] = [row for row in rows() if any(word.lower() in row.op.lower() for word in words or [""])]
    tables = []
    for framework, found in listed.items():
        name, target = _HEADINGS[framework]
        lines = [(row.op, "yes" if row.executes else "no", row.converts, row.limits) for row in found]
        if lines:
            tables.append(aligned([(name, "executes", target, "limits"), *lines]))
    data = {framework: [row._asdict() for row in found] for framework, found in listed.items()}
    show("\n\n".join(tables) or "No supported op has such a name.", data, as_json)
