"""Sums a placement up into figures, and says which are exact."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tflite_frontend.ir.program import Program
from tflite_frontend.model.graph import DataType, Model, Tensor
from tflite_frontend.model.writer import CACHE_LINE_BYTES

from ..constraints.options import Options
from ..support.sizes import least
from ..target.description import Target
from ..target.memory import RUNTIME, Area, Bank
from ..target.tflm.arena import arena_of
from .placement import Placement, Region
from .plan import FILE, MARGIN, PADDING, RUNTIME_SHARE, AreaUse, Arena, Outcome, Plan, Use

_SIZED_BY_THEIR_DATA = ("WHERE", "UNIQUE", "SEGMENT_SUM")


def outcome(strategy: str, placement: Placement, cycles: int | None) -> Outcome:
    """Its totals are whole only once `with_figures` has added the runtime's share."""
    cascades = [step for step in placement.schedule.steps if step.stripes]
    stripes = sum(len(step.stripes) for step in cascades)
    return Outcome(strategy, placement.used(), placement.used(), len(cascades), stripes, cycles)


def with_arena(plan: Plan, written: Model) -> Plan:
    """Add what TFLite Micro needs for the model that a plan for an NPU is written as."""
    kernels = plan.options.kernels_on_cpu
    return with_figures(replace(plan, arena=Arena(kernels, arena_of(written, kernels))))


def with_figures(plan: Plan) -> Plan:
    """Work the figures out again, after a change to a plan's arena or to the size of its file."""
    memory = memory_figures(
        plan.placement, plan.target, plan.options, plan.runtime_bytes, plan.most_file_bytes
    )
    used = {area: memory[area].used for area in plan.outcome.used}
    total = {area: memory[area].total for area in used}
    return replace(plan, memory=memory, outcome=replace(plan.outcome, used=used, total=total))


def memory_figures(
    placement: Placement,
    target: Target,
    options: Options,
    runtime_bytes: int = 0,
    most_file_bytes: int | None = None,
) -> dict[str, AreaUse]:
    """With no NPU, SRAM is the whole arena: stripes trade planned bytes for the runtime's."""
    memory, banks = {}, [region.ranges.bank for region in placement.working]
    for area in Area:
        types = {
            region.ranges.bank.label: _use(region, placement)
            for region in placement.regions
            if region.ranges.area is area
        }
        if not target.has_npu and area is Area.SRAM:
            types[RUNTIME] = Use(runtime_bytes, runtime_bytes, False, runtime_bytes)
        besides = {}
        if target.has_npu and area is target.arena_area:
            besides[RUNTIME_SHARE] = runtime_bytes
        if target.constants_occupy_sram and area is Area.SRAM:
            besides[FILE] = placement.file_bytes
        if area is Area.SRAM and (padding := -placement.cache_bytes % CACHE_LINE_BYTES):
            besides[PADDING] = padding
        if most_file_bytes and area.value in target.file_areas:
            besides[MARGIN] = max(most_file_bytes - placement.file_bytes, 0)
        if uses := types.values():
            memory[area.value] = AreaUse(
                used=sum(use.used for use in uses),
                lower_bound=sum(use.lower_bound for use in uses),
                exact=all(use.exact for use in uses),
                without_reuse=sum(use.without_reuse for use in uses),
                capacity=capacity(area, banks, target, options),
                types=types,
                total=sum(use.used for use in uses) + sum(besides.values()),
                besides=besides,
            )
    return memory


def _use(region: Region, placement: Placement) -> Use:
    is_unsized = region is placement.arena and unsized_tensors(placement.schedule.program)
    exact = not (region.ranges.is_estimate or is_unsized)
    total = sum(buffer.size for buffer in region.ranges.problem.buffers)
    return Use(placement.reserved(region), region.lower_bound, exact, total)


def unsized_tensors(program: Program) -> list[Tensor]:
    """Tensors that get their size at run time, beyond what a dynamic batch explains."""
    inputs = [program.tensors[view.tensor] for view in program.passes[0].operation.writes]
    batches = int(any(-1 in tensor.shape_signature for tensor in inputs))
    unsized = {}
    for item in program.passes:
        explained = 0 if item.operation.kind in _SIZED_BY_THEIR_DATA else batches
        for view in item.operation.writes:
            tensor = program.tensors[view.tensor]
            is_opaque = tensor.dtype in (DataType.STRING, DataType.VARIANT)
            if not tensor.is_constant and (
                is_opaque or tensor.shape_signature.count(-1) > explained
            ):
                unsized[view.tensor] = tensor
    return list(unsized.values())


def capacity(area: Area, banks: Iterable[Bank], target: Target, options: Options) -> int | None:
    """The tightest of the area's budget and the sizes of its memories together."""
    sizes = [size_or_target(bank, target) for bank in banks if bank.area is area]
    is_sized = sizes and None not in sizes and area is not target.const_area
    return least(options.budget(area.value), sum(filter(None, sizes)) if is_sized else None)


def size_or_target(bank: Bank, target: Target) -> int | None:
    """Without a dedicated cache, the arena cache size is a target for the arena."""
    is_aimed = bank.is_arena and not target.has_dedicated_cache
    return least(bank.size, target.arena_cache_size if is_aimed else None)
