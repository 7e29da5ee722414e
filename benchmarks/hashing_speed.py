"""Text models in ONNX Runtime beside TensorFlow: `python benchmarks/hashing_speed.py [SAVED_MODEL]...`.

A SAVED_MODEL, such as guesslang, takes one vector of strings, and is fed source code. Times are the least CPU
time on one thread.
"""

import argparse
import functools
import inspect
import re
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import tensorflow as tf

import graphferry

CODE = inspect.getsource(argparse)
WORDS, LINES = re.findall("[A-Za-z]+", CODE), [line.strip() for line in CODE.splitlines() if line.strip()]


def least_seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=30))


def compare(name: str, model: Path, batches: dict[str, list[str]], scratch: Path) -> None:
    graphferry.convert(model, scratch / "model.onnx", verify=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, loaded = onnxruntime.InferenceSession(scratch / "model.onnx", options), tf.saved_model.load(str(model))
    key, signature = session.get_inputs()[0].name, loaded.signatures["serving_default"]
    for label, texts in batches.items():
        theirs = least_seconds(functools.partial(signature, **{key: tf.constant(texts)}))
        ours = least_seconds(functools.partial(session.run, None, {key: np.array(texts, object)}))
        print(f"| {name} | {label} | {theirs * 1e3:.2f} | {ours * 1e3:.2f} | {ours / theirs:.1f} |", flush=True)


def exported(layer: keras.Layer, folder: Path) -> Path:
    layer(tf.constant(["built"]))
    archive = keras.export.ExportArchive()
    archive.track(layer)
    archive.add_endpoint("serve", layer.call, [tf.TensorSpec([None], tf.string, "texts")])
    archive.write_out(str(folder), verbose=False)
    return folder


def main(models: list[Path], scratch: Path) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    print("| Model | Input | TensorFlow, ms | ONNX Runtime, ms | Ratio |\n|---|---|---|---|---|")
    for model in models:
        texts = {f"{size:,} bytes": [CODE[20_000 : 20_000 + size]] for size in (100, 2_000, 10_000)}
        compare(model.parent.name, model, texts, scratch)
    keys = [f"user_{number:08x}" for number in np.random.default_rng(0).integers(0, 2**32, 1000)]
    batches = {"32 words": WORDS[:32], "1,000 words": WORDS[:1000], "1,000 distinct keys": keys}
    compare("Hashing", exported(keras.layers.Hashing(1000), scratch / "hashing"), batches, scratch)
    vectorizer = keras.layers.TextVectorization(max_tokens=500, output_sequence_length=32)
    vectorizer.adapt(LINES)
    compare("TextVectorization", exported(vectorizer, scratch / "vectorizer"), {"64 lines": LINES[300:364]}, scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main([*map(Path, sys.argv[1:])], Path(folder))
