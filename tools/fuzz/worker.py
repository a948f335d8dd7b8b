"""This module runs a process that judges one case after another, under caps on its CPU time and its
memory.

Time is that of the CPU, over the process and its children, so a busy machine gives no false hang.
"""

from __future__ import annotations

import faulthandler
import os
import pickle
import resource
import select
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from .cases import Case
from .judging import LOG, Outcome, judge

START = f"from {__name__} import serve; serve()"
_POLL_SECONDS = 0.25
_IDLE_POLLS = 240  # A process that gets no CPU time during so many is waiting for ever.
_UNTOUCHED_BYTES = 6 << 30  # Libraries and TFLite Micro's arena take addresses, but no memory.


class Worker:
    def __init__(self, seconds: float, memory_bytes: int, program: str = START) -> None:
        self._seconds, self._memory_bytes, self._program = seconds, memory_bytes, program
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, case: Case) -> Outcome:
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        with tempfile.TemporaryDirectory() as folder:
            pickle.dump((folder, case), process.stdin)
            process.stdin.flush()
            if self._answers(process):
                try:
                    outcome, peak = pickle.load(process.stdout)
                except EOFError:
                    outcome, peak = Outcome("crash", f"{_log(folder)}status {process.wait()}"), 0
                if peak > self._memory_bytes:
                    outcome = Outcome("memory", f"it took {peak:,} B")
            else:
                process.send_signal(signal.SIGUSR1)  # It writes its stack to the log.
                time.sleep(_POLL_SECONDS)
                outcome = Outcome("hang", _log(folder))
            if outcome.kind in ("crash", "hang", "memory"):
                self.close()
        assert isinstance(outcome, Outcome)
        return outcome

    def close(self) -> None:
        if process := self._process:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
        self._process = None

    def _start(self) -> subprocess.Popen[bytes]:
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        fixed = {"PYTHONPATH": paths, "PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}
        process = subprocess.Popen(
            [sys.executable, "-X", "utf8", "-c", self._program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **fixed},
            start_new_session=True,
        )
        resource.prlimit(
            process.pid, resource.RLIMIT_AS, (self._memory_bytes + _UNTOUCHED_BYTES,) * 2
        )
        assert process.stdout
        pickle.load(process.stdout)  # Starting up is no part of a case.
        return process

    def _answers(self, process: subprocess.Popen[bytes]) -> bool:
        """Time counts from the first look, as most cases are over before that."""
        assert process.stdout
        spent, idle, last = 0.0, 0, None
        while not select.select([process.stdout], [], [], _POLL_SECONDS)[0]:
            now = _cpu_seconds(process.pid)
            step = 0 if last is None else max(now - last, 0)
            spent, idle, last = spent + step, 0 if step else idle + 1, now
            if spent > self._seconds or idle > _IDLE_POLLS:
                return False
        return True


def _log(folder: str) -> str:
    log = Path(folder, LOG)
    return log.read_text("utf-8", "replace") if log.exists() else ""


def _cpu_seconds(group: int) -> float:
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # It has just ended.
            fields = path.read_bytes().rpartition(b")")[2].split()
            if fields and int(fields[2]) == group:
                ticks += sum(map(int, fields[11:15]))  # User and system, and its ended children's.
    return ticks / os.sysconf("SC_CLK_TCK")


def _peak_bytes() -> int:
    """Unlike that of `getrusage`, this figure does not start at the parent's."""
    status = Path("/proc/self/status").read_bytes()
    return 1024 * int(status.partition(b"VmHWM:")[2].split()[0])


def serve() -> None:
    """Judge cases, inside the worker process."""
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    home, requests = os.getcwd(), os.fdopen(0, "rb")
    pickle.dump(None, answers)
    while requests.peek(1):
        folder, case = pickle.load(requests)
        os.chdir(folder)
        outcome = judge(case)
        os.chdir(home)
        pickle.dump((outcome, _peak_bytes()), answers)
