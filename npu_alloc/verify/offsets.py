"""Checks of offsets against their problem: alignment, capacity, overlap and the figures."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterator

from ..allocators.problem import Offsets, Problem
from ..errors import VerificationError
from ..records import Region
from ..target.description import Target


def check_offsets(problem: Problem, offsets: Offsets) -> None:
    if len(offsets) != len(problem.buffers):
        raise VerificationError("offsets", f"{len(offsets)} for {len(problem.buffers)} buffers")
    for buffer, start in zip(problem.buffers, offsets, strict=True):
        stop = start + buffer.size
        where = f"{buffer.name!r} lies at [{start}, {stop})"
        if start < 0 or start % buffer.alignment:
            raise VerificationError("alignment", f"{where}, off a multiple of {buffer.alignment}")
        if buffer.fixed_offset not in (None, start):
            raise VerificationError("fixed offset", f"{where}, not at {buffer.fixed_offset}")
        if buffer.size and problem.capacity is not None and stop > problem.capacity:
            raise VerificationError("capacity", f"{where}, beyond {problem.capacity}")
        for blocked in problem.blocked:
            if max(start, blocked.start) < min(stop, blocked.stop):
                raise VerificationError("blocked range", f"{where}, in {blocked}")
    for tie in problem.ties:
        if (distance := offsets[tie.buffer] - offsets[tie.source]) != tie.distance:
            name, source = (problem.buffers[index].name for index in (tie.buffer, tie.source))
            raise VerificationError(
                "tie", f"{name!r} lies {distance} B after {source!r}, not {tie.distance} B"
            )
    _check_overlaps(problem, offsets)


def check_region(region: Region, target: Target) -> None:
    """The figures that reports print are those of the placement."""
    problem, name = region.ranges.problem, region.ranges.bank.label
    ends = [at + b.size for b, at in zip(problem.buffers, region.offsets, strict=True) if b.size]
    top = max(ends, default=0)
    if top != region.size:
        raise VerificationError("size", f"{name} takes {top} B, not {region.size} B")
    if top > (capacity := 1 << target.accelerator.address_bits):
        raise VerificationError("capacity", f"{name} takes {top} B of {capacity} B")
    live = _distinct_live_bytes(problem, len(region.live_bytes))
    bound = max(live + [buffer.size for buffer in problem.buffers])
    if bound != region.lower_bound or tuple(live) != region.live_bytes:
        raise VerificationError(
            "lower bound",
            f"the live bytes of {name}, which peak at {bound}, are not as reported "
            f"with the bound {region.lower_bound}",
        )


def _events(problem: Problem) -> Iterator[tuple[int, bool, int]]:
    """(step, whether the buffer begins, buffer), with the ends of a step before its beginnings."""
    events = []
    for index, buffer in enumerate(problem.buffers):
        for span in buffer.lifetime if buffer.size else ():
            events += [(span.start, True, index), (span.stop, False, index)]
    return iter(sorted(events))


def _check_overlaps(problem: Problem, offsets: Offsets) -> None:
    buffers = problem.buffers
    permits: dict[tuple[int, int], list[range]] = defaultdict(list)
    for o in problem.overlaps:
        permits[o.first, o.second].append(range(o.least, o.most + 1))
    largest = max((buffer.size for buffer in buffers), default=0)
    live: list[tuple[int, int]] = []  # (offset, buffer), in order.
    for step, begins, a in _events(problem):
        if not begins:
            del live[bisect_left(live, (offsets[a], a))]
            continue
        low = bisect_left(live, (offsets[a] - largest + 1, 0))
        high = bisect_left(live, (offsets[a] + buffers[a].size, 0))
        for start, b in live[low:high]:
            difference = offsets[a] - start
            is_twin = buffers[a].content is not None and buffers[a].content == buffers[b].content
            if not (
                difference >= buffers[b].size
                or (is_twin and difference == 0)
                or any(difference in permit for permit in permits[a, b])
                or any(-difference in permit for permit in permits[b, a])
            ):
                raise VerificationError(
                    "overlap",
                    f"at step {step}, {buffers[a].name!r} ({buffers[a].size} B at {offsets[a]}) "
                    f"meets {buffers[b].name!r} ({buffers[b].size} B at {start})",
                )
        insort(live, (offsets[a], a))


def _distinct_live_bytes(problem: Problem, steps: int) -> list[int]:
    buffers = problem.buffers
    partners: list[dict[int, int]] = [{} for _ in buffers]
    for overlap in problem.overlaps:
        first, second = buffers[overlap.first].size, buffers[overlap.second].size
        ends = [overlap.least, overlap.most] + [0] * (overlap.least <= 0 <= overlap.most)
        shared = max(len(range(max(d, 0), min(d + first, second))) for d in ends)
        shared = max(shared, partners[overlap.first].get(overlap.second, 0))
        partners[overlap.first][overlap.second] = partners[overlap.second][overlap.first] = shared
    live: set[int] = set()
    copies: Counter[int | None] = Counter()
    totals: list[int] = []
    total = 0
    for step, begins, index in _events(problem):
        totals += [total] * (step - len(totals))
        sign, content = (1 if begins else -1), buffers[index].content
        live ^= {index}
        copies[content] += sign
        if content is None or copies[content] == begins:
            total += sign * buffers[index].size
        total -= sign * sum(shared for other, shared in partners[index].items() if other in live)
    return totals + [0] * (steps - len(totals))
