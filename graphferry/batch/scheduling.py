"""Runs jobs here or on a Dask cluster."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial

from graphferry.batch.jobs import Job, Outcome, run_job
from graphferry.ir.errors import Error, Unsupported
from graphferry.ir.progress import stage

Run = Callable[[Job], Outcome]
_MOST_ON_A_CLUSTER = 256


def run_all(jobs: list[Job], at_once: int | None, scheduler: str | None) -> list[Outcome]:
    pool = ThreadPoolExecutor(at_once or (_MOST_ON_A_CLUSTER if scheduler else 1))
    try:
        with _on_cluster(scheduler) if scheduler else _here() as run:
            futures = [pool.submit(run, job) for job in jobs]
            try:
                stage(f"0 of {len(jobs)} models", 0)
                for count, _ in enumerate(as_completed(futures), 1):
                    stage(f"{count} of {len(jobs)} models", count / len(jobs))
            finally:  # on an interrupt, nothing more starts
                pool.shutdown(wait=False, cancel_futures=True)
    finally:
        pool.shutdown()
    return [future.result() for future in futures]


@contextmanager
def _here() -> Iterator[Run]:
    stop = threading.Event()
    try:
        yield partial(run_job, stop=stop)
    finally:
        stop.set()


@contextmanager
def _on_cluster(address: str) -> Iterator[Run]:
    try:
        from distributed import Client
    except ImportError:
        raise Unsupported("--scheduler needs Dask", remedy="Install graphferry's extra [dask].") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as fault:
        raise Error(f"the scheduler {address!r} cannot be reached: {fault}") from None

    def run(job: Job) -> Outcome:
        try:
            outcome: Outcome = client.submit(run_job, job, pure=False).result()
        except Exception as failure:  # a machine was lost, or lacks graphferry
            return Outcome("failed", message=f"the cluster could not run it: {type(failure).__name__}: {failure}")
        return outcome

    with client:
        yield run
