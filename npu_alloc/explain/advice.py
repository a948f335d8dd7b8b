"""This module picks the changes to try, and plans each, so that no saving is a guess."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from ..records.findings import Advice
from ..records.placement import Placement
from ..records.plan import Outcome, Plan
from ..report.entries import peak_step
from ..report.explanation import outcome_for_size
from ..support.progress import Progress
from ..target.memory import Area
from . import flags
from .flags import Change
from .ideas import Idea, Ideas
from .judging import Judge
from .trials import Started, Trial, Trials

_SRAM = Area.SRAM.value
_MUCH_FASTER = 2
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
        notes = [
            _SPILLS
            if spills
            else _IS_TOSA + _TRANSPOSES * _peaks_at_a_transpose(plan, adviser.smallest())
        ]
    else:
        ideas = Ideas(plan, adviser.smallest())
        by_model, notes = adviser.of_ideas(ideas), ideas.notes

    def rank(advice: Advice) -> tuple[bool, bool, int]:
        return advice.kind == flags.COMBINED, not advice.fits, advice.total_bytes

    advice = [*adviser.for_size(), *sorted(by_flags, key=rank), *sorted(by_model, key=rank)]
    return advice, adviser.judge.in_vain, list(dict.fromkeys([*adviser.trials.notes, *notes]))


def _peaks_at_a_transpose(plan: Plan, placement: Placement) -> bool:
    passes = placement.schedule.steps[peak_step(placement)].passes
    operators = plan.model.subgraphs[0].operators
    return any(operators[at].label == "TRANSPOSE" for item in passes for at in item.operators)


def _signature(outcome: Outcome) -> tuple[int | None, ...]:
    """Return the figures that tell one plan from another, whether or not its file was built."""
    return outcome.used[_SRAM], outcome.cycles, outcome.stripes


class _Adviser:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan, self.trials = plan, Trials(plan, progress)
        self._unchanged = Trial("", "the smallest plan", "", plan.model, plan.target, plan.options)
        self._started: dict[tuple[Change, ...], Started | None] = {}
        self._base, now = outcome_for_size(plan), plan.outcome
        self._smallest: Placement | None = None
        if _signature(now) == _signature(self._base):
            self._base, self._smallest = now, plan.placement
        # A budget holds the exact size of a file, which is known only for the plan in hand.
        holds_file = not plan.options.budgets.keys().isdisjoint(plan.target.file_areas)
        # And with Size, the runtime may need no room to be set aside, which is another search.
        may_differ = holds_file or plan.request.runtime_room
        if may_differ and not self._smallest and (smallest := self._planned_unchanged()):
            self._base, self._smallest = smallest.outcome, smallest.placement
        self.judge = Judge(plan, self._base, self.trials)
        self._size = self.judge.size

    def for_size(self) -> Iterator[Advice]:
        """Advise the smallest plan, which the search has found already."""
        now, base = self._plan.outcome, self._base
        # Its stripes can add more to a file in SRAM than they save.
        if base.used[_SRAM] < now.used[_SRAM] and base.total[_SRAM] < now.total[_SRAM]:
            text = "Take the smallest plan"
            trial = replace(self._unchanged, kind="optimise", text=text, flags=flags.FOR_SIZE)
            yield self.judge.advice(trial, base, now.used[_SRAM] - self._size)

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
            can_afford = self.trials.can_afford(self._plan.target)
            self._smallest = ((can_afford and self._planned_unchanged()) or self._plan).placement
        return self._smallest

    def of_memory_modes(self) -> list[Advice]:
        """Try each other mode that could meet a missed budget, or for which work is left."""
        modes = flags.memory_modes(self._plan, self._size)
        tried = (
            self.trials.start(t) for t in modes if self.judge.is_over or self.trials.may_start(t)
        )
        return [advice for one in tried if one and (advice := self.judge.planned(one))]

    def of_flags(self) -> list[Advice]:
        """Try each change of a flag, and then several together. Each gets a floor, at least."""
        plan = self._plan
        changes = [*flags.of_the_ends(plan), *flags.of_the_search(plan)]
        found = {change: advice for change in changes if (advice := self._alone(change))}
        placements = self.smallest(), plan.placement, *self.judge.placements
        for change in flags.of_the_operators(plan, placements):
            changes.append(change)
            if advice := self._alone(change):
                found[change] = advice
        alone = list(found.values())
        if len(changes) < 2 or not (alone or self.judge.is_over):
            return alone
        together = self._together(changes)
        best = min(alone, key=lambda advice: advice.total_bytes, default=None)
        started = self._start(together) if len(together) > 1 else None
        if not started or not (advice := self.judge.screened(started, best)):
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

    def _planned_unchanged(self) -> Plan | None:
        started = self._start(())
        return self.trials.finish(started) if started else None

    def _alone(self, change: Change) -> Advice | None:
        judge, now, slow = self.judge, self._plan.outcome, self._base.cycles or 0
        # The NPU can shed an operator's temporaries in thin stripes, but those are slow and fill
        # the file. The CPU is then worth a line even if it gets no lower than they do.
        may_be_faster = change.kind == flags.IGNORE_OPS and slow > _MUCH_FASTER * (now.cycles or 0)
        rival = judge.advice(self._unchanged, now, 0) if may_be_faster else None
        before = rival.sram_bytes if rival else self._size
        may_gain = change.most_saved is None or judge.is_notable(before - change.most_saved, rival)
        started = self._start((change,)) if may_gain else None
        if not started or not (advice := judge.screened(started, rival)):
            return None
        is_faster = advice.cycles * _MUCH_FASTER < slow
        return advice if not rival or is_faster or judge.is_notable(advice.sram_bytes) else None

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
            if not self.trials.may_start(trial) or not (started := self.trials.start(trial)):
                return
            yield started

    def _weighed(self, series: Iterator[Started]) -> Advice | None:
        """Plan an idea's mildest trial. Over budget, go on until one fits or gains no more."""
        judge, best, waiting = self.judge, None, None
        for started in series:
            if waiting and started.floor >= waiting.floor:
                break
            waiting = started
            if not judge.is_over or started.floor >= self._size:
                break
            if judge.could_fit(started.floor):
                best, waiting = judge.screened(started) or best, None
                if best and best.fits:
                    break
        return (judge.screened(waiting) if waiting else None) or best
