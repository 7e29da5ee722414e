"""Writes the node at which a target diverges as a small model, with the inputs that it really had."""

import tempfile
from pathlib import Path

from graphferry.formats.format import Format, Source
from graphferry.formats.npz import write_arrays
from graphferry.formats.options import Reading, Writing
from graphferry.ir.errors import BadArgument
from graphferry.verification.locating.divergence import Finding
from graphferry.verification.running.process import RuntimeProcess
from graphferry.verification.running.runners import Runner
from graphferry.verification.running.tensorflow_probe import placeholder_name

_FILES = {"README.txt", "model.onnx", "model.pb", "model.tflite", "sample.npz", "target_output.npz"}


def check_folder(folder: Path) -> None:
    """An earlier excerpt may be replaced, but no model that merely has the same name."""
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    if (folder.exists() and not folder.is_dir()) or (names and not (names <= _FILES and "README.txt" in names)):
        raise BadArgument("this holds other files", file=folder, remedy="Give --repro a new or empty folder.")


def write_repro(
    folder: Path, finding: Finding, runner: Runner, source: Source, reading: Reading, format: Format
) -> None:
    step, feeds, expected = finding.step, finding.feeds, finding.step.expected
    inputs = {x.tensor: x.expected for x in sorted(finding.frontier, key=lambda x: x.tensor) if x.expected is not None}
    assert expected is not None
    name = f"model{format.suffix}"
    if isinstance(runner, RuntimeProcess):
        model = runner.probe.excerpt(feeds, inputs, step.tensor, expected)
    else:
        model = _rewritten(source, reading._replace(inputs=list(inputs), outputs=[step.tensor], shapes=None), format)
    fed = inputs if format.lists_outputs else {f"{placeholder_name(key)}:0": x for key, x in inputs.items()}
    folder.mkdir(parents=True, exist_ok=True)
    for stale in _FILES:
        (folder / stale).unlink(missing_ok=True)
    (folder / "README.txt").write_text(_explanation(finding, name), "utf-8", "backslashreplace")
    (folder / name).write_bytes(model)
    write_arrays(folder / "sample.npz", {f"in:{key}": x for key, x in fed.items()} | {f"out:{step.tensor}": expected})
    if step.counterpart is not None:
        write_arrays(folder / "target_output.npz", {step.tensor: step.counterpart.array})


def _rewritten(source: Source, reading: Reading, format: Format) -> bytes:
    """Without the source's framework, the excerpt is what the importer made of those nodes."""
    with tempfile.TemporaryDirectory() as scratch:
        format.write(source.read(reading), path := Path(scratch, "model"), Writing(optimize=False))
        return path.read_bytes()


def _explanation(finding: Finding, name: str) -> str:
    return (
        f"{finding.divergence}\n\n"
        f"{name:18} that part of the source\n"
        "sample.npz         its inputs (in:NAME), and the source's result (out:NAME)\n"
        "target_output.npz  what the target has in that place, if it has such a tensor\n\n"
        f"Convert {name}, then: graphferry verify {name} CONVERTED --data sample.npz\n"
    )
