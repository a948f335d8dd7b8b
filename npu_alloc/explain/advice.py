"""This module plans each idea for a change, so that no saving in the advice is a guess.

Each is judged by its smallest plan, because a plan for speed takes whatever SRAM it is allowed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from ..pipeline.planning import smallest_plan
from ..records.findings import Advice
from ..records.plan import Plan
from ..support.errors import DoesNotFitError, InputError, VerificationError
from ..support.progress import Progress
from ..target.description import Target
from ..target.memory import Area
from .ideas import Idea, Ideas

_PASSES_IN_ALL = 3000  # Of all trials together, so that a large model does not take minutes.
_FEWEST_TRIALS, _MOST_TRIALS = 3, 24
_SPILLS = (
    "The cache is too small for all the feature maps, so its size sets the figure. A smaller "
    "model would spill less rather than use less, so no change to the model was tried."
)
_IS_TOSA = (
    "Changes to the model are tried only for TFLite. If a transpose is at the peak, export the "
    "model and its input as torch.channels_last."
)


def advise(plan: Plan, progress: Progress) -> tuple[list[Advice], list[str]]:
    """Return the advice, and notes on what was not tried."""
    if plan.constraints.shared_arena_bytes is not None:
        return [], ["For advice, plan the model by itself, without --shared-arena."]
    adviser = _Adviser(plan, progress)
    ideas, spills = Ideas(plan, adviser.smallest), _spills(plan)
    keeps_model = _SPILLS if spills else _IS_TOSA if plan.model.is_tosa else None
    tried = chain(ideas.for_the_flags(), () if keeps_model else ideas.for_the_model())
    found = _without_repeats([advice for idea in tried if (advice := adviser.weigh(idea))])
    by_total = plan.target.constants_occupy_sram and Area.SRAM.value in plan.options.budgets
    found.sort(key=lambda advice: advice.total_bytes if by_total else advice.sram_bytes)
    notes = [*adviser.notes, *([keeps_model] if keeps_model else ideas.notes)]
    return [*adviser.without_change(), *found], list(dict.fromkeys(notes))


def _spills(plan: Plan) -> bool:
    limit = plan.memory[Area.SRAM.value].capacity
    if not plan.target.has_dedicated_cache or limit is None:
        return False
    target, options = replace(plan.target, arena_cache_size=None), replace(plan.options, budgets={})
    return smallest_plan(plan.model_path, plan.model, target, options)[0].sram.size > limit


def _without_repeats(found: list[Advice]) -> list[Advice]:
    """Drop advice that says nothing more than other advice does."""
    # To narrow a layer may come to the same as to drop the channels that its layout pads.
    padded = {(a.sram_bytes, a.cycles) for a in found if a.kind == "padded_channels"}
    found = [a for a in found if a.kind != "wide_layer" or (a.sram_bytes, a.cycles) not in padded]
    # To quantise both the input and the output is named only if that beats either alone.
    singles = [a for a in found if a.kind in ("float_input", "float_output")]
    both = [a for a in found if a.kind == "float_ends"]
    if both and all(both[0].saving > single.saving for single in singles):
        return [a for a in found if a not in singles or a.saving > 0]
    return [a for a in found if a not in both]


class _Adviser:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan, self._progress, options = plan, progress, plan.options
        self._budget = options.budget(Area.SRAM.value)
        self.smallest, least = plan.placement, plan.outcome
        if plan.outcome.used != plan.ends[0].used:
            self.smallest, least = smallest_plan(plan.model_path, plan.model, plan.target, options)
        self._size, self._cycles = least.used[Area.SRAM.value], least.cycles or 0
        self._total = least.total[Area.SRAM.value]
        passes = len(plan.placement.schedule.program.passes)
        self._trials_left = min(max(_PASSES_IN_ALL // passes, _FEWEST_TRIALS), _MOST_TRIALS)
        self.notes: list[str] = []

    def without_change(self) -> Iterator[Advice]:
        plan, size = self._plan, self._size
        # Its stripes can add more to a file in SRAM than they save.
        is_less = self._total < plan.outcome.total[Area.SRAM.value]
        if (saving := plan.outcome.used[Area.SRAM.value] - size) > 0 and is_less:
            other = plan.alternative
            is_enough = other.optimise == "Size" and other.used[Area.SRAM.value] == size
            flags = "--optimise Size" + " and no budget but for SRAM" * (not is_enough)
            text = f"Take the smallest plan, with {flags}"
            fits = self._fits(self._total)
            yield Advice("optimise", text, size, self._total, saving, self._cycles, fits)

    def weigh(self, idea: Idea) -> Advice | None:
        """Plan an idea's mildest trial. Over budget, go on until one fits or gains no more."""
        name, best = self._plan.model_path, None
        for trial in idea:
            if not self._trials_left:
                self.notes.append("Not every change was tried, as the model is slow to plan.")
                break
            self._trials_left -= 1
            self._progress(f"planning again: {trial.text}")
            try:
                _, found = smallest_plan(name, trial.model, trial.target, trial.options)
            except (InputError, DoesNotFitError):  # The model or the constraints do not allow it.
                break
            except VerificationError as error:
                self.notes.append(
                    f'The plan for "{trial.text}" failed our own check ({error}). '
                    "Please report this bug."
                )
                break
            size, cycles = found.used[Area.SRAM.value], found.cycles or 0
            saving = self._size - size + self._constants_moved_out(trial.target)
            if best and saving <= best.saving:
                break
            total = found.total[Area.SRAM.value]
            best = Advice(trial.kind, trial.text, size, total, saving, cycles, self._fits(total))
            if best.fits is not False or saving <= 0:
                break
        return best

    def _constants_moved_out(self, target: Target) -> int:
        """Count the constants that `target` moves out of SRAM, whose figure leaves them out."""
        own = self._plan.target
        if own.constants_occupy_sram and not target.constants_occupy_sram:
            return self.smallest.used()[own.const_area.value]
        return 0

    def _fits(self, total: int) -> bool | None:
        return None if self._budget is None else total <= self._budget
