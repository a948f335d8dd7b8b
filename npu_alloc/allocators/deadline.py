"""What can end a search from outside, and who hears how it goes: the clock, Ctrl-C, progress.

A run has one watch, which the searches find for themselves, so the stages between need not pass
it on. Without a time limit or a Ctrl-C it changes no result.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

TIME_LIMIT, INTERRUPT = "time limit", "interrupt"
ITERATION_LIMIT = "iteration limit"
WORK_LIMIT, SIZE_LIMIT = "work limit", "size limit"  # Of the exact search.
_SECONDS_BETWEEN_NEWS = 1


class OutOfTime(Exception):
    """Unwinds a search as far as `Watch.search`."""


class Deadline:
    def __init__(self, seconds: float | None, progress: Callable[[str], None] | None) -> None:
        self.stopped_by: str | None = None
        self._told = time.monotonic()
        self._deadline = self._told + (math.inf if seconds is None else seconds)
        self._progress = progress
        self._standing: Callable[[], str] | None = None

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @contextmanager
    def search(self, standing: Callable[[], str], share: float = 1) -> Iterator[None]:
        """For work that has a placement to fall back on, and so may be cut short. It has that
        `share` of the time that is left. `standing` says how far it has come."""
        deadline, self._standing = self._deadline, standing
        if share < 1 and deadline < math.inf:
            self._deadline -= (1 - share) * max(self.seconds_left, 0)
        try:
            yield
        except OutOfTime:
            self.note(TIME_LIMIT)
        except KeyboardInterrupt:
            if not _KEEPS_BEST.get():
                raise
            self.stopped_by, deadline = INTERRUPT, -math.inf
        finally:
            self._deadline, self._standing = deadline, None

    def note(self, cause: str | None) -> None:
        """What cut the last search short. A cause that varies from run to run is kept."""
        if self.stopped_by not in (TIME_LIMIT, INTERRUPT):
            self.stopped_by = cause

    def check(self) -> None:
        """To be called many times a second."""
        if self._standing is None:
            return
        now = time.monotonic()
        if now >= self._deadline:
            raise OutOfTime
        if self._progress and now - self._told >= _SECONDS_BETWEEN_NEWS:
            self._told = now
            self._progress(self._standing() + "; Ctrl-C keeps it" * _KEEPS_BEST.get())


_WATCH: ContextVar[Deadline | None] = ContextVar("watch", default=None)
_KEEPS_BEST = ContextVar("keeps_best", default=False)


def current_deadline() -> Deadline:
    return _WATCH.get() or Deadline(None, None)


@contextmanager
def deadline_after(
    seconds: float | None, progress: Callable[[str], None] | None
) -> Iterator[Deadline]:
    token = _WATCH.set(watch := Deadline(seconds, progress))
    try:
        yield watch
    finally:
        _WATCH.reset(token)


@contextmanager
def interrupt_keeps_best() -> Iterator[None]:
    """Within it, Ctrl-C ends the searches and not the program. A library must not assume that."""
    token = _KEEPS_BEST.set(True)
    try:
        yield
    finally:
        _KEEPS_BEST.reset(token)
