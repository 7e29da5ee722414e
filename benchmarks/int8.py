"""Quantises image models to int8 beside ONNX Runtime's and TensorFlow's quantisers, and prints Markdown.

Each MODEL is a folder that holds `saved_model/` and `io_0.npz`, with one batch of images for `serving_default`.
The samples are shifted and dimmed copies of that batch. Each quantiser is a process of its own, start-up included.
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from cost import Cost, cost_of
from latency import least_seconds, open_in_runtime, read_feeds
from tables import heading, row

import graphferry

Feeds = dict[str, Any]
CALIBRATION, EVALUATION = 32, 8
PEERS = {".onnx": "ONNX Runtime", ".tflite": "TensorFlow"}


def variants(feeds: Feeds, count: int, seed: int) -> Iterator[Feeds]:
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shifts, gain = rng.integers(0, 64, 2), np.float32(rng.uniform(0.8, 1))
        yield {name: np.roll(x[:1], shifts, (1, 2)) * gain for name, x in feeds.items()}


def runner(path: Path) -> Callable[[Feeds], Any]:
    """Gives the first output, on one thread."""
    if path.suffix == ".onnx":
        session = open_in_runtime(path)
        return lambda feeds: session.run(None, feeds)[0]
    from ai_edge_litert.interpreter import Interpreter

    signature = Interpreter(str(path), num_threads=1).get_signature_runner()
    return lambda feeds: next(iter(signature(**feeds).values()))


def compare(model: Path, suffix: str, work: Path) -> None:
    feeds, samples = read_feeds(model / "io_0.npz"), work / "samples"
    samples.mkdir(parents=True, exist_ok=True)
    for index, sample in enumerate(variants(feeds, CALIBRATION, seed=0)):
        np.savez(samples / f"{index}.npz", **sample)
    original, ours, theirs = (work / f"{name}{suffix}" for name in ("float", "graphferry", "peer"))
    graphferry.convert(model / "saved_model", original, verify=False)
    source = original if suffix == ".onnx" else model / "saved_model"  # what the peer takes
    flags = ["--precision", "int8", "--calibrate", samples, "--no-verify"]
    costs: list[Cost] = [
        cost_of([sys.executable, "-m", "graphferry", "convert", source, ours, *flags], os.environ),
        cost_of([sys.executable, Path(__file__).with_name("int8_peers.py"), source, theirs, samples], os.environ),
    ]
    if any(cost.failure for cost in costs):
        row(model.name, PEERS[suffix], *(cost.failure or cost for cost in costs))
        return
    runs, tests = [runner(path) for path in (original, ours, theirs)], list(variants(feeds, EVALUATION, seed=1))
    want, *got = (np.array([run(test) for test in tests], float) for run in runs)
    snrs = [10 * np.log10(np.square(want).sum() / np.square(each - want).sum()) for each in got]
    times = least_seconds([lambda run=run: run(tests[0]) for run in runs])
    row(
        model.name,
        PEERS[suffix],
        *costs,
        f"{costs[0].cpu / costs[1].cpu:.2f}",
        " / ".join(f"{seconds * 1000:.3g}" for seconds in times),
        f"{times[1] / times[2]:.2f}",
        " / ".join(f"{snr:.1f}" for snr in snrs),
        f"{ours.stat().st_size / theirs.stat().st_size:.2f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--only", choices=PEERS, help="write this format alone")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="(default: build/benchmarks)")
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    quantising = ("Quantising", "The peer's", "Ratio")
    latency = ("Latency, ms: float / int8 / the peer's", "Ratio")
    heading("int8", "Model", "Peer", *quantising, *latency, "SNR, dB: int8 / the peer's", "Size ratio")
    for model in options.models:
        for suffix in [options.only] if options.only else PEERS:
            compare(model, suffix, options.work.absolute() / "int8" / model.name)


if __name__ == "__main__":
    main()
