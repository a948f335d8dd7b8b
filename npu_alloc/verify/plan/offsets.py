"""This module checks an allocator's offsets, and the reported figures, against the problem."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise

from ...allocators.problem import Buffer, Offsets, Problem
from ...records.placement import Region
from ...support.errors import VerificationError
from ...target.description import Target

_Extent = tuple[int, int, int]  # These are a start, a stop, and the first buffer that holds them.


def check_offsets(problem: Problem, offsets: Offsets) -> None:
    """Check alignment, fixed offsets, capacity, blocked ranges, ties and overlaps."""
    if len(offsets) != len(problem.buffers):
        raise VerificationError("offsets", f"{len(offsets)} for {len(problem.buffers)} buffers")
    blocked = sorted(problem.blocked, key=lambda span: span.start)
    lows = [span.start for span in blocked]
    reach = list(accumulate((span.stop for span in blocked), max))
    for buffer, start in zip(problem.buffers, offsets, strict=True):
        stop = start + buffer.size
        where = f"{buffer.name!r} lies at [{start}, {stop})"
        if start < 0 or start % buffer.alignment:
            fault = "below 0" if start < 0 else f"off a multiple of {buffer.alignment}"
            raise VerificationError("alignment", f"{where}, {fault}")
        if buffer.fixed_offset not in (None, start):
            raise VerificationError("fixed offset", f"{where}, not at {buffer.fixed_offset}")
        if buffer.size and problem.capacity is not None and stop > problem.capacity:
            raise VerificationError("capacity", f"{where}, beyond {problem.capacity}")
        if buffer.size and (begun := bisect_left(lows, stop)) and reach[begun - 1] > start:
            span = max(blocked[:begun], key=lambda span: span.stop)
            raise VerificationError("blocked range", f"{where}, in [{span.start}, {span.stop})")
    for tie in problem.ties:
        if (distance := offsets[tie.buffer] - offsets[tie.source]) != tie.distance:
            name, source = (problem.buffers[index].name for index in (tie.buffer, tie.source))
            raise VerificationError(
                "tie", f"{name!r} lies {distance} B after {source!r}, not {tie.distance} B"
            )
    _check_overlaps(problem, offsets)


def check_region(region: Region, target: Target) -> None:
    """Check that a region's reported size, lower bound and live bytes are right."""
    problem, name = region.ranges.problem, region.ranges.bank.label
    ends = [at + b.size for b, at in zip(problem.buffers, region.offsets, strict=True) if b.size]
    top = max(ends, default=0)
    if top != region.size:
        raise VerificationError("size", f"{name} takes {top} B, not {region.size} B")
    if top > (capacity := 1 << target.accelerator.address_bits):
        raise VerificationError("capacity", f"{name} takes {top} B of {capacity} B")
    if region.proved > top:
        raise VerificationError("lower bound", f"{top} B hold {name}, not {region.proved} B")
    totals = _distinct_live_bytes(problem)
    live: list[int] = []
    for step in range(max(len(region.live_bytes), max(totals, default=0))):
        live.append(totals.get(step, live[-1] if live else 0))
    bound = max(live + [buffer.size for buffer in problem.buffers])
    if bound != region.lower_bound or tuple(live) != region.live_bytes:
        raise VerificationError(
            "lower bound",
            f"the live bytes of {name}, which peak at {bound}, are not as reported "
            f"with the bound {region.lower_bound}",
        )


def check_bound(problem: Problem, reported: int) -> None:
    totals = _distinct_live_bytes(problem).values()
    bound = max([0, *totals, *(buffer.size for buffer in problem.buffers)])
    if bound != reported:
        raise VerificationError("lower bound", f"the live bytes peak at {bound}, not {reported}")


def _events(problem: Problem) -> list[tuple[int, bool, int]]:
    """Return (step, whether the buffer begins, buffer) in order, with ends before beginnings."""
    events = []
    for index, buffer in enumerate(problem.buffers):
        for span in buffer.lifetime if buffer.size else ():
            events += [(span.start, True, index), (span.stop, False, index)]
    return sorted(events)


def _held_ranges(buffer: Buffer) -> Iterator[tuple[int, int, int, int]]:
    """Yield (start step, stop step, start byte, stop byte) for the bytes that a buffer holds."""
    edges = sorted(edge for w in buffer.windows for edge in (w.steps.start, w.steps.stop))
    narrowed = {window.steps.start: window.held for window in buffer.windows}
    for span in buffer.lifetime if buffer.size else ():
        within = edges[bisect_left(edges, span.start) : bisect_left(edges, span.stop)]
        for start, stop in pairwise(dict.fromkeys((span.start, *within, span.stop))):
            held = narrowed.get(start)
            yield (start, stop, held.start, held.stop) if held else (start, stop, 0, buffer.size)


def _check_overlaps(problem: Problem, offsets: Offsets) -> None:
    """Check that buffers that are live together overlap only where the problem permits.

    The check sweeps through time. It keeps the live extents in layers, each sorted and free of
    overlaps, so that bisection finds all that a new extent meets.
    """
    buffers = problem.buffers
    permits: dict[tuple[int, int], list[range]] = {}
    for o in problem.overlaps:
        permits.setdefault((o.first, o.second), []).append(range(o.least, o.most + 1))

    def check_meeting(step: int, a: int, b: int) -> None:
        difference = offsets[a] - offsets[b]
        is_equal = buffers[a].content is not None and buffers[a].content == buffers[b].content
        if not (
            (is_equal and difference == 0)
            or any(difference in permit for permit in permits.get((a, b), ()))
            or any(-difference in permit for permit in permits.get((b, a), ()))
        ):
            raise VerificationError(
                "overlap",
                f"at step {step}, {buffers[a].name!r} ({buffers[a].size} B at {offsets[a]}) "
                f"meets {buffers[b].name!r} ({buffers[b].size} B at {offsets[b]})",
            )

    # Equal constants at one offset are one entry, which bears the number of the first of them.
    events, firsts = [], dict[tuple[int | None, int, int], int]()
    for index, (buffer, offset) in enumerate(zip(buffers, offsets, strict=True)):
        key = buffer.content, offset, buffer.size
        first = index if buffer.content is None else firsts.setdefault(key, index)
        for start, stop, low, high in _held_ranges(buffer):
            extent = offset + low, offset + high, first
            events += [(start, True, extent, index), (stop, False, extent, index)]
    layers: list[list[_Extent]] = [[]]
    entries: dict[_Extent, tuple[list[_Extent], set[int]]] = {}
    for step, begins, extent, index in sorted(events):
        if not begins:
            layer, holders = entries[extent]
            holders.remove(index)
            if not holders:
                del layer[bisect_left(layer, extent)], entries[extent]
            continue
        free_layer = None
        for layer in layers:
            above = below = bisect_left(layer, (extent[1],))
            while below and layer[below - 1][1] > extent[0]:
                below -= 1
                for other in entries[layer[below]][1] if layer[below] != extent else ():
                    check_meeting(step, index, other)
            if free_layer is None and below == above:
                free_layer = layer
        if extent not in entries:
            if free_layer is None:
                layers.append(free_layer := [])
            insort(free_layer, extent)
            entries[extent] = free_layer, set()
        entries[extent][1].add(index)


def _distinct_live_bytes(problem: Problem) -> dict[int, int]:
    """Map each step at which the live bytes may change to their total from then on, in order. Equal
    constants count once, and so do the bytes that two buffers may share."""
    buffers = problem.buffers
    partners: dict[int, dict[int, int]] = defaultdict(dict)
    for overlap in problem.overlaps:
        first, second = buffers[overlap.first].size, buffers[overlap.second].size
        ends = overlap.least, overlap.most, min(max(0, overlap.least), overlap.most)
        shared = max(len(range(max(d, 0), min(d + first, second))) for d in ends)
        shared = max(shared, partners[overlap.first].get(overlap.second, 0))
        partners[overlap.first][overlap.second] = partners[overlap.second][overlap.first] = shared
    live: set[int] = set()
    copies: Counter[int | None] = Counter()
    changes: Counter[int] = Counter()
    saved: Counter[int] = Counter()  # A buffer saves the bytes that it shares with earlier ones.
    for step, begins, index in _events(problem):
        sign, content = (1 if begins else -1), buffers[index].content
        live ^= {index}
        copies[content] += sign
        if content is None or copies[content] == begins:
            changes[step] += sign * buffers[index].size
        if index not in partners:
            continue
        for later in (index, *(n for n in partners[index] if n > index)):
            shares = (size for n, size in partners[later].items() if n < later and n in live)
            now = min(sum(shares), buffers[later].size) if later in live else 0
            changes[step] += saved[later] - now
            saved[later] = now
    for buffer in (buffer for buffer in buffers if buffer.windows):
        for start, stop, low, high in _held_ranges(buffer):
            changes[start] -= buffer.size - (high - low)
            changes[stop] += buffer.size - (high - low)
    steps = sorted(changes)
    totals = accumulate(changes[step] for step in steps)
    return {step: max(total, 0) for step, total in zip(steps, totals, strict=True)}
