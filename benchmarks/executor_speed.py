"""The NumPy executor against ONNX Runtime, on one thread: the least CPU time of several alternating runs.

    python benchmarks/executor_speed.py MODEL DATA.npz [--profile]

DATA.npz holds an array for each input, under its name or under `in:` and its name.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"  # NumPy reads them when it is imported

import argparse
import cProfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

import graphferry


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def open_in_runtime(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if model.suffix == ".onnx":
        return onnxruntime.InferenceSession(model, options)
    with tempfile.TemporaryDirectory() as folder:
        graphferry.export_graph(graphferry.import_graph(model), Path(folder, "model.onnx"))
        return onnxruntime.InferenceSession(Path(folder, "model.onnx"), options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--profile", action="store_true", help="show where the executor spends its time")
    options = parser.parse_args()
    feeds = {name.removeprefix("in:"): x for name, x in np.load(options.data).items() if not name.startswith("out:")}
    graph, session = graphferry.import_graph(options.model), open_in_runtime(options.model)
    contenders = (lambda: graphferry.run(graph, feeds), lambda: session.run(None, feeds))
    times = np.array([list(map(cpu_seconds, contenders)) for _ in range(1 + options.runs)]) * 1000
    ours, theirs = times.min(0)
    print(f"{options.model} on {[x.shape for x in feeds.values()]}")
    print(f"  graphferry {ours:.1f} ms (first run {times[0, 0]:.0f} ms)")
    print(f"  ONNX Runtime {theirs:.1f} ms, ratio {ours / theirs:.2f}")
    if options.profile:
        with cProfile.Profile(time.process_time) as profile:
            for _ in range(options.runs):
                contenders[0]()
        profile.print_stats("tottime")


if __name__ == "__main__":
    main()
