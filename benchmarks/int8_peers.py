"""usage: int8_peers.py SOURCE TARGET SAMPLES. Runs the quantiser of the target's runtime, with a scale per channel."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np


def by_onnxruntime(source: Path, target: Path, samples: Iterator[dict[str, Any]]) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return next(samples, None)

    quantization.quantize_static(source, target, Reader(), per_channel=True)


def by_tensorflow(source: Path, target: Path, samples: Iterator[dict[str, Any]]) -> None:
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_saved_model(str(source))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: samples
    target.write_bytes(converter.convert())


if __name__ == "__main__":
    source, target, folder = map(Path, sys.argv[1:])
    quantise = by_onnxruntime if target.suffix == ".onnx" else by_tensorflow
    quantise(source, target, (dict(np.load(path)) for path in sorted(folder.iterdir())))
