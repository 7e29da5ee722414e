"""What a whole process costs, its children included."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Cost(NamedTuple):
    cpu: float  # seconds, user and system
    wall: float
    megabytes: float  # peak RSS of the largest process
    failure: str | None


def cost_of(command: Sequence[object], environment: Mapping[str, str]) -> Cost:
    """A child's peak RSS starts at its parent's, so a small process stands between."""
    launcher = [sys.executable, "-S", __file__, *map(str, command)]
    return Cost(*json.loads(subprocess.run(launcher, env=environment, stdout=subprocess.PIPE, check=True).stdout))


def _launch(command: Sequence[str]) -> Cost:
    start = time.perf_counter()
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert child.stdout is not None
    lines = child.stdout.read().decode(errors="replace").strip().splitlines()
    _, status, usage = os.wait4(child.pid, 0)
    code = os.waitstatus_to_exitcode(status)
    failure = f"exit code {code}: {''.join(lines[-1:])[:200]}" if code else None
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, peak / 1e6, failure)


if __name__ == "__main__":
    print(json.dumps(_launch(sys.argv[1:])))
