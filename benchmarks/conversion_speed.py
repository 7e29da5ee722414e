"""The time and memory that converting takes."""

import sys
from collections.abc import Sequence
from dataclasses import replace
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
    """The two take turns, and the range is shown: what a write costs depends on the state of the system's memory."""
    title = f"Large weights, {4 * LARGE_WIDTH**2 / 1e6:.0f} MB a tensor"
    heading(title, "Direction", "graphferry", "Its slowest", "`cp`", "Its slowest", "Ratio")
    [folder] = made(converters.work / "models", "large_weights")
    once, copy = replace(converters, runs=1), converters.target("copy", "weights", "")
    there, back = converters.target("graphferry", "there"), converters.target("graphferry", "back", "")
    for direction, source, target in (("SavedModel to ONNX", folder, there), ("ONNX to SavedModel", there, back)):
        ours, floors = [], []
        for _ in range(converters.runs):
            remove(target.parent)
            floors.append(once.median(["cp", "-RL", source if source.is_dir() else source.parent, copy], copy))
            remove(copy.parent)
            ours.append(once.graphferry(target.parent.name, source, target.suffix))
        size = sum(path.stat().st_size for path in target.parent.rglob("*")) / 1e9
        cells = [cell for costs in (ours, floors) for cell in (min(costs), f"{max(costs).cpu:.2f} s")]
        row(f"{direction}, {size:.2f} GB", *cells, ratio(min(ours), min(floors)))
    remove(there.parent)
    remove(back.parent)
