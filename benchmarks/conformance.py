"""Counts the cases that come out right, for the sets that installed packages can rebuild, and prints Markdown.

node   ONNX's node tests that are not random and use only NumPy's own types, against the outputs that ONNX gives
keras  Keras's stock image models with random weights, as SavedModels, against TensorFlow
"""

import argparse
import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from conformance_cases import SETS, Case
from native_runs import RUNNERS, Arrays
from tables import heading, row

import graphferry

LANES = {"executor": None, "onnx": "model.onnx", "saved-model": "model", "tflite": "model.tflite"}
OUTCOMES = ("right", "refused", "does not run", "wrong", "crashes")


def outcome(case: Case, lane: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            if (name := LANES[lane]) is None:
                got = graphferry.run(graphferry.import_graph(case.model), case.feeds)
                return "right" if agrees(got, case.expected) else "wrong"
            graphferry.convert(case.model, target := Path(scratch, name), verify=False)
        except graphferry.Error:
            return "refused"
        try:
            got = RUNNERS[target.suffix](target, case.feeds)
        except Exception:  # each runtime has its own kinds
            return "does not run"
    return "right" if agrees(got, case.expected) else "wrong"


def agrees(got: Arrays, expected: Arrays) -> bool:
    return got.keys() == expected.keys() and all(is_close(np.asarray(got[name]), expected[name]) for name in got)


def is_close(got: np.ndarray, want: np.ndarray) -> bool:
    if want.dtype.kind in "OSU":
        texts = ([x.decode() if isinstance(x, bytes) else x for x in array.flat] for array in (got, want))
        return got.shape == want.shape and next(texts) == next(texts)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if want.dtype.kind != "f":
        return np.array_equal(got, want)
    rtol = 1e-2 if want.dtype == np.float16 else 1e-3
    atol = rtol / 10 * float(np.abs(want[np.isfinite(want)]).max(initial=0))
    return np.allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol, equal_nan=True)


def outcomes(cases: Sequence[Case], lane: str) -> Iterator[str]:
    """In a child process, which is replaced when a runtime takes it down."""
    pool = None
    for case in cases:
        pool = pool or ProcessPoolExecutor(1, get_context("spawn"))
        try:
            yield pool.submit(outcome, case, lane).result()
        except BrokenProcessPool:
            pool = None
            yield "crashes"
    if pool is not None:
        pool.shutdown()


def cases_of(name: str, work: Path) -> list[Case]:
    """Built once, in a child: TensorFlow should not stay in this process."""
    listing = work / name / "cases.pickle"
    if not listing.exists():
        listing.parent.mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            listing.write_bytes(pickle.dumps(pool.submit(SETS[name], listing.parent).result()))
    return pickle.loads(listing.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--set", action="append", choices=SETS, help="may be repeated (default: all)")
    add("--lane", action="append", choices=LANES, help="graphferry.run, or a target; may be repeated (default: all)")
    add("--every", type=int, default=1, metavar="N", help="take only each Nth case")
    add("--work", type=Path, default=Path("build/conformance"), help="(default: build/conformance)")
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    heading("Conformance", "Set", "Lane", "Cases", *map(str.capitalize, OUTCOMES))
    misses = []
    for name in options.set or SETS:
        cases = cases_of(name, options.work.absolute())[:: options.every]
        for lane in options.lane or LANES:
            results = list(outcomes(cases, lane))
            counts = Counter(results)
            row(name, lane, len(cases), *(counts[x] for x in OUTCOMES))
            misses += [(case.model.stem, lane, x) for case, x in zip(cases, results, strict=True) if x != "right"]
    heading("Not right", "Case", "Lane", "Outcome")
    for miss in misses:
        row(*miss)


if __name__ == "__main__":
    main()
