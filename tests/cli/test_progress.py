import os
import re
import subprocess
import sys

import onnx
import pytest

from harness.rewrites import model_of

# With no interval, a small model reports as a large one does.
PROGRAM = "import graphferry.cli, graphferry.ir.progress as p; p.INTERVAL = 0; graphferry.cli.main()"


def converting(folder, target, stderr):
    text = "(float[n, 300] x) => (float[n, 300] y) {a = MatMul(x, u) b = Tanh(a) c = MatMul(b, v) y = Tanh(c)}"
    onnx.save(model_of(text, u=(300, 300), v=(300, 300)), folder / "source.onnx")
    command = [sys.executable, "-c", PROGRAM, "convert", "--no-verify", folder / "source.onnx", folder / target]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr, env=os.environ | {"TERM": "xterm"})


def read_until_closed(terminal):
    shown = b""
    try:
        while chunk := os.read(terminal, 1 << 16):
            shown += chunk
    except OSError:  # Linux's way to say that the other end is closed
        pass
    return re.sub(r"\x1b\[[0-9;?]*\w", "", shown.decode())


@pytest.mark.parametrize("target", ["model.onnx", "saved_model"])
def test_the_bar_moves_on_a_terminal(tmp_path, target):
    ours, theirs = pytest.importorskip("pty").openpty()
    process = converting(tmp_path, target, theirs)
    os.close(theirs)
    shown = read_until_closed(ours)
    os.close(ours)
    assert process.wait() == 0
    assert {"25", "50", "75", "100"} <= set(re.findall(r"Reading nodes \S* +(\d+)%", shown))
    assert {"50", "100"} <= set(re.findall(r"Writing weights \S* +(\d+)%", shown))


def test_a_pipe_gets_nothing(tmp_path):
    process = converting(tmp_path, "model.onnx", subprocess.PIPE)
    assert (process.communicate()[1], process.returncode) == (b"", 0)
