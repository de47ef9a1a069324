"""The life of the worker process, shown with small programs in PySR's place."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from eqdisc.errors import EngineError
from eqdisc.symbolic.pysr.worker import Worker

# It answers its first request with its process id and folder, and then does as it is told.
PROGRAM = """
import json, os, sys, time
requests, replies = (os.fdopen(int(fd), mode) for fd, mode in zip(os.environ["EQDISC_PIPES"].split(), "rw"))
for line in requests:
    order = json.loads(line)
    if order == "die": raise MemoryError("full")
    if order == "hang": time.sleep(100)
    print(json.dumps([os.getpid(), os.getcwd(), len(order)]), file=replies, flush=True)
"""
PARENT = """
import os, sys, time
from eqdisc.symbolic.pysr.worker import Worker
worker = Worker([sys.executable, "-c", sys.argv[1]], dict(os.environ))
worker.send("hello")
print(*worker.receive(30)[:2], flush=True)
worker.send("hang")
worker.receive(100)
"""


def is_gone(pid, folder):
    for _ in range(200):
        status = Path(f"/proc/{pid}/stat")
        if not Path(folder).exists() and (not status.exists() or ") Z" in status.read_text()):
            return True
        time.sleep(0.05)
    return False


@pytest.fixture
def worker():
    worker = Worker([sys.executable, "-c", PROGRAM], dict(os.environ))
    yield worker
    worker.close()


def test_a_request_larger_than_a_pipe_arrives_whole(worker):
    worker.send("x" * 1_000_000)
    assert worker.receive(30)[2] == 1_000_000


@pytest.mark.parametrize(("order", "message"), [("die", "MemoryError: full"), ("hang", "no answer")])
def test_a_worker_that_dies_or_hangs_is_reported_and_removed(worker, order, message):
    worker.send("hello")
    pid, folder, _ = worker.receive(30)
    worker.send(order)
    with pytest.raises(EngineError, match=message):
        worker.receive(30 if order == "die" else 0.2)
    assert is_gone(pid, folder)


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_a_busy_worker_ends_with_its_parent(blow):
    with subprocess.Popen(
        [sys.executable, "-c", PARENT, PROGRAM],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        pid, folder = parent.stdout.readline().split()
        parent.send_signal(blow)
    assert is_gone(pid, folder)
