"""This module prints --explain, and its short form for a build that has failed."""

from __future__ import annotations

from collections.abc import Iterator

from ..records.findings import Advice, Composition, Explanation
from ..records.plan import Plan
from ..support.text import WIDTH, counted, shortened, table, wrapped
from ..target.memory import Area
from .memory_map import memory_maps

_HOLDERS_IN_FULL, _HOLDERS_IN_SHORT = 12, 3
_ADVICE_IN_SHORT = 3
_NAME_WIDTH = 44


def full_explanation(plan: Plan, found: Explanation) -> list[str]:
    sections = [
        [*wrapped(headline(plan, found)), *_holders(found, _HOLDERS_IN_FULL)],
        ["Where the bytes go", *_composition(plan, found.composition)],
        [line for text in (*found.cascade, *next_peaks(found)) for line in wrapped(text)],
        list(memory_maps(plan)),
        [
            *_advice(plan, found, len(found.advice)),
            *(line for text in in_vain(found) for line in wrapped(text)),
            *(line for note in found.notes for line in wrapped(f"Note: {note}")),
        ],
    ]
    return [line for section in sections if section for line in ("", *section)][1:]


def short_explanation(plan: Plan, found: Explanation) -> list[str]:
    return [
        *wrapped(headline(plan, found)),
        *_holders(found, _HOLDERS_IN_SHORT),
        *_advice(plan, found, _ADVICE_IN_SHORT),
        *(line for note in found.notes for line in wrapped(f"Note: {note}")),
        "--explain says more.",
    ]


def headline(plan: Plan, found: Explanation) -> str:
    if not found.holders:
        return "Nothing lies in SRAM."
    return (
        f"Why Sram takes {plan.memory[Area.SRAM.value].used:,} B: the peak is at "
        f"{found.peak.name}, with {found.peak.sram_bytes:,} B live."
    )


def parts_of(plan: Plan, composition: Composition) -> list[tuple[str, int, str]]:
    """List the name, the bytes and the meaning of each part of the SRAM."""
    idle = "free at the peak, yet inside the arena"
    if plan.target.sram_is_whole_arena and plan.arena.size.largest_scratch:
        idle = "free at the peak, or left for a kernel's scratch"
    return [
        ("data", composition.data, "the tensors' values, or the rows of them that are kept"),
        ("weight buffers", composition.weight_buffers, "only where they raise no limit"),
        ("layout padding", composition.layout_padding, "channels rounded up to 16 in NHCWB16"),
        ("alignment", composition.alignment, "sizes and addresses rounded up"),
        ("shared", -composition.shared, "bytes that two tensors take in turn"),
        ("fragmentation", composition.fragmentation, idle),
    ]


def next_peaks(found: Explanation) -> Iterator[str]:
    if other := found.next_peak:
        less = found.peak.sram_bytes - other.sram_bytes
        yield (
            f"The next peak is at {other.name}, with {other.sram_bytes:,} B live "
            f"({f'{less:,} B less' if less else 'as much'})."
        )
    if (floor := found.next_floor) and other and floor.sram_bytes < other.sram_bytes:
        yield (
            "Other steps use what the peak leaves room for. Cascaded for the least SRAM around its "
            f"tensors, they would need {floor.sram_bytes:,} B, at {floor.name}."
        )


def advice_heading(plan: Plan, found: Explanation) -> str:
    if not found.advice:
        return "None of the changes that npu-alloc can try applies to this peak."
    if not any(advice.saving > 0 for advice in found.advice):
        return "No change that was tried saves SRAM."
    sram = Area.SRAM.value
    least = plan.ends[0].used[sram]
    is_smaller = least < plan.memory[sram].used
    base = f" Other savings are from the smallest plan's {least:,} B." if is_smaller else ""
    is_timed = plan.operators["cpu"] and any(advice.cycles for advice in found.advice)
    cycles = " Cycles leave out the CPU's operators." * bool(is_timed)
    return (
        f"What to change. Each was planned again by itself; accuracy is not judged.{base}{cycles}"
    )


def result_of(advice: Advice) -> str:
    verdict = {None: "", True: ", within its budget", False: ", still over budget"}[advice.fits]
    cycles = f"; an estimated {advice.cycles:,} NPU cycles" * bool(advice.cycles)
    if advice.fits is not None and advice.total_bytes != advice.sram_bytes:
        verdict = f" (~{advice.total_bytes:,} B in all){verdict}"
    return f"{advice.sram_bytes:,} B of Sram{verdict}{cycles}"


def in_vain(found: Explanation) -> Iterator[str]:
    for advice in found.advice:
        if advice.saving <= 0:
            yield f"Saves nothing: {advice.text}."


def _holders(found: Explanation, most: int) -> Iterator[str]:
    holders = found.holders
    shown = holders if len(holders) <= most + 1 else holders[:most]
    room = WIDTH - len(f"  -{found.peak.sram_bytes:,} B    ")  # A name gives way to its storage.
    names = (shortened(h.name, min(_NAME_WIDTH, max(room - len(h.storage), 8))) for h in shown)
    rows = [(f"{h.size:,} B", f"{n}  {h.storage}") for h, n in zip(shown, names, strict=True)]
    if rest := holders[len(shown) :]:
        rows.append((f"{sum(h.size for h in rest):,} B", f"in {counted(len(rest), 'more buffer')}"))
    if shared := sum(holder.size for holder in found.holders) - found.peak.sram_bytes:
        mood = "could be shared" if found.composition.shared < shared else "shared"
        rows.append((f"-{shared:,} B", f"{mood} between them"))
    indent = " " * (max((len(size) for size, _ in rows), default=0) + 6)
    for number, line in enumerate(table(rows, "><")):
        yield f"  {line}"
        if number < len(shown):
            yield from wrapped(shown[number].reason, indent, indent)


def _composition(plan: Plan, composition: Composition) -> list[str]:
    parts = parts_of(plan, composition)
    rows = [("", f"{size:,} B", name, meaning) for name, size, meaning in parts]
    return table([*rows, ("", f"{sum(part[1] for part in parts):,} B", "in all", "")], "<><<")


def _advice(plan: Plan, found: Explanation, most: int) -> Iterator[str]:
    if plan.is_precompiled or not found.holders:
        return
    yield from wrapped(advice_heading(plan, found))
    shown = [advice for advice in found.advice if advice.saving > 0][:most]
    width = max((len(f"-{advice.saving:,} B") for advice in shown), default=0)
    for advice in shown:
        start = f"  {f'-{advice.saving:,} B':>{width}}  "
        yield from wrapped(advice.text, start, " " * len(start))
        indent = " " * (len(start) + 2)
        yield from wrapped(f"gives {result_of(advice)}", indent, indent)
