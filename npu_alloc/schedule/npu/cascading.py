"""This module cuts a chain into the fastest steps that fit a limit on bytes.

Each possible step is an edge from its first pass to its last, and dynamic programming finds the
cheapest path. Pricing a cascade is slow, so edges start with guessed prices. Each round finds a
path and prices its edges, until the path holds no guess or the rounds run out. A cascade that is
guessed too slow is never tried.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .sizing import CascadeEstimate
from .stripes import StepChoice, StepPricer

_ROUNDS = 6


@dataclass(slots=True)
class _Edge:
    """An `_Edge` is a possible step. Its excess, in bytes over its allowance, and its charge, in
    cycles, are guesses until it has a `choice`."""

    first: int
    last: int
    excess: int
    charge: float
    estimate: CascadeEstimate | None = None
    choice: StepChoice | None = None


def choose_cuts(pricer: StepPricer) -> list[StepChoice]:
    """Cut the pricer's chain into steps with the least total excess, and then the least charge.
    Some way to cut it must exist within the pricer's limit."""
    endings = [list(_edges_ending_at(pricer, last)) for last in range(len(pricer.chain.passes))]

    def fits(edge: _Edge) -> bool:
        if edge.choice or not edge.estimate:
            return True
        return pricer.chain.least_bytes(edge.first, edge.last, edge.estimate.thrift) <= pricer.limit

    for number in range(1, _ROUNDS + 1):
        # The last round cannot be followed by another try, so it skips edges that will not fit.
        path = _best_path(endings, fits if number == _ROUNDS else None)
        guessed = [edge for edge in path if not edge.choice]
        for edge in guessed:
            assert edge.estimate
            if choice := pricer.striped(edge.estimate, edge.last):
                edge.excess, edge.charge, edge.choice = choice.excess, choice.charge, choice
            else:
                endings[edge.last].remove(edge)
        if not guessed:
            break
    else:
        path = _best_path(endings, lambda edge: edge.choice is not None)
    return [edge.choice for edge in path if edge.choice]


def _edges_ending_at(pricer: StepPricer, last: int) -> Iterator[_Edge]:
    if whole := pricer.whole_steps[last]:
        yield _Edge(last, last, whole.excess, whole.charge, choice=whole)
    for estimate, excess, charge in pricer.guesses(last):
        yield _Edge(estimate.first, last, excess, charge, estimate)


def _best_path(endings: list[list[_Edge]], fits: Callable[[_Edge], bool] | None) -> list[_Edge]:
    """Return the edges with the least total excess, then charge, using only those that fit."""
    totals: dict[int, tuple[int, float]] = {0: (0, 0.0)}
    chosen: dict[int, _Edge] = {}
    for last, edges in enumerate(endings):
        ranked = [
            (before[0] + edge.excess, before[1] + edge.charge, number)
            for number, edge in enumerate(edges)
            if (before := totals.get(edge.first))
        ]
        for excess, charge, number in sorted(ranked) if fits or not ranked else [min(ranked)]:
            if fits is None or fits(edges[number]):
                totals[last + 1], chosen[last] = (excess, charge), edges[number]
                break
    path = [chosen[len(endings) - 1]]
    while path[-1].first:
        path.append(chosen[path[-1].first - 1])
    return path[::-1]
