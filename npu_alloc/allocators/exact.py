"""Exact: starts from HillClimb's placement, and has a constraint solver better it or prove it best.

With a capacity it looks for any placement within that, or proves that there is none. Without one
it minimises. When its work runs out, it gives the best that it has, and the bound proved so far.
"""

from __future__ import annotations

from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..errors import InputError
from ..extras import how_to_install
from .bounds import least_top
from .hill_climb import allocate_hill_climb
from .problem import Answer, Effort, Problem, default_iterations
from .record import Proof
from .watch import current_watch

if TYPE_CHECKING:
    from .cp_sat import Solver


def require_solver() -> None:
    if find_spec("ortools") is None:
        raise _missing("is not installed")


def allocate_exact(problem: Problem, effort: Effort) -> Answer:
    if effort.max_iterations is None:
        effort = replace(effort, max_iterations=default_iterations(problem))
    best = Answer(allocate_hill_climb(problem, effort, share_of_time=0.5), least_top(problem))
    top, capacity = problem.top(best.offsets), problem.capacity
    is_ruled_out = capacity is not None and capacity < best.at_least
    if is_ruled_out or top <= max(best.at_least, capacity or 0):
        return best
    proof, watch = Proof(problem, best), current_watch()
    with watch.search(proof.standing):
        watch.look()
        watch.note(_solver(problem, proof).solve(effort.max_work))
    return proof.best


def _solver(problem: Problem, proof: Proof) -> Solver:
    try:
        from .cp_sat import Solver  # It is slow to import, and many problems never need it.
    except ImportError as error:
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None  # A compiled module wraps it.
        raise _missing(f"cannot be imported ({error})") from None
    return Solver(problem, proof)


def _missing(fault: str) -> InputError:
    return InputError(
        f"the Exact allocator needs OR-Tools, which {fault}. HillClimb does not. "
        + how_to_install("exact")
    )
