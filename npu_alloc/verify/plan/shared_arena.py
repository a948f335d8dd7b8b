"""Checks that models which take turns in one arena leave each other's lasting data alone."""

from __future__ import annotations

from collections.abc import Iterable

from ...records.plan import Plan
from ...records.shared import SharedPlan
from ...support.errors import VerificationError

_Place = tuple[str, int]


def check_sharing(shared: SharedPlan) -> None:
    """Each plan has been held to its own reserved ranges, so it is enough that those cover it."""
    plans = shared.plans
    # A model and its input -> the model that first made it.
    fed: dict[tuple[int, _Place], int] = {}
    for link in sorted(shared.links, key=lambda link: link.source):
        made, taken = (
            _place(plans[link.source], link.output),
            _place(plans[link.target], link.input),
        )
        if made != taken:
            raise VerificationError("feed", f"{link.origin} joins {made} and {taken}")
        fed[link.target, taken] = fed.get((link.source, made), link.source)

    def check(model: int, tensor: int, others: Iterable[int]) -> None:
        plan = plans[model]
        place, record = _place(plan, tensor), plan.placement.schedule.program.tensors[tensor]
        maker = fed.get((model, place), model)
        for other in others:
            is_reader = fed.get((other, place)) == maker and place in _preserved(plans[other])
            if not (
                other == maker or is_reader or _reserves(plans[other], place, record.size_bytes)
            ):
                raise VerificationError(
                    "shared arena",
                    f"{plans[other].model_name} may overwrite {record.name!r} of {plan.model_name}",
                )

    for link in shared.links:
        check(link.source, link.output, range(link.source + 1, link.target))
    for number, plan in enumerate(plans):
        asked = shared.alone[number].constraints.preserved
        for tensor in filter(plan.placement.find, {*plan.placement.schedule.program.state, *asked}):
            check(number, tensor, (other for other in range(len(plans)) if other != number))


def _place(plan: Plan, tensor: int) -> _Place:
    if not (found := plan.placement.find(tensor)):
        raise VerificationError("feed", f"tensor {tensor} of {plan.model_name} has no place")
    return found[0].name, found[1]


def _preserved(plan: Plan) -> list[_Place]:
    return [
        _place(plan, tensor) for tensor in filter(plan.placement.find, plan.constraints.preserved)
    ]


def _reserves(plan: Plan, place: _Place, size: int) -> bool:
    name, start = place
    spans = (span for bank in plan.constraints.banks if bank.name == name for span in bank.reserved)
    return any(span.start <= start and start + size <= span.stop for span in spans)
