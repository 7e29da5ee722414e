"""The flags that several commands share. Each arrives under the name of the Python argument that it sets."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from graphferry.formats.interpreter import find_python
from graphferry.ir.errors import Error
from graphferry.ir.precision.options import KINDS, PORT_DTYPES

F = TypeVar("F", bound=Callable[..., Any])
Dims = list[int | str | None]
SECONDS = click.FloatRange(min=0, min_open=True)

_NAME_WITH_DIMS = re.compile(r"\s*((?:[^,\[]|\[[^\]]*\](?!\s*(?:,|$)))+)(?:\[([^\]]*)\])?\s*(?:,|$)")


def together(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def split_names(_: object, __: object, given: Sequence[str]) -> list[str]:
    return [name.strip() for text in given for name in text.split(",") if name.strip()]


def _dims(text: str) -> Dims:
    words = [word.strip() for word in text.strip("[]() ").split(",") if word.strip()]
    if bad := [word for word in words if not re.fullmatch(r"\d+|-1|\?|[^\W\d]\w*", word) or re.match(r"\d+x", word)]:
        raise click.BadParameter(f"{bad[0]!r} is no dim; write sizes, names or ? between commas, as in batch,224,?,3")
    return [int(word) if word.isdecimal() else None if word in ("-1", "?", "None") else word for word in words]


def _pairs(given: Sequence[str], form: str) -> dict[str, str]:
    if bad := [text for text in given if not text.rpartition("=")[0]]:
        raise click.BadParameter(f"{bad[0]!r} is not of the form {form}")
    return {name: value for name, _, value in (text.rpartition("=") for text in given)}


def _shapes(context: click.Context, _: object, given: Sequence[str]) -> dict[str, Dims]:
    """`--inputs` may give shapes too, so the two flags fill one dict."""
    shapes: dict[str, Dims] = context.meta.setdefault("shapes", {})
    shapes.update({name: _dims(text) for name, text in _pairs(given, "NAME=DIMS").items()})
    return shapes


def _inputs(context: click.Context, _: object, given: Sequence[str]) -> list[str] | None:
    found = [match for text in given for match in _NAME_WITH_DIMS.finditer(text)]
    context.meta.setdefault("shapes", {}).update({x[1].strip(): _dims(x[2]) for x in found if x[2] is not None})
    return [match[1].strip() for match in found] or None


def _renames(_: object, __: object, given: Sequence[str]) -> dict[str, str]:
    return _pairs(split_names(_, __, given), "OLD=NEW")


def _names_flag(*flags: str, help: str) -> Callable[[F], F]:
    return click.option(*flags, metavar="NAMES", multiple=True, callback=split_names, help=help)


def reading(function: F) -> F:
    return together(
        click.option(
            "--inputs",
            metavar="NAMES",
            multiple=True,
            callback=_inputs,
            help="Cut the graph at these tensors. Each may carry a shape: x:0[1,224,224,3].",
        ),
        click.option(
            "--outputs",
            metavar="NAMES",
            multiple=True,
            callback=lambda *given: split_names(*given) or None,
            help="Compute these tensors.",
        ),
        click.option(
            "--shape",
            "shapes",
            metavar="NAME=DIMS",
            multiple=True,
            callback=_shapes,
            help="Pin or name an input's dims: image=batch,224,224,3.",
        ),
        click.option("--signature", "--signature_def", help="The signature of a SavedModel."),
        click.option("--tag", help="The tag of a SavedModel's graph."),
        click.option("--state", is_flag=True, help="Make state that lasts between calls extra inputs and outputs."),
        decoding,
    )(function)


def decoding(function: F) -> F:
    help = "Take features in place of serialised tf.Examples, and pixels in place of image files."
    return click.option("--decoded-inputs", is_flag=True, help=help)(function)


def editing(function: F) -> F:
    return together(
        click.option(
            "--rename", metavar="OLD=NEW", multiple=True, callback=_renames, help="Rename an input or output."
        ),
        _names_flag("--channels-first", help="Move the channels of these inputs or outputs from last to axis 1."),
        _names_flag("--channels-last", help="Move the channels of these inputs or outputs from axis 1 to last."),
    )(function)


def deploying(function: F) -> F:
    names = "onnxruntime-1.N (from 1.16), onnxruntime-web, tensorrt, litert-gpu or litert-micro"
    help = f"The runtime that is to load the model: {names}."
    return click.option("--runtime", metavar="NAME", help=help)(function)


def sampling(function: F) -> F:
    return click.option(
        "--data",
        metavar="FILE",
        multiple=True,
        callback=lambda _, __, files: list(files) or None,
        help="Use these inputs (.npz, .npy, a golden record or a folder) instead of generated ones. Repeat for more.",
    )(function)


def tolerances(function: F) -> F:
    return together(
        click.option("--rtol", type=click.FloatRange(min=0), help="Relative tolerance."),
        click.option("--atol", type=click.FloatRange(min=0), help="Absolute tolerance."),
    )(function)


def trusting(function: F) -> F:
    help = "Run a model even if it touches files, the network or Python."
    return click.option("--trust", is_flag=True, help=help)(function)


def running(function: F) -> F:
    help = "How long a runtime may take to load or run a model.  [default: 300]"
    return together(trusting, click.option("--timeout", type=SECONDS, metavar="SECONDS", help=help))(function)


def _python(_: object, __: object, given: str | None) -> Path | None:
    try:
        return find_python(given)
    except Error as error:
        raise click.BadParameter(str(error)) from None


def source_python(function: F) -> F:
    help = "Load and run the source in this Python, which needs only its framework."
    return click.option("--source-python", metavar="PATH", callback=_python, help=help)(function)


def target_python(function: F) -> F:
    help = "Run the target in this Python, which needs only its runtime."
    return click.option("--target-python", metavar="PATH", callback=_python, help=help)(function)


def placing(backend_help: str, default: str | None = None) -> Callable[[F], F]:
    return together(
        click.option("--backend", metavar="NAME", default=default, help=backend_help),
        click.option("--device", metavar="NAME", default="cpu", help="The backend's device.  [default: cpu]"),
    )


def checking(function: F) -> F:
    return together(
        sampling,
        tolerances,
        click.option("--strict", is_flag=True, help="Exit 3, and write no target, unless the verdict is verified."),
        click.option("--repro", metavar="DIR", help="On a mismatch, write the first node that diverges here, alone."),
        click.option("--report", metavar="FILE", help="Write the verdict and its evidence as an HTML page."),
        running,
        source_python,
        target_python,
        placing("Run the target on numpy, onnxruntime, openvino or tensorflow.  [default: that of its format]"),
    )(function)


def budget(help: str) -> Callable[[F], F]:
    return click.option("--min-snr", type=float, metavar="DB", help=help)


def accepting(function: F) -> F:
    return budget("Accept any loss that leaves each output this signal-to-noise ratio.")(function)


def lowering(function: F) -> F:
    return together(
        click.option("--precision", type=click.Choice(KINDS), help="Make the model smaller, and measure the loss."),
        click.option(
            "--calibrate",
            metavar="PATH",
            multiple=True,
            callback=lambda _, __, paths: list(paths) or None,
            help="Real inputs for int8: an .npz, an .npy, a golden record or a folder. Repeat for more.",
        ),
        click.option("--io-dtype", type=click.Choice(PORT_DTYPES), help="Narrow the inputs and outputs too."),
        budget("Keep layers in higher precision until each output has this signal-to-noise ratio; else exit 3."),
    )(function)
