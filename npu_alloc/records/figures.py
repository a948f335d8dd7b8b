"""This module makes a `Plan` of a placement: it sums up the figures, and says which are exact."""

from __future__ import annotations

from dataclasses import replace

from tflite_frontend.model.graph import Model
from tflite_frontend.model.writer import CACHE_LINE_BYTES

from ..constraints.options import SIZE, Options
from ..lowering.model import LoweredModel
from ..target.memory import RUNTIME, Area
from ..target.tflm.arena import arena_of
from ..target.tflm.builds import ArenaSize
from .notes import missing_kernels
from .placement import Placement, Region
from .plan import FILE, MARGIN, PADDING, RUNTIME_SHARE, AreaUse, Arena, MemoryUse, Outcome, Plan
from .request import Request


def make_plan(
    request: Request,
    lowered: LoweredModel,
    placement: Placement,
    arena: Arena,
    cycles: int | None,
    is_precompiled: bool = False,
) -> Plan:
    """Make a plan with its figures. It has no notes yet, and is its own only alternative."""
    stripes = [len(step.stripes) for step in placement.schedule.steps if step.stripes]
    used, strategy = placement.used(), request.options.optimise or SIZE
    outcome = Outcome(strategy, used, used, len(stripes), sum(stripes), cycles)
    plan = Plan(
        memory={},
        operators={"npu": lowered.npu_operator_count, "cpu": len(lowered.cpu_operators)},
        notes=(),
        warnings=missing_kernels(lowered.cpu_operators),
        request=request,
        is_precompiled=is_precompiled,
        placement=placement,
        arena=arena,
        cpu_operators=lowered.cpu_operators,
        fallbacks=lowered.cpu_operators,
        errata=lowered.errata,
        outcome=outcome,
        alternative=outcome,
        ends=(outcome, outcome),
    )
    plan = with_figures(plan)
    return replace(plan, alternative=plan.outcome, ends=(plan.outcome, plan.outcome))


def arena_for(written: Model, options: Options) -> Arena:
    """Estimate what TFLite Micro needs in its arena to run a written model."""
    return Arena(options.kernels_on_cpu, arena_of(written, options.kernels_on_cpu))


def raw_arena(placement: Placement, options: Options) -> Arena:
    """Return the scratch of a raw file, to which its runtime adds nothing."""
    return Arena(options.kernels_on_cpu, ArenaSize(placement.arena.size, 0, 0, 0, 0))


def with_figures(plan: Plan) -> Plan:
    """Work the figures out again, after a change to a plan's placement or to its file's size."""
    memory = {area.value: use for area in Area if (use := _area_use(plan, area))}
    used = {area: memory[area].used for area in plan.outcome.used}
    total = {area: memory[area].total for area in used}
    return replace(plan, memory=memory, outcome=replace(plan.outcome, used=used, total=total))


def _area_use(plan: Plan, area: Area) -> AreaUse | None:
    """Sum up what lies in an area, or return None if the target puts nothing there."""
    placement, target, runtime = plan.placement, plan.target, plan.runtime_bytes
    regions = (region for region in placement.regions if region.ranges.area is area)
    types = {region.ranges.bank.label: _use(region, placement) for region in regions}
    overheads = {}
    if area is target.arena_area and target.sram_is_whole_arena:
        types[RUNTIME] = MemoryUse(runtime, runtime, False, runtime)
    elif area is target.arena_area and not target.is_raw:
        overheads[RUNTIME_SHARE] = runtime
    if target.constants_occupy_sram and area is Area.SRAM:
        overheads[FILE] = placement.file_bytes
    if area is Area.SRAM and (padding := -placement.cache_bytes % CACHE_LINE_BYTES):
        overheads[PADDING] = padding
    if plan.most_file_bytes and area.value in target.file_areas:
        overheads[MARGIN] = max(plan.most_file_bytes - placement.file_bytes, 0)
    if not (uses := types.values()):
        return None
    return AreaUse(
        used=sum(use.used for use in uses),
        lower_bound=sum(use.lower_bound for use in uses),
        exact=all(use.exact for use in uses),
        without_reuse=sum(use.without_reuse for use in uses),
        capacity=plan.request.capacity(area),
        types=types,
        total=sum(use.used for use in uses) + sum(overheads.values()),
        besides=overheads,
    )


def _use(region: Region, placement: Placement) -> MemoryUse:
    is_unsized = region is placement.arena and placement.unsized_tensors
    exact = not (region.ranges.is_estimate or is_unsized)
    total = sum(buffer.size for buffer in region.ranges.problem.buffers)
    return MemoryUse(placement.reserved(region), region.lower_bound, exact, total)
