"""This module reports on a placement problem, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..allocators.choices import EXACT, HILL_CLIMB
from ..allocators.deadline import INTERRUPT, ITERATION_LIMIT, SIZE_LIMIT, TIME_LIMIT, WORK_LIMIT
from ..allocators.problem import Buffer
from ..problems.solution import GIVEN, Solution
from ..support.text import counted, printable, shortened, table, wrapped
from ..support.version import VERSION
from .allocation import classic_table
from .as_json import FORMAT

_PEAK_BUFFERS = 5
_NAME_WIDTH = 48
_PURPOSE = "Buffer"
_CUTS = {
    TIME_LIMIT: "The time limit ended the search. A longer one may find less.",
    INTERRUPT: "Ctrl-C ended the search. This is the best placement that it had found.",
    ITERATION_LIMIT: "HillClimb reached its iteration limit. --time-limit lets it search on.",
    WORK_LIMIT: "Exact reached its work limit. Raise --exact-max-work to narrow the gap.",
    SIZE_LIMIT: "The problem is too large for Exact's solver, so this is HillClimb's placement.",
}


def solution_text(name: str, solution: Solution, lists_buffers: bool) -> str:
    problem = solution.problem
    lines = [printable(f"{name}: {method(solution)}"), "", *table(figures(solution), "<><")]
    step, live, held = peak(solution)
    if held:
        shown = held if len(held) <= _PEAK_BUFFERS else held[: _PEAK_BUFFERS - 1]
        rows = [("", f"{b.size:,} B", f"'{shortened(b.name, _NAME_WIDTH)}'") for b in shown]
        if rest := held[len(shown) :]:
            rows.append(("", f"{sum(b.size for b in rest):,} B", f"in {len(rest):,} more buffers"))
        if saved := sum(buffer.size for buffer in held) - live:
            rows.append(("", f"-{saved:,} B", "may be shared, or is outside a window"))
        lines += ["", f"The most is live at step {step}: {live:,} B", *table(rows, "<><")]
    for note in notes(solution):
        lines += ["", *wrapped(f"Note: {note}")]
    if lists_buffers:
        placed = ((*pair, _PURPOSE) for pair in zip(problem.buffers, solution.offsets, strict=True))
        lines += ["", "#" * 80, f"Tensor Allocation for {printable(name)}"]
        lines += classic_table(placed, solution.live_bytes, solution.lower_bound, solution.size)
    return "".join(f"{line}\n" for line in lines)


def solution_json(name: str, solution: Solution) -> dict[str, Any]:
    """Return the JSON report. Its one memory is called Sram, so scripts read it as a model's."""
    problem, (step, live, held) = solution.problem, peak(solution)
    use = {
        "used": solution.size,
        "lower_bound": solution.lower_bound,
        "at_least": solution.at_least,
        "exact": True,
        "without_reuse": sum(buffer.size for buffer in problem.buffers),
        "capacity": problem.capacity,
    }
    return {
        "format": FORMAT,
        "version": VERSION,
        "problem": name,
        "allocator": solution.allocator,
        "memory": {"Sram": use},
        "operators": {"npu": 0, "cpu": 0},
        "fits": solution.fits,
        "optimal": solution.is_optimal,
        "stopped_by": solution.stopped_by,
        "peak": {"step": step, "sram_bytes": live, "buffers": [buffer.name for buffer in held]},
        "notes": [*notes(solution), *([] if solution.fits else [shortfall(solution)])],
        "buffers": [
            {
                "name": buffer.name,
                "offset": offset,
                "size": buffer.size,
                "lifetime": [[span.start, span.stop] for span in buffer.lifetime],
            }
            for buffer, offset in zip(problem.buffers, solution.offsets, strict=True)
        ],
    }


def method(solution: Solution) -> str:
    count = counted(len(solution.offsets), "buffer")
    if solution.allocator == GIVEN:
        return f"{count} at the given offsets; the placement is valid"
    return f"{count} placed by {solution.allocator}; verified"


def figures(solution: Solution) -> Iterator[tuple[str, str, str]]:
    """Yield each figure's name, its value and a remark."""
    size, least, capacity = solution.size, solution.at_least, solution.problem.capacity
    gap = f"at most {size - least:,} B ({(size - least) / max(least, 1):.2%}) above the least"
    yield "Used", f"{size:,} B", "the least possible" if solution.is_optimal else gap
    is_live = any(live == solution.lower_bound for _, live in solution.live_bytes) or not size
    source = "the most that is live at once" if is_live else "the largest buffer"
    yield "Lower bound", f"{solution.lower_bound:,} B", source
    if least > solution.lower_bound:
        yield "Proved bound", f"{least:,} B", "no placement is smaller"
    if capacity is not None:
        side = "to spare" if solution.fits else "too little"
        yield "Capacity", f"{capacity:,} B", f"{abs(capacity - size):,} B {side}"


def peak(solution: Solution) -> tuple[int, int, list[Buffer]]:
    """Return the first fullest step, its live bytes, and its buffers from the largest down."""
    step, live = max(solution.live_bytes, key=lambda change: change[1], default=(0, 0))
    sized = (buffer for buffer in solution.problem.buffers if buffer.size)
    held = (b for b in sized if any(span.start <= step < span.stop for span in b.lifetime))
    return step, live, sorted(held, key=lambda buffer: -buffer.size)


def notes(solution: Solution) -> list[str]:
    return [_CUTS[solution.stopped_by]] if solution.stopped_by else []


def shortfall(solution: Solution) -> str:
    """Say why a solution misses its capacity. Only a proof allows the words "cannot fit"."""
    size, capacity, bound = solution.size, solution.problem.capacity or 0, solution.lower_bound
    enough = f"Raise the capacity; {size:,} B is enough."
    if solution.allocator == GIVEN:
        return (
            f"the given placement takes {size:,} B, over the capacity of {capacity:,} B. Raise "
            "the capacity, or leave the offsets out to have the buffers placed."
        )
    if bound > capacity:
        step, live, _ = peak(solution)
        cause = f"{live:,} B are live at step {step}" if live == bound else f"one takes {bound:,} B"
        return f"the buffers cannot fit in {capacity:,} B: {cause}. {enough}"
    if solution.at_least > capacity:
        return (
            f"the buffers cannot fit in {capacity:,} B, although only {bound:,} B are live at "
            f"once: it is proved that they need at least {solution.at_least:,} B. {enough}"
        )
    missed = (
        f"no placement found in {capacity:,} B, though the lower bound of {bound:,} B allows one. "
        f"The best takes {size:,} B."
    )
    if solution.allocator == EXACT:
        return f"{missed} Exact stopped short of a proof. Search for longer, or raise the capacity."
    sooner = "a longer search, or " * bool(solution.stopped_by)
    sooner += "HillClimb, or " * (solution.allocator != HILL_CLIMB)
    return (
        f"{missed} {solution.allocator} is a heuristic: try {sooner}--tensor-allocator Exact, "
        "which finds a placement or proves that there is none."
    )
