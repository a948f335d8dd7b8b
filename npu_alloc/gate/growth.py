"""This module compares a plan with its baseline."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from warnings import warn

from ..records.findings import CPU_OPERATORS, CYCLES, SMALLEST_SRAM, Change, Comparison, Excess
from ..records.plan import Plan
from ..report.as_json import gated_report
from ..report.layers import layers_of
from ..report.tradeoff import cpu_caveat
from ..support.errors import InputError
from ..support.files import PathLike, check_writable, write_files
from ..support.text import amount
from ..target.memory import Area
from .baseline import REFRESH, Baseline, read_baseline
from .causes import causes_of_growth, causes_of_slowness, on_the_cpu
from .first_release import as_stored, differences, is_of_first_release, like_for_like
from .matching import Pair, matched
from .snapshot import Figure, Snapshot, is_same, read_snapshot
from .tolerance import Tolerance, ToleranceLike, parse_tolerance

_ACCEPT = f"If that is intended, run with {REFRESH}."
_SYMMETRIC = "force_symmetric_int_weights"
_INTERFACE = {"integer_io": False, "stream_input": False, "output_format": "tflite"}
"""A baseline that does not name these was stored with these values."""
_FLAGS = {
    key: f"--{key.replace('_', '-')}"
    for key in (
        *("accelerator_config", "system_config", "memory_mode", "arena_cache_size", "optimise"),
        *("tensor_allocator", "cpu_tensor_alignment", "hillclimb_max_iterations", "ignore_ops"),
        *("constraints", "preserve_inputs", "optimisation_level", "shared_arena"),
        *("kernels", "max_extra_macs", "keep_graph", "max_cycles", _SYMMETRIC),
        *_INTERFACE,
    )
} | {
    "budgets": "--max",
    "lanes": "lanes",
    "spare_sram_for_lanes": "--lanes",
    "disable": "the --disable flags",
}


class OtherSettings(InputError):
    """The baseline was made for another target, or with other options."""

    def __init__(self, name: str, difference: str) -> None:
        super().__init__(
            f"{name}: {difference}. Plan it as it was stored, or store it anew with {REFRESH}."
        )
        self.difference = difference


def check_baseline(
    plan: Plan, baseline: PathLike | Mapping[str, Any], tolerance: ToleranceLike = 0
) -> list[Excess]:
    """List what has grown by more than `tolerance` since a baseline or a JSON report."""
    stored = read_baseline(baseline)
    key = stored.required_key(plan.model_path, [plan.model_path])
    comparison = compare(plan, stored, key, parse_tolerance(tolerance))
    for text in (*comparison.warnings, *comparison.notes):
        warn(text, stacklevel=2)
    return list(comparison.excesses)


def update_baseline(path: PathLike, *plans: Plan) -> None:
    """Store the plans in a baseline file, which is made if it is missing."""
    check_writable(path)
    write_files({os.fspath(path): read_baseline(path, may_be_new=True).refreshed(plans)})


def compare(
    plan: Plan, baseline: Baseline, key: str, tolerance: Tolerance, restates: bool = True
) -> Comparison:
    """Compare a plan with an entry. If `restates`, for one of 0.1.0 plan as that release did."""
    old = baseline.snapshot(key)
    if not (restates and is_of_first_release(old)):
        return _compare(plan, baseline, key, old, tolerance)
    tried = []
    for restated in as_stored(plan, old):
        found = _compare(restated, baseline, key, old, tolerance)
        tried.append(replace(found, warnings=(*differences(plan, restated), *found.warnings)))
        if not found.excesses:
            return tried[-1]
    return tried[0]


def _compare(
    plan: Plan, baseline: Baseline, key: str, old: Snapshot, tolerance: Tolerance
) -> Comparison:
    layers = layers_of(plan)
    new = replace(read_snapshot(gated_report(plan, layers)), layers=tuple(layers))
    if is_of_first_release(old):
        old, new = like_for_like(plan, old, new, tolerance)
    if settings := _differences(plan, old, new):
        raise OtherSettings(baseline.name, f"{key or 'it'} was stored with {'; '.join(settings)}")
    pairs = matched(old.layers, layers) if old.layers is not None else []
    changes, excesses = list(_changes(old, new, tolerance)), list[Excess]()
    for change in (change for change in changes if change.after > change.limit):
        is_told = change.area == SMALLEST_SRAM and any(e.is_in_sram for e in excesses)
        causes = () if is_told else tuple(causes_of_growth(change.area, plan, old, new, pairs))
        excesses.append(Excess(change.area, change.after, change.limit, _grown(change), causes))
    if old.cycles is not None and new.cycles is not None and not _has_more_on_the_npu(pairs):
        limit = tolerance.limit(CYCLES, old.cycles)
        changes.append(time := Change(CYCLES, old.cycles, new.cycles, limit, False, False))
        if time.after > limit:
            causes = tuple(causes_of_slowness(plan, pairs))
            excesses.append(Excess(CYCLES, time.after, limit, _slower(plan, time), causes))
    if (count := old.cpu_operators) is not None and plan.fallbacks is not None:
        changes.append(Change(CPU_OPERATORS, count, plan.operators["cpu"], count, True, True))
        excesses += _fallen(plan, count, pairs)
    changed = tuple(filter(_differs, pairs))
    notes, warnings = _notes(plan, baseline, key, old, new), _warnings(old, new, pairs, tolerance)
    return Comparison(tuple(changes), changed, tuple(excesses), tuple(notes), tuple(warnings))


def _changes(old: Snapshot, new: Snapshot, tolerance: Tolerance) -> Iterator[Change]:
    for area in (area for area in new.memory if area in old.memory):
        before, after, exact = _alike(old.memory[area], new.memory[area])
        was_exact = exact or (bool(old.memory[area].exact) and before == old.memory[area].used)
        yield Change(area, before, after, tolerance.limit(area, before), exact, was_exact)
    if old.smallest_sram is not None and not (old.is_smallest and new.is_smallest):
        sram, before = Area.SRAM.value, old.smallest_sram
        limit, exact = tolerance.limit(sram, before), bool(new.memory[sram].exact)
        yield Change(SMALLEST_SRAM, before, new.smallest_sram or 0, limit, exact, exact)


def _differences(plan: Plan, old: Snapshot, new: Snapshot) -> list[str]:
    """Name the settings that differ. Limits count where they can have changed the plan, and the
    contents of a section are named only if all the flags agree."""
    was, now = _INTERFACE | dict(old.settings), dict(new.settings)
    if is_of_first_release(old):
        was.setdefault(_SYMMETRIC, False)
    is_same_size = old.sram == new.sram or (old.is_smallest and new.is_smallest)
    if is_same_size and not plan.target.has_dedicated_cache:
        del now["budgets"], now["max_cycles"]
    keys = [key for key, value in now.items() if not is_same(was.get(key, value), value)]
    return [
        f"{_FLAGS.get(key, key)} {_spelt(was[key])}, not {_spelt(now[key])}"
        for key in [key for key in keys if key in _FLAGS] or keys
    ]


def _spelt(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list):
        return ",".join(map(str, value)) or "unset"
    return "unset" if value is None else str(value)


def _alike(old: Figure, new: Figure) -> tuple[int, int, bool]:
    """Return two comparable figures, and whether they are exact. If one is not, use estimates."""
    if old.exact is None or old.exact == new.exact:
        return old.used, new.used, bool(new.exact)
    return old.estimate or old.used, new.estimate or new.used, False


def _grown(change: Change) -> str:
    before, grown = change.before, change.after - change.before
    beyond = f", {change.after - change.limit:,} B beyond the tolerance" * (change.limit > before)
    subject = "The smallest plan's Sram" if change.area == SMALLEST_SRAM else change.area
    return (
        f"{subject} grew by {grown:,} B{_share(change)}{beyond}: from {before:,} B to "
        f"{amount(change.after, change.exact)}. {_ACCEPT}"
    )


def _share(change: Change) -> str:
    return f" ({(change.after - change.before) / change.before:.1%})" if change.before else ""


def _has_more_on_the_npu(pairs: Sequence[Pair]) -> bool:
    """Tell whether operators have moved to the NPU, whose cycles then cover other work."""
    return any(a and b and a.on_cpu and not b.on_cpu for a, b in pairs)


def _slower(plan: Plan, change: Change) -> str:
    before, grown = change.before, change.after - change.before
    return (
        f"The NPU's cycles grew by {grown:,}{_share(change)}, {change.after - change.limit:,} "
        f"beyond the tolerance for them: from an estimated {before:,} to {change.after:,}"
        f"{cpu_caveat(plan)}. {_ACCEPT}"
    )


def _fallen(plan: Plan, before: int, pairs: Sequence[Pair]) -> Iterator[Excess]:
    """Fail if any operator has left the NPU, even if another has moved to it."""
    now = plan.operators["cpu"]
    moved = sum(bool(old and new and new.on_cpu and not old.on_cpu) for old, new in pairs)
    if count := max(now - before, moved):
        message = (
            f"{count} more operator{' is' if count == 1 else 's are'} off the NPU: the CPU runs "
            f"{now}, and ran {before}. {_ACCEPT}"
        )
        yield Excess(CPU_OPERATORS, now, now - count, message, tuple(on_the_cpu(plan, pairs)))


def _differs(pair: Pair) -> bool:
    old, new = pair
    return not old or not new or replace(old, name=new.name) != new


def _notes(plan: Plan, baseline: Baseline, key: str, old: Snapshot, new: Snapshot) -> Iterator[str]:
    if old.version not in (None, new.version):
        yield (
            f"The baseline is from npu-alloc {old.version}, and this is {new.version}, so a "
            "difference may come from the planner and not from the model."
        )
    if old.cycles is None and new.cycles is not None:
        yield f"The baseline has no cycles, so time is not gated until {REFRESH} stores them."
    if key and baseline.keys_of([plan.model_path]) != [key]:
        yield f"{plan.model_path} has no entry of its own, so it is compared with {key}."


def _warnings(
    old: Snapshot, new: Snapshot, pairs: Sequence[Pair], tolerance: Tolerance
) -> Iterator[str]:
    for area, figure in new.memory.items():
        before = old.memory.get(area)
        if before is None:
            yield f"The baseline has no figure for {area}, so that is not gated."
        elif before.exact is None and not figure.exact:
            yield f"{area} is an estimate here, and the baseline does not say if its own is one."
        elif before.exact not in (None, figure.exact):
            both = "the two estimates" if before.estimate or figure.estimate else "unlike figures"
            yield (
                f"{area} is {'exact' if figure.exact else 'an estimate'} here but not in the "
                f"baseline, so {both} were compared. Flash is exact when a model is written or "
                "verified, or a budget holds its file; do that in both runs or in neither."
            )
    if new.cycles is not None and _has_more_on_the_npu(pairs):
        yield f"Operators have moved to the NPU, so its cycles are not gated until {REFRESH}."
    for name in tolerance.margins:
        if name not in (None, *new.memory, *[CYCLES] * (new.cycles is not None)):
            yield f"--tolerance {name} has no effect: this target does not use {name}."
