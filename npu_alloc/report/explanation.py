"""This module prints --explain, and its short form for a build that has failed."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..constraints.options import SIZE
from ..records.findings import Advice, Composition, Explanation, Holder
from ..records.plan import Outcome, Plan
from ..support.text import WIDTH, counted, printable, shortened, table, wrapped
from ..target.memory import Area
from .memory_map import memory_maps

_HOLDERS_IN_FULL, _HOLDERS_IN_SHORT = 12, 3
_CHANGES_IN_SHORT = 2
_NOTABLE_GROWTH = 1.1
_SRAM = Area.SRAM.value
_NAME_WIDTH = 44


def full_explanation(plan: Plan, found: Explanation) -> list[str]:
    sections = [
        [*wrapped(headline(plan, found)), *_holders(found, _HOLDERS_IN_FULL)],
        _composition(plan, found.composition),
        [line for text in (*found.cascade, *next_peaks(found)) for line in wrapped(text)],
        list(memory_maps(plan)),
        [
            *_advice(plan, found, advice_groups(plan, found)),
            *(line for text in in_vain(found) for line in wrapped(text)),
            *(line for note in found.notes for line in wrapped(f"Note: {note}")),
        ],
    ]
    return [line for section in sections if section for line in ("", *section)][1:]


def short_explanation(plan: Plan, found: Explanation, lists_peak: bool = True) -> list[str]:
    """Give the best advice. If flags meet the budget, no change to the model is shown."""
    is_met = any(advice.fits and not advice.changes_model for advice in found.advice)
    groups = [
        (heading, rows[:_CHANGES_IN_SHORT] if rows[0].changes_model else rows)
        for heading, rows in advice_groups(plan, found)
        if not (is_met and rows[0].changes_model)
    ]
    notes = () if any(advice.fits for advice in found.advice) else found.notes
    peak = [*wrapped(headline(plan, found)), *_holders(found, _HOLDERS_IN_SHORT)]
    return [
        *(peak if lists_peak else ()),
        *_advice(plan, found, groups),
        *(line for note in notes for line in wrapped(f"Note: {note}")),
        "--explain says more.",
    ]


def notes_besides(plan: Plan, found: Explanation) -> list[str]:
    """Return the plan's notes, without an estimate of what the advice gives exactly."""
    is_advised = any("--integer-io" in advice.flags for advice in found.advice)
    return [note for note in plan.notes if not (is_advised and note.startswith("--integer-io"))]


def headline(plan: Plan, found: Explanation) -> str:
    if not found.holders:
        return "Nothing lies in SRAM."
    return (
        f"Why Sram takes {plan.memory[_SRAM].used:,} B: the peak is at "
        f"{found.peak.name}, with {found.peak.sram_bytes:,} B live."
    )


class Part(NamedTuple):
    name: str
    size: int
    exact: bool = True
    meaning: str | None = None


def parts_of(plan: Plan, composition: Composition) -> list[Part]:
    """List the parts of the SRAM, or none if the list of buffers at the peak says it all."""
    idle = "free at the peak, yet inside the arena"
    if plan.target.sram_is_whole_arena and plan.arena.size.largest_scratch:
        idle = "free at the peak, or left for a kernel's scratch"
    planned = [
        ("data", composition.data, "the tensors' values, or the rows of them that are kept"),
        ("weight buffers", composition.weight_buffers, "only where they raise no limit"),
        ("layout padding", composition.layout_padding, "channels rounded up to 16 in NHCWB16"),
        ("alignment", composition.alignment, "sizes and addresses rounded up"),
        ("shared", -composition.shared, "bytes that two tensors take in turn"),
        ("fragmentation", composition.fragmentation, idle),
    ]
    parts = [Part(name, size, True, meaning) for name, size, meaning in planned]
    runtime = plan.memory[Area.SRAM.value].used - sum(part.size for part in parts)
    meaning = "its own records and scratch, which grow with the operators"
    parts.append(Part("TFLite Micro", runtime, False, meaning))
    parts = [part for part in parts if part.size]
    return parts if any(part.name not in ("data", "shared") for part in parts) else []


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
        if found.in_vain:
            return "No change that was tried saves much SRAM."
        return "None of the changes that npu-alloc can try applies to this peak."
    text = "What to change. Each line was planned again."
    meets = any(advice.fits and "--optimise" in advice.flags for advice in found.advice)
    if meets and not plan.options.optimise:
        text += f" Without --optimise {SIZE}, a budget picks the fastest plan that fits."
    if plan.outcome.cycles and plan.operators["cpu"]:
        text += " Cycles leave out the CPU's operators."
    return text


def advice_groups(plan: Plan, found: Explanation) -> list[tuple[str, list[Advice]]]:
    """Give the advice under its headings: what needs no retraining, and then the rest."""
    flags = [advice for advice in found.advice if not advice.changes_model]
    changes = [advice for advice in found.advice if advice.changes_model]
    heading = "Without retraining, by adding flags to the command:"
    if [advice.kind for advice in flags if advice.fits] == ["combined"]:
        heading = "Without retraining. No one change meets the budget, but the last line does:"
    strategy = f", with --optimise {SIZE}" * (plan.outcome.optimise != SIZE)
    of_model = f"By changing the model{strategy} (accuracy is not judged):"
    groups = (heading, flags), (of_model, changes)
    return [group for group in groups if group[1]]


def outcome_for_size(plan: Plan) -> Outcome:
    """Return what --optimise Size gives under the user's budgets. Advice is judged against it."""
    return plan.outcome if plan.outcome.optimise == SIZE else plan.alternative


def saving_of(advice: Advice, plan: Plan) -> str:
    """Give the saving against the plan in hand, which is the figure that the user has seen."""
    by_size = plan.outcome.used[_SRAM] - outcome_for_size(plan).used[_SRAM]
    return f"-{advice.saving + by_size * (advice.kind != 'optimise'):,} B"


def flags_of(advice: Advice) -> str:
    """Give the flags as a shell takes them, after any that must be left out."""
    added = printable(shlex.join(advice.flags))
    if not advice.leave_out:
        return added
    return f"Leave out {' and '.join(advice.leave_out)}" + f", and add {added}" * bool(added)


def result_of(advice: Advice, plan: Plan | None = None) -> str:
    """Give the SRAM and the price. With the plan in hand, the price is compared with its own."""
    text = f"{advice.sram_bytes:,} B of Sram"
    # A kernel's scratch takes back some of what the CPU's operator saves.
    shows_total = advice.fits is not None or "--ignore-ops" in advice.flags
    if shows_total and advice.total_bytes != advice.sram_bytes:
        text += f" (~{advice.total_bytes:,} B in all)"
    if advice.fits:
        text += ", within budget"
    elif advice.misses == (_SRAM,):
        text += ", still over budget"
    elif advice.misses:
        text += f", over budget for {' and '.join(advice.misses)}"
    if advice.cycles:
        text += f"; ~{advice.cycles:,} NPU cycles"
        if plan and plan.outcome.cycles:
            text += f" ({_change(plan.outcome.cycles, advice.cycles)})"
    text += f"; {advice.extra_macs:,} extra MACs" * bool(advice.extra_macs)
    if plan and (file := plan.outcome.used[plan.target.const_area.value]):
        has_grown = advice.file_bytes > file * _NOTABLE_GROWTH
        text += (
            f"; a file of ~{advice.file_bytes:,} B ({_change(file, advice.file_bytes)})" * has_grown
        )
    return text


def _change(before: int, after: int) -> str:
    return (
        f"{after / before:.1f}x"
        if after >= 2 * before
        else f"{round(100 * after / before) - 100:+}%"
    )


def in_vain(found: Explanation) -> Iterator[str]:
    if found.in_vain:
        start = "Tried too, for little or no gain" if found.advice else "Tried"
        yield f"{start}: {', '.join(found.in_vain)}."


def _holders(found: Explanation, most: int) -> Iterator[str]:
    """List the buffers. Those that are live for the same reason stand together, above it."""
    holders = found.holders
    by_reason: dict[str, list[Holder]] = {}
    for holder in holders if len(holders) <= most + 1 else holders[:most]:
        by_reason.setdefault(holder.reason, []).append(holder)
    shown = [holder for alike in by_reason.values() for holder in alike]
    room = WIDTH - len(f"  -{found.peak.sram_bytes:,} B    ")  # A name gives way to its storage.
    names = (shortened(h.name, min(_NAME_WIDTH, max(room - len(h.storage), 8))) for h in shown)
    rows = [(f"{h.size:,} B", f"{n}  {h.storage}") for h, n in zip(shown, names, strict=True)]
    if rest := holders[len(shown) :]:
        rows.append((f"{sum(h.size for h in rest):,} B", f"in {counted(len(rest), 'more buffer')}"))
    if shared := sum(holder.size for holder in found.holders) - found.peak.sram_bytes:
        mood = "could be shared" if found.composition.shared < shared else "shared"
        rows.append((f"-{shared:,} B", f"{mood} between them"))
    indent = " " * (max((len(size) for size, _ in rows), default=0) + 6)
    lines = iter(table(rows, "><"))
    for reason, alike in by_reason.items():
        yield from (f"  {next(lines)}" for _ in alike)
        yield from wrapped(f"these {len(alike)}: " * (len(alike) > 1) + reason, indent, indent)
    yield from (f"  {line}" for line in lines)


def _composition(plan: Plan, composition: Composition) -> list[str]:
    if not (parts := parts_of(plan, composition)):
        return []
    whole = Part("together", sum(part.size for part in parts), all(part.exact for part in parts))
    rows = [
        ("", f"{'' if part.exact else '~'}{part.size:,} B", part.name, part.meaning or "")
        for part in (*parts, whole)
    ]
    return ["Where the bytes go", *table(rows, "<><<")]


def _advice(
    plan: Plan, found: Explanation, groups: Sequence[tuple[str, Sequence[Advice]]]
) -> Iterator[str]:
    if plan.is_precompiled or not found.holders:
        return
    yield from wrapped(advice_heading(plan, found))
    width = max((len(saving_of(one, plan)) for _, rows in groups for one in rows), default=0)
    indent = " " * (width + 6)
    for heading, rows in groups:
        yield heading
        for advice in rows:
            start = f"  {saving_of(advice, plan):>{width}}  "
            if advice.changes_model:
                yield from wrapped(advice.text, start, " " * len(start))
            else:  # Flags are for pasting, so their line is never broken.
                yield start + flags_of(advice)
                yield from wrapped(f"{advice.text}.", indent, indent)
            yield from wrapped(f"Gives {result_of(advice, plan)}.", indent, indent)
