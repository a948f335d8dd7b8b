"""This module checks that models that take turns in one arena spare each other's lasting data."""

from __future__ import annotations

from collections.abc import Iterable

from ...records.plan import Plan
from ...records.shared import SharedPlan
from ...support.errors import VerificationError

_Place = tuple[str, int]  # These are a bank's name and an address in it.


def check_sharing(shared: SharedPlan) -> None:
    """Check that no model can overwrite another's state, preserved tensors or fed outputs. Each
    plan is known to respect its reserved ranges, so it is enough that they cover that data."""
    plans = shared.plans
    # This maps a model and the place of its fed input to the model that first made the value.
    makers: dict[tuple[int, _Place], int] = {}
    for link in sorted(shared.links, key=lambda link: link.source):
        made = _place(plans[link.source], link.output)
        taken = _place(plans[link.target], link.input)
        if made != taken:
            raise VerificationError("feed", f"{link.origin} joins {made} and {taken}")
        makers[link.target, taken] = makers.get((link.source, made), link.source)

    def check_spared(model: int, tensor: int, others: Iterable[int]) -> None:
        plan = plans[model]
        place, record = _place(plan, tensor), plan.placement.schedule.program.tensors[tensor]
        maker = makers.get((model, place), model)
        for other in others:
            is_reader = makers.get((other, place)) == maker and place in _preserved(plans[other])
            is_reserved = _reserves(plans[other], place, record.size_bytes)
            if not (other == maker or is_reader or is_reserved):
                raise VerificationError(
                    "shared arena",
                    f"{plans[other].model_name} may overwrite {record.name!r} of {plan.model_name}",
                )

    for link in shared.links:
        check_spared(link.source, link.output, range(link.source + 1, link.target))
    for number, plan in enumerate(plans):
        asked = shared.alone[number].constraints.preserved
        for tensor in filter(plan.placement.find, {*plan.placement.schedule.program.state, *asked}):
            check_spared(number, tensor, (other for other in range(len(plans)) if other != number))


def _place(plan: Plan, tensor: int) -> _Place:
    if not (place := plan.placement.find(tensor)):
        raise VerificationError("feed", f"tensor {tensor} of {plan.model_name} has no place")
    return place[0].name, place[1]


def _preserved(plan: Plan) -> list[_Place]:
    return [_place(plan, t) for t in filter(plan.placement.find, plan.constraints.preserved)]


def _reserves(plan: Plan, place: _Place, size: int) -> bool:
    name, start = place
    ranges = (r for bank in plan.constraints.banks if bank.name == name for r in bank.reserved)
    return any(reserved.start <= start and start + size <= reserved.stop for reserved in ranges)
