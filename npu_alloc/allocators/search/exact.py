"""Exact starts from HillClimb's placement, and has a constraint solver better it or prove it best.

With a capacity it looks for any placement within that, or proves that there is none. Without one
it minimises. When its work runs out, it gives the best that it has, and the bound proved so far.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ..bounds import least_top
from ..choices import solver_missing
from ..deadline import current_deadline
from ..problem import Answer, Effort, Problem, default_iterations
from .hill_climb import allocate_hill_climb
from .incumbent import Proof

if TYPE_CHECKING:
    from .cp_sat import CpSatSolver


def allocate_exact(problem: Problem, effort: Effort) -> Answer:
    if effort.max_iterations is None:
        effort = replace(effort, max_iterations=default_iterations(problem))
    best = Answer(allocate_hill_climb(problem, effort, share_of_time=0.5), least_top(problem))
    top, capacity = problem.top(best.offsets), problem.capacity
    is_ruled_out = capacity is not None and capacity < best.at_least
    if is_ruled_out or top <= max(best.at_least, capacity or 0):
        return best
    proof, deadline = Proof(problem, best), current_deadline()
    with deadline.search(proof.status):
        deadline.check()
        deadline.note(_solver(problem, proof).solve(effort.max_work))
    return proof.best


def _solver(problem: Problem, proof: Proof) -> CpSatSolver:
    try:
        from .cp_sat import CpSatSolver  # It is slow to import, and many problems never need it.
    except ImportError as error:
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None  # A compiled module wraps it.
        raise solver_missing(f"cannot be imported ({error})") from None
    return CpSatSolver(problem, proof)
