"""Writes models as TensorFlow Lite with graphferry, TensorFlow's converter and onnx2tf, and races the files in LiteRT.

Each MODEL is a folder that holds `saved_model/` or `model.onnx`, and inputs in `io_0.npz`, whose sizes are pinned.
Each peer is given the pinned model in the format that it reads, and is not charged for that step.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from cost import Cost, cost_of
from latency import least_seconds, read_feeds
from tables import heading, ratio, row

_CONVERTER = """
import pathlib, sys, tensorflow
pathlib.Path(sys.argv[2]).write_bytes(tensorflow.lite.TFLiteConverter.from_saved_model(sys.argv[1]).convert())
"""
_ONNX2TF_SAMPLES = "calibration_image_sample_data_20x128x128x3_float32.npy"  # which it downloads if it finds none


def runner(path: Path, feeds: dict[str, np.ndarray]) -> Callable[[], object] | None:
    """None if the file does not run. onnx2tf changes names and layouts, so inputs go by name and then by size."""
    try:
        interpreter = Interpreter(str(path), num_threads=1)
        interpreter.allocate_tensors()
        for port in interpreter.get_input_details():
            fitting = sorted(
                (name not in port["name"], name) for name, x in feeds.items() if x.size == port["shape"].prod()
            )
            interpreter.set_tensor(port["index"], feeds[fitting[0][1]].reshape(port["shape"]).astype(port["dtype"]))
        interpreter.invoke()
    except (IndexError, RuntimeError, ValueError):
        return None
    return interpreter.invoke


def race(folder: Path, onnx2tf: Path | None) -> tuple[float, float]:
    """In the current folder. Gives the speed-up on TensorFlow's converter, and the latency as a share of its file's."""
    source = folder / "model.onnx" if (folder / "model.onnx").exists() else folder / "saved_model"
    feeds = read_feeds(folder / "io_0.npz")
    pins = [f"--shape={name}={','.join(map(str, x.shape))}" for name, x in feeds.items() if x.ndim]

    def convert(target: str) -> Cost:
        return cost_of(
            [sys.executable, "-m", "graphferry", "convert", "--no-verify", *pins, source, target], os.environ
        )

    convert("pinned")
    ours, theirs = (
        convert("ours.tflite"),
        cost_of([sys.executable, "-c", _CONVERTER, "pinned", "peer.tflite"], os.environ),
    )
    other = None
    if onnx2tf is not None:
        convert("pinned.onnx")
        np.save(_ONNX2TF_SAMPLES, np.random.default_rng(0).random((20, 128, 128, 3), np.float32))
        other = cost_of([onnx2tf, "-i", "pinned.onnx", "-o", "other"], os.environ)
    runs = [runner(Path(name), feeds) for name in ("ours.tflite", "peer.tflite", "other/pinned_float32.tflite")]
    times = least_seconds([run for run in runs if run])
    shares = [f"{times[0] / seconds:.2f}" for seconds in times[1:]]
    cells = [f"{x.cpu:.1f} s" if x and not x.failure else x for x in (ours, theirs, other)]
    row(
        folder.name,
        *cells[:2],
        ratio(theirs, ours),
        cells[2],
        f"{times[0] * 1e3:.3g}",
        *shares,
        *[None] * (2 - len(shares)),
    )
    return theirs.cpu / ours.cpu, times[0] / times[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=lambda name: Path(name).absolute(), metavar="MODEL")
    parser.add_argument("--onnx2tf", type=lambda name: Path(name).absolute(), metavar="PROGRAM")
    options, results = parser.parse_args(), []
    columns = ("graphferry", "TensorFlow", "Speed-up", "onnx2tf", "Latency, ms", "Of TensorFlow's", "Of onnx2tf's")
    heading("TensorFlow Lite", "Model", *columns)
    for model in options.models:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            results.append(race(model, options.onnx2tf))
    speed_up, share = map(statistics.geometric_mean, zip(*results, strict=True))
    row("geometric mean", None, None, f"{speed_up:.1f}", None, None, f"{share:.2f}", None)


if __name__ == "__main__":
    main()
