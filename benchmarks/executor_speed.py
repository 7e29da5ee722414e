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
from pathlib import Path

from latency import least_seconds, open_in_runtime, read_feeds
from tables import row

import graphferry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--profile", action="store_true", help="show where the executor spends its time")
    options = parser.parse_args()
    graph, feeds = graphferry.import_graph(options.model), read_feeds(options.data)
    if options.model.suffix == ".onnx":
        session = open_in_runtime(options.model)
    else:
        with tempfile.TemporaryDirectory() as folder:
            graphferry.export_graph(graph, Path(folder, "model.onnx"))
            session = open_in_runtime(Path(folder, "model.onnx"))
    ours, theirs = least_seconds([lambda: graphferry.run(graph, feeds), lambda: session.run(None, feeds)])
    row(options.model.parent.name, f"{ours * 1000:.3g} ms", f"{theirs * 1000:.3g} ms", f"{ours / theirs:.1f}")
    if options.profile:
        with cProfile.Profile(time.process_time) as profile:
            least_seconds([lambda: graphferry.run(graph, feeds)])
        profile.print_stats("tottime")


if __name__ == "__main__":
    main()
