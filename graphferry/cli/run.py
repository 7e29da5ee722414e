"""`graphferry run`."""

from pathlib import Path
from typing import Any

import click

import graphferry
from graphferry.cli.options import placing, reading, trusting
from graphferry.cli.output import command, show
from graphferry.ir.errors import BadArgument, printable


@command
@click.argument("model")
@click.option("--data", metavar="FILE", help="The inputs: an .npz by name, or an .npy if there is one.")
@click.option("--output", metavar="FILE", type=Path, help="Save the outputs here, as an .npz by name.")
@reading
@trusting
@placing("numpy, onnxruntime, openvino or tensorflow.  [default: numpy]", "numpy")
def run(
    model: str, data: str | None, output: Path | None, backend: str, device: str, as_json: bool, **options: Any
) -> None:
    """Run MODEL. The default backend needs no framework."""
    import numpy as np

    from graphferry.ir.types import TensorType
    from graphferry.verification.sampling.data import read_sample

    if output is not None and output.exists() and any(output.samefile(path) for path in (model, data) if path):
        raise BadArgument("the output would overwrite a file that is read", file=output)
    graph = graphferry.import_graph(model, **options)
    results = graphferry.run(graph, read_sample(data or {}, graph), backend=backend, device=device)
    arrays = {name: array for key, result in results.items() for name, array in _flat(key, result).items()}
    if output is not None:
        _save(output, arrays)
    types = {name: str(TensorType(array.dtype, array.shape)) for name, array in arrays.items()}
    previews = {name: np.array2string(array.ravel(), 10**6, threshold=6, precision=5) for name, array in arrays.items()}
    show(
        "\n".join(printable(f"{name}: {types[name]} {previews[name]}") for name in arrays), {"outputs": types}, as_json
    )


def _flat(name: str, result: Any) -> dict[str, Any]:
    """The items of a sequence or a map become NAME/0, NAME/1 and so on."""
    import numpy as np

    if isinstance(result, list | dict):
        items = result.items() if isinstance(result, dict) else enumerate(result)
        return {key: array for index, item in items for key, array in _flat(f"{name}/{index}", item).items()}
    return {} if result is None else {name: np.asarray(result)}


def _save(path: Path, arrays: dict[str, Any]) -> None:
    from graphferry.exporter.staging import Staging
    from graphferry.formats.npz import write_arrays

    with Staging(path) as staging:
        write_arrays(staging.path, arrays)
        staging.publish()
