"""Buffers that DMA fills get addresses of their own when the budget allows."""

from dataclasses import replace
from itertools import pairwise

import pytest

from npu_alloc import VerificationError, compile_model, format_report, json_report
from npu_alloc.verify.plan.rules import check_banks
from tests.support import streams
from tests.support.models import planned, sram
from tflite_frontend.model.builder import GraphBuilder

ROOMY = {"budgets": {"Sram": "1M"}, "disable": ["cascading"]}


def convolutions():
    g = GraphBuilder()
    x = g.input((1, 24, 24, 16))
    for channels, stride in (64, 1), (16, 1), (32, 2), (48, 1), (16, 1):
        x = g.conv(x, channels, stride=stride)
    return g.model(x)


def extents(result, is_weights):
    return [
        (range(buffer["offset"], buffer["offset"] + buffer["size"]), buffer["lifetime"][0])
        for buffer in json_report(result)["buffers"]
        if buffer["type"] == "Scratch" and (buffer["purpose"] == "WeightBuffer") == is_weights
    ]


def meet(a, b):
    return a.start < b.stop and b.start < a.stop


def crosses(result):
    return any(meet(a, b) for a, _ in extents(result, True) for b, _ in extents(result, False))


def test_copies_get_their_own_range_and_are_held_for_one_more_step():
    result, plain = (planned(convolutions(), lanes=lanes, **ROOMY) for lanes in (True, False))
    assert crosses(plain) and not crosses(result)
    weights = extents(result, True)
    assert len(weights) == 5 and all(stop - start == 2 for _, (start, stop) in weights)
    assert not any(meet(a, b) for (a, _), (b, _) in pairwise(weights))
    cost = sram(result) - sram(plain), plain.outcome.cycles - result.outcome.cycles
    assert json_report(result)["lanes"] == {
        "used": True,
        "extra_bytes": cost[0],
        "cycles_saved": cost[1],
    }
    assert cost[0] > 0 and f"they take {cost[0]:,} B more SRAM" in format_report(result)


def test_they_cost_bytes_only_if_they_are_asked_for_and_the_budget_allows():
    def within(budget, **options):
        return planned(convolutions(), **ROOMY | {"budgets": {"Sram": budget}}, **options)

    use = within("1M", lanes=True).memory["Sram"]
    assert within(use.total, lanes=True).lanes.used
    tight, unasked = within(use.total - 16, lanes=True), within("1M")
    assert max(sram(tight), sram(unasked)) < use.used
    assert "No lanes for DMA's buffers: they would" in format_report(tight)
    assert "No lanes for DMA's buffers (see --lanes): they would" in format_report(unasked)
    assert within("1M", optimise="Size", lanes=True).alternative.used["Sram"] == use.used


def test_no_copy_in_the_written_stream_waits_for_the_kernel_before_it(verified):
    def waits(result):
        found = []
        streams.edited(compile_model(result), streams.KERNEL_WAIT, lambda left: found.append(left))
        return found

    def stalls(result):
        actions = [action for action, _ in streams.listing(compile_model(result).data)]
        return waits(result).count(0) if "KERNEL_WAIT" in actions else 0

    result, tight = planned(convolutions(), lanes=True, **ROOMY), {"Sram": 48_000}
    plain = planned(convolutions(), budgets=tight, disable=["cascading"], lanes=False)
    assert stalls(result) == 0 < stalls(plain)
    assert verified(result).inexact == ()


def test_the_verifier_notices_a_lane_that_is_none():
    result = planned(convolutions(), lanes=False, **ROOMY)
    schedule = result.placement.schedule
    staged = {item: replace(staging, in_lane=True) for item, staging in schedule.staged.items()}
    with pytest.raises(VerificationError, match="lanes: 'weights of"):
        check_banks(
            replace(result.placement, schedule=replace(schedule, staged=staged)), result.constraints
        )
