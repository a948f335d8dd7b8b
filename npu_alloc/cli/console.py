"""This module writes results to standard output, and all else to standard error."""

from __future__ import annotations

import argparse
import errno
import os
import sys
import time
from typing import TextIO

from ..support.errors import InputError
from ..support.progress import Progress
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


def progress_printer(args: argparse.Namespace) -> Progress:
    """Print each stage if asked to, or else now and then if the run verifies or is watched."""
    start = last = time.perf_counter()
    is_long = args.verify or (sys.stderr is not None and sys.stderr.isatty())

    def progress(stage: str) -> None:
        nonlocal last
        now = time.perf_counter()
        if args.verbose_progress or (is_long and now - last >= _QUIET_SECONDS):
            last = now
            say(f"{now - start:6.2f} s", stage)

    return progress
