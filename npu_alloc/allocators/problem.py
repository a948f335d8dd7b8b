"""The placement problem, as plain records. Every interval is half-open."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

DEFAULT_ITERATIONS = 5000
DEFAULT_WORK = 5
_PLACINGS_BY_DEFAULT = 600_000

Offsets = tuple[int, ...]
"""One for each buffer of a problem, in its order."""


@dataclass(frozen=True, slots=True)
class Interval:
    """Steps or bytes [start, stop)."""

    start: int
    stop: int

    def __post_init__(self) -> None:
        if not 0 <= self.start < self.stop:
            raise ValueError(f"need 0 <= start < stop, got [{self.start}, {self.stop})")


def union(spans: Iterable[Interval]) -> tuple[Interval, ...]:
    """In order. Those that overlap or touch become one."""
    joined: list[Interval] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and span.start <= joined[-1].stop:
            joined[-1] = Interval(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return tuple(joined)


def meetings(first: Sequence[Interval], second: Sequence[Interval]) -> Iterator[Interval]:
    """Find what two lifetimes have in common. The time grows with their sum, not their product."""
    i = j = 0
    while i < len(first) and j < len(second):
        a, b = first[i], second[j]
        if (start := max(a.start, b.start)) < (stop := min(a.stop, b.stop)):
            yield Interval(start, stop)
        i, j = i + (a.stop == stop), j + (b.stop == stop)


@dataclass(frozen=True, slots=True)
class Window:
    """For these steps of its lifetime, a buffer holds only these of its own bytes."""

    steps: Interval
    held: Interval


@dataclass(frozen=True, slots=True)
class Buffer:
    name: str
    size: int
    lifetime: tuple[Interval, ...]
    """The steps at which it holds data, in order. It keeps its offset across any gap."""
    alignment: int = 1
    fixed_offset: int | None = None
    content: int | None = None
    """Read-only buffers with the same number hold the same bytes, and may lie at one offset."""
    windows: tuple[Window, ...] = ()
    """In order, each within one span of the lifetime. Not for a buffer with a content."""

    def steps(self) -> list[int]:
        return [step for span in self.lifetime for step in range(span.start, span.stop)]


@dataclass(frozen=True, slots=True)
class Overlap:
    """Two buffers that are live together must be disjoint, unless a record like this lets
    offset(first) - offset(second) be from `least` to `most`. In place is exactly 0."""

    first: int
    second: int
    least: int = 0
    most: int = 0


@dataclass(frozen=True, slots=True)
class Tie:
    """offset(buffer) = offset(source) + distance. Neither has a fixed offset, a source is tied
    to nothing itself, and the distance is a multiple of the buffer's alignment."""

    buffer: int
    source: int
    distance: int


@dataclass(frozen=True, slots=True)
class Problem:
    buffers: tuple[Buffer, ...]
    overlaps: tuple[Overlap, ...] = ()
    """Several for one pair are alternatives."""
    blocked: tuple[Interval, ...] = ()
    """Bytes that no buffer may use."""
    capacity: int | None = None
    """Any placement within it will do."""
    ties: tuple[Tie, ...] = ()

    def top(self, offsets: Offsets) -> int:
        """The bytes that a placement needs."""
        pairs = zip(self.buffers, offsets, strict=True)
        return max((offset + buffer.size for buffer, offset in pairs if buffer.size), default=0)


@dataclass(frozen=True, slots=True)
class Effort:
    """How long a search goes on. It counts iterations, so that results do not vary by machine."""

    max_iterations: int | None = DEFAULT_ITERATIONS
    """In one, a search places about as many buffers as there are. None leaves it to the clock."""
    memory_limit: int | None = None
    """The search does not give up early while it is above this."""
    max_work: float | None = DEFAULT_WORK
    """For the exact search, in its solver's deterministic seconds."""
    is_trial: bool = False
    """One of a scheduler's many: HillClimb gives the best of its first-fit orders, unwatched."""
    must_scale: bool = False
    """The time is to grow about as the buffers do, even if first fit then misses some gaps."""


def default_iterations(problem: Problem) -> int:
    """Fewer for a large problem, so that the search itself takes about as long at any size."""
    return min(DEFAULT_ITERATIONS, _PLACINGS_BY_DEFAULT // (len(problem.buffers) + 1) + 1)


class Answer(NamedTuple):
    """It may be beyond the problem's capacity."""

    offsets: Offsets
    at_least: int = 0
    """The allocator proved that no placement is smaller."""
