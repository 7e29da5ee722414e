"""A target appears whole or not at all, and nothing else is ever lost."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphferry
from graphferry.exporter import staging
from graphferry.exporter.onnx import write_onnx
from graphferry.exporter.staging import Staging
from graphferry.formats.onnx import writing
from graphferry.formats.options import Writing
from graphferry.ir.builder import Builder
from graphferry.ir.errors import BadArgument
from graphferry.ir.tensors import Tensor
from harness.onnx_models import in_runtime

SIZE = 2048
ONES = np.ones(SIZE, "f")


def adder(amount, load=None):
    with Builder() as b:
        weight = Tensor(ONES.dtype, ONES.shape, load or (lambda: ONES * amount))
        b.output("y", b.input("x", "f", [SIZE]) + b.constant(weight, name="w"))
    return b.graph


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def external_data(monkeypatch):
    monkeypatch.setattr(writing, "LARGEST_MESSAGE", 1000)


@pytest.mark.parametrize("name", ["model.onnx", "model.pb", "model"])
@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), graphferry.Error), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_failure_in_mid_write_leaves_the_target(tmp_path, external_data, name, fault, raised):
    def fail():
        raise fault

    graphferry.export_graph(adder(1), tmp_path / name)
    before, listed = contents(tmp_path), set(tmp_path.iterdir())
    with pytest.raises(raised) as caught:
        graphferry.export_graph(adder(2, fail), tmp_path / name, optimize=False)
    assert (contents(tmp_path), set(tmp_path.iterdir())) == (before, listed)
    if raised is graphferry.Error:
        assert f"{tmp_path / name}: cannot be written: No space left" in str(caught.value)


def test_kill_leaves_the_target_and_the_next_run_clears_up(tmp_path):
    target = tmp_path / "model.onnx"
    target.write_bytes(b"old")
    script = (
        "import os, signal, sys; from graphferry.exporter.staging import Staging\n"
        "with Staging(sys.argv[1]) as s: s.path.write_bytes(b'half'); os.kill(os.getpid(), signal.SIGKILL)"
    )
    assert subprocess.run([sys.executable, "-c", script, target]).returncode == -signal.SIGKILL
    assert target.read_bytes() == b"old"
    assert len(list(tmp_path.iterdir())) == 2
    with Staging(target) as running:
        running.path.write_bytes(b"in progress")
        graphferry.export_graph(adder(1), target)
        assert running.path.read_bytes() == b"in progress"
    assert list(tmp_path.iterdir()) == [target]


def test_external_data_is_whole_at_every_step(tmp_path, external_data, monkeypatch):
    target, seen = tmp_path / "model.onnx", []
    graphferry.export_graph(adder(1), target)
    replace = staging.Path.replace

    def watched(path, destination):
        replace(path, destination)
        seen.append(in_runtime(str(target), {"x": ONES})[0][0])

    monkeypatch.setattr(staging.Path, "replace", watched)
    graphferry.export_graph(adder(5), target)
    assert seen == [2, 6]
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".data", ".onnx"]
    onnx.checker.check_model(target, full_check=True)


def test_data_that_the_source_shares_with_the_old_target_stays(tmp_path, external_data):
    target, source = tmp_path / "model.onnx", tmp_path / "copy.onnx"
    graphferry.export_graph(adder(1), target)
    source.write_bytes(target.read_bytes())
    with Staging(target, source) as staged:
        write_onnx(adder(5), staged.path, Writing())
        staged.publish()
    assert in_runtime(str(source), {"x": ONES})[0][0] == 2


@pytest.mark.parametrize("can_exchange", [True, False])
def test_saved_model_is_replaced_as_a_whole_and_other_files_stay(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(staging, "_exchange_at_once", lambda *_: False)
    target = tmp_path / "new folder" / "model"
    graphferry.export_graph(adder(1), target)
    users = {"notes.txt": b"mine", "assets.extra/warmup": b"requests", "variables/README": b"also mine"}
    for name, content in {**users, "fingerprint.pb": b"stale", "variables/variables.data-00001-of-00002": b""}.items():
        (target / name).parent.mkdir(exist_ok=True)
        (target / name).write_bytes(content)
    graphferry.export_graph(adder(5), target)
    graphferry.export_graph(adder(5), tmp_path / "fresh")
    assert contents(target) == contents(tmp_path / "fresh") | {Path(name): x for name, x in users.items()}
    assert list(target.parent.iterdir()) == [target]
    assert graphferry.run(graphferry.import_graph(target), {"x": ONES})["y"][0] == 6


@pytest.mark.skipif(sys.platform == "win32", reason="it has neither modes nor, for most users, links")
@pytest.mark.parametrize("name", ["model.onnx", "model"])
def test_a_link_is_written_through_and_permissions_stay(tmp_path, external_data, name):
    real, link = tmp_path / "store" / name, tmp_path / f"current_{name}"
    link.symlink_to(real)
    graphferry.export_graph(adder(1), link)
    modes = {real: 0o750, real / "saved_model.pb": 0o600} if real.is_dir() else {real: 0o640}
    for path, mode in modes.items():
        path.chmod(mode)
    graphferry.export_graph(adder(5), link)
    assert link.readlink() == real
    assert {path: path.stat().st_mode & 0o777 for path in modes} == modes
    assert graphferry.run(graphferry.import_graph(real), {"x": ONES})["y"][0] == 6
    assert real.is_dir() or in_runtime(str(link), {"x": ONES})[0][0] == 6
    assert all(path.exists() for path in tmp_path.iterdir())


def test_a_file_that_is_held_open_is_published_as_windows_allows(tmp_path, monkeypatch):
    replace = Path.replace

    def locked(path, destination):
        if path == held:
            raise PermissionError(errno.EACCES, "in use")
        replace(path, destination)

    monkeypatch.setattr(staging, "_LOCKS_OPEN_FILES", True)
    monkeypatch.setattr(Path, "replace", locked)
    with Staging(tmp_path / "model.onnx") as staged:
        (held := staged.path).write_bytes(b"new")
        staged.publish()
    assert contents(tmp_path) == {Path("model.onnx"): b"new"}


def test_an_invalid_file_is_not_published(tmp_path):
    graph = adder(1)
    graph.add_output(graph.results[0].producer.input(1), "y")
    with pytest.raises(graphferry.Error, match="would be invalid"):
        graphferry.export_graph(graph, tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("a.onnx", "a.onnx", "is the source"),
        ("a.onnx", "link.onnx", "is the source"),
        ("link.onnx", "saved/../a.onnx", "is the source"),
        ("a.onnx", "weights.pb", "source's weights"),
        ("saved", "saved", "is the source"),
        ("saved", "saved/deeper/b.onnx", "inside the source"),
        ("saved/saved_model.pb", "saved", "is the source"),
        ("saved/inner.onnx", "saved", "inside the target"),
        ("a.onnx", "photos", "not a SavedModel"),
        ("a.onnx", "photos/cat", "not a SavedModel"),
        ("a.onnx", "folder.onnx", "not a regular file"),
    ],
)
def test_refused_targets(tmp_path, source, target, cause):
    graphferry.export_graph(adder(1), tmp_path / "saved")
    graphferry.export_graph(adder(1), tmp_path / "saved/inner.onnx")
    model = onnx.load(tmp_path / "saved/inner.onnx")
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location="weights.pb")
    (tmp_path / "link.onnx").symlink_to("a.onnx")
    (tmp_path / "folder.onnx").mkdir()
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/cat").write_text("dear")
    before = contents(tmp_path)
    with pytest.raises(BadArgument, match=cause), Staging(tmp_path / target, tmp_path / source):
        pass
    assert contents(tmp_path) == before


def test_suffix_gives_the_format(tmp_path):
    graphferry.export_graph(adder(1), tmp_path / "Modèle 1.ONNX")
    assert in_runtime(str(tmp_path / "Modèle 1.ONNX"), {"x": ONES})[0][0] == 2
    with pytest.raises(BadArgument, match=r"'\.h5' names no format"):
        graphferry.export_graph(adder(1), tmp_path / "model.h5")
    with pytest.raises(BadArgument, match="only an ONNX target has an opset"):
        graphferry.export_graph(adder(1), tmp_path / "model.pb", opset=18)
