"""Lets the command's process end quietly, whenever Ctrl-C comes and whichever stream is closed."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TextIO

INTERRUPTED = 130  # As a shell reports the signal.


@contextmanager
def owning_the_process() -> Iterator[None]:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed at the start.
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
    is_heeded = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_heeded:
        signal.signal(signal.SIGINT, _interrupt)
    try:
        yield
    finally:
        if is_heeded:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # Nothing is left that could catch it.
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:
                silence(stream)


def silence(stream: TextIO) -> None:
    """For one that has failed. Python flushes it once more on exit, which must not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _interrupt(number: int, frame: FrameType | None) -> None:
    """An import may turn the exception into another, or print it and go on. No import runs while
    a file is half written or a child is at work, so there the process can simply end."""
    while frame:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            os._exit(INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt
