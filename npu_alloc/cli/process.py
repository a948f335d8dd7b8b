"""This module sets the process up, and lets it end quietly whichever stream is closed."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import TextIO

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def run_command(argv: Sequence[str] | None, module: str) -> int:
    """Run the `perform` of a module. That is imported last, as it brings NumPy in."""
    # Planning does no linear algebra, and the threads that NumPy would start for it spin
    # for longer than a small model takes to plan.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Nor does it make many cycles of references, so looking for them is mostly wasted time.
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *usual[1:])
    try:
        with _owning_the_process() if argv is None else nullcontext():
            from .command import run

            return run(sys.argv[1:] if argv is None else argv, import_module(module).perform)
    finally:
        gc.set_threshold(*usual)


@contextmanager
def _owning_the_process() -> Iterator[None]:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed at the start.
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
    try:
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:
                silence(stream)
        gc.freeze()  # The process is about to end, and need not search all its objects first.


def silence(stream: TextIO) -> None:
    """Point a failed stream at the null device, since Python flushes it once more on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
