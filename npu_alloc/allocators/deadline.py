"""A `Deadline` ends a search at the time limit or on Ctrl-C, and reports its progress.

Searches find it through `current_deadline`, so the stages between need not pass it on. Without a
time limit or a Ctrl-C it changes no result.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

TIME_LIMIT, INTERRUPT = "time limit", "interrupt"
ITERATION_LIMIT = "iteration limit"
WORK_LIMIT, SIZE_LIMIT = "work limit", "size limit"  # Only Exact has these.
_SECONDS_BETWEEN_REPORTS = 1


class OutOfTime(Exception):
    """This exception unwinds a search as far as `Deadline.search`."""


class Deadline:
    def __init__(self, seconds: float | None, progress: Callable[[str], None] | None) -> None:
        self.stopped_by: str | None = None
        self._reported = time.monotonic()
        self._end = self._reported + (math.inf if seconds is None else seconds)
        self._progress = progress
        self._status: Callable[[], str] | None = None

    @contextmanager
    def search(self, status: Callable[[], str], share: float = 1) -> Iterator[None]:
        """Let the enclosed work be cut short, as it has a placement to fall back on. The work gets
        that `share` of the time that is left, and `status` describes its progress."""
        end, self._status = self._end, status
        if share < 1 and end < math.inf:
            self._end -= (1 - share) * max(end - time.monotonic(), 0)
        try:
            yield
        except OutOfTime:
            self.note(TIME_LIMIT)
        except KeyboardInterrupt:
            if not _KEEPS_BEST.get():
                raise
            self.stopped_by, end = INTERRUPT, -math.inf
        finally:
            self._end, self._status = end, None

    def note(self, cause: str | None) -> None:
        """Record what cut the last search short, but never overwrite a time limit or a Ctrl-C."""
        if self.stopped_by not in (TIME_LIMIT, INTERRUPT):
            self.stopped_by = cause

    def check(self) -> None:
        """Raise `OutOfTime` if time is up, or report progress. Call it many times a second."""
        if self._status is None:
            return
        now = time.monotonic()
        if now >= self._end:
            raise OutOfTime
        if self._progress and now - self._reported >= _SECONDS_BETWEEN_REPORTS:
            self._reported = now
            self._progress(self._status() + ("; Ctrl-C keeps it" if _KEEPS_BEST.get() else ""))


_DEADLINE: ContextVar[Deadline | None] = ContextVar("deadline", default=None)
_KEEPS_BEST = ContextVar("keeps_best", default=False)


def current_deadline() -> Deadline:
    return _DEADLINE.get() or Deadline(None, None)


@contextmanager
def deadline_after(
    seconds: float | None, progress: Callable[[str], None] | None
) -> Iterator[Deadline]:
    token = _DEADLINE.set(deadline := Deadline(seconds, progress))
    try:
        yield deadline
    finally:
        _DEADLINE.reset(token)


@contextmanager
def interrupt_keeps_best() -> Iterator[None]:
    """Make Ctrl-C end the searches, not the program. A library must not assume that it may."""
    token = _KEEPS_BEST.set(True)
    try:
        yield
    finally:
        _KEEPS_BEST.reset(token)
