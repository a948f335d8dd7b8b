"""This module merges the memories that users describe with the target's banks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ..support.errors import InputError
from ..target.description import Target
from ..target.memory import (
    ARENA,
    BUFFER_ALIGNMENT,
    CACHE,
    ENGINES,
    Area,
    Bank,
    MemoryType,
    Reserved,
)
from .statements import Memory, listed


def banks_of(memories: Sequence[Memory], target: Target) -> tuple[Bank, ...]:
    """Return the banks in order of preference. By default SRAM comes before DRAM."""
    _check_names(memories)
    defaults = {bank.name: bank for bank in target.banks}
    roles = {memory.role for memory in memories}
    ranked = [(memory.preference, _bank(memory, defaults, target)) for memory in memories]
    ranked[:0] = [(None, bank) for role, bank in defaults.items() if role not in roles]
    ranked.sort(key=lambda p: (math.inf if p[0] is None else p[0], p[1].area is not Area.SRAM))
    arena = next(bank for _, bank in ranked if bank.is_arena)
    cause = f"{arena.sized_by}, as TFLite Micro needs an arena as large as the cache,"
    size = arena.size if arena.spans_cache else None
    return tuple(bank.limited(size, cause) if bank.is_cache else bank for _, bank in ranked)


def _check_names(memories: Sequence[Memory]) -> None:
    seen: dict[str, Memory] = {}
    for memory in memories:
        for key in filter(None, {memory.name.lower(), memory.role}):
            if (other := seen.setdefault(key, memory)) is not memory:
                raise InputError(
                    f"{other.origin} and {memory.origin} both describe "
                    f"{f'the {key}' if key in (ARENA, CACHE) else memory.name}. Remove one."
                )
    further = [memory for memory in memories if not memory.role]
    if further and ARENA not in seen:
        raise InputError(
            f"{further[0].origin}: none of the memories is the tensor arena. "
            f'Add role = "{ARENA}" to the one that TFLite Micro is given.'
        )


def _bank(memory: Memory, defaults: dict[str, Bank], target: Target) -> Bank:
    """Build a memory's bank, starting from the target's bank of the same role if it has one."""
    if memory.role and memory.role not in defaults:
        raise InputError(
            f"{memory.origin}: {memory.name} is the NPU's dedicated cache, but "
            f"{target.memory_mode} has none. Make it an ordinary memory, or use --memory-mode "
            "Dedicated_Sram."
        )
    area = Area(memory.area or Area.SRAM.value)
    bank = defaults[memory.role] if memory.role else Bank(memory.name, area, MemoryType.BANK)
    if memory.area and bank.area is not area:
        raise InputError(
            f"{memory.origin}: {memory.name} is in {area.value}, but {target.memory_mode} has the "
            f"{memory.role} in {bank.area.value}. Leave out its area, or use another --memory-mode."
        )
    engines = tuple(e for e in ENGINES if e in listed(memory.engines or bank.engines))
    if bank.area not in target.timing and "NPU" in engines:
        raise InputError(
            f"{memory.origin}: the NPU has no port to {area.value} in {target.system_config}. "
            f'Give {memory.name} engines = ["CPU"], or use another --system-config.'
        )
    reserved = (Reserved(int(a), int(b), "reserved", memory.origin) for a, b in memory.reserved)
    return replace(
        bank.limited(None if memory.size is None else int(memory.size), memory.origin),
        name=memory.name,
        alignment=max(int(memory.alignment or 0), BUFFER_ALIGNMENT),
        engines=engines,
        reserved=tuple(reserved),
        origin=memory.origin,
    )
