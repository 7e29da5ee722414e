"""`graphferry grad`."""

from typing import Any

import click

import graphferry
from graphferry.cli.options import reading, split_names, trusting
from graphferry.cli.output import command, show
from graphferry.ir.errors import printable


@command
@click.argument("model")
@click.argument("target")
@click.option("--of", metavar="NAME", required=True, help="The output whose sum is differentiated.")
@click.option(
    "--wrt", metavar="NAMES", required=True, multiple=True, callback=split_names, help="The inputs and weights."
)
@reading
@trusting
@click.option("--opset", type=int, help="The ONNX opset.  [default: the lowest from 18 up that suits the model]")
def grad(model: str, target: str, of: str, wrt: list[str], opset: int | None, as_json: bool, **options: Any) -> None:
    """Write a model that computes the gradients of MODEL.

    TARGET has the inputs of MODEL, and an output NAME_grad for each name in --wrt. It is not verified.
    """
    gradients = graphferry.grad(graphferry.import_graph(model, **options), of, wrt)
    graphferry.export_graph(gradients, target, opset=opset)
    types = {str(output.name): str(output.type) for output in gradients.outputs}
    lines = [f"wrote {target}", *(f"  {name}: {type}" for name, type in types.items())]
    lines += [f"note: {note}" for note in gradients.notes]
    show("\n".join(map(printable, lines)), {"target": target, "outputs": types, "notes": gradients.notes}, as_json)
