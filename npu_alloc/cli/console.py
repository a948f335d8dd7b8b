"""This module writes results to standard output, and all else to standard error."""

from __future__ import annotations

import argparse
import errno
import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from ..support.errors import InputError
from ..support.progress import Progress, no_progress
from ..support.text import shortened
from .process import silence

_QUIET_SECONDS = 2
_LONGEST_LINE = 2000  # A message may quote a name of any length.
_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL) if os.name == "nt" else (errno.EPIPE,)


def say(label: str, message: str, *details: str) -> None:
    lines = [f"npu-alloc: {label}: {message}", *(f"  {line}" for line in details)]
    aside("".join(shortened(line, _LONGEST_LINE) + "\n" for line in lines))


def aside(text: str) -> None:
    """Write to standard error. If that fails the run goes on, as its exit status still tells."""
    try:
        print(text, end="", file=sys.stderr, flush=True)
    except OSError:
        silence(sys.stderr)


def show(text: str) -> None:
    try:
        print(text, end="", flush=True)
    except OSError as error:
        silence(sys.stdout)
        if error.errno in _CLOSED_PIPE:
            raise BrokenPipeError from error
        raise InputError(
            f"cannot write to standard output: {error.strerror}. Send it somewhere with room."
        ) from error


def takes_colour(stream: TextIO | None) -> bool:
    is_wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return is_wanted and stream is not None and stream.isatty()


@contextmanager
def progress_printer(args: argparse.Namespace) -> Iterator[Progress]:
    """Print each stage if asked to. If the run verifies or is watched, print the stage that it is
    in after each quiet spell, unless that has been printed."""
    start, pending = time.perf_counter(), deque[str](maxlen=1)

    def tell(stage: str) -> None:
        say(f"{time.perf_counter() - start:6.2f} s", stage)

    if args.verbose_progress or not (args.verify or (sys.stderr and sys.stderr.isatty())):
        yield tell if args.verbose_progress else no_progress
        return
    from threading import Event, Thread

    def watch() -> None:
        """This has a thread of its own, as a stage can be one long wait for a child process."""
        while not is_over.wait(_QUIET_SECONDS):
            if pending:
                tell(pending.pop())

    is_over, watcher = Event(), Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield pending.append
    finally:
        is_over.set()
        watcher.join()
