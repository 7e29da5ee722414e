"""A record on disk. docs/golden-format.md specifies the format; every version must stay readable for ever."""

import importlib.metadata
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from graphferry.formats.npz import read_arrays, write_arrays
from graphferry.formats.options import Reading
from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import BadArgument, Unsupported
from graphferry.verification.golden.values import DTYPES, pack, unpack
from graphferry.verification.running.ports import Interface, Port
from graphferry.verification.sampling.trials import Trial

MANIFEST = "golden.json"
VERSION = 1
_FORMAT = "graphferry golden record"
_READING = ("signature", "tag", "inputs", "outputs", "shapes")
_SWITCHES = ("state", "decoded_inputs")  # stored only where they are on
_RESTORE = "Restore the record, or remove it and record it again."


@dataclass(frozen=True)
class Record:
    model: str  # the path from the record's folder, with forward slashes
    model_format: str
    reading: Reading
    framework: str
    framework_version: str
    interface: Interface
    trials: list[Trial]
    notes: list[str]


def write_record(record: Record, folder: Path) -> None:
    folder.mkdir()
    samples = []
    for index, trial in enumerate(record.trials):
        arrays: dict[str, Array] = {}
        inputs = {name: pack(x, f"in:{name}", arrays) for name, x in trial.feeds.items()}
        outputs = {name: pack(x, f"out:{name}", arrays) for name, x in trial.expected.items()}
        file = f"sample_{index}.npz"
        write_arrays(folder / file, arrays)
        samples.append({"file": file, "inputs": inputs, "outputs": outputs, "random": sorted(trial.random)})
    reading = {key: getattr(record.reading, key) or None for key in _READING}
    reading |= {key: True for key in _SWITCHES if getattr(record.reading, key)}
    manifest = {
        "format": _FORMAT,
        "version": VERSION,
        "recorded_by": f"graphferry {importlib.metadata.version('graphferry')}",
        "framework": {"name": record.framework, "version": record.framework_version},
        "model": {"path": record.model, "format": record.model_format, **reading},
        "inputs": list(map(_port_entry, record.interface.inputs)),
        "outputs": list(map(_output_entry, record.interface.outputs)),
        "samples": samples,
        "notes": record.notes,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", "ascii")


def read_record(folder: Path) -> Record:
    manifest = _manifest(folder)
    with _damage_reported(folder):
        model, framework = manifest["model"], manifest["framework"]
        interface = Interface(list(map(_port, manifest["inputs"])), list(map(_output, manifest["outputs"])))
        trials = [_trial(sample, folder, interface) for sample in manifest["samples"]]
        if not trials or not interface.outputs:
            raise ValueError("it holds nothing to compare")
        keywords: dict[str, Any] = {key: model[key] for key in _READING} | {x: model.get(x) is True for x in _SWITCHES}
        return Record(
            model=str(model["path"]),
            model_format=model["format"],
            reading=Reading(**keywords),
            framework=framework["name"],
            framework_version=framework["version"],
            interface=interface,
            trials=trials,
            notes=list(map(str, manifest["notes"])),
        )


def sample_files(folder: Path) -> list[str]:
    manifest = _manifest(folder)
    with _damage_reported(folder):
        return list(map(_file_name, manifest["samples"]))


def recorded_feeds(file: Path) -> dict[str, Any] | None:
    """The inputs in `file`, if it is a sample of a record."""
    folder = file.parent
    if not re.fullmatch(r"sample_\d+\.npz", file.name) or not (folder / MANIFEST).is_file():
        return None
    manifest = _manifest(folder)
    with _damage_reported(folder):
        for sample in manifest["samples"]:
            if sample["file"] == file.name:
                arrays = read_arrays(file, remedy=_RESTORE)
                return {name: unpack(described, arrays) for name, described in sample["inputs"].items()}
    return None


def _manifest(folder: Path) -> Any:
    path = folder / MANIFEST
    if not path.is_file():
        cause = f"this is no golden record: it has no {MANIFEST}" if folder.exists() else "there is no such folder"
        raise BadArgument(cause, remedy="`graphferry golden record MODEL DIR` makes a record.", file=folder)
    with _damage_reported(folder):
        manifest = json.loads(path.read_bytes())
        if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
            raise BadArgument(f"this is no golden record: its {MANIFEST} is of another kind", file=folder)
        version = manifest["version"]
        if version > VERSION:
            cause = f"the record is of format version {version}, and this graphferry reads up to {VERSION}"
            raise Unsupported(cause, remedy="Upgrade graphferry.", file=folder)
    return manifest


@contextmanager
def _damage_reported(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as fault:
        raise BadArgument(f"cannot be read: {fault.strerror}", file=fault.filename or folder) from None
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as fault:
        detail = f"{fault} is missing or unknown" if isinstance(fault, KeyError) else fault
        raise BadArgument(f"the record is damaged: {detail}", remedy=_RESTORE, file=folder / MANIFEST) from None


def _file_name(sample: Any) -> str:
    name: str = sample["file"]
    if PureWindowsPath(name).name != name:  # knows both separators
        raise ValueError(f"{name!r} is not the name of a file in it")
    return name


def _trial(sample: Any, folder: Path, interface: Interface) -> Trial:
    arrays = read_arrays(folder / _file_name(sample), remedy=_RESTORE)
    feeds = {port.name: unpack(sample["inputs"][port.name], arrays) for port in interface.inputs}
    expected = {port.name: unpack(sample["outputs"][port.name], arrays) for port in interface.outputs}
    return Trial(feeds, expected, frozenset(sample["random"]))


def _port_entry(port: Port) -> dict[str, Any]:
    return {"name": port.name, "type": port.type, "complex": port.is_complex}


def _port(entry: Any) -> Port:
    return Port(str(entry["name"]), str(entry["type"]), entry["complex"])


def _output_entry(port: Port) -> dict[str, Any]:
    precision = None if port.precision is None else dtypes.name_of(port.precision)
    return _port_entry(port) | {
        "precision": precision,
        "fixed_shape": port.is_shape_fixed,
        "constant": port.is_constant,
        **({"labels": port.labels} if port.labels else {}),
    }


def _output(entry: Any) -> Port:
    precision = None if entry["precision"] is None else DTYPES[entry["precision"]]
    return _port(entry)._replace(
        precision=precision,
        is_shape_fixed=entry["fixed_shape"],
        is_constant=entry["constant"],
        labels=tuple(entry.get("labels", ())),
    )
