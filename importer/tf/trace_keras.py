"""Loads a Keras file with the Keras that wrote it, and saves its inference function as a SavedModel.

    python trace_keras.py FILE FOLDER [--trust] [--plugin NAME]...

This also runs in other interpreters than graphferry's: it imports nothing of graphferry's, and needs only Python 3.9
and TensorFlow 2.13. As a script it answers with one JSON object: empty, or the fields of a `KerasRefusal`.
"""

from __future__ import annotations

import argparse
import builtins
import importlib
import importlib.util
import json
import os
import re
import shutil
import sys
import tempfile
import types
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from unittest import mock

_OLDEST_SAFE_KERAS_3 = [3, 12]
_TRUST = "If you trust the file, pass --trust."
_PLUGIN = "Give the Python file that defines it with --plugin, or load the model yourself and give the keras.Model."
_KERAS_MODULE = re.compile(r"(tf_)?keras(\.\w+)*")
# Where TensorFlow and Keras define the functions that only compute.
_PURE_MODULE = re.compile(
    r"tensorflow\.python\.ops\.(gen_)?(array|bincount|bitwise|check|clip|ctc|embedding|histogram|image|linalg|manip"
    r"|math|nn|parsing|ragged|random|set|signal|sort|sparse|special_math|spectral|stateless_random|string)[\w.]*"
    r"|tensorflow\.python\.ops\.(tensor_getitem_override|confusion_matrix|numerics|gen_audio_ops)"
    r"|tensorflow\.python\.framework\.tensor_conversion|(tf_)?keras(\.src)?\.(activations|losses|metrics)[\w.]*"
)


class KerasRefusal(Exception):
    def __init__(self, kind: str, cause: str, remedy: str | None = None) -> None:
        """`kind` names one of graphferry's errors."""
        super().__init__(cause)
        self.kind, self.cause, self.remedy = kind, cause, remedy


def trace_file(path: Path, folder: Path, *, trusted: bool = False, plugins: Sequence[types.ModuleType] = ()) -> None:
    major, config, hazards = _read(path)
    keras, names = import_keras(major), {name: x for plugin in plugins for name, x in vars(plugin).items()}
    custom = {**keras.utils.get_custom_objects(), **_custom_objects(plugins)}
    if not trusted:
        if major > 2 and _version(keras) < _OLDEST_SAFE_KERAS_3:
            cause = f"the safe mode of Keras {keras.__version__} lets a file run code, or read other files"
            raise KerasRefusal("Unsupported", cause, f"Upgrade Keras. {_TRUST}")
        refuse_code(config, keras, custom, hazards)
    with (
        tempfile.TemporaryDirectory(prefix="graphferry-") as scratch,
        _lambda_globals(keras, names if trusted else None),
    ):
        try:
            named = _with_suffix(path, Path(scratch), major)
            model = keras.models.load_model(named, custom_objects=custom, compile=False, safe_mode=not trusted)
        except Exception as error:  # loading runs the layers' own Python, which may raise anything
            raise _load_failure(error, config, keras, custom) from None
        trace_model(model, folder)


def import_keras(major: int) -> Any:
    """No other Keras will do: the same name, such as hard_sigmoid, means another function there."""
    for package in ("keras",) if major > 2 else ("tf_keras", "keras"):
        with suppress(ImportError):
            keras = importlib.import_module(package)
            if (_version(keras)[0] > 2) == (major > 2):
                return keras
    remedy = "pip install 'graphferry[tensorflow]'" if major > 2 else "pip install tf-keras"
    raise KerasRefusal("Unsupported", f"Keras {major} wrote this file, and is not installed", f"Install it: {remedy}.")


def _version(keras: Any) -> list[int]:
    return [int(part) for part in keras.__version__.split(".")[:2]]


def _read(path: Path) -> tuple[int, Any, list[str]]:
    """The major version of the Keras that wrote it, the model's config, and what is unsafe in how weights are kept."""
    import h5py

    try:
        if path.is_file() and not zipfile.is_zipfile(path):
            with h5py.File(path, "r") as file:
                if "model_config" not in file.attrs:
                    remedy = "Build the model, load the weights into it, and give the keras.Model."
                    raise KerasRefusal(
                        "InvalidModel", "this HDF5 file holds weights or other data, but no model", remedy
                    )
                version = file.attrs.get("keras_version", "2")
                major = int((version.decode() if isinstance(version, bytes) else version).partition(".")[0])
                return max(major, 2), json.loads(file.attrs["model_config"]), list(_foreign_data(file))
        root: Any = path if path.is_dir() else zipfile.Path(path)
        metadata = json.loads((root / "metadata.json").read_bytes()) if (root / "metadata.json").exists() else {}
        major = int(metadata.get("keras_version", "3").partition(".")[0])
        hazards = ["its weights are pickled"] if major == 2 and (root / "model.weights.npz").exists() else []
        if major == 2 and not hazards:
            with (root / "model.weights.h5").open("rb") as stream, h5py.File(stream, "r") as file:
                hazards = list(_foreign_data(file))
        return major, json.loads((root / "config.json").read_bytes()), hazards
    except KerasRefusal:
        raise
    except Exception as error:  # zipfile, zlib, HDF5 and JSON each have their own
        raise _damage(error) from None


def _foreign_data(group: Any) -> Iterator[str]:
    import h5py

    for name in group:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            yield f"its entry {name!r} is a link"
        elif isinstance(group[name], h5py.Group):
            yield from _foreign_data(group[name])
        elif group[name].external or group[name].is_virtual:
            yield f"its weight {name!r} is read from another file"


def refuse_code(config: Any, keras: Any, custom: Mapping[str, Any], hazards: list[str]) -> None:
    """Keras 2's safe mode is no guard: it skips .h5 files, imports any module and calls any function of TensorFlow."""
    entries = list(_entries(config))
    for entry in entries:
        settings = entry["config"] if isinstance(entry.get("config"), dict) else {}
        kinds = [value for key, value in settings.items() if key.endswith("_type")]
        inner = [value.get("class_name") for value in settings.values() if isinstance(value, dict)]
        if "lambda" in kinds or "__lambda__" in inner:
            hazards = [*hazards, f"the {entry['class_name']} layer {settings.get('name')!r} holds Python code"]
        elif _version(keras)[0] == 2 and (hazard := _hazard(entry["class_name"], settings)):
            hazards = [*hazards, f"the layer {settings.get('name')!r} {hazard}"]
    if hazards:
        raise KerasRefusal("Unsupported", f"it is not loaded in safe mode, as {hazards[0]}", _TRUST)
    if _version(keras)[0] == 2:  # an entry without a module is only looked up in Keras's own tables
        imported = [entry for entry in entries if "module" in entry or entry["class_name"] == "__lambda__"]
        if unknown := _unknown(imported, keras, custom):
            raise unknown


def _entries(config: Any) -> Iterator[dict[str, Any]]:
    """Each object that loading would make."""
    pending = [{**config, "compile_config": None} if isinstance(config, dict) else config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict) and "class_name" in item:
            yield item
        pending += reversed(item.values()) if isinstance(item, dict) else item[::-1] if isinstance(item, list) else []


def _hazard(kind: str, settings: dict[str, Any]) -> str | None:
    import tensorflow as tf
    from tensorflow.python.util.tf_export import get_symbol_from_name

    if isinstance(settings.get("vocabulary"), str):
        return f"reads the file {settings['vocabulary']!r}"
    called, is_pure = None, True
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        is_pure = _is_pure(get_symbol_from_name(called := str(settings.get("function"))))
    elif kind == "TensorFlowOpLayer":
        node = settings.get("node_def")
        is_pure = isinstance(node, dict) and _is_pure(getattr(tf.raw_ops, called := str(node.get("op")), None))
    elif kind in ("ClassMethod", "InstanceMethod", "InstanceProperty"):
        called = str(settings.get("method_name" if kind == "ClassMethod" else "attr_name"))
        is_pure = called[:1] != "_" and called in {*vars(tf.RaggedTensor), "indices", "dense_shape"}
        is_pure &= settings.get("cls_symbol", "RaggedTensor") == "RaggedTensor"
    return None if is_pure else f"calls {called!r}, which may do more than compute"


def _is_pure(function: Any) -> bool:
    name, module = (getattr(function, key, None) or "" for key in ("__name__", "__module__"))
    return bool(_PURE_MODULE.fullmatch(module)) and "immutable" not in name.lower()  # ImmutableConst reads a file


def _unknown(entries: list[dict[str, Any]], keras: Any, custom: Mapping[str, Any]) -> KerasRefusal | None:
    """For the entries that are neither Keras's own nor a plug-in's."""
    bases = [keras.layers.Layer, keras.initializers.Initializer, keras.regularizers.Regularizer]
    bases += [keras.constraints.Constraint, keras.mixed_precision.Policy, keras.losses.Loss, keras.metrics.Metric]
    bases += [keras.optimizers.Optimizer, keras.optimizers.schedules.LearningRateSchedule]
    own = {"TensorShape", "TypeSpec", "CompositeTensor"}
    while bases:
        base = bases.pop()
        own |= {base.__name__} if _KERAS_MODULE.fullmatch(base.__module__) else set()
        bases += base.__subclasses__()

    def is_known(entry: dict[str, Any]) -> bool:
        kind, module, alias = str(entry["class_name"]), str(entry.get("module")), entry.get("registered_name")
        name = str(entry.get("config") if kind == "function" else alias or kind)
        if keras.utils.get_registered_object(name, custom) is not None and (alias or module == "None"):
            return True
        if kind == "function":
            homes = (
                [keras.activations, keras.losses, keras.metrics] if module == "builtins" else [sys.modules.get(module)]
            )
            return any(_is_pure(getattr(home, name, None)) for home in homes)
        if kind == "__typespec__":
            return module.startswith("tensorflow.") and not alias and str(entry.get("spec_name")).endswith("TensorSpec")
        is_data = kind.startswith("__") and kind != "__lambda__" and module == "None"
        return is_data or (name == kind and kind in own and (module == "None" or bool(_KERAS_MODULE.fullmatch(module))))

    strangers = (
        x.get("config") if x["class_name"] == "function" else x["class_name"] for x in entries if not is_known(x)
    )
    listed = ", ".join(dict.fromkeys(map(repr, strangers)))
    return KerasRefusal("Unsupported", f"it uses {listed}, which Keras does not define", _PLUGIN) if listed else None


def _custom_objects(plugins: Sequence[types.ModuleType]) -> dict[str, Any]:
    """The classes that Keras can make, and the plug-ins' own functions: a file must not reach what they import."""
    return {
        name: x
        for plugin in plugins
        for name, x in vars(plugin).items()
        if (isinstance(x, type) and hasattr(x, "from_config") and not _KERAS_MODULE.fullmatch(x.__module__))
        or (isinstance(x, types.FunctionType) and x.__module__.partition(".")[0] == plugin.__name__.partition(".")[0])
    }


@contextmanager
def _lambda_globals(keras: Any, names: Mapping[str, Any] | None) -> Iterator[None]:
    """A Lambda is saved without its globals. It gets the plug-ins', and those that nearly every script has."""
    import numpy as np
    import tensorflow as tf

    usual = {"tf": tf, "np": np, "keras": keras, "K": keras.backend, "ops": getattr(keras, "ops", None)}
    offered = {} if names is None else {**usual, **names}
    added = {key: x for key, x in offered.items() if key[:2] != "__" and not hasattr(builtins, key)}
    with mock.patch.multiple(builtins, create=True, **added) if added else nullcontext():
        yield


def _with_suffix(path: Path, scratch: Path, major: int) -> str:
    """Keras goes by the suffix, and Keras 2 reads no unpacked file."""
    if path.is_file():
        return str(shutil.copyfile(path, scratch / ("model.keras" if zipfile.is_zipfile(path) else "model.h5")))
    if major > 2:
        return str(path.absolute())
    return str(Path(shutil.make_archive(str(scratch / "model"), "zip", path)).rename(scratch / "model.keras"))


def _load_failure(error: Exception, config: Any, keras: Any, custom: Mapping[str, Any]) -> KerasRefusal:
    text, loader = str(error), f"Keras {keras.__version__}"
    if re.search("marshal|unknown opcode", text):
        remedy = "Export a SavedModel with the Python that saved it."
        return KerasRefusal("Unsupported", "its Lambda code was compiled by another version of Python", remedy)
    if missing := re.search(r"name '(\w+)' is not defined", text):
        cause = f"its Lambda code uses the name {missing[1]!r}, which the file does not hold"
        return KerasRefusal("Unsupported", cause, "Give a Python file that defines it with --plugin.")
    if "safe_mode" in text or "unsafe_deserialization" in text:
        return KerasRefusal("Unsupported", f"{loader} does not load it in safe mode: {summary(error)}", _TRUST)
    if isinstance(error, (OSError, EOFError, zipfile.BadZipFile)):
        return _damage(error)
    unknown = _unknown(list(_entries(config)), keras, custom)
    if unknown and re.search("Unknown|Could not (locate|deserialize)|Cannot deserialize", text):
        return unknown
    if name := re.search(
        r"(?:Unknown activation function|interpret activation function identifier):? '?([\w>]+)", text
    ):
        return KerasRefusal("Unsupported", f"it uses the activation {name[1]!r}, which Keras does not define", _PLUGIN)
    return KerasRefusal("InvalidModel", f"{loader} cannot load it: {summary(error)}")


def _damage(error: Exception) -> KerasRefusal:
    cause = f"the Keras file is truncated or damaged: {summary(error)}"
    return KerasRefusal("InvalidModel", cause, "Copy or download the model again.")


def summary(error: Exception) -> str:
    text = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split()) or type(error).__name__
    return text if len(text) <= 600 else f"{text[:300]} ... {text[-300:]}"


def trace_model(model: Any, folder: Path) -> None:
    """`model` is one of Keras 2 or of Keras 3."""
    import tensorflow as tf

    base = next(x for x in reversed(type(model).__mro__) if x.__name__ == "Model" and "keras" in x.__module__)
    keras = importlib.import_module(base.__module__.partition(".")[0])
    if keras.backend.backend() != "tensorflow":
        raise KerasRefusal(
            "Unsupported", f"Keras runs on {keras.backend.backend()} here", "Set KERAS_BACKEND=tensorflow."
        )
    if not model.built:
        raise KerasRefusal("BadArgument", "the Keras model is not built", "Call it once on a sample input.")
    try:
        if _version(keras)[0] == 2:
            serve, specs = _serving(tf, keras, model)
            save_function(tf.function(serve).get_concrete_function(*specs), folder)
        elif getattr(model, "inputs", None):
            archive = keras.export.ExportArchive()
            archive.track(model)
            archive.add_endpoint("serving_default", *_serving(tf, keras, model))
            archive.write_out(str(folder), **({"verbose": False} if _version(keras) >= [3, 6] else {}))
        else:  # a subclass, whose inputs Keras knows from its calls
            model.export(str(folder), verbose=False)
    except KerasRefusal:
        raise
    except Exception as error:  # tracing runs the model's own Python, which may raise anything
        raise KerasRefusal("Unsupported", f"TensorFlow cannot make a graph of it: {summary(error)}") from None


def _serving(tf: Any, keras: Any, model: Any) -> tuple[Any, list[Any]]:
    """A function from flat tensors to a dict of them, and the named specs of its arguments."""
    structure, named = _declared_inputs(tf, keras, model)
    specs = []
    for name, spec in named.items():
        parts = tf.nest.flatten(spec, expand_composites=True)
        endings = ["indices", "values", "dense_shape"] if isinstance(spec, tf.SparseTensorSpec) else range(len(parts))
        specs += [
            tf.TensorSpec(x.shape, x.dtype, name + f"_{endings[i]}" * (len(parts) > 1)) for i, x in enumerate(parts)
        ]

    def serve(*inputs: Any) -> dict[str, Any]:
        whole = tf.nest.pack_sequence_as(list(named.values()), list(inputs), expand_composites=True)
        arguments, keywords = tf.nest.map_structure(lambda name: whole[list(named).index(name)], structure)
        outputs = model(*arguments, **keywords, training=False)
        if isinstance(outputs, dict) and not any(map(tf.nest.is_nested, outputs.values())):
            return dict(outputs)
        flat = tf.nest.flatten(outputs)
        last = [model.layers[-1].name] if isinstance(model, keras.Sequential) else []
        names = getattr(model, "output_names", None) or last
        return {names[i] if len(set(names)) == len(flat) else f"output_{i}": x for i, x in enumerate(flat)}

    return serve, specs


def _declared_inputs(tf: Any, keras: Any, model: Any) -> tuple[Any, dict[str, Any]]:
    """The arguments and keywords of a call, with names in place of tensors, and the spec of each name."""
    if getattr(model, "inputs", None):
        given = model.inputs[0] if isinstance(model, keras.Sequential) and len(model.inputs) == 1 else model.input
        own = getattr(model, "input_names", None) or [x.name for x in model.inputs]
        names = {id(x): own[i] for i, x in enumerate(model.inputs)}
        names.update({id(x): key for key, x in given.items()} if isinstance(given, dict) else {})
        named = {names[id(x)]: getattr(x, "type_spec", None) or tf.TensorSpec(x.shape, x.dtype) for x in model.inputs}
        return ([tf.nest.map_structure(lambda x: names[id(x)], given)], {}), named
    call = model.save_spec()  # a subclass of Keras 2 remembers its first call, with the batch size left open
    if call is None:
        remedy = "Load it yourself, call it once on a sample input, and give the keras.Model."
        raise KerasRefusal("BadArgument", "the Keras model does not say what its inputs are", remedy)
    call = call[0], {key: x for key, x in call[1].items() if key != "training"}
    flat = tf.nest.flatten(call)
    keys = [getattr(x, "name", None) or f"input_{i + 1}" for i, x in enumerate(flat)]
    return tf.nest.pack_sequence_as(call, keys), {keys[i]: x for i, x in enumerate(flat)}


def save_function(function: Any, folder: Path) -> None:
    """Save a concrete function, with the variables and tables that it captures."""
    import tensorflow as tf

    holder = tf.Module()
    holder.captured_variables = list(function.variables)
    owners = (getattr(handle, "_parent_trackable", None) for handle in function.captured_inputs)
    holder.captured_tables = [owner() for owner in owners if owner is not None]
    tf.saved_model.save(holder, str(folder), signatures=function)


def _load_plugins(plugins: list[str], major: int) -> list[types.ModuleType]:
    """Code that was written for Keras 2 knows it as `keras` or `tf.keras`, so those names lead there."""
    if major == 2 and importlib.util.find_spec("tf_keras"):
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
        sys.modules["keras"] = import_keras(major)
    modules: list[types.ModuleType] = []
    for plugin in plugins:
        try:
            if plugin.endswith(".py") or Path(plugin).name != plugin:
                module = sys.modules[f"plugin_{len(modules)}"] = types.ModuleType(f"plugin_{len(modules)}")
                module.__file__ = plugin
                exec(compile(Path(plugin).read_bytes(), plugin, "exec"), vars(module))
            else:
                module = importlib.import_module(plugin)
            modules.append(module)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == "graphferry":  # it is for graphferry's side
                continue
            raise KerasRefusal("Error", f"the plug-in {plugin!r} cannot be loaded: {summary(error)}") from None
    return modules


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trust", action="store_true")
    parser.add_argument("--plugin", action="append", default=[])
    given, answer = parser.parse_args(), {}
    sys.path[:] = [x for x in sys.path if Path(x).resolve() != Path(__file__).resolve().parent]  # it has a model.py
    with os.fdopen(os.dup(1), "w") as reply:
        os.dup2(2, 1)  # what a framework prints must not land in the reply
        try:
            plugins = _load_plugins(given.plugin, _read(given.file)[0]) if given.plugin else []
            trace_file(given.file, given.folder, trusted=given.trust, plugins=plugins)
        except KerasRefusal as refusal:
            answer = vars(refusal)
        json.dump(answer, reply)


if __name__ == "__main__":
    main()
