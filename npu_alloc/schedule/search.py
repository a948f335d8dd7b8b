"""This module weighs SRAM against speed in the same way for every target.

A target's `Search` offers candidates, each of which is a schedule that has been placed and priced.
`choose` picks the one that the user's strategy and budgets ask for, and `sweep` lists those that
lie between the smallest and the fastest.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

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
    """A `Search` judges the candidates of a trade-off by the user's budgets."""

    trade_off: TradeOff[C]
    free_sram: int = 0
    """So much SRAM costs nothing, because other models of a shared arena need it anyway."""

    @abstractmethod
    def first_choices(self) -> tuple[C, C]:
        """Return the best candidates for size and for speed, heeding only the limit on SRAM."""

    @abstractmethod
    def excess(self, candidate: C) -> tuple[int, ...]:
        """Return the bytes by which a candidate misses budgets, the weightiest budget first."""

    def least_excess(self, candidate: C) -> tuple[int, ...]:
        """Return a lower bound on `excess`, for a search in which that is slow to work out."""
        return self.excess(candidate)

    @abstractmethod
    def compromises(self, fast: C) -> list[C]:
        """Return more candidates to choose from, for when a first choice misses a budget."""

    def refined(self, fast: C) -> C:
        """Spend spare SRAM on the candidate that was chosen for speed."""
        return fast

    @abstractmethod
    def ends(self, small: C, fast: C) -> tuple[C, C]:
        """Return the smallest and the fastest candidate that were found, whatever the budgets."""

    @abstractmethod
    def front(self, fast: C) -> list[C]:
        """Return the candidates that --sweep lists, from the smallest to the fastest."""


@dataclass(frozen=True, slots=True)
class Choice(Generic[C]):
    """A `Choice` has the chosen candidate, and the others that reports compare it with."""

    strategy: str
    by_strategy: dict[str, C]
    ends: tuple[C, C]
    front: list[C]

    @property
    def candidates(self) -> list[C]:
        return [*self.by_strategy.values(), *self.ends, *self.front]


def choose(search: Search[C], request: Request) -> Choice[C]:
    """Choose a candidate for each strategy. The default strategy is speed if SRAM has a limit."""
    options, has_limit = request.options, request.sram_limit is not None
    strategy = options.optimise or (PERFORMANCE if has_limit else SIZE)
    small, fast = search.first_choices()
    if options.budgets and any(search.excess(small) + search.excess(fast)):
        # Stripes take bytes of the file, so a budget for flash can rule out either end.
        offered = [small, fast, *search.compromises(fast)]
        small = _best_in_budget(search, offered, lambda c: (max(c.sram, search.free_sram), *c.cost))
        fast = _best_in_budget(search, offered, lambda c: (*c.cost, c.sram))
    refined = search.refined(fast) if has_limit or strategy == PERFORMANCE else fast
    ends = search.ends(small, refined)
    front = search.front(fast) if options.sweep else []
    return Choice(strategy, {SIZE: small, PERFORMANCE: refined}, ends, front)


def _best_in_budget(
    search: Search[C], candidates: Sequence[C], key: Callable[[C], tuple[int, ...]]
) -> C:
    """Return the first candidate by `key` that meets the budgets, or else the one that is nearest.

    The exact excess is worked out only for candidates that could beat the best so far.
    """

    def optimistic(candidate: C) -> tuple[int, ...]:
        return *search.least_excess(candidate), *key(candidate)

    def exact(candidate: C) -> tuple[int, ...]:
        return *search.excess(candidate), *key(candidate)

    best, *others = sorted(candidates, key=optimistic)
    for candidate in others:
        if exact(best) > optimistic(candidate):
            best = min(best, candidate, key=exact)
    return best


def sweep(trade_off: TradeOff[C], extra_goal: int) -> list[C]:
    """Return the Pareto front. Each candidate on it is what a goal of its own size gives."""
    candidates = []
    lowest = trade_off.need(trade_off.smallest)
    for goal in (lowest, *goals_between_ends(trade_off), extra_goal, sys.maxsize):
        while (need := trade_off.need(candidate := trade_off.within(goal))) < goal:
            goal = need
        candidates.append(candidate)
    return pareto_front(candidates)


def goals_between_ends(trade_off: TradeOff[C]) -> list[int]:
    """Return goals that grow by a constant factor, from the smallest candidate to the fastest."""
    low, high = max(trade_off.need(trade_off.smallest), 1), trade_off.need(trade_off.fastest)
    shares = (n / _GOALS_IN_A_SWEEP for n in range(1, _GOALS_IN_A_SWEEP))
    return [round_up(int(low * (high / low) ** share), BUFFER_ALIGNMENT) for share in shares]


def pareto_front(candidates: Iterable[C]) -> list[C]:
    """Sort candidates by SRAM, and keep each that is faster than all the smaller ones."""
    front: list[C] = []
    for candidate in sorted(candidates, key=lambda c: (c.sram, c.cost)):
        if not front or candidate.cost < front[-1].cost:
            front.append(candidate)
    return front
