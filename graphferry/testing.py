"""Helpers for the test suites of those who use graphferry."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from graphferry.golden.checking import check_golden
from graphferry.ir.passes.interface import InterfaceEdits
from graphferry.verification.reporting.report import Report
from graphferry.verification.settings import Settings

__all__ = ["assert_golden"]


def assert_golden(
    record: str | os.PathLike[str],
    model: str | os.PathLike[str] | None = None,
    *,
    rename: Mapping[str, str] | None = None,
    channels_first: Sequence[str] = (),
    channels_last: Sequence[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
    trust: bool = False,
    timeout: float | None = None,
    min_snr: float | None = None,
) -> Report:
    """Raise AssertionError unless `model` gives the outputs in the golden `record`. TensorFlow is not needed.

    `model` is the recorded model, which is the default, or a conversion of it. The keywords are those of `verify`.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    edits = InterfaceEdits.of(rename, channels_first, channels_last)
    settings = Settings(rtol=rtol, atol=atol, trusted=trust, timeout=timeout)
    report = check_golden(Path(record), None if model is None else Path(model), edits, settings, min_snr)
    if report.verdict == "differs":
        raise AssertionError(str(report))
    return report
