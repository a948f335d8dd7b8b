"""Holds a placement to the memories and the rules, each as it was stated.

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
from .storage import Home, homes, sent_to


def check_banks(placement: Placement, constraints: ResolvedConstraints) -> None:
    if tuple(region.ranges.bank for region in placement.working) != constraints.banks:
        raise VerificationError("memory", "the plan's memories are not those that were described")
    for region in placement.working:
        _check_bank(region, placement.reserved(region))
        _check_lane(region, placement)
    found = homes(placement, permanent=False)
    for item in placement.schedule.program.passes:
        operation = item.operation
        engine = "NPU" if operation.engine is Engine.NPU else "CPU"
        for tensor in operation.tensors if operation.writes or engine == "CPU" else ():
            if (home := found.get(tensor)) and engine not in home.bank.engines:
                raise VerificationError(
                    "engine", f"{item.name} cannot reach {home.tensor.name!r} in {home.bank.name}"
                )


def check_tensor_rules(
    placement: Placement, tensor_rules: Sequence[TensorRule], original: Program
) -> None:
    """`original` is the program before any copy was left out."""
    program, found = placement.schedule.program, homes(placement, permanent=False)
    heirs = _heirs(original, program) if tensor_rules else {}
    external = {tensor_rule.tensor for tensor_rule in tensor_rules if tensor_rule.rule.external}
    sent = sent_to(tensor_rules)
    for tensor_rule in tensor_rules:
        if tensor_rule.tensor in external:
            if tensor_rule.tensor in found:
                _fail(tensor_rule.rule, f"{found[tensor_rule.tensor].tensor.name!r} has a buffer")
        elif tensor_rule.rule.fixes:
            _check_fixed(tensor_rule, found, sent[tensor_rule.tensor], program)
        for home in (
            found[t] for t in (tensor_rule.tensor, *heirs.get(tensor_rule.tensor, ())) if t in found
        ):
            rule = tensor_rule.rule
            if rule.memory not in (None, home.bank.name) or home.bank.name in listed(rule.avoid):
                _fail(rule, f"{home.tensor.name!r} lies in {home.bank.name}")


def _check_bank(region: Region, size: int) -> None:
    bank, ranges = region.ranges.bank, region.ranges
    if bank.size is not None and size > bank.size:
        raise VerificationError("capacity", f"{bank.name} takes {size} B of {bank.size} B")
    if ranges.weight_buffers and (bank.area is not Area.SRAM or "NPU" not in bank.engines):
        raise VerificationError("weight buffer", f"{bank.name} is no SRAM that the NPU reaches")
    for span in bank.reserved:
        if bank.is_arena and span.stop > size:
            raise VerificationError("reserved", f"the runtime may use {span}, beyond {size} B")
    for name, purpose, start, stop in _extents(region):
        if purpose is Purpose.RESERVED:
            continue
        where = f"{name!r} lies at [{start}, {stop}) of {bank.name}"
        if start % bank.alignment:
            raise VerificationError("alignment", f"{where}, off a multiple of {bank.alignment}")
        for span in bank.reserved:
            if start < span.stop and span.start < stop:
                raise VerificationError("reserved", f"{where}, which {span.origin} reserves")


def _check_lane(region: Region, placement: Placement) -> None:
    """A copy in a lane must not wait for any kernel but one that two others have followed."""
    schedule, extents = placement.schedule, list(_extents(region))
    buffers = region.ranges.weight_buffers
    laned = {
        item: extents[index] for item, index in buffers.items() if schedule.staged[item].in_lane
    }
    others = [extent for extent in extents if extent[1] is not Purpose.WEIGHT_BUFFER]
    before = others[:0]
    for step in schedule.steps if laned else ():
        own = [laned[item] for item in step.passes if item in laned]
        for name, _, start, stop in own:
            for other, _, low, high in (*others, *before):
                if start < high and low < stop and other != name:
                    raise VerificationError("lanes", f"{name!r} shares bytes with {other!r}")
        if any(item.operation.writes for item in step.passes):
            before = own


def _extents(region: Region) -> Iterator[tuple[str, Purpose, int, int]]:
    columns = region.ranges.problem.buffers, region.ranges.purposes, region.offsets
    for buffer, purpose, start in zip(*columns, strict=True):
        yield buffer.name, purpose, start, start + buffer.size


def _check_fixed(
    tensor_rule: TensorRule, found: Mapping[int, Home], sent: set[str], program: Program
) -> None:
    rule = tensor_rule.rule
    for tensor in (t for t in (tensor_rule.tensor, tensor_rule.source) if t is not None):
        home = found.get(tensor)
        if not home or home.slot.rolling_rows or home.slot.layout is not Layout.NHWC:
            _fail(rule, f"{program.tensors[tensor].name!r} is not stored whole, as NHWC")
    home = found[tensor_rule.tensor]
    where = f"{home.tensor.name!r} lies at {home.address} of {home.bank.name}"
    if tensor_rule.source is not None:
        source = found[tensor_rule.source]
        if (home.bank, home.address) != (source.bank, source.address + int(rule.offset or 0)):
            _fail(rule, f"{where}, and its source at {source.address} of {source.bank.name}")
    elif rule.offset is not None and (
        home.address != rule.offset or not (home.bank.is_arena or home.bank.name in sent)
    ):
        _fail(rule, where)


def _heirs(original: Program, program: Program) -> dict[int, set[int]]:
    """Each tensor that a pass no longer names -> those that it names instead."""
    heirs: dict[int, set[int]] = {}
    before = {item.name: item.operation for item in original.passes}
    for item in program.passes if program is not original else ():
        old, new = before[item.name], item.operation
        for was, now in zip(old.reads + old.writes, new.reads + new.writes, strict=True):
            if was.tensor != now.tensor:
                heirs.setdefault(was.tensor, set()).add(now.tensor)
    return heirs


def _fail(rule: Rule, evidence: str) -> NoReturn:
    raise VerificationError("rule", f"{evidence}, against {rule.origin}")
