"""The incumbent is the best placement so far, which the searches of one problem share."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..bounds import least_top
from ..deadline import ITERATION_LIMIT, current_deadline
from ..groups import Grouping
from ..problem import Answer, Effort, Offsets, Problem

SearchSteps = Iterator[float]
"""A search works a little in each turn, and yields the cost in iterations, until it gives up."""


class Incumbent:
    def __init__(self, grouping: Grouping, effort: Effort) -> None:
        self.grouping = grouping
        self.bound = least_top(grouping.problem)
        self.goal = max(self.bound, grouping.problem.capacity or 0)
        """The searches stop at a placement of this many bytes or fewer."""
        self.placed: list[int] | None = None
        """The best placement is held as the offset of each group."""
        self.top = 0
        self.effort = effort

    @property
    def is_done(self) -> bool:
        return self.placed is not None and self.top <= self.goal

    @property
    def missed_limit(self) -> int | None:
        """Return the memory limit or the capacity, if the bound allows it but it is not yet met."""
        limits = self.effort.memory_limit, self.grouping.problem.capacity
        missed = (n for n in limits if n is not None and self.bound <= n < self.top)
        return max(missed, default=None)

    @property
    def may_give_up(self) -> bool:
        return self.effort.max_iterations is not None and self.missed_limit is None

    def offer(self, placed: list[int], wins_ties: bool = False) -> None:
        top = self.grouping.top(placed)
        if self.placed is None or top < self.top + wins_ties:
            self.placed, self.top = placed, top

    def status(self) -> str:
        return f"searching: the best placement takes {self.top:,} B, the bound {self.bound:,} B"


def take_turns(searches: list[SearchSteps], incumbent: Incumbent) -> None:
    """Run whichever search has cost least, until the goal is met or searches or iterations end."""
    deadline, spent = current_deadline(), dict.fromkeys(searches, 0.0)
    left = math.inf if incumbent.effort.max_iterations is None else incumbent.effort.max_iterations
    while spent and left > 0 and not incumbent.is_done:
        deadline.check()
        search = min(spent, key=spent.__getitem__)
        if (cost := next(search, None)) is None:
            del spent[search]
        else:
            spent[search] += cost
            left -= cost
    if left <= 0 and not incumbent.is_done:
        deadline.note(ITERATION_LIMIT)


class Proof:
    """A `Proof` is Exact's best placement, and the proved bound that rises to meet it."""

    def __init__(self, problem: Problem, start: Answer) -> None:
        self.best = start
        self._problem = problem

    @property
    def top(self) -> int:
        return self._problem.top(self.best.offsets)

    def offer(self, offsets: Offsets) -> None:
        if self._problem.top(offsets) < self.top:
            self.best = self.best._replace(offsets=offsets)

    def raise_bound(self, size: int) -> None:
        self.best = self.best._replace(at_least=max(self.best.at_least, size))

    def status(self) -> str:
        bound = self.best.at_least
        return f"solving: the best placement takes {self.top:,} B, the bound {bound:,} B"
