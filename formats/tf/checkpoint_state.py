"""The file `checkpoint`, in which TF1 names the latest checkpoint of a folder."""

import glob
from pathlib import Path, PureWindowsPath

from graphferry.formats.files import OpenFile
from graphferry.formats.tf import schemas
from graphferry.ir.errors import Unsupported


def latest_checkpoint(folder: Path) -> Path | None:
    """Its prefix. The file may hold a path on the machine that wrote it, so only the last part counts."""
    if not (folder / "checkpoint").is_file():
        return None
    state = schemas.parse_file("CheckpointState", OpenFile(folder / "checkpoint"), text=True)
    name = PureWindowsPath(state.model_checkpoint_path).name
    return folder / name if name else None


def checkpoint_of(meta_file: Path) -> Path:
    """The prefix of the checkpoint of the same name, else of the latest one."""
    own = meta_file.with_suffix("")
    return own if Path(f"{own}.index").exists() else latest_checkpoint(meta_file.parent) or own


def refuse_v1_checkpoint(prefix: Path) -> None:
    """Raise if the file at `prefix`, or its first shard, is a checkpoint from before TensorFlow 1.0."""
    from graphferry.formats.tf.bundle_index import MAGIC

    for path in (prefix, *prefix.parent.glob(f"{glob.escape(prefix.name)}-00000-of-*")):
        file = OpenFile(path) if path.is_file() and path.suffix != ".index" else None
        if file is not None and file.peek(max(file.size - 8, 0), 8) == MAGIC:
            remedy = (
                "Restore it in TensorFlow with tf.compat.v1.train.import_meta_graph(META).restore(session, PREFIX),"
                " and save it with a new tf.compat.v1.train.Saver()."
            )
            raise Unsupported("this is a V1 checkpoint, which graphferry does not read", remedy=remedy, file=path)
