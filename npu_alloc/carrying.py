"""Whether a .tflite file can express a plan. It has an arena, a fast scratch and no more."""

from __future__ import annotations

from collections.abc import Iterator

from .backends.ethos_u.container import build_container
from .constraints.statements import listed
from .errors import InputError
from .options import SIZE
from .pipeline import blaming
from .records import Plan, Region

_OTHER_FORMS = "or take the plan from --json and --header"


def check_file_can_carry(plan: Plan) -> None:
    """The error names the statement that is the cause."""
    for cause in _causes(plan):
        raise InputError(
            f"{plan.model_name}: a .tflite file cannot carry this plan, so it can be neither "
            f"written nor verified. {cause}"
        )


def _causes(plan: Plan) -> Iterator[str]:
    program, placement = plan.placement.schedule.program, plan.placement
    claims = list(plan.terms.claims_in(program))
    for claim in claims:
        start, name = claim.rule.origin, repr(program.tensors[claim.tensor].name)
        place = placement.find(claim.tensor)
        if claim.rule.external:
            yield (
                f"{start} makes {name} external, but TFLite Micro keeps inputs and outputs in its "
                f"arena. Pin it there instead, {_OTHER_FORMS}."
            )
        elif place and place[0].is_further and claim.rule.memory:
            yield _further(f"{start} pins {name} to {place[0].name}", "Change that rule")
        elif place and place[0].is_further and plan.terms.arena.name in listed(claim.rule.avoid):
            what = f"{start} bars {name} from the arena, so it lies in {place[0].name}"
            yield _further(what, "Change that rule")
    yield from (_unasked(plan, r) for r in placement.working if r.ranges.bank.is_further and r.size)
    cached = [
        c for c in claims if c.rule.memory and (at := placement.find(c.tensor)) and at[0].is_cache
    ]
    with blaming(plan.model_name):
        listed_in_file = build_container(plan).indices if cached else {}
    for tensor in listed_in_file:
        if (place := placement.find(tensor)) and place[0].is_cache:
            owner = program.owners.get(tensor, tensor)
            rule = min(cached, key=lambda claim: claim.tensor != owner).rule
            yield (
                f"{rule.origin} puts {program.tensors[tensor].name!r} in {place[0].name}, but "
                "TFLite Micro handles that tensor, and keeps all of those in its arena. Change "
                f"that rule, {_OTHER_FORMS}."
            )


def _unasked(plan: Plan, region: Region) -> str:
    bank, arena, banks = region.ranges.bank, plan.terms.arena, plan.terms.banks
    held = f"{bank.name} holds {region.ranges.problem.buffers[0].name!r}"
    if banks.index(bank) < banks.index(arena):
        return _further(
            f"{held}, as {bank.origin} prefers it to {arena.name}", "Remove that memory"
        )
    if not set(bank.engines) <= set(arena.engines):
        what = f"{held}, as {arena.origin} lets only the {arena.engines[0]} reach {arena.name}"
        return _further(what, "Give the arena to both engines")
    remedy = "Enlarge the arena, remove that memory"
    remedy += ", try --optimise Size" * (plan.outcome.optimise != SIZE)
    return _further(f"{held}, as {arena.origin} leaves no room in {arena.name}", remedy)


def _further(what: str, remedy: str) -> str:
    return (
        f"{what}, but the file can address only the arena and the NPU's cache. "
        f"{remedy}, {_OTHER_FORMS}."
    )
