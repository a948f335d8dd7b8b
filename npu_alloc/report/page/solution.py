"""This module writes a problem's page. Steps in which nothing changes are drawn as one pass."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from ...allocators.problem import Buffer, Interval
from ...problems.solution import Solution
from ...records.findings import Holder
from ...records.placement import Purpose
from ...support.text import counted, printable
from ..entries import Entry, largest_first
from ..explanation import Part
from ..solution import figures, method, notes, peak, shortfall
from .buffers import rectangles, shared_parts
from .frame import Wording, address_map, buffer_table, frame, section, tile
from .markup import Html, tag
from .peaks import breakdown, ledger

_WORDING = Wording(
    kinds={
        "tensor": "buffer",
        "state": "fixed buffer",
        "reserved": "blocked",
        "shared": "shared bytes",
    },
    bar_kinds={"live": "all that is live", "peak": "peak"},
    table="Buffers",
    search="Search an id, step 5 or 0x2400",
)


def solution_body(name: str, solution: Solution) -> Html:
    findings = [_peak(solution), *(section("Note", tag("p", note)) for note in notes(solution))]
    tiles = [tile(*figure) for figure in figures(solution)]
    failures = [] if solution.fits else [[tag("strong", f"Failed: {shortfall(solution)}")]]
    details = [address_map(_WORDING), buffer_table(_WORDING)]
    return frame((name, method(solution)), tiles, failures, findings, details)


def _peak(solution: Solution) -> Html:
    step, live, _ = peak(solution)
    placed = zip(solution.problem.buffers, solution.offsets, strict=True)
    every = (Entry(*pair, Purpose.FEATURE_MAP) for pair in placed if pair[0].size)
    held = largest_first(entry.at(step) for entry in every if entry.is_live(step))
    holders = [Holder(e.buffer.name, e.buffer.size, "", "in part" * e.is_part) for e in held]
    parts = Part("live at the peak", live), Part("free or blocked there", solution.size - live)
    return section(
        "The peak",
        tag("p", f"At step {step}, {live:,} B are live in {counted(len(held), 'buffer')}."),
        ledger(holders, held, live, step),
        breakdown("Where the bytes go", parts, is_exact=True) if live < solution.size else None,
        class_="peak",
    )


def solution_data(solution: Solution) -> dict[str, Any]:
    problem, capacity = solution.problem, solution.problem.capacity
    changes = solution.live_bytes or ((0, 0), (1, 0))
    edges = {step: number for number, (step, _) in enumerate(changes)}
    always = (Interval(changes[0][0], changes[-1][0]),)
    is_given = all(buffer.fixed_offset is not None for buffer in problem.buffers)
    buffers = [
        _buffer(b, offset, "tensor" if is_given or b.fixed_offset is None else "state", edges)
        for b, offset in zip(problem.buffers, solution.offsets, strict=True)
    ]
    buffers += [
        _buffer(Buffer("blocked", span.stop - span.start, always), span.start, "reserved", edges)
        for span in problem.blocked
    ]
    both = {
        "name": "memory",
        "limit": None if capacity is None else {"bytes": capacity, "name": "capacity"},
        "peak": edges.get(peak(solution)[0], 0),
    }
    memory = {"size": solution.size, "exact": True, "chart": 0, "buffers": buffers}
    return {
        "times": [str(step) for step, _ in changes],  # A script's numbers have only 53 bits.
        "axis": [step - changes[0][0] for step, _ in changes],
        "charts": [both | {"live": [live for (_, live), _ in pairwise(changes)]}],
        "memories": [both | memory | {"shared": [*shared_parts(problem, solution.offsets, edges)]}],
    }


def _buffer(buffer: Buffer, offset: int, kind: str, edges: dict[int, int]) -> dict[str, Any]:
    words = {"name": printable(buffer.name), "purpose": _WORDING.kinds[kind], "kind": kind}
    return words | rectangles(buffer, offset, edges)
