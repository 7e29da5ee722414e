"""Runs graphferry beside tf2onnx and OpenVINO's ovc, and prints the ratios as Markdown.

Each MODEL is a folder that holds `saved_model/` and `io_0.npz`, with an array for each input of `serving_default`.
Synthetic models are made as they are needed, and kept in the work folder.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from conversion_speed import conversion, scaling, start_up, weights
from converters import Converters
from model_speed import round_trips, written_models
from synthetic import made
from tables import heading


def executor(folders: Sequence[Path]) -> None:
    heading("The NumPy executor", "Model", "graphferry", "ONNX Runtime", "Ratio")
    for folder in folders:
        model = folder / "model.onnx" if (folder / "model.onnx").exists() else folder / "saved_model"
        script = Path(__file__).with_name("executor_speed.py")
        subprocess.run([sys.executable, script, model, folder / "io_0.npz"], check=True)


PARTS = {
    "start-up": start_up,
    "weights": weights,
    "conversion": conversion,
    "models": written_models,
    "round-trips": round_trips,
    "scaling": scaling,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("models", nargs="*", type=Path, metavar="MODEL")
    add("--only", action="append", choices=PARTS, help="run this part; may be repeated")
    add("--executor", action="append", type=Path, metavar="MODEL", help="time the executor; may hold a model.onnx")
    add("--tf2onnx", type=Path, metavar="PYTHON", help="a Python that has tf2onnx")
    add("--ovc", type=Path, metavar="PROGRAM")
    add("--install-peers", action="store_true", help="install both into a venv in the work folder")
    add("--reuse-peers", action="store_true", help="take the peers' figures from the last run")
    add("--runs", type=int, default=5, help="the most runs of one conversion (default: 5)")
    add("--work", type=Path, default=Path("build/benchmarks"), help="needs 8 GB (default: build/benchmarks)")
    options = parser.parse_args()
    for model in options.models:
        if not (model / "saved_model").is_dir() or not (model / "io_0.npz").is_file():
            parser.error(f"{model} must hold saved_model/ and io_0.npz")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    converters = Converters(options.work.absolute(), options.runs, options.tf2onnx, options.ovc)
    if options.install_peers:
        converters.install_peers()
    if not options.reuse_peers:
        converters.forget_peers()
    converters.warm_up(*made(converters.work / "models", "tiny.pb"))
    for name in options.only or PARTS:
        PARTS[name](converters, options.models)
    if options.executor:
        executor(options.executor)


if __name__ == "__main__":
    main()
