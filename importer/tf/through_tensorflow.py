"""Keras models and tf.functions. Only TensorFlow can make a graph of these, so it is asked for a SavedModel."""

import json
import shutil
import zipfile
from pathlib import Path
from typing import Any

from graphferry.formats.files import DOWNLOAD_AGAIN
from graphferry.formats.format import Source
from graphferry.ir.errors import BadArgument, Error, InvalidModel, Unsupported

_OLDEST_KERAS = [3, 12]


def save_model(source: Source, folder: Path, *, is_function: bool) -> None:
    try:
        import tensorflow as tf
    except ImportError:
        remedy = "Install it: pip install 'graphferry[tensorflow]'. Or export a SavedModel where it is installed."
        raise Unsupported("a Keras model can be read only through TensorFlow", remedy=remedy) from None
    try:
        if is_function:
            _save_function(tf, source.live, folder)
        else:
            _save_keras(tf, source.live if source.path is None else _load_keras(source.path, folder.parent), folder)
    except Error:
        raise
    except Exception as error:  # tracing runs the model's own Python, which may raise anything
        raise Unsupported(f"TensorFlow cannot make a graph of it: {_summary(error)}") from None


def _load_keras(path: Path, scratch: Path) -> Any:
    import keras

    if [int(part) for part in keras.__version__.split(".")[:2]] < _OLDEST_KERAS:
        cause = f"the safe mode of Keras {keras.__version__} lets a file run code, or read other files"
        raise Unsupported(cause, remedy="Upgrade Keras. Or load a model that you trust, and give the keras.Model.")
    if path.is_file():  # Keras goes by the suffix
        path = Path(shutil.copyfile(path, scratch / ("model.keras" if zipfile.is_zipfile(path) else "model.h5")))
    try:
        return keras.saving.load_model(str(path.absolute()), compile=False, safe_mode=True)
    except Exception as error:
        if isinstance(error, OSError | EOFError | zipfile.BadZipFile | json.JSONDecodeError):
            cause = f"the Keras file is truncated or damaged: {_summary(error)}"
            raise InvalidModel(cause, remedy=DOWNLOAD_AGAIN) from None
        if "No model config" in str(error):
            remedy = "Build the model, load the weights into it, and give the keras.Model."
            raise InvalidModel("this HDF5 file holds weights or other data, but no model", remedy=remedy) from None
        remedy = "If it has custom layers or Lambda code that you trust, load it yourself and give the keras.Model."
        raise InvalidModel(f"Keras cannot load it in safe mode: {_summary(error)}", remedy=remedy) from None


def _save_keras(tf: Any, model: Any, folder: Path) -> None:
    import keras

    if keras.backend.backend() != "tensorflow":
        raise Unsupported(f"Keras runs on {keras.backend.backend()} here", remedy="Set KERAS_BACKEND=tensorflow.")
    if not model.built:
        raise BadArgument("the Keras model is not built", remedy="Call it once on a sample input.")
    if not getattr(model, "inputs", None):  # a subclass, whose inputs Keras knows from its calls
        model.export(str(folder), verbose=False)
        return
    structure = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    specs = [tf.TensorSpec(x.shape, x.dtype, name) for name, x in _named(structure, model.inputs).items()]

    def serve(*inputs: Any) -> dict[str, Any]:
        given = {id(symbol): x for symbol, x in zip(model.inputs, inputs, strict=True)}
        outputs = model(tf.nest.map_structure(lambda symbol: given[id(symbol)], structure), training=False)
        if isinstance(outputs, dict) and not any(map(tf.nest.is_nested, outputs.values())):
            return dict(outputs)
        flat = tf.nest.flatten(outputs)
        names = getattr(model, "output_names", None) or [model.layers[-1].name]
        is_telling = len(set(names)) == len(flat)
        return dict(zip(names if is_telling else [f"output_{i}" for i in range(len(flat))], flat, strict=True))

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", serve, input_signature=specs)
    archive.write_out(str(folder), verbose=False)


def _named(structure: Any, inputs: list[Any]) -> dict[str, Any]:
    """Inputs that the model takes as a dict go by its keys."""
    keys = {id(x): key for key, x in structure.items()} if isinstance(structure, dict) else {}
    return {keys.get(id(x), x.name): x for x in inputs}


def _save_function(tf: Any, function: Any, folder: Path) -> None:
    if not isinstance(function, tf.types.experimental.ConcreteFunction):
        try:
            function = function.get_concrete_function()
        except TypeError:
            if function.input_signature is not None:
                raise
            remedy = "Give it an input_signature, or give function.get_concrete_function(tf.TensorSpec(...), ...)."
            raise BadArgument("the tf.function does not say what its inputs are", remedy=remedy) from None
    holder = tf.Module()
    holder.captured_variables = list(function.variables)
    owners = (getattr(handle, "_parent_trackable", None) for handle in function.captured_inputs)
    holder.captured_tables = [owner() for owner in owners if owner is not None]
    tf.saved_model.save(holder, str(folder), signatures=function)


def _summary(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if len(text) <= 600 else f"{text[:300]} ... {text[-300:]}"
