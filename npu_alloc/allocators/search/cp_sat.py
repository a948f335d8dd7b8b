"""This module, alone in importing OR-Tools, states a problem for its constraint solver, CP-SAT.

Buffers that may share bytes with none are rectangles in one no-overlap constraint. Each of the
others has a constraint with every buffer that it meets: the difference of their offsets is in the
allowed set. Nothing is joined or simplified in a way that could lose a placement, so a proof
holds for the problem itself. One thread and a deterministic limit make the result repeatable.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
from ortools.sat.python import cp_model

from ..deadline import SIZE_LIMIT, WORK_LIMIT, current_deadline
from ..groups import Grouping
from ..problem import Problem
from .boxes import sections_of
from .incumbent import Proof

MOST_PIECES = 5000
"""With more pieces, the solver spends minutes and gigabytes before it counts any work."""
_MOST_PAIRS = 200_000
_HIGHEST = 1 << 46  # The solver's bounds are floats, and it multiplies heights by times.
_POLL_SECONDS = 0.05


class CpSatSolver:
    """This class builds and solves the model, with addresses in the units that `_unit` gives."""

    def __init__(self, problem: Problem, proof: Proof) -> None:
        self._problem, self._proof = problem, proof
        self._grouping = Grouping(problem, joins=False)
        self._unit = _unit(problem)
        self._model = cp_model.CpModel()
        self._offsets: dict[int, cp_model.LinearExprT] = {}

    def solve(self, work: float | None) -> str | None:
        """Improve the proof. Return the limit that stopped the solver, or None if it finished."""
        capacity = self._problem.capacity
        highest = (self._proof.top if capacity is None else capacity) // self._unit
        if highest > _HIGHEST or sum(map(len, self._grouping.pieces)) > MOST_PIECES:
            return SIZE_LIMIT
        self._add_offsets(highest)
        if not self._keep_apart():
            return SIZE_LIMIT
        solver = cp_model.CpSolver()
        solver.parameters.num_workers = 1
        solver.parameters.catch_sigint_signal = False
        # OR-Tools 9.15 can otherwise presolve the best placement away, and "prove" a worse one.
        solver.parameters.keep_all_feasible_solutions_in_presolve = True
        solver.parameters.max_deterministic_time = math.inf if work is None else work
        if capacity is None:
            solver.best_bound_callback = self._proved
        status = self._run(solver)
        if status == cp_model.INFEASIBLE:
            self._proved(highest + 1)
        elif capacity is None and status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
            self._proved(solver.best_objective_bound)
        if status == cp_model.MODEL_INVALID:  # Some product of its figures is beyond 64 bits.
            return SIZE_LIMIT
        return None if status in (cp_model.OPTIMAL, cp_model.INFEASIBLE) else WORK_LIMIT

    def _run(self, solver: cp_model.CpSolver) -> cp_model.CpSolverStatus:
        """Run the solver on another thread, so that this one can notice the clock and Ctrl-C."""
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(solver.solve, self._model, _Listener(self._on_solution))
            try:
                while wait([running], _POLL_SECONDS).not_done:
                    current_deadline().check()
            finally:
                while not running.done():
                    solver.stop_search()
                    wait([running], _POLL_SECONDS)
        return running.result()

    def _on_solution(self, solution: cp_model.CpSolverSolutionCallback) -> None:
        offsets = list(self._proof.best.offsets)
        for index, offset in self._offsets.items():
            offsets[index] = solution.value(offset) * self._unit
        self._proof.offer(tuple(offsets))

    def _proved(self, units: float) -> None:
        self._proof.raise_bound(round(units) * self._unit)

    def _add_offsets(self, highest: int) -> None:
        """Add each group's offset as a variable, hinted with the best placement so far."""
        grouping, model, unit, start = self._grouping, self._model, self._unit, self._proof.best
        top = model.new_int_var(min(-(-start.at_least // unit), highest), highest, "top")
        for g, group in enumerate(grouping.groups):
            stride = max(group.alignment // unit, 1)
            place = model.new_int_var(0, highest // stride, "")
            model.add(place * stride + group.size // unit <= top)
            if group.fixed_offset is not None:
                model.add(place * stride == group.fixed_offset // unit)
            self._keep_outside(place * stride, grouping.barred(g))
            model.add_hint(place, start.offsets[group.members[0]] // unit // stride)
            for member in group.members:
                self._offsets[member] = place * stride + grouping.shifts[member] // unit
        if self._problem.capacity is None:
            model.add_hint(top, highest)
            model.minimize(top)

    def _keep_apart(self) -> bool:
        """Keep live buffers from colliding. Return False if that takes too many constraints."""
        grouping, model, unit = self._grouping, self._model, self._unit
        rows = [(*piece, n) for n, pieces in enumerate(grouping.pieces) for piece in pieces]
        table = np.array(rows, np.int64).reshape(-1, 5)
        table[:, 0], table[:, 1], _ = sections_of(table[:, 0], table[:, 1])
        sharing = {*grouping.permits, *_equal_constants(self._problem)}
        times, places, pairs = [], [], set[tuple[int, int]]()
        for start, stop, low, high, a in table.tolist():
            current_deadline().check()
            if a in sharing:
                met = table[(table[:, 0] < stop) & (table[:, 1] > start), 4].tolist()
                pairs.update((min(a, b), max(a, b)) for b in met if b != a)
                if len(pairs) > _MOST_PAIRS:
                    return False
            else:
                bottom = self._offsets[a] + low // unit
                times.append(model.new_fixed_size_interval_var(start, stop - start, ""))
                places.append(model.new_fixed_size_interval_var(bottom, (high - low) // unit, ""))
        model.add_no_overlap_2d(times, places)
        for a, b in sorted(pairs):
            current_deadline().check()
            difference = self._offsets[a] - self._offsets[b]
            self._keep_outside(difference, grouping.forbidden_differences(a, b))
        return True

    def _keep_outside(self, value: cp_model.LinearExprT, intervals: list[tuple[int, int]]) -> None:
        """Constrain `value`, given in units, to lie outside the intervals, given in bytes."""
        for low, high in intervals:
            below, above = (low - 1) // self._unit, -(-high // self._unit)
            if above - below > 1:
                is_below = self._model.new_bool_var("")
                self._model.add(value <= below).only_enforce_if(is_below)
                self._model.add(value >= above).only_enforce_if(~is_below)


class _Listener(cp_model.CpSolverSolutionCallback):  # type: ignore[misc]
    def __init__(self, on_solution: Callable[[cp_model.CpSolverSolutionCallback], None]) -> None:
        super().__init__()
        self._on_solution = on_solution

    def on_solution_callback(self) -> None:
        self._on_solution(self)


def _equal_constants(problem: Problem) -> Iterator[int]:
    """Yield the buffers whose content some other buffer has too."""
    firsts: dict[int, int] = {}
    for index, buffer in enumerate(problem.buffers):
        if buffer.content is not None and firsts.setdefault(buffer.content, index) != index:
            yield from (firsts[buffer.content], index)


def _unit(problem: Problem) -> int:
    """Return a unit such that rounding all offsets down to it keeps any placement valid."""
    figures = [tie.distance for tie in problem.ties]
    figures += [end for o in problem.overlaps for end in (o.least, o.most)]
    spans = [*problem.blocked, *(w.held for buffer in problem.buffers for w in buffer.windows)]
    figures += [end for span in spans for end in (span.start, span.stop)]
    figures += [n for buffer in problem.buffers for n in (buffer.size, buffer.fixed_offset or 0)]
    unit = math.gcd(*figures) or 1
    alignments = sorted({buffer.alignment for buffer in problem.buffers})
    while odd := [n for n in alignments if unit % n and n % unit]:
        unit = math.gcd(unit, odd[0])
    return unit
