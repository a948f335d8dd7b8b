"""This module tells whether a file, with only an arena and a cache, can express a plan."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..backends.streams import external_tensors, find_stretches, is_npu
from ..backends.tflm.npu_container import build_for_npu
from ..constraints.options import SIZE
from ..liveness.requirements import Requirements
from ..records.placement import Region
from ..records.plan import Plan
from ..support.errors import InputError
from ..support.model_names import about_model

_OTHER_FORMS = "or take the plan from --json and --header"
_MOST_EXTERNAL = 5


def check_sizes_are_known(plan: Plan) -> None:
    if unsized := plan.placement.unsized_tensors:
        raise InputError(
            f"{plan.model_name}: the size of tensor {unsized[0].name!r} is known only at run "
            "time, which TFLite Micro does not support. Export the model with fixed shapes."
        )


def check_plan_is_writable(plan: Plan) -> None:
    """Raise `InputError` if no file can express the plan, and name what is the cause."""
    if plan.is_precompiled:
        raise InputError(
            f"{plan.model_name}: it is compiled already, so it cannot be written or verified "
            "again. Give the original model."
        )
    check_sizes_are_known(plan)
    kind = "raw" if plan.target.is_raw else ".tflite"
    for cause in _causes(plan):
        raise InputError(
            f"{plan.model_name}: a {kind} file cannot carry this plan, so it can be neither "
            f"written nor verified. {cause}"
        )


def _causes(plan: Plan) -> Iterator[str]:
    program, placement = plan.placement.schedule.program, plan.placement
    own = tuple(rule for rule in plan.constraints.tensor_rules if not rule.is_derived)
    stated = replace(plan.constraints, tensor_rules=own)
    tensor_rules = list(stated.tensor_rules_in(program))

    def name(tensor: int) -> str:
        return repr(program.tensors[tensor].label(tensor))

    for stretch in filter(is_npu, find_stretches(program.bodies[0]) if placement.external else ()):
        if (count := len(external_tensors(stretch, placement))) > _MOST_EXTERNAL:
            yield (
                f"One call of the NPU uses {count} external tensors, and the NPU has regions for "
                f"{_MOST_EXTERNAL}. Keep the smallest in the arena, {_OTHER_FORMS}."
            )
    if further := [r for r in placement.working if r.ranges.bank.is_further and r.size]:
        allowed = Requirements(program, stated, plan.options).allowed
        for ranges, tensor in ((r.ranges, t) for r in further for t in r.ranges.slots):
            if clauses := allowed[tensor].out_of_arena:
                what = f"{ranges.bank.name} holds {name(tensor)}, as {'; '.join(clauses)}"
                yield _further(what, "Change that")
        yield _unasked(plan, further[0])
    places = ((c, placement.find(c.tensor)) for c in tensor_rules if c.rule.memory)
    cached = [rule for rule, place in places if place and place[0].is_cache]
    with about_model(plan.model_name):
        listed_in_file = build_for_npu(plan.request, placement).indices if cached else {}
    runtime = "the runtime" if plan.target.is_raw else "TFLite Micro"
    for tensor in listed_in_file:
        if (place := placement.find(tensor)) and place[0].is_cache:
            owner = program.owner(tensor)
            rule = min(cached, key=lambda tensor_rule: tensor_rule.tensor != owner).rule
            yield (
                f"{rule.origin} puts {name(tensor)} in {place[0].name}, but {runtime} handles "
                f"that tensor, and keeps all of those in its arena. Change that, {_OTHER_FORMS}."
            )


def _unasked(plan: Plan, region: Region) -> str:
    bank, arena, banks = region.ranges.bank, plan.constraints.arena, plan.constraints.banks
    held = f"{bank.name} holds {region.ranges.problem.buffers[0].name!r}"
    if banks.index(bank) < banks.index(arena):
        what = f"{held}, as {bank.origin} prefers it to {arena.name}"
        return _further(what, "Remove that memory")
    remedy = "Enlarge the arena, remove that memory"
    remedy += ", try --optimise Size" * (plan.outcome.optimise != SIZE)
    return _further(f"{held}, as {arena.origin} leaves no room in {arena.name}", remedy)


def _further(what: str, remedy: str) -> str:
    return (
        f"{what}. The file can address only the arena and the NPU's cache. "
        f"{remedy}, {_OTHER_FORMS}."
    )
