"""This package says why a plan's peak is what it is, and tries out what would lower it."""

from __future__ import annotations

from ..records.findings import Explanation, LiveBytes
from ..records.plan import Plan
from ..report.entries import peak_step
from ..support.progress import Progress, no_progress
from .advice import advise
from .extent import CascadeExtent, next_peak
from .holders import composition, holders
from .stripes import stripe_reasons

_COMPILED = (
    "The model is compiled already, so its passes are hidden. For advice, give the original."
)


def explanation_of(plan: Plan, progress: Progress = no_progress) -> Explanation:
    placement = plan.placement
    step = peak_step(placement)
    is_open = not plan.is_precompiled and placement.sram.size
    extent = CascadeExtent(plan, step) if is_open and not plan.rewrite else None
    reasons = extent.reasons() if extent else stripe_reasons(plan, step) if is_open else ()
    closed_notes = [_COMPILED] * plan.is_precompiled
    advice, in_vain, notes = advise(plan, progress) if is_open else ([], [], closed_notes)
    return Explanation(
        step=step,
        peak=LiveBytes(placement.schedule.steps[step].name, placement.sram.live_bytes[step]),
        holders=holders(plan, step),
        composition=composition(placement, step),
        cascade=tuple(reasons),
        next_peak=next_peak(placement, step) if is_open else None,
        next_floor=extent.next_floor() if extent else None,
        advice=tuple(advice),
        in_vain=tuple(in_vain),
        notes=tuple(notes),
    )
