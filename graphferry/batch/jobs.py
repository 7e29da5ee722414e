"""One model of a batch, converted in a process that may crash or hang without harm."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import graphferry
from graphferry.batch.receipts import Receipt, fingerprint
from graphferry.cli.output import as_error
from graphferry.exporter.staging import Staging
from graphferry.format_table import FORMATS
from graphferry.ir.errors import BadArgument, Error
from graphferry.plugin_files import is_file
from graphferry.verification.running.runners import framework_for

SAMPLES = ("calibrate", "data")  # the options that name files
_POLL = 0.2  # seconds between looks at the clock
_CHECK = 2  # goes up when verification finds more than it did, so that what passed before is checked again


@dataclass(frozen=True)
class Job:
    """Its paths are absolute, as it may run on another machine."""

    folder: Path
    model: Path  # within `folder`
    out: Path
    target: Path  # within `out`
    options: dict[str, Any]  # for `convert`
    timeout: float
    plugins: tuple[str, ...] = ()  # files and modules


@dataclass(frozen=True)
class Outcome:
    verdict: str  # that of a report, or "failed"
    max_error: float | None = None
    message: str | None = None
    skipped: bool = False  # an earlier run did it
    seconds: float = 0


def run_job(job: Job, stop: threading.Event | None = None) -> Outcome:
    start = time.monotonic()
    source = job.folder / job.model
    setup: dict[str, Any] = {
        "graphferry": graphferry.__version__,
        "runtimes": sorted(filter(None, {framework_for(format) for format in FORMATS.values()})),
    }
    if job.options.get("verify", True):
        setup["check"] = _CHECK
    try:
        if job.plugins:
            setup["plugins"] = [fingerprint([Path(x)], Path(x).parent) if is_file(x) else x for x in job.plugins]
        for name in (x for x in SAMPLES if x in job.options):
            setup[name] = [fingerprint([Path(x)], Path(x).parent) for x in job.options[name]]
        receipt = Receipt(source, job.out, job.target, job.options | setup)
        if earlier := receipt.result():
            return Outcome(**earlier, skipped=True)
        if Path(os.path.realpath(job.out / job.target)).is_relative_to(job.folder):
            raise BadArgument("a link leads from here into the folder of models", file=job.out / job.target)
        with Staging(job.out / job.target) as staging:  # what a killed worker leaves goes with it
            reply = _in_worker(job, staging.path, stop or threading.Event())
            if "target" in reply:
                staging.publish()
                receipt.store(reply["result"], reply["source"], reply["target"])
        outcome = Outcome(**reply["result"])
    except Exception as failure:  # whatever it is, the other models go on
        outcome = Outcome(verdict="failed", message=str(as_error(failure)))
    return replace(outcome, seconds=round(time.monotonic() - start, 1))


def _in_worker(job: Job, target: Path, stop: threading.Event) -> dict[str, Any]:
    order = {"source": str(job.folder / job.model), "target": str(target), "plugins": job.plugins}
    request: bytes | None = json.dumps(order | {"options": job.options | {"timeout": job.timeout}}).encode()
    deadline = time.monotonic() + job.timeout
    command = [sys.executable, "-P", "-m", "graphferry.batch.worker"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
    ) as worker:
        try:
            while not stop.is_set() and time.monotonic() < deadline:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    sending, request = request, None
                    return _reply(worker.communicate(sending, _POLL)[0], worker.returncode)
        finally:
            _kill_with_runtimes(worker)
    raise Error(
        f"the worker hung: no result in {job.timeout:g} s", remedy="If the model is that slow, raise --timeout."
    )


def _reply(output: bytes, code: int) -> dict[str, Any]:
    try:
        return dict(json.loads(output))
    except ValueError:
        raise Error(f"the worker crashed ({signal.strsignal(-code) if code < 0 else f'exit code {code}'})") from None


def _kill_with_runtimes(worker: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        worker.kill()
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # all of them have ended
            os.killpg(worker.pid, signal.SIGKILL)
