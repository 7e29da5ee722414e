"""tf2onnx's flags, so that a script changes only its command. Each is translated, or refused with its equivalent."""

import os
from collections.abc import Sequence
from typing import Any

import click

from graphferry.cli.options import F, split_names, together

_SOURCE_FLAGS = ("--graphdef", "--input", "--checkpoint", "--keras", "--tflite", "--tfjs")
_LIST_FLAGS = (
    *("--inputs-as-nchw", "--outputs-as-nchw", "--rename-inputs", "--rename-outputs"),
    *("--ignore_default", "--custom-ops", "--extra_opset"),
)
_INSTEAD = {
    "--concrete_function": "Choose a signature with --signature. Or, in Python: loaded = tf.saved_model.load(SOURCE); "
    "graphferry.convert(loaded.__call__.concrete_functions[INDEX], TARGET).",
    "--load_op_libraries": "graphferry loads no op's library to convert it. Define the op in a file for --plugin, or "
    "pass it through with --keep-unknown DOMAIN.",
    "--output_frozen_graph": "Write that with a second command: graphferry convert SOURCE frozen.pb.",
    "--dequantize": "Leave it out: quantised ops become float ops between QuantizeLinear and DequantizeLinear, which "
    "give the source's results. For a model without those, convert the one that was quantised.",
}
_OWN_DOMAIN = "ai.onnx.converters.tensorflow"  # of tf2onnx's custom ops


def tf2onnx_flags(function: F) -> F:
    def ignored(*flags: str, **kind: Any) -> Any:
        return click.option(*flags, hidden=True, expose_value=False, **kind)

    return together(
        click.option(*_SOURCE_FLAGS, "source_flag", hidden=True),
        click.option("--saved-model", hidden=True),
        click.option("--output", "target_flag", hidden=True),
        click.option("--target", "platform", hidden=True),
        click.option("--use-graph-names", is_flag=True, hidden=True),
        click.option("--debug", is_flag=True, hidden=True),
        *(click.option(flag, multiple=True, callback=split_names, hidden=True) for flag in _LIST_FLAGS),
        *(ignored(flag, is_flag=flag == "--dequantize", default=None, callback=_refuse) for flag in _INSTEAD),
        ignored("--use_default"),  # a default holds unless its placeholder is among the inputs
        ignored("--large_model", is_flag=True),  # external data needs no flag
        ignored("--continue_on_error", is_flag=True),  # what tf2onnx then writes does not load
        ignored("--verbose", "-v", count=True),  # the report is always printed
    )(function)


def _refuse(_: click.Context, parameter: click.Parameter, given: object) -> None:
    if given not in (None, False):
        raise click.UsageError(f"graphferry has no {parameter.opts[0]}. {_INSTEAD[parameter.opts[0]]}")


def translate(paths: Sequence[str], options: dict[str, Any]) -> tuple[str, str]:
    """Turn tf2onnx's entries of `options` into ours, and return the source and the target."""
    saved_model = options.pop("saved_model")
    given = [x for x in (saved_model, options.pop("source_flag"), *paths, options.pop("target_flag")) if x is not None]
    if len(given) != 2:
        raise click.UsageError("Give one SOURCE and one TARGET.")
    if options.pop("debug"):
        os.environ["GRAPHFERRY_DEBUG"] = "1"
    moved = options.pop("inputs_as_nchw") + options.pop("outputs_as_nchw")
    options["channels_first"] += moved
    _translate_platform(options.pop("platform"), options)
    _translate_domains(options.pop("custom_ops"), options.pop("extra_opset"), options)
    naming = {x: options.pop(x) for x in ("rename_inputs", "rename_outputs", "ignore_default")}
    naming["use_graph_names"] = options.pop("use_graph_names")
    if saved_model is not None or any(naming.values()):
        from graphferry.cli.tf2onnx_names import name_ports

        name_ports(given[0], options, **naming)
    # Without its ending, a name suits a tensor and a Keras input alike.
    options["channels_first"] = [x.removesuffix(":0") if x in moved else x for x in options["channels_first"]]
    return given[0], given[1]


def _translate_platform(platform: str | None, options: dict[str, Any]) -> None:
    if platform == "tensorrt":
        options["runtime"] = options["runtime"] or platform
    elif platform == "nhwc":
        raise click.UsageError("Leave --target out: ONNX Runtime changes the layout itself where a device wants that.")
    elif platform:
        raise click.UsageError(f"graphferry has no --target {platform}. Give --runtime, or an --opset from 11.")


def _translate_domains(custom_ops: Sequence[str], opsets: Sequence[str], options: dict[str, Any]) -> None:
    """Other domains that --extra_opset allows are never needed."""
    options["extensions"] |= any(opset.startswith("ai.onnx.contrib:") for opset in opsets)
    domains = {op.partition(":")[2] or _OWN_DOMAIN for op in custom_ops}
    if len(domains) > 1:
        raise click.UsageError("--custom-ops takes one domain for all ops, as --keep-unknown DOMAIN does.")
    options["keep_unknown"] = options["keep_unknown"] or next(iter(domains), None)
