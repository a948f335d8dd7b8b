"""This module makes a plan comparable with a baseline that npu-alloc 0.1.0 stored.

That release took the smallest plan by default, held budgets to the planned bytes and to an estimate
of the file, took the reference kernels for a part with no NPU, and laid its files out otherwise.
None of that is growth of a model. So the model is planned on those terms where that is safe, and
otherwise planned a second time, for the comparison alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import ClassVar

from tflite_frontend import Model
from tflite_frontend.model.trailer import appended_archive

from ..constraints.options import BALANCED, STRATEGIES, Options
from ..constraints.resolution import resolve
from ..pipeline.catalogues import catalogue_of
from ..pipeline.compiling import with_file_size
from ..pipeline.planning import plan_model, plan_request
from ..records.plan import Plan
from ..records.shared import SharedPlan
from ..report.arena import KERNEL_NAMES
from ..support.progress import no_progress
from ..target.description import Target
from ..target.families.u55 import U55
from ..target.memory import Area
from .budgets import check_budgets
from .snapshot import Figure, Snapshot, is_same
from .tolerance import Tolerance

_VERSION = "0.1.0"
# The most that the layout of a file for an NPU has changed by: padding up to a cache line before a
# constant, and one register more for a kernel.
_BYTES_PER_CONSTANT, _BYTES_PER_KERNEL = 32, 4


@dataclass(frozen=True, kw_only=True)
class _StoredOptions(Options):
    as_first_release: ClassVar[bool] = True


def is_of_first_release(old: Snapshot) -> bool:
    return is_same(old.version, _VERSION)


def options_for(
    old: Snapshot, models: Sequence[tuple[str, Model]], target: Target, options: Options
) -> tuple[Options, str | None]:
    """Return the options with which to plan one model, or those of a shared arena, for an entry.
    A note comes with them if they differ.

    An entry from before Balanced keeps its strategy. Only newer ones store a limit on cycles.
    """
    is_old = "max_cycles" not in old.settings and (old.cycles is None or "optimise" in old.settings)
    if not is_old or "NPU" not in target.engines or options.optimise == BALANCED:
        return options, None
    stored = _as_released(options, old)
    how = f"with --optimise {stored.optimise}" if stored.optimise else "with the old default"
    if options.budgets and check_budgets(_planned(models, target, stored)):
        stored = replace(options, optimise=stored.optimise)
        how += ", but afresh, as the old plan misses a budget"
    return stored, (
        f"The baseline is from before Balanced was the default, so the model is planned {how}. "
        "To move to today's plans, run with --update-baseline."
    )


def _planned(
    models: Sequence[tuple[str, Model]], target: Target, options: Options
) -> Plan | SharedPlan:
    if len(models) == 1:
        return plan_model(*models[0], target, options, no_progress)
    from ..pipeline.shared_arena.planning import plan_together  # One model needs none of it.

    return plan_together(models, target, options, no_progress)


def _as_released(options: Options, old: Snapshot) -> Options:
    given = {field.name: getattr(options, field.name) for field in fields(options)}
    stored = (name for name in STRATEGIES if is_same(old.settings.get("optimise"), name))
    return replace(_StoredOptions(**given), optimise=options.optimise or next(stored, None))


def as_stored(plan: Plan, old: Snapshot) -> Iterator[Plan]:
    """Give the plans that the entry may have been stored from, the likeliest first."""
    options, area = plan.options, plan.target.const_area.value
    kernels = options.kernels
    if kernels is None and plan.rewrite:
        kernels = next((k for k in KERNEL_NAMES if is_same(old.settings.get("kernels"), k)), None)
    is_alike = plan.rewrite and kernels == options.kernels and not plan.rewrite.has_refused_plan
    is_alike = (is_alike and not options.budgets) or options.as_first_release
    if plan.is_precompiled or (is_alike and _as_modelled(plan.target) is plan.target):
        yield plan
        return
    stored = replace(_as_released(options, old), kernels=kernels, sweep=False, max_cycles=None)
    yield (first := _again(plan, stored))
    # Where one model's file for an NPU came out over its budget, the release aimed lower.
    budget, figure = options.budget(area), old.memory.get(area)
    could_aim = not plan.rewrite and not plan.membership
    if could_aim and budget and figure and figure.estimate and first.memory[area].total > budget:
        aims = replace(stored, budgets={**stored.budgets, area: figure.estimate})
        yield replace(_again(plan, aims), request=first.request)


def _as_modelled(target: Target) -> Target:
    """The release planned every NPU by the rules of the U55 and U65."""
    accelerator = target.accelerator
    if accelerator.npu is None or isinstance(accelerator.npu, U55):
        return target
    return replace(target, accelerator=replace(accelerator, npu=U55(accelerator.macs, is_u65=True)))


def differences(plan: Plan, restated: Plan) -> Iterator[str]:
    """Give both sizes, where the plan that was compared is not the one that is used."""
    now, then = (one.memory[Area.SRAM.value].used for one in (plan, restated))
    ours, stored = (KERNEL_NAMES[one.options.kernels_on_cpu] for one in (plan, restated))
    if ours != stored:
        yield (
            f"The baseline was stored for {stored}, so it is compared under those, with "
            f"{then:,} B of Sram. The file and the header are for {ours}, with {now:,} B. To gate "
            "on that, run with --update-baseline."
        )
    elif now != then or plan.outcome.stripes != restated.outcome.stripes:
        when = (
            "a plan could lose with some kernels" if plan.rewrite else "plans were chosen otherwise"
        )
        if plan.options.budgets:
            when = "budgets held only planned bytes and estimates"
        yield (
            f"The baseline was stored when {when}. So it is compared with a plan that is made in "
            f"that way, with {_figures(restated)}. This plan has {_figures(plan)}. To gate on it, "
            "run with --update-baseline."
        )


def _figures(plan: Plan) -> str:
    cycles = plan.outcome.cycles
    return f"{plan.memory[Area.SRAM.value].used:,} B of Sram" + (
        f" and about {cycles:,} NPU cycles" if cycles else ""
    )


def like_for_like(
    plan: Plan, old: Snapshot, new: Snapshot, tolerance: Tolerance
) -> tuple[Snapshot, Snapshot]:
    """Leave one figure on each side for the area of the file, which its layout does not change.

    That is the estimate, without a ZIP that the release dropped. Estimates know nothing of
    metadata, so two exact sizes are taken instead where they differ by more than layout explains.
    """
    area = plan.target.const_area.value
    was, now = old.memory.get(area), new.memory[area]
    if plan.is_precompiled or was is None or was.exact is None:
        return old, new
    dropped = 0 if plan.rewrite else len(appended_archive(plan.model.file))
    kernels = sum(cost.kernels for cost in plan.performance.passes) if plan.performance else 0
    constants = sum(len(region.offsets) for region in plan.placement.constants)
    layout = 0 if plan.rewrite else _BYTES_PER_CONSTANT * constants + _BYTES_PER_KERNEL * kernels
    # With no NPU a budget made the estimate that of the file as it is laid out.
    is_built = plan.rewrite and area in plan.options.budgets
    if is_built or (was.exact and now.exact):
        size = now.used - dropped
        is_grown = size - layout > tolerance.limit(area, was.used)
        if is_grown or is_built:
            size = size if is_grown else min(size, was.used)
            return _with(old, area, was.used, True), _with(new, area, size, True)
    if was.exact and not was.estimate:
        return old, new
    estimates = was.estimate or was.used, (now.estimate or now.used) - dropped
    return _with(old, area, estimates[0], False), _with(new, area, estimates[1], False)


def _with(snapshot: Snapshot, area: str, size: int, exact: bool) -> Snapshot:
    return replace(snapshot, memory={**snapshot.memory, area: Figure(size, exact, None)})


def _again(plan: Plan, options: Options) -> Plan:
    """Plan the model again with other options, and size its file if that of `plan` is sized."""
    target, membership = _as_modelled(plan.target), plan.membership
    if membership:
        shared = _planned(membership.models, target, options)
        assert isinstance(shared, SharedPlan)
        other = shared.plans[membership.place]
    else:
        request = replace(plan.request, target=target, options=options)
        if target is not plan.target:  # Rules may have matched variables that only a U85 holds.
            catalogue = catalogue_of(request.name, request.model, target, options)
            request = replace(request, constraints=resolve(catalogue, target, options))
        other = plan_request(request, no_progress)
    is_sized = plan.most_file_bytes or plan.memory[target.const_area.value].exact
    return with_file_size(other) if is_sized and target is plan.target else other
