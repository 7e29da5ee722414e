"""The process that a runtime lives in, so that its crash or hang is a finding and not the end of graphferry.

It answers each request on its standard input with `(succeeded, answer)`. Only graphferry writes to these pipes.
"""

import contextlib
import gc
import importlib
import os
import pickle
import sys

from graphferry.executor.devices import NoSuchDevice
from graphferry.executor.openvino_session import import_openvino
from graphferry.executor.sessions import import_tensorflow
from graphferry.formats.format import Session
from graphferry.ir.collector import collector_paused

_IMPORTERS = {"tensorflow": import_tensorflow, "openvino": import_openvino}


def serve(framework: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a runtime prints must not land among the replies
    # This is only a head start: opening a session reports the failure.
    with contextlib.suppress(Exception), collector_paused():
        _IMPORTERS[framework]() if framework in _IMPORTERS else importlib.import_module(framework)
        gc.freeze()  # a framework's modules are no garbage, so they need never be scanned
    session: Session | None = None
    while True:
        try:
            opens, function, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            if opens:
                session = opened = function(*arguments)
            answer = (opened.runtime, opened.inputs, opened.outputs) if opens else function(session, *arguments)
            reply = pickle.dumps((True, answer))
        except NoSuchDevice as error:
            reply = pickle.dumps((False, error))
        except Exception as error:  # each runtime has its own classes
            reply = pickle.dumps((False, str(getattr(error, "message", None) or error) or type(error).__name__))
        replies.write(reply)
        replies.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
