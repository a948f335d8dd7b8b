"""Says why a plan's peak is what it is, and finds out by planning again what would lower it."""

from __future__ import annotations

from ..findings import Explanation, Height
from ..pipeline import Progress
from ..records import Plan
from ..report.entries import peak_step
from .advice import advise
from .extent import Extent, next_peak
from .holders import composition, holders

_COMPILED = (
    "The model is compiled already, so its passes are hidden. For advice, give the original."
)


def explanation_of(plan: Plan, tell: Progress = lambda stage: None) -> Explanation:
    placement = plan.placement
    step = peak_step(placement)
    extent = None if plan.is_precompiled or not placement.sram.size else Extent(plan, step)
    advice, notes = advise(plan, tell) if extent else ([], [_COMPILED] * plan.is_precompiled)
    return Explanation(
        step=step,
        peak=Height(placement.schedule.steps[step].name, placement.sram.live_bytes[step]),
        holders=holders(plan, step),
        composition=composition(placement, step),
        cascade=tuple(extent.reasons()) if extent else (),
        next_peak=next_peak(placement, step) if extent else None,
        next_floor=extent.next_floor() if extent else None,
        advice=tuple(advice),
        notes=tuple(notes),
    )
