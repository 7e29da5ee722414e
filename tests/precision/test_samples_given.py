import tracemalloc

import numpy as np
import pytest

import graphferry
from graphferry.verification.accuracy.sample_sets import SampleSet
from harness.lossy import cnn, images, lowered, normal
from harness.pairs import cli, saved


@pytest.fixture
def source(tmp_path):
    return cnn(tmp_path / "cnn.onnx")


def test_every_form_of_the_same_samples_gives_the_same_file(tmp_path, source):
    samples, folder = images(12), tmp_path / "folder"
    stack = np.concatenate([feeds["x"] for feeds in samples])
    folder.mkdir()
    for index, feeds in enumerate(samples):
        np.savez(folder / f"{index:02}.npz", **feeds) if index % 2 else np.save(folder / f"{index:02}.npy", feeds["x"])
    (folder / "README.txt").write_text("not a sample")
    np.save(tmp_path / "stack.npy", np.float64(stack))
    np.savez_compressed(tmp_path / "stack.npz", x=stack[:, None])
    forms = [samples, iter(samples), lambda: ([x["x"]] for x in samples), stack, folder, *tmp_path.glob("stack.*")]
    assert len({lowered(source, ".onnx", "int8", calibrate=form).read_bytes() for form in forms}) == 1


def test_a_sixth_is_held_out_of_calibration(source):
    calibration, held = SampleSet(images(24), graphferry.import_graph(source), "--calibrate").parted()
    firsts = [{float(feeds["x"].flat[0]) for feeds in part} for part in (calibration, held)]
    assert [len(x) for x in firsts] == [20, 4] and firsts[0].isdisjoint(firsts[1])


@pytest.mark.parametrize("form", ["generator", "file"])
def test_memory_does_not_grow_with_the_samples(tmp_path, form):
    text = "(float[1, 256, 256] x) => (float[1, 256, 8] y) { y = MatMul(x, w) }"
    source, x, peaks = saved(tmp_path / "m.onnx", text, w=normal(256, 8)), normal(1, 256, 256), []
    for count in (20, 20, 120):  # the first run imports
        np.savez(tmp_path / "stack.npz", x=np.repeat(x, count, axis=0))
        samples = tmp_path / "stack.npz" if form == "file" else ({"x": x.copy()} for _ in range(count))
        tracemalloc.start()
        lowered(source, ".onnx", "int8", calibrate=samples)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 10 * x.nbytes


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (None, "cannot be read"),
        ({"x": np.full((1, 4, 8, 8), np.nan)}, "NaN or infinity"),
        ({"x": np.zeros((1, 8, 8, 4))}, "must be float32[n, 4, 8, 8]"),
        ({"image": np.zeros((1, 4, 8, 8))}, "no input 'image'"),
    ],
)
def test_bad_data_is_an_error_that_names_the_file(tmp_path, source, arrays, cause):
    if arrays:
        np.savez(tmp_path / "bad.npz", **arrays)
    flags = ["--precision", "int8", "--calibrate", tmp_path / "bad.npz", "--no-verify"]
    result = cli("convert", source, tmp_path / "t.onnx", *flags)
    assert result.exit_code == 1 and "bad.npz" in result.stderr and cause in result.stderr
    assert not (tmp_path / "t.onnx").exists()


def test_a_sample_that_the_model_fails_on_is_named(tmp_path):
    text = "(int64[n] ids) => (float[n, 8] y) { e = Gather(table, ids) \n y = MatMul(e, w) }"
    source = saved(tmp_path / "m.onnx", text, table=normal(4, 8), w=normal(8, 8))
    with pytest.raises(graphferry.Error, match="sample 1 of --calibrate"):
        lowered(source, ".onnx", "int8", calibrate=[{"ids": np.array([9])}, {"ids": np.array([1])}])


@pytest.mark.parametrize(
    ("suffix", "options", "cause"),
    [
        (".onnx", {"precision": "int8"}, "needs data"),
        (".onnx", {"precision": "int8", "calibrate": []}, "holds no samples"),
        (".onnx", {"precision": "int3"}, "is no precision"),
        (".onnx", {"min_snr": 20}, "needs --precision"),
        (".onnx", {"precision": "float16", "min_snr": float("nan")}, "number of decibels"),
        (".onnx", {"precision": "float16", "io_dtype": "int8"}, "need ranges"),
        (".pb", {"precision": "float16"}, "can be written in lower precision"),
    ],
)
def test_options_that_do_not_fit_are_refused(source, suffix, options, cause):
    with pytest.raises(graphferry.Error, match=cause):
        graphferry.convert(source, source.with_name(f"t{suffix}"), verify=False, **options)
