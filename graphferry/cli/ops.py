"""`graphferry ops`."""

import click

from graphferry.cli.options import deploying
from graphferry.cli.output import aligned, command, show

_HEADINGS = {"tensorflow": ("TensorFlow op", "to ONNX"), "onnx": ("ONNX op", "to TensorFlow")}


@command
@click.argument("words", metavar="[WORD]...", nargs=-1)
@click.option("--from", "source", type=click.Choice(list(_HEADINGS)), help="List this framework's ops alone.")
@deploying
def ops(words: tuple[str, ...], source: str | None, runtime: str | None, as_json: bool) -> None:
    """List the ops that execute and convert, with their limits; or those that have a WORD in their name.

    With --runtime, a further table lists the ops that the runtime has. Others are rewritten in these, or refused.
    """
    from graphferry import op_support
    from graphferry.format_table import find_deployment

    def is_wanted(op: str) -> bool:
        return any(word.lower() in op.lower() for word in words or [""])

    native = {} if runtime is None else find_deployment(runtime)[0].native_ops(runtime)
    listed = {}
    for framework, rows in (("tensorflow", op_support.tensorflow_ops), ("onnx", op_support.onnx_ops)):
        if source in (None, framework):
            listed[framework] = [row for row in rows() if is_wanted(row.op)]
    tables = []
    for framework, found in listed.items():
        name, target = _HEADINGS[framework]
        lines = [(row.op, "yes" if row.executes else "no", row.converts, row.limits) for row in found]
        if lines:
            tables.append(aligned([(name, "executes", target, "limits"), *lines]))
    data = {framework: [row._asdict() for row in found] for framework, found in listed.items()}
    if runtime is not None:
        data["runtime"] = [{"op": op, "takes": takes} for op, takes in native.items() if is_wanted(op)]
        rows_of_runtime = [(row["op"], row["takes"]) for row in data["runtime"]] or [("none", "")]
        tables.append(aligned([(f"op of {runtime}", "takes"), *rows_of_runtime]))
    show("\n\n".join(tables) or "No supported op has such a name.", data, as_json)
