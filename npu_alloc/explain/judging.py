"""This module judges trials: whether one is worth planning, and whether its plan is worth advising.

Each is judged by its plan for Size, because a plan for speed takes whatever SRAM it is allowed.
"""

from __future__ import annotations

from ..records.findings import CYCLES, Advice
from ..records.placement import Placement
from ..records.plan import Outcome, Plan
from ..target.memory import Area
from .trials import Started, Trial, Trials

_SRAM = Area.SRAM.value
_NOTABLE_PERCENT = 1  # A smaller saving is worth a change only if it meets a budget.
_LARGE_PERCENT = 10  # A flag that may save this much is planned even if no work is left.


class Judge:
    """A trial must beat the plan for Size or, where one is given, the plan of a rival's advice."""

    def __init__(self, plan: Plan, base: Outcome, trials: Trials) -> None:
        self._plan, self._trials, self.base = plan, trials, base
        self.size, self._budget = self.base.used[_SRAM], plan.options.budget(_SRAM)
        self.is_over = self._budget is not None and self.base.total[_SRAM] > self._budget
        self.placements: list[Placement] = []
        """The trials that were planned gave these."""
        self._has_gained: dict[str, bool] = {}

    @property
    def in_vain(self) -> list[str]:
        return [topic for topic, has_gained in self._has_gained.items() if not has_gained]

    def could_fit(self, size: int) -> bool:
        return self._budget is not None and size <= self._budget

    def is_notable(
        self, size: int, rival: Advice | None = None, percent: int = _NOTABLE_PERCENT
    ) -> bool:
        """Tell whether so many planned bytes are clearly fewer, or could meet a missed budget."""
        before = rival.sram_bytes if rival else self.size
        is_over = rival.fits is False if rival else self.is_over
        is_in_reach = is_over and size < before and self.could_fit(size)
        return is_in_reach or size * 100 <= before * (100 - percent)

    def screened(self, started: Started, rival: Advice | None = None) -> Advice | None:
        """Plan a trial if its floor is low enough, and the work is left or clearly worth it."""
        trial, floor = started.trial, started.floor
        if not self.is_notable(floor, rival):
            self._record(trial, rival, has_gained=False)
            return None
        is_promising = trial.has_flags and self.is_notable(floor, rival, _LARGE_PERCENT)
        if is_promising or self._trials.may_finish(started):
            return self.planned(started, rival)
        if trial.has_flags:
            note = f"With {trial.topic}, which was not planned, Sram would be {floor:,} B at best."
            self._trials.notes.append(note)
        return None

    def planned(self, started: Started, rival: Advice | None = None) -> Advice | None:
        """Return a trial's advice, unless it gains too little or the CPU would lack a kernel."""
        own, trial = self._plan, started.trial
        if not (plan := self._trials.finish(started)) or _lacking(plan) - _lacking(own):
            return None
        self.placements.append(plan.placement)
        size, total = plan.outcome.used[_SRAM], plan.outcome.total[_SRAM]
        if own.target.constants_occupy_sram and not trial.target.constants_occupy_sram:
            size -= self.base.used[own.target.const_area.value]  # The figure left them out.
        has_gained = (
            self.is_notable(size, rival)
            and size < own.outcome.used[_SRAM]
            and total < (rival.total_bytes if rival else self.base.total[_SRAM])
        )
        self._record(trial, rival, has_gained)
        return self.advice(trial, plan.outcome, self.size - size) if has_gained else None

    def advice(self, trial: Trial, found: Outcome, saving: int) -> Advice:
        options = self._plan.options
        misses = [
            area
            for area, total in found.total.items()
            if (budget := options.budget(area)) is not None and total > budget
        ]
        if options.max_cycles is not None and (found.cycles or 0) > options.max_cycles:
            misses.append(CYCLES)
        return Advice(
            kind=trial.kind,
            text=trial.text,
            sram_bytes=found.used[_SRAM],
            total_bytes=found.total[_SRAM],
            saving=saving,
            cycles=found.cycles or 0,
            fits=None if self._budget is None else not misses,
            flags=trial.flags,
            leave_out=trial.leave_out,
            misses=tuple(misses),
            extra_macs=found.extra_macs,
            file_bytes=found.used[trial.target.const_area.value],
        )

    def _record(self, trial: Trial, rival: Advice | None, has_gained: bool) -> None:
        if not rival:
            self._has_gained[trial.topic] = has_gained or self._has_gained.get(trial.topic, False)


def _lacking(plan: Plan) -> set[str]:
    return {op.missing_kernel for op in plan.cpu_operators if op.missing_kernel}
