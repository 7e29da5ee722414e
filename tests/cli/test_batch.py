import json
import os
import shutil

import onnx
import pytest

from graphferry.batch.planning import plan
from graphferry.testing import assert_golden
from harness.pairs import FIXTURES, FOLDABLE, cli, saved

DENSE = "(float[n, 3] x) => (float[n, 2] y) { y = MatMul(x, w) }"
# Stands for a native library that aborts or never returns on one model.
SABOTAGE = """
import os, sys, time
def hook(event, arguments):
    if event == "open" and str(arguments[0]).endswith("crashes.onnx"):
        os.kill(os.getpid(), 9)
    if event == "open" and str(arguments[0]).endswith("hangs.onnx"):
        time.sleep(600)
sys.addaudithook(hook)
"""


@pytest.fixture
def registry(tmp_path):
    (tmp_path / "registry").mkdir()
    return tmp_path / "registry"


def batch(registry, *flags):
    result = cli("batch", registry, registry.with_name("out"), "--json", *flags)
    return result.exit_code, {row["model"]: row for row in json.loads(result.stdout)["models"]}


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def test_models_are_found_at_any_depth_and_get_targets_apart(registry):
    for version in ("2", "10"):
        shutil.copytree(FIXTURES / "tf1_saved_model/saved_model", registry / "team/ranker" / version)
    for name in ("net.onnx", "net/1/model.onnx", "bert.v2.onnx", ".git/hidden.onnx"):
        (registry / name).parent.mkdir(parents=True, exist_ok=True)
        saved(registry / name, DENSE, w=(3, 2))
    shutil.copy(FIXTURES / "frozen_pooling/model.pb", registry / "frozen.pb")
    shutil.copy(FIXTURES / "frozen_text_format/model.pbtxt", registry / "frozen.pbtxt")
    (registry / "net/config.pbtxt").write_text('name: "net"\nplatform: "onnxruntime_onnx"\n')
    (registry / "net/input_0.pb").write_bytes(b"\x08\x01")
    (registry / "team/loop").symlink_to(registry)
    jobs = plan(registry, registry.with_name("out"), None, {}, 1)
    assert [(str(job.model), str(job.target)) for job in jobs] == [
        ("bert.v2.onnx", "bert_v2"),
        ("frozen.pb", "frozen.pb.onnx"),
        ("frozen.pbtxt", "frozen.pbtxt.onnx"),
        ("net/1/model.onnx", "net/1/model"),
        ("net.onnx", "net_onnx"),
        ("team/ranker/2", "team/ranker/2.onnx"),
        ("team/ranker/10", "team/ranker/10.onnx"),
    ]


def test_each_model_goes_to_the_other_framework(registry):
    shutil.copytree(FIXTURES / "tf1_saved_model/saved_model", registry / "ranker/1")
    shutil.copy(FIXTURES / "onnx_cnn/model.onnx", registry / "cnn.onnx")
    before, out = listing(registry), registry.with_name("out")
    assert batch(registry, "--no-verify", "--jobs", 2)[0] == 0
    assert assert_golden(FIXTURES / "tf1_saved_model/golden", out / "ranker/1.onnx").verified
    assert (out / "cnn/saved_model.pb").is_file()
    assert listing(registry) == before
    (registry / "ranker/1/variables/variables.index").write_bytes(b"damaged")
    code, rows = batch(registry, "--no-verify")
    assert (code, rows["cnn.onnx"]["skipped"], rows["ranker/1"]["verdict"]) == (1, True, "failed")


def test_a_model_is_redone_when_its_weights_the_options_or_its_target_change(registry):
    model = onnx.load(saved(registry / "m.onnx", DENSE, w=(3, 2)))
    onnx.save(model, registry / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    out = registry.with_name("out")

    def is_skipped(*flags):
        code, rows = batch(registry, "--to", "onnx", "--no-verify", *flags)
        assert code == 0
        return rows["m.onnx"]["skipped"]

    assert [is_skipped(), is_skipped()] == [False, True]
    os.utime(registry / "weights", (0, 0))
    assert is_skipped()
    (registry / "weights").write_bytes(bytes(24))
    assert not is_skipped()
    (out / "m.onnx").write_bytes(b"damaged")
    assert not is_skipped()
    assert [is_skipped("--opset", 20), is_skipped("--opset", 20)] == [False, True]
    (receipt,) = (out / ".graphferry").iterdir()
    receipt.write_text(json.dumps(json.loads(receipt.read_text()) | {"version": 2}))
    assert not is_skipped("--opset", 20)


def test_a_crash_a_hang_and_a_damaged_file_stop_no_other_model(registry, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    for name in ("crashes.onnx", "sound.onnx"):
        saved(registry / name, DENSE, w=(3, 2))
    (registry / "empty\x1b.onnx").touch()
    result = cli("batch", registry, tmp_path / "out", "--to", "onnx", "--jobs", 2)
    assert result.exit_code == 1
    assert "the worker crashed (Killed)" in result.stdout
    assert "the file is empty" in result.stdout
    assert "\x1b" not in result.stdout
    assert result.stdout.splitlines()[-2].split()[:3] == ["sound.onnx", "sound.onnx", "verified"]
    assert result.stdout.endswith("3 models: 2 failed, 1 verified\n")

    (registry / "empty\x1b.onnx").unlink()
    (registry / "crashes.onnx").rename(registry / "hangs.onnx")
    code, rows = batch(registry, "--to", "onnx", "--timeout", 2)
    assert (code, rows["sound.onnx"]["verdict"]) == (1, "verified")
    assert "the worker hung: no result in 2 s" in rows["hangs.onnx"]["message"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [".graphferry", "sound.onnx"]


def test_a_mismatch_exits_3_and_writes_no_target(registry):
    saved(registry / "m.onnx", FOLDABLE, w=(16, 16), factors=(16,))
    code, rows = batch(registry, "--to", "onnx", "--rtol", 0, "--atol", 0)
    assert (code, rows["m.onnx"]["verdict"], rows["m.onnx"]["target"]) == (3, "differs", None)
    assert not registry.with_name("out").exists()


def test_nothing_is_written_into_the_folder(registry, tmp_path):
    (registry / "a").mkdir()
    saved(registry / "a/m.onnx", DENSE, w=(3, 2))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a").symlink_to(registry / "a")
    before = listing(registry)
    for out in (registry, registry / "converted", tmp_path, tmp_path / "out"):
        result = cli("batch", registry, out, "--to", "onnx")
        assert result.exit_code == 1
        assert "inside the other" in result.stderr or "a link leads" in result.stdout
    assert listing(registry) == before


def test_the_same_jobs_run_on_a_dask_cluster(registry):
    import distributed

    saved(registry / "sound.onnx", DENSE, w=(3, 2))
    (registry / "empty.onnx").touch()
    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **addresses) as cluster:
        code, rows = batch(registry, "--to", "onnx", "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks == 2
    assert (code, rows["sound.onnx"]["verdict"], rows["empty.onnx"]["verdict"]) == (1, "verified", "failed")
    (registry / "empty.onnx").unlink()
    assert batch(registry, "--to", "onnx")[1]["sound.onnx"]["skipped"]
