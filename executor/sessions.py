"""Model files in their own runtimes. Each runtime is imported only when a session is opened."""

import ctypes
import glob
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import onnx

from graphferry.executor.devices import CPU, NoSuchDevice, choose, choose_with_helper, is_cpu, labelled
from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import Unsupported
from graphferry.ir.schemas import EXTENSIONS_DOMAIN

# ONNX Runtime cannot take or give these as NumPy arrays.
_NARROW_TENSOR = re.compile(r"tensor\((bfloat16|float[468]|u?int[24]\))", re.IGNORECASE)


def import_tensorflow() -> ModuleType:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow

    return tensorflow


def _extensions_library() -> str:
    from unittest import mock

    try:
        with mock.patch.dict(os.environ):  # the import would put all later subprocesses on pure-Python protobuf
            import onnxruntime_extensions
    except ImportError:
        remedy = "Install it: pip install 'graphferry[extensions]'."
        raise Unsupported("running this file needs onnxruntime-extensions", remedy=remedy) from None
    return str(onnxruntime_extensions.get_library_path())


class OnnxRuntimeSession:
    def __init__(self, model: Path | bytes, device: str = CPU, folder: Path | None = None) -> None:
        """`folder` holds the external data of a model that is given as bytes."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if folder is not None:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        provider, is_helped = choose_with_helper(device, onnxruntime.get_available_providers(), "ONNX Runtime")
        if not is_cpu(provider) and not is_helped:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        providers = [(provider, {"use_tf32": "0"} if provider == "CUDAExecutionProvider" else {})]
        open_session = partial(onnxruntime.InferenceSession, model, options, providers, enable_fallback=False)
        self.model, self.device, self.folder = model, device, model.parent if isinstance(model, Path) else folder
        try:
            self._session = open_session()
        except Exception as error:
            if EXTENSIONS_DOMAIN not in str(error):
                raise
            options.register_custom_ops_library(_extensions_library())
            self._session = open_session()
        if provider not in self._session.get_providers():  # it only warns when a driver is missing
            raise NoSuchDevice(f"ONNX Runtime cannot start {provider}", remedy="Install its drivers, or use the CPU.")
        self.runtime = labelled(f"ONNX Runtime {onnxruntime.__version__}", provider, is_helped)
        self.inputs = [info.name for info in self._session.get_inputs()]
        self.outputs = [info.name for info in self._session.get_outputs()]
        infos = (*self._session.get_inputs(), *self._session.get_outputs())
        self._narrow = {info.name for info in infos if _NARROW_TENSOR.match(info.type)}

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        if self._narrow.isdisjoint([*feeds, *outputs]):
            return list(self._session.run(list(outputs), dict(feeds)))
        values = {name: _to_ort_value(feed) for name, feed in feeds.items()}
        return list(map(_from_ort_value, self._session.run_with_ort_values(list(outputs), values)))


def _to_ort_value(array: Array) -> Any:
    import onnxruntime

    stored = onnx.numpy_helper.from_array(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(array.shape), stored.data_type)
    ctypes.memmove(value.data_ptr(), stored.raw_data, value.tensor_size_in_bytes())
    return value


def _from_ort_value(value: Any) -> Array:
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    stored = onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=content)
    return onnx.numpy_helper.to_array(stored)


class Loading(NamedTuple):
    """What to run before a GraphDef or a TF1 checkpoint is used: TensorFlow has no loader that knows."""

    checkpoint: Path | None = None
    restore_ops: Sequence[str] = ()
    init_ops: Sequence[str] = ()


class TensorFlowSession:
    """Loads a model as TensorFlow Serving does. A name is a key of the signature, or a tensor's name."""

    def __init__(
        self,
        format: str,
        model: Path | bytes,
        is_text: bool = False,
        tags: Sequence[str] = ("serve",),
        signature: str | None = "serving_default",
        loading: Loading | None = None,
        device: str | None = None,
    ) -> None:
        """Without a `device`, TensorFlow places each op where it likes."""
        tensorflow = import_tensorflow()
        self._tf = tf = tensorflow.compat.v1
        self.runtime = f"TensorFlow {tensorflow.__version__}"
        config, place = tf.ConfigProto(allow_soft_placement=True), None
        if device is not None:
            offered = [x.name.removeprefix("/physical_device:") for x in tensorflow.config.list_physical_devices()]
            chosen_device, is_helped = choose_with_helper(device, offered, "TensorFlow")
            self.runtime, place = labelled(self.runtime, chosen_device, is_helped), f"/device:{chosen_device}"
            if is_cpu(chosen_device):
                config.device_count["GPU"] = 0
            else:
                config.allow_soft_placement = is_helped
                tensorflow.config.experimental.enable_tensor_float_32_execution(False)
        self.session = tf.Session(graph=tf.Graph(), config=config)
        with self.session.graph.as_default(), tf.device(place):
            if format == "SavedModel":
                assert isinstance(model, Path)
                meta = self._load_saved_model(model, is_text, tags)
            else:
                meta = self._load_graph(format, model, is_text, loading or Loading())
        chosen = meta.signature_def.get(signature or "")
        self._feeds, self._fetches = (_tensor_names(getattr(chosen, side, {})) for side in ("inputs", "outputs"))
        placeholders = [op.outputs[0].name for op in self.session.graph.get_operations() if op.type == "Placeholder"]
        self.inputs = list(self._feeds) if chosen else placeholders
        self.outputs = list(self._fetches)

    def _load_saved_model(self, file: Path, is_text: bool, tags: Sequence[str]) -> Any:
        """TensorFlow goes by the name saved_model.pb, and takes the folder's path for a pattern."""
        load = partial(self._tf.saved_model.load, self.session, list(tags), clear_devices=True)
        if file.name == "saved_model.pb" and not is_text and not glob.has_magic(str(file)):
            return load(str(file.parent))
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

        with tempfile.TemporaryDirectory(prefix="graphferry-") as folder:
            Path(folder, "saved_model.pb").write_bytes(_parse(SavedModel(), file, is_text).SerializeToString())
            for name in ("variables", "assets"):
                Path(folder, name).symlink_to(file.absolute().with_name(name), target_is_directory=True)
            return load(folder)

    def _load_graph(self, format: str, model: Path | bytes, is_text: bool, loading: Loading) -> Any:
        meta = self._tf.MetaGraphDef()
        _parse(meta if format == "MetaGraphDef" else meta.graph_def, model, is_text)
        for node in meta.graph_def.node:
            node.device = ""
        self._tf.import_graph_def(meta.graph_def, name="")
        operation = self.session.graph.get_operation_by_name
        for name in loading.restore_ops:
            with _plain_path(loading.checkpoint) as prefix:
                self.session.run(operation(name), {meta.saver_def.filename_tensor_name: prefix})
        self.session.run([*map(operation, loading.init_ops)])
        return meta

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        return self.fetch(feeds, [self._fetches.get(name, name) for name in outputs])

    def fetch(self, feeds: Mapping[str, Any], tensors: Sequence[Any]) -> list[Any]:
        """`tensors` are those of the graph, or their names."""
        fed = {self._feeds.get(name, name): _as_bytes(feed) for name, feed in feeds.items()}
        return list(map(_as_text, self.session.run(list(tensors), fed)))


class LiteSession:
    def __init__(self, model: Path, device: str | None = None) -> None:
        choose(device or CPU, [CPU], "TensorFlow Lite")
        tensorflow = import_tensorflow()
        self._runner = tensorflow.lite.Interpreter(str(model)).get_signature_runner()
        self.runtime = f"TensorFlow Lite {tensorflow.__version__}"
        self.inputs = list(self._runner.get_input_details())
        self.outputs = list(self._runner.get_output_details())

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        results = self._runner(**{name: _as_bytes(feed) for name, feed in feeds.items()})
        return [_as_text(results[name]) for name in outputs]


@contextmanager
def _plain_path(prefix: Path | None) -> Iterator[str]:
    """TensorFlow takes a checkpoint's path for a pattern, so a folder such as "run [1]" is reached by a link."""
    if prefix is None or not glob.has_magic(str(prefix)):
        yield str(prefix)
        return
    with tempfile.TemporaryDirectory(prefix="graphferry-") as folder:
        Path(folder, "link").symlink_to(prefix.absolute().parent, target_is_directory=True)
        yield str(Path(folder, "link", prefix.name))


def _parse(message: Any, model: Path | bytes, is_text: bool) -> Any:
    from google.protobuf import text_format

    data = model if isinstance(model, bytes) else model.read_bytes()
    text_format.Parse(data.decode("utf-8-sig"), message) if is_text else message.ParseFromString(data)
    return message


def _tensor_names(infos: Mapping[str, Any]) -> dict[str, str]:
    """A sparse or ragged tensor is given as its parts, named as the importer names them."""
    names: dict[str, str] = {}
    for key, info in infos.items():
        if info.HasField("coo_sparse"):
            parts = ("indices", "values", "dense_shape")
            names |= {f"{key}_{part}": getattr(info.coo_sparse, f"{part}_tensor_name") for part in parts}
        else:
            components = {f"{key}_{index}": part.name for index, part in enumerate(info.composite_tensor.components)}
            names |= components or {key: info.name}
    return names


def _as_bytes(feed: Any) -> Any:
    if not isinstance(feed, np.ndarray) or feed.dtype != dtypes.STRING:
        return feed
    return np.array([dtypes.encode(word) for word in feed.flat], object).reshape(feed.shape)


def _as_text(result: Any) -> Any:
    array = np.array(result, object) if isinstance(result, bytes) else np.asarray(result)
    return dtypes.as_strings(array) if array.dtype.kind in "OS" else array
