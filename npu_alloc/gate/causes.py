"""This module says which passes and tensors made a figure grow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..records.findings import SMALLEST_SRAM
from ..records.layer import Layer
from ..records.plan import Plan
from ..support.text import counted
from ..target.memory import Area
from .matching import Pair
from .snapshot import Snapshot

_LAYERS_SHOWN = 8
_BYSTANDERS_SHOWN = 3
_SLOWEST_SHOWN = 3
_NOTHING = Layer("", "", "", 0)


def causes_of_growth(
    area: str, plan: Plan, old: Snapshot, new: Snapshot, pairs: Sequence[Pair]
) -> Iterator[str]:
    if old.layers is None:
        yield "The baseline lists no layers, so it cannot tell which of them grew."
        return
    if area == SMALLEST_SRAM:
        yield from _grown_outputs(pairs)
        return
    types = {r.ranges.memory_type for r in plan.placement.regions if r.ranges.area.value == area}
    if area == Area.SRAM.value:
        yield from _in_sram(old, new, pairs)
    elif not all(kind.is_permanent for kind in types):
        yield from _grown_outputs(pairs)
    if any(kind.is_permanent for kind in types):
        yield from _in_constants(old, new, pairs)


def causes_of_slowness(plan: Plan, pairs: Sequence[Pair]) -> Iterator[str]:
    yield from _grown_outputs(pairs)
    costs = plan.performance.passes if plan.performance else ()
    for cost in sorted(costs, key=lambda cost: -cost.cycles)[:_SLOWEST_SHOWN]:
        yield f"{cost.source.name} now takes an estimated {cost.cycles:,} cycles"


def on_the_cpu(plan: Plan, pairs: Sequence[Pair]) -> list[str]:
    reasons: Mapping[str, str] = {op.name: op.reason for op in plan.cpu_operators}
    return _capped(
        [
            f"{_named(old, new)} {'ran on the NPU' if old else 'is new, on the CPU'}; "
            f"{'now ' * bool(old)}{reasons[new.title]}"
            for old, new in pairs
            if new and new.on_cpu and not (old and old.on_cpu)
        ]
    )


def _in_sram(old: Snapshot, new: Snapshot, pairs: Sequence[Pair]) -> Iterator[str]:
    if not new.is_smallest and (new.smallest_sram or 0) <= (old.smallest_sram or -1):
        yield (
            f"The model still fits in {new.smallest_sram:,} B: this plan spends more on speed. "
            "To gate on the model alone, use --optimise Size."
        )
    if old.peak and new.peak:
        before = "it had" if old.peak.name == new.peak.name else f"it was at {old.peak.name}, with"
        yield (
            f"The peak is at {new.peak.name}, with {new.peak.sram_bytes:,} B live; "
            f"{before} {old.peak.sram_bytes:,} B."
        )
    larger = _larger(pairs)
    yield from _capped([_reshaped(*pair) + _at_peak(*pair) for pair in larger])
    bystanders = [
        (was, now)
        for was, now in pairs
        if was and now and now.size <= was.size and now.at_peak > was.at_peak
    ]
    bystanders.sort(key=lambda pair: pair[0].at_peak - pair[1].at_peak)
    for was, now in bystanders[:_BYSTANDERS_SHOWN]:
        yield f"{_named(was, now)} is no larger{_at_peak(was, now)}"
    if all(
        was and now and (was.output, was.on_cpu) == (now.output, now.on_cpu) for was, now in pairs
    ):
        yield "No layer's output has changed: its kernels, its weights or the plan have."


def _grown_outputs(pairs: Sequence[Pair]) -> list[str]:
    return _capped([_reshaped(*pair) for pair in _larger(pairs)])


def _larger(pairs: Sequence[Pair]) -> list[tuple[Layer | None, Layer]]:
    """List the layers that grew. Those at a peak come first, as the others may cost nothing."""

    def rank(pair: tuple[Layer | None, Layer]) -> tuple[bool, int]:
        was, now = pair[0] or _NOTHING, pair[1]
        return not (was.at_peak or now.at_peak), was.size - now.size

    grown = ((was, now) for was, now in pairs if now and now.size > (was or _NOTHING).size)
    return sorted((pair for pair in grown if not pair[1].is_folded), key=rank)


def _in_constants(old: Snapshot, new: Snapshot, pairs: Sequence[Pair]) -> Iterator[str]:
    grown = [(was, now, now.constants - (was or _NOTHING).constants) for was, now in pairs if now]
    lines = [
        f"The constants of {_named(was, now)} take about {more:,} B more: {_why_more(was, now)}"
        for was, now, more in sorted(grown, key=lambda row: -row[2])
        if more > 0
    ]
    yield from _capped(lines)
    if old.stripes is not None and (new.stripes or 0) > old.stripes:
        what = "commands" if new.settings.get("kernels") is None else "operators"
        yield f"The plan has {new.stripes:,} stripes, not {old.stripes:,}, and each takes {what}."
    elif not lines:
        yield "No layer's constants grew, so the commands, names or metadata did."


def _why_more(old: Layer | None, new: Layer) -> str:
    if old is None:
        return "it is new"
    if old.on_cpu != new.on_cpu:
        return f"it now runs on the {'CPU, uncompressed' if new.on_cpu else 'NPU'}"
    if _type_and_depth(old) != _type_and_depth(new):
        return f"its output was {old.output} and is {new.output}"
    return "its input or kernel is larger, or its weights compress less well"


def _type_and_depth(layer: Layer) -> tuple[str, str]:
    """Return the part of a layer's stored output that makes a difference to its weights."""
    dtype, _, shape = layer.output.partition(" ")
    return dtype, shape.rpartition("x")[2]


def _reshaped(old: Layer | None, new: Layer) -> str:
    if old is None:
        return f"{new} is new: {new.output}, {new.size:,} B"
    return f"{_named(old, new)} was {old.output} and is {new.output}: +{new.size - old.size:,} B"


def _at_peak(old: Layer | None, new: Layer) -> str:
    before = (old or _NOTHING).at_peak
    if new.at_peak:
        return f"; it holds {new.at_peak:,} B at the peak" + f", not {before:,} B" * bool(before)
    return f"; it held {before:,} B at the old peak" * bool(before)


def _named(old: Layer | None, new: Layer) -> str:
    return f"{new} (once '{old.name}')" if old and old.name != new.name else str(new)


def _capped(lines: list[str]) -> list[str]:
    rest = len(lines) - _LAYERS_SHOWN
    return lines if rest <= 1 else [*lines[:_LAYERS_SHOWN], f"and {counted(rest, 'more layer')}"]
