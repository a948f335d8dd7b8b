"""First fit: take buffers in some order and give each the lowest offset that is allowed.

Buffers that are tied make a group, which is placed as one. So do those that may lie at exactly
one offset (in place, or equal constants), so that the sharing always happens. Each pair of groups
that are live together then has some forbidden differences between their offsets.

The pairs are listed, so the cost grows with the square of the number of buffers live at once.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..sizes import round_up
from .problem import Interval, Offsets, Problem


@dataclass(frozen=True, slots=True)
class Group:
    members: tuple[int, ...]
    size: int
    """From the group's offset to its highest end. A tied member may start below the offset."""
    alignment: int
    fixed_offset: int | None
    start: int
    stop: int


def lowest_free(forbidden: Iterable[tuple[int, int]], alignment: int, start: int = 0) -> int:
    """The lowest aligned offset from `start` up that lies in none of the intervals."""
    offset = round_up(start, alignment)
    for low, high in sorted(forbidden):
        if offset < low:
            break
        if offset < high:
            offset = round_up(high, alignment)
    return offset


def free_starts(
    forbidden: Iterable[tuple[int, int]], alignment: int, highest: int
) -> list[tuple[int, int]]:
    """The first and the last aligned offset of each gap between the intervals, up to `highest`."""
    gaps, start = [], 0
    for low, high in [*sorted(forbidden), (highest + 1, highest + 1)]:
        first, last = round_up(start, alignment), min(low - 1, highest) // alignment * alignment
        if first <= last:
            gaps.append((first, last))
        start = max(start, high)
    return gaps


def shifts_of(problem: Problem) -> list[int]:
    """For each buffer, how far it lies from the one that it is tied to, or 0."""
    shifts = [0] * len(problem.buffers)
    for tie in problem.ties:
        shifts[tie.buffer] = tie.distance
    return shifts


def barred_starts(
    problem: Problem, members: Iterable[int], shifts: Sequence[int], taken: Sequence[Interval]
) -> list[tuple[int, int]]:
    """The offsets of a group at which a member would meet those bytes, or start below 0."""
    barred = []
    for member in members:
        shift, size = shifts[member], problem.buffers[member].size
        barred += [(span.start - size + 1 - shift, span.stop - shift) for span in taken if size]
        barred += [(0, -shift)] * (shift < 0)
    return barred


def tied_groups(problem: Problem) -> dict[int, list[int]]:
    """For each buffer that is tied or is a source: the source, then all that are tied to it."""
    groups: dict[int, list[int]] = {}
    for tie in problem.ties:
        groups[tie.buffer] = groups.setdefault(tie.source, [tie.source])
        groups[tie.source].append(tie.buffer)
    return groups


class FirstFit:
    def __init__(self, problem: Problem, joins: bool = True) -> None:
        """Unless it `joins` them, buffers that may lie at one offset are placed one by one."""
        self._problem = problem
        forbidden = _forbidden_differences(problem)
        self._shifts = shifts = shifts_of(problem)
        self.groups = [
            _group(problem, members, shifts) for members in _members(problem, forbidden, joins)
        ]
        group_of = {member: g for g, group in enumerate(self.groups) for member in group.members}
        # For each group: (other, low, high) forbids offset - offset(other) in [low, high).
        self._rules = [
            sorted(
                {
                    (group_of[other], low + shift, high + shift)
                    for member in group.members
                    for other, intervals in forbidden[member].items()
                    if group_of[other] != g
                    for shift in [shifts[other] - shifts[member]]
                    for low, high in intervals
                }
            )
            for g, group in enumerate(self.groups)
        ]
        self._barred = [
            barred_starts(problem, group.members, shifts, problem.blocked) for group in self.groups
        ]
        self.neighbours = [list(dict.fromkeys(rule[0] for rule in rules)) for rules in self._rules]

    def place(self, order: Iterable[int]) -> list[int]:
        """The offset of each group."""
        at = self.unplaced()
        for g in order:
            if at[g] < 0:
                at[g] = lowest_free(self.forbidden(g, at), self.groups[g].alignment)
        return at

    def unplaced(self) -> list[int]:
        """-1 for each group, but for those with a fixed offset."""
        return [-1 if group.fixed_offset is None else group.fixed_offset for group in self.groups]

    def forbidden(self, g: int, at: Sequence[int]) -> list[tuple[int, int]]:
        """The intervals in which a group cannot start, given those that are placed."""
        taken = [(at[n] + lo, at[n] + hi) for n, lo, hi in self._rules[g] if at[n] >= 0]
        return taken + self._barred[g]

    def offsets(self, placed: Sequence[int]) -> Offsets:
        """The offset of each buffer. An empty one is in no group, and takes no space."""
        offsets = [buffer.fixed_offset or 0 for buffer in self._problem.buffers]
        for group, offset in zip(self.groups, placed, strict=True):
            for member in group.members:
                offsets[member] = offset + self._shifts[member]
        return tuple(offsets)


_Forbidden = list[dict[int, list[tuple[int, int]]]]


def _live_together(problem: Problem) -> Iterator[tuple[int, int]]:
    spans = sorted(
        (span.start, span.stop, index)
        for index, buffer in enumerate(problem.buffers)
        if buffer.size
        for span in buffer.lifetime
    )
    live: list[tuple[int, int]] = []
    for start, stop, index in spans:
        live = [entry for entry in live if entry[0] > start]
        yield from ((index, other) for _, other in live)
        live.append((stop, index))


def _forbidden_differences(problem: Problem) -> _Forbidden:
    """[a][b] lists the intervals in which offset(a) - offset(b) must not lie."""
    allowed: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for o in problem.overlaps:
        allowed.setdefault((o.first, o.second), []).append((o.least, o.most))
        allowed.setdefault((o.second, o.first), []).append((-o.most, -o.least))
    forbidden: _Forbidden = [{} for _ in problem.buffers]
    for a, b in _live_together(problem):
        first, second = problem.buffers[a], problem.buffers[b]
        low, high = 1 - first.size, second.size
        is_equal = first.content is not None and first.content == second.content
        intervals = []
        for least, most in sorted(allowed.get((a, b), [(0, 0)] if is_equal else [])):
            intervals.append((low, min(least, high)))
            low = max(most + 1, low)
        intervals.append((low, high))
        forbidden[a][b] = [(low, high) for low, high in intervals if low < high]
        forbidden[b][a] = [(1 - high, 1 - low) for low, high in forbidden[a][b]]
    return forbidden


def _members(problem: Problem, forbidden: _Forbidden, joins: bool) -> list[list[int]]:
    buffers, tied = problem.buffers, tied_groups(problem)
    groups = {index: [index] for index, buffer in enumerate(buffers) if buffer.size} | tied
    pairs = [(o.first, o.second) for o in problem.overlaps if o.least == o.most == 0]
    originals: dict[int, int] = {}
    for index, buffer in enumerate(buffers):
        if buffer.content is not None:
            pairs.append((originals.setdefault(buffer.content, index), index))
    free = {index for index in groups if buffers[index].fixed_offset is None} - tied.keys()
    for pair in pairs if joins else ():
        if not free.issuperset(pair):
            continue
        small, large = sorted((groups[index] for index in pair), key=len)
        if small is not large and not any(
            groups[other] is large and low <= 0 < high
            for member in small
            for other, intervals in forbidden[member].items()
            for low, high in intervals
        ):
            large.extend(small)
            groups.update(dict.fromkeys(small, large))
    return [members for index, members in groups.items() if members[0] == index]


def _group(problem: Problem, members: list[int], shifts: Sequence[int]) -> Group:
    buffers = [problem.buffers[member] for member in members]
    return Group(
        members=tuple(members),
        size=max(shifts[member] + problem.buffers[member].size for member in members),
        alignment=math.lcm(*(buffer.alignment for buffer in buffers)),
        fixed_offset=buffers[0].fixed_offset,
        start=min(buffer.lifetime[0].start for buffer in buffers),
        stop=max(buffer.lifetime[-1].stop for buffer in buffers),
    )
