"""This module weighs SRAM against speed in the same way for every target.

A target's `Search` offers candidates, each of which is a schedule that has been placed and priced.
`choose` picks the one that the user's strategy and budgets ask for, and `sweep` lists those that
lie between the smallest and the fastest.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Generic, Protocol, TypeVar

from tflite_frontend.model.frozen import frozen

from ..constraints.options import PERFORMANCE, SIZE
from ..records.request import Request
from ..support.sizes import round_up
from ..target.memory import BUFFER_ALIGNMENT

_GOALS_IN_A_SWEEP = 16


class Candidate(Protocol):
    @property
    def sram(self) -> int: ...

    @property
    def cost(self) -> tuple[int, ...]:
        """Return a sort key that puts faster candidates first."""


C = TypeVar("C", bound=Candidate)


class TradeOff(Protocol[C]):
    """A `TradeOff` finds the fastest candidate for any goal, in bytes of SRAM."""

    @property
    def smallest(self) -> C: ...

    @property
    def fastest(self) -> C: ...

    def within(self, goal: int) -> C:
        """Return the fastest candidate that meets the goal, or else the smallest."""

    def need(self, candidate: C) -> int:
        """Return the least goal that the candidate meets."""


class Search(ABC, Generic[C]):
    """A `Search` offers candidates for each strategy, and judges them by the user's budgets."""

    default_strategy: str
    """This strategy is taken if the user names none and SRAM has no limit."""

    @abstractmethod
    def smallest(self) -> C:
        """Return the candidate with the least SRAM, without searching for faster ones."""

    @abstractmethod
    def offers(self, strategy: str) -> Iterable[C]:
        """Give at least one candidate, in the strategy's order. Later ones may be slow to make."""

    @abstractmethod
    def excess(self, candidate: C) -> tuple[int, ...]:
        """Return the amounts by which a candidate misses budgets, the weightiest budget first."""

    def least_excess(self, candidate: C) -> tuple[int, ...]:
        """Return a lower bound on `excess`, for a search in which that is slow to work out."""
        return self.excess(candidate)

    def refined(self, fast: C) -> C:
        """Put the last touches to the candidate that was chosen for speed."""
        return fast

    @abstractmethod
    def ends(self, found: Sequence[C]) -> tuple[C, C]:
        """Return the smallest and the fastest candidate, whatever the budgets. `found` has the
        others that will be reported."""

    @abstractmethod
    def front(self) -> list[C]:
        """Return the candidates that --sweep lists, from the smallest to the fastest."""


@frozen
class Choice(Generic[C]):
    """A `Choice` has the chosen candidate, and the others that reports compare it with."""

    strategy: str
    chosen: C
    other_strategy: str
    alternative: C
    ends: tuple[C, C]
    front: list[C]

    @property
    def candidates(self) -> list[C]:
        return [self.chosen, self.alternative, *self.ends, *self.front]

    def without(self, is_unfit: Callable[[C], bool]) -> Choice[C]:
        """Compare with none that is unfit. The fastest of the others then stands for it."""
        fastest = min(filterfalse(is_unfit, self.candidates), key=lambda one: one.cost)
        alternative, end = (fastest if is_unfit(c) else c for c in (self.alternative, self.ends[1]))
        front = list(filterfalse(is_unfit, self.front))
        return replace(self, alternative=alternative, ends=(self.ends[0], end), front=front)


def choose(search: Search[C], request: Request) -> Choice[C]:
    """Choose the candidate for the user's strategy. The default is speed if SRAM has a limit."""
    options, has_limit = request.options, request.sram_limit is not None
    strategy = options.optimise or (PERFORMANCE if has_limit else search.default_strategy)
    other = PERFORMANCE if strategy == SIZE else SIZE
    found = {name: _first_in_budget(search, search.offers(name)) for name in (strategy, other)}
    front = search.front() if options.sweep else []
    ends = search.ends([*found.values(), *front])
    if strategy == PERFORMANCE or (has_limit and other == PERFORMANCE):
        found[PERFORMANCE] = search.refined(found[PERFORMANCE])
    return Choice(strategy, found[strategy], other, found[other], ends, front)


def _first_in_budget(search: Search[C], offers: Iterable[C]) -> C:
    """Return the first offer that meets the budgets, or else the one that comes nearest.

    The exact excess is worked out only for candidates that could beat the best so far.
    """
    missed = []
    for candidate in offers:
        if not any(search.least_excess(candidate)) and not any(search.excess(candidate)):
            return candidate
        missed.append(candidate)

    def optimistic(number: int) -> tuple[int, ...]:
        return *search.least_excess(missed[number]), number

    def exact(number: int) -> tuple[int, ...]:
        return *search.excess(missed[number]), number

    best, *others = sorted(range(len(missed)), key=optimistic)
    for number in others:
        if exact(best) > optimistic(number):
            best = min(best, number, key=exact)
    return missed[best]


def sweep(trade_off: TradeOff[C], extra_goal: int) -> list[C]:
    """Return the Pareto front. Each candidate on it is what a goal of its own size gives."""
    candidates = []
    lowest, highest = map(trade_off.need, (trade_off.smallest, trade_off.fastest))
    for goal in (lowest, *goals_between_ends(lowest, highest), extra_goal, sys.maxsize):
        while (need := trade_off.need(candidate := trade_off.within(goal))) < goal:
            goal = need
        candidates.append(candidate)
    return pareto_front(candidates)


def goals_between_ends(smallest: int, high: int) -> list[int]:
    """Return goals that grow by a constant factor, from the smallest candidate to the fastest."""
    low = max(smallest, 1)
    shares = (n / _GOALS_IN_A_SWEEP for n in range(1, _GOALS_IN_A_SWEEP))
    return [round_up(int(low * (high / low) ** share), BUFFER_ALIGNMENT) for share in shares]


def pareto_front(candidates: Iterable[C]) -> list[C]:
    """Sort candidates by SRAM, and keep each that is faster than all the smaller ones."""
    front: list[C] = []
    for candidate in sorted(candidates, key=lambda c: (c.sram, c.cost)):
        if not front or candidate.cost < front[-1].cost:
            front.append(candidate)
    return front
