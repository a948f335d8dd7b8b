"""This module replays TFLite Micro's own planner, for a model that is written with no plan."""

from __future__ import annotations

from dataclasses import replace

from tflite_frontend.ir.simplify import find_unflagged_state
from tflite_frontend.model.graph import Model
from tflite_frontend.model.offline_plan import without_offline_plan

from ...constraints.options import NO_REUSE, Options
from ...constraints.resolved import ResolvedConstraints
from ...liveness.requirements import Requirements
from ...lowering.on_cpu import lower_for_cpu
from ...records.placement import Placement
from ...target.memory import BUFFER_ALIGNMENT
from ...target.tflm.arena import runtime_offsets
from ..placing import make_region
from .placing import cpu_problem


def why_a_plan_is_needed(
    model: Model, constraints: ResolvedConstraints, options: Options
) -> str | None:
    """Return the end of "the runtime's own planner would not ...", or None if it would do."""
    if constraints.shared_arena_bytes is not None:
        return "leave the other models' bytes alone"
    if constraints.tensor_rules or constraints.arena.reserved:
        return "keep to the constraints" if options.stated_constraints else "preserve the inputs"
    if max(options.cpu_tensor_alignment, constraints.arena.alignment) > BUFFER_ALIGNMENT:
        return "align the tensors as asked"
    if options.optimisation_level == NO_REUSE:
        return "give each tensor bytes of its own"
    if unflagged := find_unflagged_state(model):
        return f"keep {unflagged[0].name!r}, which nothing writes, from one run to the next"
    return None


def stock_placement(model: Model, constraints: ResolvedConstraints, options: Options) -> Placement:
    program = lower_for_cpu(model, is_planned=False).program
    form = cpu_problem(Requirements(program, constraints, options), nests=False)
    chosen = runtime_offsets(without_offline_plan(model), options.kernels_on_cpu)
    offsets = [0] * len(form.ranges.problem.buffers)
    for tensor, slot in form.ranges.slots.items():
        offsets[slot.buffer] = chosen.get(tensor, 0)
    ranges = replace(form.ranges, problem=replace(form.ranges.problem, overlaps=()))
    region = make_region(ranges, tuple(offsets), len(form.schedule.steps))
    return Placement(form.schedule, (region,))
