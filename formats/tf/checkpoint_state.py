"""The file `checkpoint`, in which TF1 names the latest checkpoint of a folder."""

from pathlib import Path, PureWindowsPath

from graphferry.formats.files import OpenFile
from graphferry.formats.tf import schemas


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
