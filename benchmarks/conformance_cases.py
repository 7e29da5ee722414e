"""Builds models with inputs, and the outputs that ONNX's tests or TensorFlow give."""

import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from native_runs import Arrays, in_tensorflow

_RANDOM = re.compile(r"bernoulli|training_dropout(?!_zero_ratio)")
_APPLICATIONS = ("MobileNetV2", "ResNet50", "EfficientNetV2B0", "ConvNeXtTiny")
_IMAGE = (96, 96, 3)


class Case(NamedTuple):
    model: Path
    feeds: Arrays
    expected: Arrays


def node_tests(folder: Path) -> list[Case]:
    import onnx
    from onnx.backend.test.loader import load_model_tests

    def plain(value: object) -> np.ndarray | None:
        array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        is_plain = isinstance(array, np.ndarray | np.generic) and array.dtype.isbuiltin != 2
        return np.asarray(array) if is_plain else None

    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    cases = []
    for test in tests:
        graph = test.model.graph
        feeds, expected = (
            {port.name: plain(value) for port, value in zip(ports, values, strict=False)}
            for ports, values in zip((graph.input, graph.output), test.data_sets[0], strict=True)
        )
        if not _RANDOM.search(test.name) and all(x is not None for x in (*feeds.values(), *expected.values())):
            onnx.save(test.model, path := folder / f"{test.name}.onnx")
            cases.append(Case(path, feeds, expected))
    return cases


def keras_models(folder: Path) -> list[Case]:
    import keras

    cases = []
    for name in _APPLICATIONS:
        keras.utils.set_random_seed(0)
        model = getattr(keras.applications, name)(weights=None, input_shape=_IMAGE, classifier_activation=None)
        images = np.random.default_rng(0).uniform(0, 255, (8, *_IMAGE)).astype(np.float32)
        # With fresh statistics the signal dies out on its way, and any conversion would pass.
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.0
        model(images, training=True)
        model.export(folder / name, verbose=False)
        feeds = {model.inputs[0].name: images[:2]}
        cases.append(Case(folder / name, feeds, in_tensorflow(folder / name, feeds)))
    return cases


SETS = {"node": node_tests, "keras": keras_models}
