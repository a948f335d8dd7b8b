"""These records state a placement problem. Every interval is half-open."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tflite_frontend.model.frozen import frozen

DEFAULT_ITERATIONS = 5000
DEFAULT_WORK = 5
_DEFAULT_BUFFER_PLACEMENTS = 600_000

Offsets = tuple[int, ...]
"""A placement is one offset for each buffer of a problem, in the buffers' order."""


@frozen
class Interval:
    """An `Interval` is the steps or the bytes [start, stop)."""

    start: int
    stop: int

    def __post_init__(self) -> None:
        if not 0 <= self.start < self.stop:
            raise ValueError(f"need 0 <= start < stop, got [{self.start}, {self.stop})")


def union(intervals: Iterable[Interval]) -> tuple[Interval, ...]:
    """Return the intervals in order, merging those that overlap or touch."""
    merged: list[Interval] = []
    for new in sorted(intervals, key=lambda interval: interval.start):
        if merged and new.start <= merged[-1].stop:
            merged[-1] = Interval(merged[-1].start, max(merged[-1].stop, new.stop))
        else:
            merged.append(new)
    return tuple(merged)


def common_intervals(first: Sequence[Interval], second: Sequence[Interval]) -> Iterator[Interval]:
    """Yield the intervals that two sorted lifetimes have in common, in linear time."""
    i = j = 0
    while i < len(first) and j < len(second):
        a, b = first[i], second[j]
        if (start := max(a.start, b.start)) < (stop := min(a.stop, b.stop)):
            yield Interval(start, stop)
        i, j = i + (a.stop == stop), j + (b.stop == stop)


@frozen
class Window:
    """A `Window` says that during `steps`, a buffer holds only the bytes `held` of its own."""

    steps: Interval
    held: Interval


@frozen
class Buffer:
    name: str
    size: int
    lifetime: tuple[Interval, ...]
    """The buffer holds data in these intervals, in order. It keeps its offset across any gap."""
    alignment: int = 1
    fixed_offset: int | None = None
    content: int | None = None
    """Read-only buffers with the same number hold the same bytes, and may lie at one offset."""
    windows: tuple[Window, ...] = ()
    """The windows are in order, each within one interval of the lifetime. A `content` bars them."""

    def steps(self) -> list[int]:
        return [step for span in self.lifetime for step in range(span.start, span.stop)]


@frozen
class Overlap:
    """An `Overlap` lets two live buffers share bytes, if offset(first) - offset(second) is from
    `least` to `most`. For an operation in place, both are 0."""

    first: int
    second: int
    least: int = 0
    most: int = 0


@frozen
class Tie:
    """A `Tie` demands that offset(buffer) = offset(source) + distance. Neither has a fixed offset,
    the source is not itself tied, and the distance is a multiple of the buffer's alignment."""

    buffer: int
    source: int
    distance: int


@frozen
class Problem:
    buffers: tuple[Buffer, ...]
    overlaps: tuple[Overlap, ...] = ()
    """Several overlaps for one pair of buffers are alternatives."""
    blocked: tuple[Interval, ...] = ()
    """No buffer may use these bytes."""
    capacity: int | None = None
    """A search may stop at any placement within this many bytes."""
    ties: tuple[Tie, ...] = ()

    def top(self, offsets: Offsets) -> int:
        """Return the bytes that a placement needs: the end of its highest buffer."""
        pairs = zip(self.buffers, offsets, strict=True)
        return max((offset + buffer.size for buffer, offset in pairs if buffer.size), default=0)


@frozen
class Effort:
    """An `Effort` limits a search by counted work, so that results do not vary by machine."""

    max_iterations: int | None = DEFAULT_ITERATIONS
    """One iteration places about every buffer once. None leaves the limit to the clock."""
    memory_limit: int | None = None
    """The search does not give up early while it is above this many bytes."""
    max_work: float | None = DEFAULT_WORK
    """This limit is for Exact, in its solver's deterministic seconds."""
    is_trial: bool = False
    """In a scheduler's trial, HillClimb only tries its starting orders, and ignores the clock."""
    must_scale: bool = False
    """The time must grow about linearly with the buffers, even if first fit then misses gaps."""


def default_iterations(problem: Problem) -> int:
    """Return fewer iterations for a larger problem, so that any search takes about as long."""
    return min(DEFAULT_ITERATIONS, _DEFAULT_BUFFER_PLACEMENTS // (len(problem.buffers) + 1) + 1)


class Answer(NamedTuple):
    """An `Answer` is an allocator's placement, which may exceed the problem's capacity."""

    offsets: Offsets
    at_least: int = 0
    """The allocator proved that no placement is smaller."""
