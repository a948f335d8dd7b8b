"""This module lists the target as the flags and .ini files resolve it, for --verbose-config."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from ..records.plan import Plan
from ..support.text import printable


def configuration(plan: Plan) -> Iterator[str]:
    target = plan.target
    if target.files is None:
        yield "Configuration: a part with no NPU has no system config or memory mode."
        return
    yield printable(f"Configuration files: {', '.join(target.files.paths)}")
    yield printable(f"System Configuration ({target.system_config}):")
    yield f"   core_clock = {target.core_clock_hz:.0f}"
    for area, timing in target.timing.items():
        yield from (f"   {area.value}_{key} = {value}" for key, value in asdict(timing).items())
    yield printable(f"Memory Mode ({target.memory_mode}):")
    in_sram = ", which lies in Sram" * target.constants_occupy_sram
    yield f"   constants in {target.const_area.value}{in_sram}"
    yield f"   arena in {target.arena_area.value}"
    yield f"   cache in Sram, {'dedicated' if target.has_dedicated_cache else 'within the arena'}"
    if target.arena_cache_size is not None:
        meaning = "a limit on the cache" if target.has_dedicated_cache else "a target for the arena"
        yield f"   arena_cache_size = {target.arena_cache_size}, {meaning}"
