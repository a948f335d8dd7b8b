"""This search varies the order of first fit, so it can use every freedom that a problem gives.

It starts from the best of a few orders, one of which comes from placing buffers at both ends of
the memory. Each iteration picks a group that reaches above the lower bound, walks a few steps
through its neighbours, and moves the group that it arrives at to a neighbour's place in the order.
The peak alone is too flat a guide, so a move is kept if it does not raise the sum of all the
excess over the bound. That also lets separate tight spots improve one at a time.

Every iteration goes over all groups, so it is slow on thousands of buffers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from operator import add

from ..deadline import current_deadline
from ..first_fit import FirstFit, first_fit
from ..greedy import largest_first
from ..groups import Group
from .incumbent import Incumbent, SearchSteps
from .rng import Rng
from .two_ended import place_two_ended

PATIENCE = 400
_LONGEST_WALK = 3


class OrderSearch:
    def __init__(self, incumbent: Incumbent) -> None:
        self._incumbent = incumbent
        self._groups = incumbent.grouping.groups
        self._fit = first_fit(incumbent.grouping, incumbent.effort.must_scale)
        self._order: list[int] = []
        self._current: list[int] = []
        self._over: dict[int, int] = {}
        self._sizes = [group.size for group in self._groups]
        self._best_score: tuple[int, int] | None = None

    def start(self) -> None:
        """Try the starting orders, and then a placement from both ends of the memory."""
        incumbent, fit = self._incumbent, self._fit
        for order in islice(_starting_orders(self._groups), fit.most_orders):
            if not incumbent.is_done:
                self._start_from(order)
        for capacity in dict.fromkeys((incumbent.goal, incumbent.missed_limit)):
            if isinstance(fit, FirstFit) and capacity is not None and capacity < incumbent.top:
                placed = place_two_ended(fit, capacity)
                self.settle(placed)
                self._offer(placed, self._excess(placed))

    def start_with(self, first: list[int]) -> None:
        """Try the order that has the groups `first`, and then the rest from the largest down."""
        self._start_from(list(dict.fromkeys((*first, *largest_first(self._groups)))))

    def settle(self, placed: list[int]) -> None:
        """Drop each group of a placement as far as it can go, by trying its bottom-up order."""
        self._start_from(sorted(range(len(placed)), key=placed.__getitem__))

    def climb(self) -> SearchSteps:
        """Move one group in the order each turn, and keep the move unless it adds excess."""
        pick, fit, stalled = Rng().pick, self._fit, 0
        while stalled < PATIENCE or not self._incumbent.may_give_up:
            mover = pick(list(self._over))
            for _ in range(pick(range(_LONGEST_WALK + 1))):
                mover = pick(fit.neighbours(mover) or [mover])
            place = self._order.index(pick(fit.neighbours(mover) or [mover]))
            order = [g for g in self._order if g != mover]
            order.insert(place, mover)
            if isinstance(fit, FirstFit):
                trial = fit.place_again(order, self._current, mover)
            else:
                trial = fit.place(order)
            over = self._over if trial == self._current else self._excess(trial)
            if sum(over.values()) <= sum(self._over.values()):
                self._order, self._current, self._over = order, trial, over
            stalled = 0 if self._offer(trial, over) else stalled + 1
            yield 1

    def _start_from(self, order: list[int]) -> None:
        """Place the groups in that order, and make it the current order if it scores better."""
        current_deadline().check()
        over = self._excess(placed := self._fit.place(order))
        if not self._order or _score(over) < _score(self._over):
            self._order, self._current, self._over = order, placed, over
        self._offer(placed, over)

    def _offer(self, placed: list[int], over: dict[int, int]) -> bool:
        """Return whether a placement is this search's best, and if so offer it to the incumbent."""
        score = _score(over)
        if is_best := self._best_score is None or score < self._best_score:
            self._best_score = score
            self._incumbent.offer(placed, wins_ties=True)
        return is_best

    def _excess(self, placed: list[int]) -> dict[int, int]:
        """Map each group that reaches above the lower bound to how far it does."""
        ends, bound = enumerate(map(add, placed, self._sizes)), self._incumbent.bound
        return {g: end - bound for g, end in ends if end > bound}


def _score(over: dict[int, int]) -> tuple[int, int]:
    return max(over.values(), default=0), sum(over.values())


def _starting_orders(groups: Sequence[Group]) -> Iterator[list[int]]:
    """Yield the groups by falling size, lifetime and area, and then by their first step."""
    yield (by_size := largest_first(groups))
    yield sorted(by_size, key=lambda g: groups[g].start - groups[g].stop)
    yield sorted(by_size, key=lambda g: (groups[g].start - groups[g].stop) * groups[g].size)
    yield sorted(by_size, key=lambda g: groups[g].start)
