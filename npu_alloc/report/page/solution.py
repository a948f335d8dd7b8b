"""This module writes a problem's page. Steps in which nothing changes are drawn as one pass."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from ...allocators.problem import Buffer, Interval
from ...problems.solution import Solution
from ...support.text import counted, printable, shortened
from ..solution import figures, method, notes, peak, shortfall
from .drawing import shared_parts, windows_of
from .frame import Wording, address_map, amounts, buffer_table, frame, section, tile
from .markup import Html, tag

_NAME_WIDTH = 44
_HOLDERS_LISTED = 200
_WORDING = Wording(
    kinds={
        "tensor": "buffer",
        "state": "fixed buffer",
        "other": "blocked",
        "shared": "shared bytes",
    },
    bars="Live bytes at each step",
    bar_kinds={"live": "all that is live", "peak": "peak"},
    table="Buffers",
    search="Search ids, or a step: #5",
)


def solution_body(name: str, solution: Solution) -> Html:
    step, live, held = peak(solution)
    holders = [
        tag(
            "li",
            tag("b", f"{b.size:,} B"),
            tag("div", shortened(b.name, _NAME_WIDTH), title=b.name),
        )
        for b in held[:_HOLDERS_LISTED]
    ]
    headline = f"At step {step}, {live:,} B are live in {counted(len(held), 'buffer')}."
    if len(held) > len(holders):
        headline += f" These are the largest {len(holders)}."
    right = [section("The peak", tag("p", headline), *amounts(holders), id="peak")]
    right += [section("Note", tag("p", note)) for note in notes(solution)]
    tiles = [tile(*figure) for figure in figures(solution)]
    failures = [] if solution.fits else [[tag("strong", f"Failed: {shortfall(solution)}")]]
    left = [address_map(_WORDING), buffer_table(_WORDING)]
    return frame((name, method(solution)), tiles, failures, left, right)


def solution_data(solution: Solution) -> dict[str, Any]:
    problem, capacity = solution.problem, solution.problem.capacity
    changes = solution.live_bytes or ((0, 0), (1, 0))
    edges = {step: number for number, (step, _) in enumerate(changes)}
    always = (Interval(changes[0][0], changes[-1][0]),)
    blocked = [Buffer("blocked", span.stop - span.start, always) for span in problem.blocked]
    is_given = all(buffer.fixed_offset is not None for buffer in problem.buffers)
    buffers = [
        _buffer(b, offset, "tensor" if is_given or b.fixed_offset is None else "state", edges)
        for b, offset in zip(problem.buffers, solution.offsets, strict=True)
    ]
    pairs = zip(blocked, problem.blocked, strict=True)
    buffers += [_buffer(buffer, span.start, "other", edges) for buffer, span in pairs]
    limit = None if capacity is None else {"bytes": capacity, "name": "capacity"}
    fullest = edges.get(peak(solution)[0], 0)
    memory = {
        **{"name": "memory", "title": "memory", "size": solution.size, "exact": True},
        **{"limit": limit, "peak": fullest, "buffers": buffers},
        "shared": list(shared_parts(problem, solution.offsets, edges)),
    }
    return {
        "times": [str(step) for step, _ in changes],  # A script's numbers have only 53 bits.
        "live": [live for (_, live), _ in pairwise(changes)],
        "axis": [step - changes[0][0] for step, _ in changes],
        "peak": fullest,
        "limit": limit,
        "memories": [memory],
    }


def _buffer(buffer: Buffer, offset: int, kind: str, edges: dict[int, int]) -> dict[str, Any]:
    spans = [[edges[span.start], edges[span.stop]] for span in buffer.lifetime]
    return {
        "name": printable(buffer.name),
        "purpose": _WORDING.kinds[kind],
        "kind": kind,
        "offset": offset,
        "size": buffer.size,
        "spans": spans or [[0, 0]],
        "tensors": [],
    } | windows_of(buffer, edges)
