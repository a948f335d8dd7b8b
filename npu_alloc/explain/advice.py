"""This module plans each idea for a change, so that no saving in the advice is a guess.

Each is judged by its plan for Size, because a plan for speed takes whatever SRAM it is allowed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from ..records.findings import CYCLES, Advice
from ..records.placement import Placement
from ..records.plan import Outcome, Plan
from ..report.entries import peak_step
from ..report.explanation import outcome_for_size
from ..support.progress import Progress
from ..target.memory import Area
from . import flags
from .flags import Change
from .ideas import Idea, Ideas
from .trials import Started, Trial, Trials

_SRAM = Area.SRAM.value
_NOTABLE_PERCENT = 1  # A smaller saving is worth a change only if it meets a budget.
_LARGE_PERCENT = 10  # A flag that may save this much is planned even if no work is left.
_MUCH_FASTER = 2
_SLOW = "Not every change was tried, as the model is slow to plan."
_SHARED = "For advice, plan the model by itself, without --shared-arena."
_SPILLS = (
    "The cache is too small for all the feature maps, so its size sets the figure. A smaller "
    "model would spill less rather than use less, so no change to the model was tried."
)
_IS_TOSA = "Changes to the model are tried only for TFLite."
_TRANSPOSES = (
    " For the transpose at the peak, export the model and its input as torch.channels_last."
)


def advise(plan: Plan, progress: Progress) -> tuple[list[Advice], list[str], list[str]]:
    """Return the advice, the changes that were tried in vain, and notes on what was not tried."""
    if plan.constraints.shared_arena_bytes is not None:
        return [], [], [_SHARED]
    adviser = _Adviser(plan, progress)
    spills = adviser.spills()
    by_flags, by_model = [*(() if spills else adviser.of_flags()), *adviser.of_memory_modes()], []
    if spills or plan.model.is_tosa:
        notes = [_SPILLS if spills else _IS_TOSA + _TRANSPOSES * _peaks_at_a_transpose(plan)]
    else:
        ideas = Ideas(plan, adviser.smallest())
        by_model, notes = adviser.of_ideas(ideas), ideas.notes

    def rank(advice: Advice) -> tuple[bool, bool, int]:
        return advice.kind == flags.COMBINED, not advice.fits, advice.total_bytes

    advice = [*adviser.for_size(), *sorted(by_flags, key=rank), *sorted(by_model, key=rank)]
    return advice, adviser.in_vain(), list(dict.fromkeys([*adviser.trials.notes, *notes]))


def _peaks_at_a_transpose(plan: Plan) -> bool:
    passes = plan.placement.schedule.steps[peak_step(plan.placement)].passes
    operators = plan.model.subgraphs[0].operators
    return any(operators[at].label == "TRANSPOSE" for item in passes for at in item.operators)


class _Adviser:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan, self.trials = plan, Trials(plan, progress)
        self._base = outcome_for_size(plan)
        self._size, self._budget = self._base.used[_SRAM], plan.options.budget(_SRAM)
        self._is_over = self._budget is not None and self._base.total[_SRAM] > self._budget
        self._unchanged = Trial("", "the smallest plan", "", plan.model, plan.target, plan.options)
        self._smallest = plan.placement if plan.outcome.used == self._base.used else None
        self._started: dict[tuple[Change, ...], Started | None] = {}
        self._peaks: list[Placement] = []
        self._has_gained: dict[str, bool] = {}

    def for_size(self) -> Iterator[Advice]:
        """Advise the smallest plan, which the search has found already."""
        now, base = self._plan.outcome, self._base
        # Its stripes can add more to a file in SRAM than they save.
        if base.used[_SRAM] < now.used[_SRAM] and base.total[_SRAM] < now.total[_SRAM]:
            text = "Take the smallest plan"
            trial = replace(self._unchanged, kind="optimise", text=text, flags=flags.FOR_SIZE)
            yield self._advice(trial, base, now.used[_SRAM] - self._size)

    def spills(self) -> bool:
        """Tell whether a dedicated cache is too small for any plan to keep every tensor in it."""
        limit = self._plan.memory[_SRAM].capacity
        if not self._plan.target.has_dedicated_cache or limit is None:
            return False
        started = self._start(())
        return started is not None and started.floor > limit

    def smallest(self) -> Placement:
        """Return the placement for Size or, if that is too slow to make again, the plan's own."""
        if not self._smallest:
            started = self._start(()) if self.trials.can_afford(self._plan.target) else None
            self._smallest = ((started and self.trials.finish(started)) or self._plan).placement
        return self._smallest

    def of_memory_modes(self) -> list[Advice]:
        """Try each other mode that could meet a missed budget, or for which work is left."""
        found = []
        for trial in flags.memory_modes(self._plan, self._size):
            if not self._is_over and not self.trials.can_afford(trial.target):
                self.trials.notes.append(_SLOW)
            elif (started := self.trials.start(trial)) and (advice := self._planned(started)):
                found.append(advice)
        return found

    def of_flags(self) -> list[Advice]:
        """Try each change of a flag, and then several together. Each gets a floor, at least."""
        plan = self._plan
        changes = [*flags.of_the_ends(plan), *flags.of_the_search(plan)]
        found = {change: advice for change in changes if (advice := self._alone(change))}
        for change in flags.of_the_operators(plan, [self.smallest(), plan.placement, *self._peaks]):
            changes.append(change)
            if advice := self._alone(change):
                found[change] = advice
        alone = list(found.values())
        if len(changes) < 2 or not (alone or self._is_over):
            return alone
        together = self._together(changes)
        best = min(alone, key=lambda advice: advice.total_bytes, default=None)
        started = self._start(together) if len(together) > 1 else None
        if not started or not (advice := self._if_it_may_gain(started, best)):
            return alone
        # What the lines of the single changes say is not said again.
        unsaid = (change.text for change in together if change not in found)
        return [*alone, replace(advice, text=". ".join(("These flags work together", *unsaid)))]

    def of_ideas(self, ideas: Ideas) -> list[Advice]:
        """Find the floor of each idea's mildest trial, and then plan the lowest first."""
        self.trials.allow_one_more()
        series = (self._starting(idea) for idea in ideas)
        firsts = [(first, rest) for rest in series if (first := next(rest, None))]
        firsts.sort(key=lambda pair: pair[0].floor)
        found = [a for first, rest in firsts if (a := self._weighed(chain([first], rest)))]
        # To narrow a layer may come to the same as to drop the channels that its layout pads.
        padded = {(a.sram_bytes, a.cycles) for a in found if a.kind == "padded_channels"}
        return [
            a for a in found if a.kind != "wide_layer" or (a.sram_bytes, a.cycles) not in padded
        ]

    def in_vain(self) -> list[str]:
        return [topic for topic, has_gained in self._has_gained.items() if not has_gained]

    def _alone(self, change: Change) -> Advice | None:
        now, slow = self._plan.outcome, self._base.cycles or 0
        # The NPU can shed an operator's temporaries in thin stripes, but those are slow and fill
        # the file. The CPU is then worth a line even if it gets no lower than they do.
        may_be_faster = change.kind == flags.IGNORE_OPS and slow > _MUCH_FASTER * (now.cycles or 0)
        rival = self._advice(self._unchanged, now, 0) if may_be_faster else None
        before = rival.sram_bytes if rival else self._size
        if change.most_saved is not None and not self._is_notable(
            before - change.most_saved, rival
        ):
            return None
        started = self._start((change,))
        advice = self._if_it_may_gain(started, rival) if started else None
        if advice and (
            self._is_notable(self._size - advice.saving) or advice.cycles * _MUCH_FASTER < slow
        ):
            return advice
        return None

    def _together(self, changes: Sequence[Change]) -> tuple[Change, ...]:
        """Choose the changes with the lowest floor. One may gain only beside another, as when each
        lowers one of two peaks, so all that do no harm are taken, and the idle ones put back."""

        def floor(some: tuple[Change, ...]) -> int | None:
            started = self._start(some) if some else None
            return started.floor if started else None if some else self._size

        kept, least = tuple[Change, ...](), self._size
        for change in changes:
            if (size := floor((*kept, change))) is not None and size <= least:
                kept, least = (*kept, change), size
        for change in kept if len(kept) > 1 else ():
            others = tuple(other for other in kept if other is not change)
            if (size := floor(others)) is not None and size <= least:
                kept = others
        return kept

    def _start(self, changes: tuple[Change, ...]) -> Started | None:
        if changes not in self._started:
            trial = flags.trial_of(self._plan, changes) if changes else self._unchanged
            self._started[changes] = self.trials.start(trial)
        return self._started[changes]

    def _starting(self, idea: Idea) -> Iterator[Started]:
        for trial in idea:
            if not self.trials.can_start(trial):
                self.trials.notes.append(_SLOW)
                return
            if not (started := self.trials.start(trial)):
                return
            yield started

    def _weighed(self, series: Iterator[Started]) -> Advice | None:
        """Plan an idea's mildest trial. Over budget, go on until one fits or gains no more."""
        best, waiting, floor = None, None, self._size
        for started in series:
            if started.floor >= floor:
                self._has_gained.setdefault(started.trial.topic, False)
                break
            waiting, floor = started, started.floor
            if not self._is_over:
                break
            if floor <= (self._budget or 0):
                best, waiting = self._if_it_may_gain(started) or best, None
                if best and best.fits:
                    break
        return (self._if_it_may_gain(waiting) if waiting else None) or best

    def _if_it_may_gain(self, started: Started, rival: Advice | None = None) -> Advice | None:
        """Plan a trial if its floor is low enough, and the work is left or clearly worth it."""
        trial, floor = started.trial, started.floor
        if not self._is_notable(floor, rival):
            if not rival:
                self._has_gained.setdefault(trial.topic, False)
            return None
        has_flags = trial.flags or trial.leave_out
        is_promising = has_flags and self._is_notable(floor, rival, _LARGE_PERCENT)
        if is_promising or self.trials.can_finish(started):
            return self._planned(started, rival)
        most = f"With {trial.topic}, which was not planned, Sram would be {floor:,} B at best."
        self.trials.notes += [_SLOW, *[most] * bool(has_flags)]
        return None

    def _is_notable(
        self, size: int, rival: Advice | None = None, percent: int = _NOTABLE_PERCENT
    ) -> bool:
        """Tell whether so many planned bytes are clearly fewer than those of the smallest plan, or
        of a rival, or could meet a budget that it misses."""
        before = rival.sram_bytes if rival else self._size
        is_over = rival.fits is False if rival else self._is_over
        is_in_reach = is_over and size < before and size <= (self._budget or 0)
        return is_in_reach or size * 100 <= before * (100 - percent)

    def _planned(self, started: Started, rival: Advice | None = None) -> Advice | None:
        """Return a trial's advice, unless it gains too little or the CPU would lack a kernel."""
        own, trial = self._plan, started.trial
        if not (plan := self.trials.finish(started)) or _lacking(plan) - _lacking(own):
            return None
        size, total = plan.outcome.used[_SRAM], plan.outcome.total[_SRAM]
        if own.target.constants_occupy_sram and not trial.target.constants_occupy_sram:
            size -= self._base.used[own.target.const_area.value]  # The figure left them out.
        advice = self._advice(trial, plan.outcome, self._size - size)
        has_gained = total < (rival.total_bytes if rival else self._base.total[_SRAM])
        has_gained &= size < own.outcome.used[_SRAM]
        has_gained &= self._is_notable(size, rival)
        if trial.flags and plan.target is own.target:
            self._peaks.append(plan.placement)
        if not rival:
            self._has_gained[trial.topic] = has_gained or self._has_gained.get(trial.topic, False)
        return advice if has_gained else None

    def _advice(self, trial: Trial, found: Outcome, saving: int) -> Advice:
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


def _lacking(plan: Plan) -> set[str]:
    return {op.missing_kernel for op in plan.cpu_operators if op.missing_kernel}
