"""Cuts a run into steps, by dynamic programming over where each one starts.

`choose_cuts` finds the fastest cutting within a limit. Pricing a cascade is slow, so it solves
the program with guesses, prices the cascades of the answer, and solves it again, until the
answer holds no guess or the rounds run out. A cascade that is guessed too slow is never tried.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .chains import Sketch
from .stripes import StepChoice, StepPricer

_ROUNDS = 6


@dataclass(slots=True)
class _Step:
    """One that the program may pick. Its figures are guesses until it has a `choice`."""

    first: int
    last: int
    excess: int
    charge: float
    sketch: Sketch | None = None
    choice: StepChoice | None = None


def choose_cuts(pricer: StepPricer) -> list[StepChoice]:
    """The pricer's limit must be the least peak or more. The steps stay within their allowances
    too, or else exceed them by as little in all as they can."""
    endings = [list(_steps_ending_at(pricer, last)) for last in range(len(pricer.run.passes))]

    def fits(step: _Step) -> bool:
        return bool(step.choice) or pricer.run.least_bytes(step.first, step.last) <= pricer.limit

    for number in range(1, _ROUNDS + 1):
        path = _best_path(endings, fits if number == _ROUNDS else None)
        guessed = [step for step in path if not step.choice]
        for step in guessed:
            assert step.sketch
            if choice := pricer.striped(step.sketch, step.last):
                step.excess, step.charge, step.choice = choice.excess, choice.charge, choice
            else:
                endings[step.last].remove(step)
        if not guessed:
            break
    else:
        path = _best_path([[step for step in steps if step.choice] for steps in endings], None)
    return [step.choice for step in path if step.choice]


def _steps_ending_at(pricer: StepPricer, last: int) -> Iterator[_Step]:
    if whole := pricer.wholes[last]:
        yield _Step(last, last, whole.excess, whole.charge, choice=whole)
    for sketch in pricer.promising(last):
        yield _Step(sketch.first, last, *pricer.guess(sketch, last), sketch)


def _best_path(endings: list[list[_Step]], fits: Callable[[_Step], bool] | None) -> list[_Step]:
    totals: dict[int, tuple[int, float]] = {0: (0, 0.0)}
    chosen: dict[int, _Step] = {}
    for last, steps in enumerate(endings):
        ranked = [
            (before[0] + step.excess, before[1] + step.charge, number)
            for number, step in enumerate(steps)
            if (before := totals.get(step.first))
        ]
        for excess, charge, number in sorted(ranked):
            if fits is None or fits(steps[number]):
                totals[last + 1], chosen[last] = (excess, charge), steps[number]
                break
    path = [chosen[len(endings) - 1]]
    while path[-1].first:
        path.append(chosen[path[-1].first - 1])
    return path[::-1]
