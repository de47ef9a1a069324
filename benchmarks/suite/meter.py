"""Run a command on one thread under a limit of CPU time, and say what it used.

A child inherits its parent's peak memory, so this file is also the small program that stands between them.
"""

import json
import os
import resource
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
# A peer that wants more than this fails, rather than have the system end some other program.
_MAX_BYTES = 12 * 2**30


@dataclass(frozen=True)
class Usage:
    """The CPU time and peak memory of a whole process, what it printed, and why it failed, if it did."""

    seconds: float
    megabytes: float
    output: str
    failure: str


def measure(command: list, limit: int) -> Usage:
    variables = os.environ | dict.fromkeys(_THREADS, "1") | {"PYTHONPATH": str(ROOT)}
    meter = [sys.executable, "-P", __file__, str(limit), *map(str, command)]
    return Usage(*json.loads(subprocess.check_output(meter, env=variables, cwd=ROOT)))


def _meter(limit: int, command: list[str]) -> list:
    resource.setrlimit(resource.RLIMIT_CPU, (limit, limit))
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_BYTES, _MAX_BYTES))
    done = subprocess.run(command, capture_output=True, text=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, failure = used.ru_utime + used.ru_stime, ""
    if done.returncode:
        # The system counts time for the limit more coarsely than for its report.
        stopped = done.returncode == -signal.SIGKILL and seconds > 0.8 * limit
        failure = "not finished" if stopped else f"failed: {done.stderr.strip()[-200:]}"
    return [seconds, used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), done.stdout, failure]


if __name__ == "__main__":
    print(json.dumps(_meter(int(sys.argv[1]), sys.argv[2:])))
