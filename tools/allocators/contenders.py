"""This module has our allocators and their peers behind one signature: a problem and seconds in,
offsets out.

The peers know only sizes and plain lifetimes, which is all that the public problems have.
"""

from __future__ import annotations

import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from npu_alloc import Problem, allocate

Contender = Callable[[Problem, float], Sequence[int]]
_ENDLESS = 10**9


def _ours(name: str, problem: Problem, seconds: float) -> Sequence[int]:
    return allocate(problem, name, time_limit=seconds).offsets


def _omnimalloc(name: str, flags: dict[str, int], problem: Problem, seconds: float) -> list[int]:
    """A search is given the time, and no other limit."""
    import omnimalloc

    omnimalloc.set_max_threads(1)
    timeout = {"timeout": seconds} if name in _OMNIMALLOC_SEARCHES else {}
    allocator = getattr(omnimalloc.allocators, f"{name}Allocator")(**flags, **timeout)
    given = [
        omnimalloc.Allocation(index, b.size, b.lifetime[0].start, b.lifetime[-1].stop)
        for index, b in enumerate(problem.buffers)
    ]
    placed = sorted(omnimalloc.allocate(given, allocator), key=lambda found: found.id)
    return [found.offset for found in placed]


def _live_ranges(problem: Problem) -> list[Any]:
    """Vela keeps a list for each time, so times are renumbered. Its ends are inclusive."""
    spans = [(buffer.lifetime[0].start, buffer.lifetime[-1].stop) for buffer in problem.buffers]
    numbers = {time: n for n, time in enumerate(sorted({time for span in spans for time in span}))}
    ranges = []
    for buffer, (start, stop) in zip(problem.buffers, spans, strict=True):
        own = import_module("ethosu.vela.live_range").LiveRange(None, buffer.alignment)
        own.start_time, own.end_time = numbers[start], numbers[stop] - 1
        own.size, own.name, own.tensors = buffer.size, buffer.name, [SimpleNamespace()]
        ranges.append(own)
    return ranges


def _vela_greedy(problem: Problem, seconds: float) -> list[int]:
    ranges = _live_ranges(problem)
    greedy = import_module("ethosu.vela.greedy_allocation")
    greedy.allocate_live_ranges(SimpleNamespace(lrs=ranges), 1)
    return [own.tensors[0].address for own in ranges]


def _vela_hill_climb(problem: Problem, seconds: float) -> Sequence[int]:
    """It has no clock, so it aims at the lower bound and is interrupted."""

    def interrupt(*_: object) -> None:
        raise TimeoutError

    search = import_module("ethosu.vela.hillclimb_allocation").HillClimbAllocator
    allocator = search(_live_ranges(problem), _ENDLESS, 1 << 62)
    allocator.memory_limit = allocator.min_required_size
    signal.signal(signal.SIGALRM, interrupt)
    with suppress(TimeoutError):
        signal.setitimer(signal.ITIMER_REAL, seconds)
        allocator.allocate()
        signal.setitimer(signal.ITIMER_REAL, 0)
    if not hasattr(allocator, "allocated_addresses"):
        raise TimeoutError
    return list(allocator.allocated_addresses)


_OMNIMALLOC_PASSES = {
    "BestFit": {},
    "GreedyBySize": {},
    "GreedyByAll": {"num_threads": 1},
    "Omni": {},
}
_OMNIMALLOC_SEARCHES = {
    "Supermalloc": {"num_threads": 1},
    "Telamalloc": {"max_backtracks": _ENDLESS},
    "HillClimb": {"max_iterations": _ENDLESS},
    "SimulatedAnnealing": {"max_iterations": _ENDLESS},
    "TabuSearch": {"max_iterations": _ENDLESS},
}

OURS: dict[str, Contender] = {
    name: partial(_ours, name) for name in ("HillClimb", "Greedy", "TLSF")
}
PEERS: dict[str, Contender] = {
    "Vela HillClimb": _vela_hill_climb,
    "Vela Greedy": _vela_greedy,
    **{
        f"OmniMalloc {name}": partial(_omnimalloc, name, flags)
        for name, flags in (_OMNIMALLOC_SEARCHES | _OMNIMALLOC_PASSES).items()
    },
}
