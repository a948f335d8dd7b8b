"""This module reports the board's memories, the tensors that rules place, and lanes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tflite_frontend.model.frozen import frozen

from ..records.plan import Plan
from ..support.text import shortened, wrapped
from ..target.memory import Bank

_LISTED = 3
_NAME_WIDTH = 40


@frozen
class Spot:
    """A `Spot` is a tensor that a rule fixes, preserves or makes external. These are JSON keys."""

    name: str
    size: int
    padding: int
    memory: str | None
    offset: int | None
    """Both are None for an external tensor."""
    preserved: bool


def spots_of(plan: Plan) -> dict[int, Spot]:
    """Return the spot of each tensor that a rule fixes, by its id."""
    program, preserved = plan.placement.schedule.program, set(plan.constraints.preserved)
    padding: dict[int, int] = {}
    for tensor_rule in plan.constraints.tensor_rules_in(program):
        tensor, asked = tensor_rule.tensor, int(tensor_rule.rule.padding or 0)
        padding[tensor] = max(padding.get(tensor, 0), asked)
    spots = {}
    for tensor in sorted(plan.constraints.fixed):
        record, place = program.tensors[tensor], plan.placement.find(tensor)
        extra = padding.get(program.owner(tensor), 0)
        memory, offset = (place[0].name, place[1]) if place else (None, None)
        name = record.label(tensor)
        spots[tensor] = Spot(name, record.size_bytes, extra, memory, offset, tensor in preserved)
    return spots


def board_json(plan: Plan) -> dict[str, Any]:
    placement = plan.placement
    return {
        "memories": [
            bank_json(region.ranges.bank)
            | {
                "used": placement.reserved(region),
                "reserved": [
                    {"start": r.start, "stop": r.stop, "name": r.name, "origin": r.origin}
                    for r in region.ranges.bank.reserved
                ],
            }
            for region in placement.working
        ],
        "placed": [asdict(spot) for spot in spots_of(plan).values()],
        "lanes": plan.lanes and asdict(plan.lanes),
    }


def bank_json(bank: Bank) -> dict[str, Any]:
    return {
        "name": bank.name,
        "area": bank.area.value,
        "type": bank.memory_type.value,
        "size": bank.size,
        "alignment": bank.alignment,
        "engines": list(bank.engines),
    }


def board_lines(plan: Plan) -> Iterator[str]:
    spots = spots_of(plan).values()
    for title, found in (
        ("Preserved", [spot for spot in spots if spot.preserved and spot.memory]),
        ("External, and not counted", [spot for spot in spots if not spot.memory]),
    ):
        if found:
            rest = f"; {len(found) - _LISTED} more in --json" * (len(found) > _LISTED)
            yield from wrapped(f"{title}: {'; '.join(map(_described, found[:_LISTED]))}{rest}")
    if lanes := plan.lanes:
        size = f"{abs(lanes.extra_bytes):,} B {'less' if lanes.extra_bytes < 0 else 'more'} SRAM"
        cycles = f"~{abs(lanes.cycles_saved):,} cycles"
        gain = f"{'add' if lanes.cycles_saved < 0 else 'save'} {cycles}"
        if lanes.used:
            yield f"Lanes keep DMA's buffers apart: they take {size} and {gain}"
        else:
            state = "No lanes for DMA's buffers" + " (see --lanes)" * (not plan.options.lanes)
            yield f"{state}: they would take {size} and {gain}"


def _described(spot: Spot) -> str:
    where = f" at offset {spot.offset:,} of {spot.memory}" if spot.memory else ""
    return f"'{shortened(spot.name, _NAME_WIDTH)}', {spot.size:,} B{where}"
