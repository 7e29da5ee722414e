"""The worker's main program: `python serve.py FRAMEWORK`. Only graphferry writes to its standard input.

    ["open", SESSION, "module:Class", ARGUMENTS, KEYWORDS]    gives [runtime, inputs, outputs]
    ["call", SESSION, "method", ARGUMENTS]                    gives the method's result
    ["call", SESSION, "module:function", ARGUMENTS]           the same, for a function that takes the session first

It first sends [Python's version, [FRAMEWORK] if that is installed else []].
SESSION is a number; opening replaces the session that had it.
Each reply is ["ok", RESULT], or ["no device" or "rejected", CAUSE, REMEDY].
"""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

# What is loaded while graphferry is still converting. Any other framework is imported by its name.
_HEAD_STARTS = {
    "tensorflow": "graphferry.executor.worker.tensorflow_graph:preload",
    "openvino": "graphferry.executor.openvino_session:import_openvino",
}


def serve(framework: str) -> None:
    from graphferry.executor.devices import NoSuchDevice
    from graphferry.executor.worker import wire

    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a runtime prints must not land among the replies
    wire.send(replies, [sys.version.split()[0], [framework] if importlib.util.find_spec(framework) else []])
    gc.disable()
    with contextlib.suppress(Exception):  # opening a session reports the failure
        _named(_HEAD_STARTS[framework])() if framework in _HEAD_STARTS else importlib.import_module(framework)
    gc.freeze()  # a framework's modules are no garbage, so they need never be scanned
    gc.enable()
    sessions: dict[int, Any] = {}
    while True:
        try:
            request = wire.receive(sys.stdin.buffer)
        except EOFError:
            return
        try:
            wire.send(replies, ["ok", _answer(sessions, *request)])
        except NoSuchDevice as error:
            wire.send(replies, ["no device", error.cause, error.remedy])
        except Exception as error:  # each runtime has its own classes
            wire.send(replies, ["rejected", str(getattr(error, "message", "") or error) or type(error).__name__, None])


def _answer(sessions: dict[int, Any], verb: str, number: int, name: str, *arguments: Any) -> object:
    if verb == "call":
        session = sessions[number]
        return (_named(name) if ":" in name else getattr(type(session), name))(session, *arguments[0])
    sessions.pop(number, None)
    session = sessions[number] = _named(name)(*arguments[0], **arguments[1])
    return [session.runtime, session.inputs, session.outputs]


def _named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module), attribute)


def _find_own_modules() -> None:
    """Make them importable without running the packages' `__init__`, which needs all that graphferry depends on."""
    executor = Path(__file__).resolve().parents[1]
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != executor / "worker"]
    for name, folder in (("graphferry", executor.parent), ("graphferry.executor", executor)):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(folder)]


if __name__ == "__main__":
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit("graphferry's worker needs Python 3.9")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy only carries arrays here
    _find_own_modules()
    serve(sys.argv[1])
