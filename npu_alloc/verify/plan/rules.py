"""This module checks a placement against the banks and the rules as the user stated them.

Nothing is merged or resolved first, so a slip in the planner's handling of them is caught.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.program import Program

from ...constraints.resolved import ResolvedConstraints, TensorRule
from ...constraints.statements import Rule, listed
from ...records.placement import Placement, Purpose, Region
from ...support.errors import VerificationError
from ...target.memory import Area, Layout
from .storage import Storage, requested_banks, storage_by_tensor

_Extent = tuple[str, Purpose, int, int]  # These are a buffer's name, purpose, start and stop.


def check_banks(placement: Placement, constraints: ResolvedConstraints) -> None:
    """Check each bank's size and reserved ranges, and that each engine reaches its tensors."""
    if tuple(region.ranges.bank for region in placement.working) != constraints.banks:
        raise VerificationError("memory", "the plan's memories are not those that were described")
    for region in placement.working:
        _check_bank(region, placement.reserved(region))
        _check_lane(region, placement)
    storage = storage_by_tensor(placement, permanent=False)
    for item in placement.schedule.program.passes:
        operation = item.operation
        engine = "NPU" if operation.engine is Engine.NPU else "CPU"
        for tensor in operation.tensors if operation.writes or engine == "CPU" else ():
            if (stored := storage.get(tensor)) and engine not in stored.bank.engines:
                where = f"{stored.tensor.name!r} in {stored.bank.name}"
                raise VerificationError("engine", f"{item.name} cannot reach {where}")


def check_tensor_rules(
    placement: Placement, tensor_rules: Sequence[TensorRule], original: Program
) -> None:
    """Check that each tensor obeys its rules. `original` still has the removed copies."""
    program, storage = placement.schedule.program, storage_by_tensor(placement, permanent=False)
    replacements = _replacements(original, program) if tensor_rules else {}
    external = {entry.tensor for entry in tensor_rules if entry.rule.external}
    requested = requested_banks(tensor_rules)
    for entry in tensor_rules:
        tensor, rule = entry.tensor, entry.rule
        if tensor in external:
            if tensor in storage:
                _fail(rule, f"{storage[tensor].tensor.name!r} has a buffer")
        elif rule.fixes:
            _check_fixed(entry, storage, requested[tensor], program)
        for stored in (storage[t] for t in (tensor, *replacements.get(tensor, ())) if t in storage):
            bank = stored.bank.name
            if rule.memory not in (None, bank) or bank in listed(rule.avoid):
                _fail(rule, f"{stored.tensor.name!r} lies in {bank}")


def _check_bank(region: Region, size: int) -> None:
    bank, ranges = region.ranges.bank, region.ranges
    if bank.size is not None and size > bank.size:
        raise VerificationError("capacity", f"{bank.name} takes {size} B of {bank.size} B")
    if ranges.weight_buffers and (bank.area is not Area.SRAM or "NPU" not in bank.engines):
        raise VerificationError("weight buffer", f"{bank.name} is no SRAM that the NPU reaches")
    for reserved in bank.reserved:
        if bank.is_arena and reserved.stop > size:
            raise VerificationError("reserved", f"the runtime may use {reserved}, beyond {size} B")
    for name, purpose, start, stop in _extents(region):
        if purpose is Purpose.RESERVED:
            continue
        where = f"{name!r} lies at [{start}, {stop}) of {bank.name}"
        if start % bank.alignment:
            raise VerificationError("alignment", f"{where}, off a multiple of {bank.alignment}")
        for reserved in bank.reserved:
            if start < reserved.stop and reserved.start < stop:
                raise VerificationError("reserved", f"{where}, which {reserved.origin} reserves")


def _check_lane(region: Region, placement: Placement) -> None:
    """Check that a weight buffer in a lane overlaps no tensor, nor the previous step's lane. Its
    DMA may wait only for a kernel that two others have followed."""
    schedule, extents = placement.schedule, list(_extents(region))
    buffers = region.ranges.weight_buffers
    lanes = {item: extents[n] for item, n in buffers.items() if schedule.staged[item].in_lane}
    others = [extent for extent in extents if extent[1] is not Purpose.WEIGHT_BUFFER]
    previous: list[_Extent] = []
    for step in schedule.steps if lanes else ():
        current = [lanes[item] for item in step.passes if item in lanes]
        for name, _, start, stop in current:
            for other, _, low, high in (*others, *previous):
                if start < high and low < stop and other != name:
                    raise VerificationError("lanes", f"{name!r} shares bytes with {other!r}")
        if any(item.operation.writes for item in step.passes):
            previous = current


def _extents(region: Region) -> Iterator[_Extent]:
    columns = region.ranges.problem.buffers, region.ranges.purposes, region.offsets
    for buffer, purpose, start in zip(*columns, strict=True):
        yield buffer.name, purpose, start, start + buffer.size


def _check_fixed(
    entry: TensorRule, storage: Mapping[int, Storage], requested: set[str], program: Program
) -> None:
    """Check that a tensor whose rule fixes its place is stored whole, at that place."""
    rule = entry.rule
    for tensor in (t for t in (entry.tensor, entry.source) if t is not None):
        stored = storage.get(tensor)
        if not stored or stored.slot.part or stored.slot.layout is not Layout.NHWC:
            _fail(rule, f"{program.tensors[tensor].name!r} is not stored whole, as NHWC")
    stored = storage[entry.tensor]
    where = f"{stored.tensor.name!r} lies at {stored.address} of {stored.bank.name}"
    if entry.source is not None:
        source = storage[entry.source]
        if (stored.bank, stored.address) != (source.bank, source.address + int(rule.offset or 0)):
            _fail(rule, f"{where}, and its source at {source.address} of {source.bank.name}")
    elif rule.offset is not None and (
        stored.address != rule.offset or not (stored.bank.is_arena or stored.bank.name in requested)
    ):
        _fail(rule, where)


def _replacements(original: Program, program: Program) -> dict[int, set[int]]:
    """Map each tensor that a rewritten pass no longer uses to the tensors it uses instead."""
    replacements: dict[int, set[int]] = {}
    before = {item.name: item.operation for item in original.passes}
    for item in program.passes if program is not original else ():
        old, new = before[item.name], item.operation
        for was, now in zip(old.reads + old.writes, new.reads + new.writes, strict=True):
            if was.tensor != now.tensor:
                replacements.setdefault(was.tensor, set()).add(now.tensor)
    return replacements


def _fail(rule: Rule, evidence: str) -> NoReturn:
    raise VerificationError("rule", f"{evidence}, against {rule.origin}")
