"""Each model in fixtures/ gives what its own framework gave: in the executor, and once it is converted."""

import pytest

import graphferry
from graphferry.testing import assert_golden
from graphferry.verification.golden.record import read_record
from graphferry.verification.judging.comparison import Tolerance, compare
from harness.pairs import FIXTURES

NAMES = sorted(folder.name for folder in FIXTURES.iterdir() if folder.is_dir())
TIGHT = Tolerance(rtol=1e-4)


def opened(name):
    record = read_record(FIXTURES / name / "golden")
    return record, graphferry.import_graph(FIXTURES / name / "golden" / record.model, **record.reading._asdict())


def assert_reproduces(record, run):
    for trial in record.trials:
        got = run(trial.feeds)
        assert got.keys() == trial.expected.keys()
        assert {compare(trial.expected[name], got[name], TIGHT).fault for name in got} == {None}


@pytest.mark.parametrize("name", NAMES)
def test_the_executor(name):
    record, graph = opened(name)
    assert_reproduces(record, lambda feeds: graphferry.run(graph, feeds))


@pytest.mark.parametrize("name", NAMES)
def test_converted_to_onnx(name, tmp_path):
    graphferry.export_graph(opened(name)[1], tmp_path / "model.onnx")
    assert assert_golden(FIXTURES / name / "golden", tmp_path / "model.onnx", rtol=TIGHT.rtol).verified


@pytest.mark.parametrize("target", ["saved_model", "model.pb"])
@pytest.mark.parametrize("name", [name for name in NAMES if (FIXTURES / name / "model.onnx").exists()])
def test_converted_to_tensorflow(name, target, tmp_path):
    from harness.to_tensorflow import session_on  # in this process, so that TensorFlow is imported once

    record, graph = opened(name)
    graphferry.export_graph(graph, tmp_path / target)
    session, suffix = session_on(tmp_path / target), ":0" * target.endswith(".pb")
    names = [port.name for port in record.interface.outputs]

    def run(feeds):
        results = session.run({key + suffix: x for key, x in feeds.items()}, [key + suffix for key in names])
        return dict(zip(names, results, strict=True))

    assert_reproduces(record, run)
