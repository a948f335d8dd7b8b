"""A group is a set of buffers that are placed as one. Most allocators place groups.

Buffers that are tied make a group. So do those that are live together and may lie at exactly one
offset (in place, or equal constants), so that the sharing always happens. That can cost bytes, so
only a heuristic joins them.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from .intervals import without
from .problem import Buffer, Interval, Offsets, Problem

Piece = tuple[int, int, int, int]
"""A piece (start, stop, low, high) is a buffer's own bytes [low, high) in steps [start, stop)."""
GroupPiece = tuple[int, int, int, int, int, int]
"""This is a piece with its bytes counted from its group's offset, then its buffer and its group."""


class Group(NamedTuple):
    members: tuple[int, ...]
    size: int
    """The size is from the group's offset to its highest end. A tied member may start lower."""
    alignment: int
    fixed_offset: int | None
    start: int
    stop: int


def pieces_of(buffer: Buffer) -> list[Piece]:
    """Cut a buffer into rectangles of steps and bytes, at its lifetime's gaps and its windows."""
    pieces: list[Piece] = []
    windows = list(reversed(buffer.windows))
    for span in buffer.lifetime if buffer.size else ():
        start = span.start
        while windows and windows[-1].steps.start < span.stop:
            steps, held = windows[-1].steps, windows.pop().held
            if start < steps.start:
                pieces.append((start, steps.start, 0, buffer.size))
            pieces.append((steps.start, steps.stop, held.start, held.stop))
            start = steps.stop
        if start < span.stop:
            pieces.append((start, span.stop, 0, buffer.size))
    return pieces


def shifts_of(problem: Problem) -> list[int]:
    """Return each buffer's distance from the source that it is tied to, or 0."""
    shifts = [0] * len(problem.buffers)
    for tie in problem.ties:
        shifts[tie.buffer] = tie.distance
    return shifts


def forbidden_starts(
    problem: Problem, members: Iterable[int], shifts: Sequence[int], taken: Sequence[Interval]
) -> list[tuple[int, int]]:
    """Return the group offsets at which a member would meet the `taken` bytes or start below 0."""
    barred = []
    for member in members:
        shift, size = shifts[member], problem.buffers[member].size
        barred += [(span.start - size + 1 - shift, span.stop - shift) for span in taken if size]
        if shift < 0:
            barred.append((0, -shift))
    return barred


def tied_groups(problem: Problem) -> dict[int, list[int]]:
    groups: dict[int, list[int]] = {}
    for tie in problem.ties:
        groups[tie.buffer] = groups.setdefault(tie.source, [tie.source])
        groups[tie.source].append(tie.buffer)
    return groups


class Grouping:
    """A `Grouping` is a problem's groups. Without `joins`, only ties put buffers in one group."""

    def __init__(self, problem: Problem, joins: bool = True) -> None:
        self.problem = problem
        self.shifts = shifts_of(problem)
        self.pieces = [pieces_of(buffer) for buffer in problem.buffers]
        self.permits: dict[int, dict[int, list[tuple[int, int]]]] = {}
        """`permits[a][b]` lists the ranges of offset(a) - offset(b) that overlaps allow."""
        for o in problem.overlaps:
            self.permits.setdefault(o.first, {}).setdefault(o.second, []).append((o.least, o.most))
            mirrored = -o.most, -o.least
            self.permits.setdefault(o.second, {}).setdefault(o.first, []).append(mirrored)
        self.groups = [self._group(members) for members in self._members(joins)]

    def allowed(self, a: int, b: int) -> list[tuple[int, int]]:
        """Return the permits of two buffers in order, with (0, 0) if their contents are equal."""
        ranges = self.permits[a].get(b, []) if a in self.permits else []
        content = self.problem.buffers[a].content
        is_equal = content is not None and content == self.problem.buffers[b].content
        return sorted([*ranges, (0, 0)] if is_equal else ranges)

    def group_pieces(self) -> list[GroupPiece]:
        return [
            (start, stop, low + self.shifts[member], high + self.shifts[member], member, g)
            for g, group in enumerate(self.groups)
            for member in group.members
            for start, stop, low, high in self.pieces[member]
        ]

    def forbidden_differences(self, a: int, b: int) -> list[tuple[int, int]]:
        """Return the intervals in which offset(a) - offset(b) must not lie."""
        others = self.pieces[b]
        return [
            interval
            for start, stop, low, high in self.pieces[a]
            for first in [bisect_right(others, start, key=itemgetter(1))]
            for _, _, other_low, other_high in others[first : bisect_left(others, (stop,))]
            for interval in without(other_low - high + 1, other_high - low, self.allowed(a, b))
        ]

    def barred(self, g: int) -> list[tuple[int, int]]:
        """Return the intervals in which group `g` cannot start, whatever else is placed."""
        problem = self.problem
        return forbidden_starts(problem, self.groups[g].members, self.shifts, problem.blocked)

    def unplaced(self) -> list[int]:
        """Return each group's fixed offset, or -1, which stands for "not placed yet"."""
        return [-1 if group.fixed_offset is None else group.fixed_offset for group in self.groups]

    def top(self, placed: Sequence[int]) -> int:
        pairs = zip(self.groups, placed, strict=True)
        return max((offset + group.size for group, offset in pairs), default=0)

    def offsets(self, placed: Sequence[int]) -> Offsets:
        """Return each buffer's offset, given each group's. An empty buffer is in no group."""
        offsets = [buffer.fixed_offset or 0 for buffer in self.problem.buffers]
        for group, offset in zip(self.groups, placed, strict=True):
            for member in group.members:
                offsets[member] = offset + self.shifts[member]
        return tuple(offsets)

    def _members(self, joins: bool) -> list[list[int]]:
        problem = self.problem
        buffers, tied = problem.buffers, tied_groups(problem)
        groups = {index: [index] for index, buffer in enumerate(buffers) if buffer.size} | tied
        untied = groups.keys() - tied.keys()
        free = {n for n in untied if self.pieces[n] and buffers[n].fixed_offset is None}
        pairs = [(o.first, o.second, False) for o in problem.overlaps if o.least == o.most == 0]
        # Each group, keyed by its first member, has a sorted list of (last stop, member).
        endings: dict[int, list[tuple[int, int]]] = {}
        for a, b, are_equal in (*self._equal_pairs(free), *pairs) if joins else ():
            if not (a in free and b in free and self._lifetimes_meet(a, b)):
                continue
            small, large = sorted((groups[a], groups[b]), key=len)
            ends = endings.setdefault(large[0], [(self.pieces[large[0]][-1][1], large[0])])
            if small is not large and (are_equal or not any(self._clashes(n, ends) for n in small)):
                large.extend(small)
                for member in small:
                    groups[member] = large
                    insort(ends, (self.pieces[member][-1][1], member))
        return [members for index, members in groups.items() if members[0] == index]

    def _equal_pairs(self, free: set[int]) -> Iterator[tuple[int, int, bool]]:
        """Yield (earlier, constant, True), where `earlier` is the longest-lasting equal constant
        that began before. These pairs are joined before all others, so they cannot clash."""
        buffers, pieces = self.problem.buffers, self.pieces
        lasting: dict[int | None, int] = {}
        constants = (n for n in free if buffers[n].content is not None)
        for index in sorted(constants, key=lambda n: (pieces[n][0][0], n)):
            earlier = lasting.setdefault(buffers[index].content, index)
            yield earlier, index, True
            if pieces[index][-1][1] > pieces[earlier][-1][1]:
                lasting[buffers[index].content] = index

    def _lifetimes_meet(self, a: int, b: int) -> bool:
        """Return whether the lifetimes of two buffers overlap, if their gaps are ignored."""
        first, second = self.pieces[a], self.pieces[b]
        return first[0][0] < second[-1][1] and second[0][0] < first[-1][1]

    def _clashes(self, member: int, ends: list[tuple[int, int]]) -> bool:
        """Return whether `member` cannot share an offset with some buffer in `ends`. Buffers that
        end before it starts are skipped, so that a long group need not be read whole."""
        later = ends[bisect_left(ends, (self.pieces[member][0][0] + 1, 0)) :]
        forbidden = (self.forbidden_differences(member, other) for _, other in later)
        return any(low <= 0 < high for intervals in forbidden for low, high in intervals)

    def _group(self, members: list[int]) -> Group:
        buffers = self.problem.buffers
        if len(members) == 1 and (pieces := self.pieces[members[0]]):
            only = buffers[members[0]]
            start, stop = pieces[0][0], pieces[-1][1]
            return Group(tuple(members), only.size, only.alignment, only.fixed_offset, start, stop)
        spans = [span for member in members for span in buffers[member].lifetime]
        ends = (self.shifts[n] + buffers[n].size for n in members if buffers[n].size)
        return Group(
            members=tuple(members),
            size=max(ends, default=0),
            alignment=math.lcm(*(buffers[member].alignment for member in members)),
            fixed_offset=buffers[members[0]].fixed_offset,
            start=min((span.start for span in spans), default=0),
            stop=max((span.stop for span in spans), default=1),
        )
