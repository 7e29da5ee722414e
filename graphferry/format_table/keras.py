"""Keras models and tf.functions. Only TensorFlow can make a graph of these, so it is asked for a SavedModel."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphferry.format_table.tensorflow import SAVED_MODEL
from graphferry.formats.files import OpenFile
from graphferry.formats.format import Format, Source
from graphferry.formats.options import Reading


class _TracedFormat(Format):
    runtimes = ("tensorflow",)
    is_traced = True

    @contextmanager
    def opened(self, source: Source, reading: Reading) -> Iterator[Source]:
        """Weights that were imported outlive the scratch files."""
        from graphferry.importer.tf.through_tensorflow import save_function, save_keras
        from graphferry.plugin_files import LOADED

        with tempfile.TemporaryDirectory(prefix="graphferry-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch, "saved_model")
            if self is FUNCTION:
                save_function(source.live, folder)
            else:
                save_keras(source, folder, trusted=reading.trust, plugins=LOADED)
            yield Source(SAVED_MODEL, folder / "saved_model.pb")


class _KerasFormat(_TracedFormat):
    name = "Keras"
    file_suffixes = (".keras", ".h5", ".hdf5")
    classes = ("keras.Model", "tf_keras.Model")

    def recognise(self, file: OpenFile) -> Source | None:
        head = file.peek(0, 8)
        if not head.startswith(b"PK\x03\x04"):
            return Source(self, file.path) if head == b"\x89HDF\r\n\x1a\n" else None
        from graphferry.formats.archives import member_names

        names = set(member_names(file))
        is_model = "config.json" in names and any(name.startswith("model.weights.") for name in names)
        return Source(self, file.path) if is_model else None

    def recognise_folder(self, folder: Path) -> Source | None:
        is_model = {"config.json", "model.weights.h5"} <= {entry.name for entry in folder.iterdir()}
        return Source(self, folder) if is_model else None


class _FunctionFormat(_TracedFormat):
    name = "tf.function"
    classes = ("tensorflow.Function", "tensorflow.ConcreteFunction")


KERAS, FUNCTION = _KerasFormat(), _FunctionFormat()
