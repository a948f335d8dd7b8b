"""This module calls functions in a child process, as native libraries may abort or print.

One child serves every call. It starts at the first call, and again after a crash.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from .errors import InputError

_Result = TypeVar("_Result")
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_SECONDS: ContextVar[float | None] = ContextVar("seconds", default=None)


class CallFailed(Exception):
    """The function raised or ended its process. The message is one line of what it said."""


class TimedOut(Exception):
    """A call took longer than `time_limit` allows."""


@contextlib.contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """End each call that takes longer than `seconds`, and raise `TimedOut` for it."""
    token = _SECONDS.set(seconds)
    try:
        yield
    finally:
        _SECONDS.reset(token)


class _Child:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (it lives as long as the child)
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, request: object) -> Any:
        assert self._process.stdin and self._process.stdout
        self._log.seek(0)  # The child shares this position.
        self._log.truncate()
        seconds, started = _SECONDS.get(), time.monotonic()
        timer = threading.Timer(min(seconds or 0, threading.TIMEOUT_MAX), self._process.kill)
        try:
            if seconds:
                timer.start()
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            error, result = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            error = f"it crashed with status {self._process.wait()}"
            if seconds and time.monotonic() - started >= seconds:
                raise TimedOut from None
        except BaseException:
            self._process.kill()  # Its answer would otherwise reach the next caller.
            self._process.wait()
            raise
        finally:
            timer.cancel()
        if error is None:
            return result
        self._log.seek(0)
        lines = [*self._log.read().decode(errors="replace").splitlines(), *error.splitlines()]
        messages = (line.strip() for line in lines if not line.startswith(("INFO", "WARNING")))
        raise CallFailed(next(filter(None, messages), "it failed").rstrip("."))

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError, ValueError):
            self._process.communicate()
        self._log.close()


_children: list[_Child] = []
_lock = threading.Lock()


def call(function: Callable[..., _Result], *arguments: object) -> _Result:
    """Call an importable function in the child. Its arguments and result must be picklable."""
    with _lock:
        if not (_children and _children[0].is_alive()):
            _close()
            try:
                _children.append(_Child())
            except OSError as error:
                raise InputError(
                    f"cannot start a process for the reference kernels: {error.strerror}. "
                    "See that the folder for temporary files has room."
                ) from error
        result: _Result = _children[0].call((function, arguments))
        return result


@atexit.register
def _close() -> None:
    while _children:
        _children.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_children.clear)


@contextlib.contextmanager
def within(cpu_seconds: float) -> Iterator[None]:
    """End the child, which calls this, if the block takes more CPU time. Windows cannot."""
    if sys.platform == "win32":
        yield
        return
    signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def serve() -> None:
    """Answer requests in the child. What libraries print goes to the log, not the answers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        function, arguments = pickle.load(requests)
        try:
            answer = pickle.dumps((None, function(*arguments)))
        except Exception as error:
            answer = pickle.dumps((str(error) or type(error).__name__, None))
        answers.write(answer)
        answers.flush()
