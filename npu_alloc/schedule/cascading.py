"""Cuts a run into steps, by dynamic programming over where each one starts.

`least_peak` finds the fewest bytes that any cutting needs. `choose_cuts` then finds, for a
limit, the fastest cutting, with each cascade's stripe height and the weights that it keeps in
SRAM. Both try up to `MAX_PASSES` starts for each pass, but quick lower bounds on bytes and on
cycles rule out most of them before their stripes are worked out.

A cascade's heights are sampled and its resident weights picked greedily, so a cutting is the
fastest of those tried.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from ..target.cost.passes import Prices
from .runs import Cut, Run

UNLIMITED = 1 << 62


@dataclass(frozen=True, slots=True)
class Choice:
    cut: Cut
    excess: int
    """The bytes beyond its allowance."""
    charge: float
    resident: tuple[int, ...] = ()
    """The passes whose weights stay in SRAM while the stripes run."""


def least_peak(run: Run, enough: int) -> int:
    """Or `enough`, if that is more: a peak that something else sets anyway."""
    peaks = [enough]
    for last in range(len(run.passes)):
        best = max(peaks[last], run.bytes_needed(Cut(last, last)))
        starts = run.starts(last) if best > enough else ()
        for bound, first in sorted((max(peaks[n], bound), n) for n, bound in starts):
            if bound >= best:
                break
            need = run.bytes_needed(Cut(first, last, run.heights(first, last)[0]))
            best = min(best, max(peaks[first], need))
        peaks.append(best)
    return peaks[-1]


def choose_cuts(
    run: Run, prices: Sequence[Prices | None], limit: int, allowances: Sequence[int], stages: bool
) -> list[Choice]:
    """No step needs over `limit`, which must be the least peak or more. Each stays within its
    passes' `allowances` too, or else exceeds them by as little in all as it can."""

    def whole(at: int) -> Choice:
        cut, price = Cut(at, at), prices[at]
        room = allowances[at] - run.bytes_needed(cut)
        return Choice(cut, max(-room, 0), price.best_way(room * stages).charge if price else 0)

    ideal = [0.0, *accumulate(p.best_way(UNLIMITED * stages).charge if p else 0 for p in prices)]
    totals: list[tuple[int, float] | None] = [(0, 0.0)]
    endings: list[Choice | None] = []
    for last in range(len(run.passes)):
        best: tuple[int, float] = UNLIMITED, 0.0
        ending = None
        if (before := totals[last]) and run.bytes_needed(Cut(last, last)) <= limit:
            ending = whole(last)
            best = before[0] + ending.excess, before[1] + ending.charge
        hopes, allowance = [], allowances[last]
        is_ideal = best[0] == 0 and best[1] <= ideal[last + 1] * (1 + 1e-9)
        for first, bound in () if is_ideal else run.starts(last):
            allowance = min(allowance, allowances[first])
            if (before := totals[first]) and bound <= limit:
                hope = max(bound - allowance, 0), ideal[last + 1] - ideal[first]
                hopes.append(((before[0] + hope[0], before[1] + hope[1]), first, allowance, before))
        for hope, first, allowance, before in sorted(hopes):
            if hope >= (best[0], best[1] * (1 - 1e-9)):
                break
            choice = _best_stripes(run, prices, Cut(first, last), limit, allowance, stages)
            if choice and (total := (before[0] + choice.excess, before[1] + choice.charge)) < best:
                best, ending = total, choice
        totals.append(best if ending else None)
        endings.append(ending)
    choices: list[Choice] = []
    while not choices or choices[-1].cut.first:
        ending = endings[choices[-1].cut.first - 1 if choices else -1]
        assert ending
        choices.append(ending)
    return choices[::-1]


def _best_stripes(
    run: Run, prices: Sequence[Prices | None], span: Cut, limit: int, allowance: int, stages: bool
) -> Choice | None:
    """Spare bytes go to taller stripes, or to resident weights, or some to each."""
    cuts = [Cut(span.first, span.last, height) for height in run.heights(span.first, span.last)]
    if run.bytes_needed(cuts[0]) > limit:
        return None
    members = [(at, p) for at in range(span.first, span.last + 1) if (p := prices[at])]
    tall = low = _tallest(run, cuts, allowance)
    if stages:
        weights = sum(price.buffer_bytes for _, price in members)
        low = _tallest(run, cuts[: tall + 1], allowance - weights)
    tried = dict.fromkeys((tall, (tall + low) // 2, low))
    choices = (_priced(run, members, cuts[n], allowance, stages) for n in tried)
    fitting = (choice for choice in choices if run.bytes_needed(choice.cut) <= limit)
    return min(fitting, key=lambda choice: (choice.excess, choice.charge))


def _tallest(run: Run, cuts: Sequence[Cut], room: int) -> int:
    """The last that fits, or else the first. Low stripes are the slowest to work out."""
    if run.bytes_needed(cuts[0]) >= room:
        return 0
    return bisect_right(cuts, room, 1, key=run.bytes_needed) - 1


def _priced(
    run: Run, members: Sequence[tuple[int, Prices]], cut: Cut, allowance: int, stages: bool
) -> Choice:
    room, is_alone = allowance - run.bytes_needed(cut), len(members) == 1
    excess, total, gains = max(-room, 0), 0.0, []
    for at, price in members:
        heights = run.stripe_heights(cut, at)
        total += price.striped(heights, False, is_alone)
        if stages and 0 < price.buffer_bytes <= room:
            gain = price.gain(heights, is_alone)
            gains.append((-gain / price.buffer_bytes, at, gain, price.buffer_bytes))
    resident = []
    for _, at, gain, size in sorted(gains):
        if gain > 0 and size <= room:
            room, total = room - size, total - gain
            resident.append(at)
    return Choice(cut, excess, total, tuple(resident))
