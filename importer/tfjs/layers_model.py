"""A layers model has the config of Keras 2, which builds it. Where TensorFlow.js computes otherwise, so does this."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphferry.formats.tfjs.artifacts import Artifacts, as_invalid_json
from graphferry.importer.tf import trace_keras
from graphferry.importer.tf.through_tensorflow import as_own_errors
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import InvalidModel, Unsupported

# What TensorFlow.js defines. None of these runs code from the file.
_CLASSES = re.compile(
    r"Model|Functional|Sequential|InputLayer|Dense|Activation|Flatten|Reshape|Permute|RepeatVector|Masking|Embedding"
    r"|(Spatial)?Dropout(1D)?|Gaussian(Noise|Dropout)|AlphaDropout|Random(Height|Width)|(Batch|Layer)Normalization"
    r"|Add|Multiply|Average|Maximum|Minimum|Concatenate|Dot|(Leaky|P|Thresholded)?ReLU|ELU|Softmax"
    r"|Conv[123]D|Conv[23]DTranspose|(Separable|Depthwise)Conv2D|(Cropping|UpSampling|ZeroPadding)2D"
    r"|(Max|Average)Pooling[123]D|Global(Max|Average)Pooling[12]D|Rescaling|Resizing|CenterCrop|CategoryEncoding"
    r"|RNN|StackedRNNCells|(SimpleRNN|GRU|LSTM|ConvLSTM2D)(Cell)?|Bidirectional|TimeDistributed"
)
_FOR_TRAINING = re.compile(r"\w+_(initializer|regularizer|constraint)|module|registered_name|build_config")
# Settings of Keras that TensorFlow.js does not read, with what it does in their place.
_UNREAD: dict[str, dict[str, Any]] = {
    "Conv2DTranspose": {"dilation_rate": [1, 1], "output_padding": None},
    "DepthwiseConv2D": {"dilation_rate": [1, 1]},
    "GlobalAveragePooling1D": {"keepdims": False},
    "GlobalAveragePooling2D": {"keepdims": False},
    "GlobalMaxPooling1D": {"keepdims": False},
    "GlobalMaxPooling2D": {"keepdims": False},
    "ReLU": {"negative_slope": 0, "threshold": 0},
}
_GATED = {"recurrent_activation": "hard_sigmoid"}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "GRU": _GATED | {"reset_after": False},
    "GRUCell": _GATED | {"reset_after": False},
    "LSTM": _GATED,
    "LSTMCell": _GATED,
    "Softmax": {"axis": 1},
}


def save_layers_model(artifacts: Artifacts, folder: Path) -> list[str]:
    """Gives notes."""
    topology, weights, notes = artifacts.content["modelTopology"], artifacts.weights(), list[str]()
    if str(topology.get("keras_version")).startswith("3."):
        cause = "this layers model was made from Keras 3, and TensorFlow.js cannot load it either"
        raise Unsupported(cause, remedy="Give the Keras file that it was made from.")
    with as_invalid_json(artifacts.path):
        config = _adapted(topology.get("model_config") or topology, notes)
    with as_own_errors():
        keras = trace_keras.import_keras(2)
        try:
            model = keras.layers.deserialize(config, custom_objects=_own_objects(keras))
            inputs = model.inputs
        except Exception as error:  # each layer checks its config in its own way
            raise InvalidModel(f"its layers cannot be built: {trace_keras.summary(error)}") from None
        if not inputs:
            raise InvalidModel("its first layer does not state the shape of its input")
        for layer in _leaves(model, keras):
            _assign(layer, weights)
            if isinstance(layer, keras.layers.Bidirectional):  # a masked step repeats the output before it
                layer.forward_layer.zero_output_for_mask = layer.backward_layer.zero_output_for_mask = False
        if weights:
            raise InvalidModel(f"no layer takes the weight {next(iter(weights))!r}")
        trace_keras.trace_model(model, folder)
    return notes


def _adapted(item: Any, notes: list[str]) -> Any:
    """A null stands for the default."""
    if isinstance(item, list):
        return [_adapted(each, notes) for each in item]
    if not isinstance(item, dict):
        return item
    kept = {key: each for key, each in item.items() if each is not None or key == "merge_mode"}
    if isinstance(kept.get("dtype"), dict):  # a policy of mixed precision
        del kept["dtype"]
    entry = {key: _adapted(each, notes) for key, each in kept.items() if not _FOR_TRAINING.fullmatch(key)}
    if "class_name" not in entry:
        return entry
    kind, config = entry["class_name"], entry["config"]
    config = {"layers": config} if isinstance(config, list) else config
    if not _CLASSES.fullmatch(kind):
        cause = f"the layer {config.get('name')!r} is a {kind}, which is no part of TensorFlow.js"
        raise Unsupported(cause, remedy="Give the Keras model that it was made from.")
    for key, value in _UNREAD.get(kind, {}).items():
        if config.get(key, value) != value:
            notes.append(f"TensorFlow.js ignores {key} in the layer {config.get('name')!r}, and so does the result.")
    entry["class_name"] = "Functional" if kind == "Model" else kind
    return entry | {"config": _DEFAULTS.get(kind, {}) | config | _UNREAD.get(kind, {})}


def _own_objects(keras: Any) -> dict[str, Any]:
    """TensorFlow.js resizes as TensorFlow 1 did, without half-pixel centres, and has some more activations."""
    import tensorflow as tf

    class UpSampling2D(keras.layers.UpSampling2D):
        def call(self, x: Any) -> Any:
            is_first = self.data_format == "channels_first"
            y = tf.transpose(x, [0, 2, 3, 1]) if is_first else x
            sizes = [(y.shape[at + 1] or tf.shape(y)[at + 1]) * factor for at, factor in enumerate(self.size)]
            resize = tf.raw_ops.ResizeNearestNeighbor if self.interpolation == "nearest" else tf.raw_ops.ResizeBilinear
            y = resize(images=y, size=sizes)
            return tf.transpose(y, [0, 3, 1, 2]) if is_first else y

    return {
        "UpSampling2D": UpSampling2D,
        "gelu_new": lambda x: tf.nn.gelu(x, approximate=True),
        "log_softmax": tf.nn.log_softmax,
        "relu6": tf.nn.relu6,
    }


def _leaves(model: Any, keras: Any) -> Iterator[Any]:
    for layer in model.layers:
        yield from _leaves(layer, keras) if isinstance(layer, keras.Model) else [layer]


def _assign(layer: Any, weights: dict[str, Array]) -> None:
    """Takes the layer's own out of `weights`. The middle of a name varies with what wrote it."""

    def role(name: str) -> tuple[str, bool]:
        *scopes, last = name.removesuffix(":0").split("/")
        return last, any(scope.startswith("backward_") for scope in scopes[1:])

    inner = {each.name for each in layer.submodules if hasattr(each, "weights")}
    for variable in layer.weights:
        alike = [name for name in weights if role(name) == role(variable.name)]
        own = [name for name in alike if f"/{layer.name}/" in f"/{name}"]
        name = next(iter(own or (name for name in alike if name.partition("/")[0] in inner)), None)
        if name is None:
            raise InvalidModel(f"the weights manifest has no {role(variable.name)[0]} for the layer {layer.name!r}")
        if weights[name].shape != variable.shape:
            raise InvalidModel(f"the weight {name!r} has the shape {weights[name].shape}, not {variable.shape}")
        variable.assign(weights.pop(name))
