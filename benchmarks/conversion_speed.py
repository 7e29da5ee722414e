"""The time and memory that converting takes."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path

from converters import Converters, remove
from synthetic import LARGE_WIDTH, made
from tables import heading, ratio, row


def start_up(converters: Converters, models: Sequence[Path]) -> None:
    heading("Start-up", "Command", "Cost")
    for arguments in (["-c", "pass"], ["-c", "import graphferry"], ["-m", "graphferry", "--help"]):
        row(f"`python {' '.join(arguments)}`", converters.median([sys.executable, "-P", *arguments]))
    row("`python -c import onnx`", converters.median([sys.executable, "-c", "import onnx"]))


def conversion(converters: Converters, models: Sequence[Path]) -> None:
    """A row's figures are taken together, as a shared machine's speed drifts."""
    columns = ("graphferry", "tf2onnx", "Speed-up", "ovc", "Speed-up", "graphferry, verified", "Speed-up on tf2onnx")
    heading("Conversion", "Model", *columns)
    tiny, chain = made(converters.work / "models", "tiny.pb", "chain_10000.pb")
    sources = {"3 nodes": tiny, **{model.name: model / "saved_model" for model in models}, "10,000 nodes": chain}
    for name, source in sources.items():
        ovc, ours, tf2onnx = (run(name, source) for run in (converters.ovc, converters.graphferry, converters.tf2onnx))
        verified = converters.graphferry(name, source, verify=True)
        row(name, ours, tf2onnx, ratio(tf2onnx, ours), ovc, ratio(ovc, ours), verified, ratio(tf2onnx, verified))


def scaling(converters: Converters, models: Sequence[Path]) -> None:
    heading("Many nodes", "Graph", "Direction", "10,000 nodes", "100,000 nodes", "Ratio")
    directions = {"GraphDef to ONNX": (".pb", ".onnx"), "ONNX to SavedModel": (".onnx", "")}
    for form in ("chain", "towers"):
        for direction, (suffix, target) in directions.items():
            sources = made(converters.work / "models", f"{form}_10000{suffix}", f"{form}_100000{suffix}")
            small, large = (converters.graphferry(source.name, source, target) for source in sources)
            row(form, direction, small, large, ratio(large, small))


def weights(converters: Converters, models: Sequence[Path]) -> None:
    largest = 4 * LARGE_WIDTH**2 / 1e6
    heading(f"Large weights, {largest:.0f} MB a tensor", "Direction", "graphferry", "`cp`", "Ratio", "Wall time")
    [source] = made(converters.work / "models", "large_weights")
    copy = converters.target("copy", "weights", "")
    for direction, suffix in {"SavedModel to ONNX": ".onnx", "ONNX to SavedModel": ""}.items():
        size = math.fsum(path.stat().st_size for path in source.rglob("*")) / 1e9
        floor = converters.median(["cp", "-R", source, copy], copy)
        remove(copy.parent)
        ours = converters.graphferry(direction, source / "model.onnx" if not suffix else source, suffix)
        row(f"{direction}, {size:.2f} GB", ours, floor, ratio(ours, floor), f"{ours.wall:.1f} s, {floor.wall:.1f} s")
        source = converters.target("graphferry", direction).parent
    for direction in ("SavedModel to ONNX", "ONNX to SavedModel"):
        remove(converters.target("graphferry", direction).parent)
