"""A `Target` is an accelerator in a system. It says where constants, arena and cache lie."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import field, fields, replace
from functools import partial

from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.writer import CACHE_LINE_BYTES

from ..support.errors import InputError, match_choice
from ..support.files import PathLike
from ..support.sizes import least, parse_size
from .accelerators import ACCELERATORS, CPU, DEFAULT_ACCELERATOR, NAMES, Accelerator
from .ini import Configuration, Section
from .memory import (
    ARENA,
    BUFFER_ALIGNMENT,
    CACHE,
    ENGINES,
    Area,
    Bank,
    Layout,
    MemoryType,
    Timing,
    parse_area,
)

TFLITE, RAW = OUTPUT_FORMATS = ("tflite", "raw")
_PORTS = ("Axi0", "Axi1")
_MOST_TIMING, _MOST_HERTZ = 1e6, 1e12  # So that sums of cycles stay within 64 bits.
_ROLES = ("const", "arena", "cache")
_TIMING_KEYS = [key.name for key in fields(Timing)]
_SYSTEM_KEYS = ["inherit", "core_clock", "axi0_port", "axi1_port"]
_MODE_KEYS = ["inherit", "arena_cache_size", *(f"{role}_mem_area" for role in _ROLES)]


@frozen
class Target:
    """Users make a `Target` with `load_target`."""

    accelerator: Accelerator
    system_config: str
    memory_mode: str
    const_area: Area
    arena_area: Area
    arena_cache_size: int | None
    """This is a hard limit on a dedicated cache, and otherwise a goal for the arena."""
    constants_occupy_sram: bool
    """This is true in Sram_Only, where Vela's convention is to report them as OnChipFlash."""
    core_clock_hz: float
    timing: Mapping[Area, Timing]
    files: Configuration | None = field(compare=False, repr=False)
    """The sections come from these .ini files. A part with no NPU has none."""
    notes: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """These name the keys of those sections that are ignored."""
    engines: tuple[str, ...] = ENGINES
    layouts: tuple[Layout, ...] = (Layout.NHWC, Layout.NHCWB16)
    constant_types: tuple[MemoryType, ...] = (MemoryType.PERMANENT_NPU, MemoryType.PERMANENT_CPU)
    alignment: int = CACHE_LINE_BYTES
    """The file and each bank start on a multiple of this. An NPU's driver wants cache lines."""
    sram_is_whole_arena: bool = False
    """SRAM's figure counts the runtime's bytes too, as stripes trade planned ones for them."""
    output_format: str | None = None
    """The firmware runs this kind of file. None means raw for TOSA, and otherwise tflite."""

    @property
    def is_raw(self) -> bool:
        """Tell whether the firmware hands one stream to the driver, with no TFLite Micro."""
        return self.output_format == RAW

    @property
    def has_dedicated_cache(self) -> bool:
        """Tell whether SRAM belongs to the NPU alone, by the ports and never by a mode's name."""
        return self.arena_area is not Area.SRAM

    @property
    def file_areas(self) -> tuple[str, ...]:
        """Name the areas whose totals count the model's file."""
        return self.const_area.value, *[Area.SRAM.value] * self.constants_occupy_sram

    @property
    def banks(self) -> tuple[Bank, ...]:
        """List the banks that a run writes without constraints, the preferred one first."""
        cache = [MemoryType.SCRATCH_FAST] * self.has_dedicated_cache
        return tuple(map(self.bank_of, [*cache, MemoryType.SCRATCH]))

    def bank_of(self, memory_type: MemoryType) -> Bank:
        if memory_type.is_permanent:
            return Bank(memory_type.value, self.const_area, memory_type, alignment=1)
        if memory_type is MemoryType.SCRATCH:
            bank = Bank(ARENA, self.arena_area, memory_type, engines=self.engines)
            return replace(bank, spans_cache=not self.is_raw)
        return Bank(CACHE, Area.SRAM, memory_type, self.arena_cache_size)

    def size_or_goal(self, bank: Bank) -> int | None:
        """Return a bank's size. With no dedicated cache, the arena cache size caps the arena's."""
        is_capped = bank.is_arena and not self.has_dedicated_cache
        return least(bank.size, self.arena_cache_size if is_capped else None)


def load_target(
    accelerator_config: str = DEFAULT_ACCELERATOR,
    *,
    config: PathLike | Sequence[PathLike] = (),
    system_config: str | None = None,
    memory_mode: str | None = None,
    arena_cache_size: int | str | None = None,
    output_format: str | None = None,
) -> Target:
    """Resolve the target from the values of Vela's flags of the same names. `config`,
    `system_config` and `memory_mode` describe an NPU's memories, so "cpu" ignores them."""
    if output_format is not None:
        output_format = match_choice(output_format, OUTPUT_FORMATS, "output format")
    if (name := match_choice(accelerator_config, NAMES, "accelerator")) == CPU.name:
        if output_format == RAW:
            raise InputError("a raw file is for an NPU. Name one, or write a .tflite file.")
        return _without_npu(None if arena_cache_size is None else parse_size(arena_cache_size))
    accelerator = ACCELERATORS[name]
    files = Configuration([config] if isinstance(config, str | os.PathLike) else config)
    target = _resolve(accelerator, files, system_config, memory_mode, arena_cache_size)
    return replace(target, output_format=output_format)


def other_memory_modes(target: Target) -> list[Target]:
    """Return a target for each other way in which its files can lay the memories out."""
    accelerator, files = target.accelerator, target.files
    if files is None:
        return []
    found = {(target.const_area, target.arena_area): target}
    for name in files.names("Memory_Mode"):
        with suppress(InputError):
            other = _resolve(accelerator, files, target.system_config, name, None)
            other = replace(other, output_format=target.output_format)
            if accelerator.can_have_dedicated_cache or not other.has_dedicated_cache:
                found.setdefault((other.const_area, other.arena_area), other)
    return list(found.values())[1:]


def _without_npu(arena_size: int | None) -> Target:
    return Target(
        accelerator=CPU,
        system_config=CPU.default_system_config,
        memory_mode=CPU.default_memory_mode,
        const_area=Area.OFF_CHIP_FLASH,
        arena_area=Area.SRAM,
        arena_cache_size=arena_size,
        constants_occupy_sram=False,
        core_clock_hz=1.0,
        timing={Area.SRAM: Timing()},
        files=None,
        engines=("CPU",),
        layouts=(Layout.NHWC,),
        constant_types=(MemoryType.PERMANENT_CPU,),
        alignment=BUFFER_ALIGNMENT,
        sram_is_whole_arena=True,
        output_format=TFLITE,
    )


def _resolve(
    accelerator: Accelerator,
    files: Configuration,
    system_config: str | None,
    memory_mode: str | None,
    arena_cache_size: int | str | None,
) -> Target:
    system = files.section("System_Config", system_config, accelerator.default_system_config)
    mode = files.section("Memory_Mode", memory_mode, accelerator.default_memory_mode)
    ports = {port: system.get(f"{port}_port", parse_area, Area.SRAM) for port in _PORTS}
    names = [*(area.value for area in (*ports.values(), *Area)), "Shram"]
    keys = [*_SYSTEM_KEYS, *(f"{name}_{key}" for name in names for key in _TIMING_KEYS)]
    notes = (*system.unknown_keys(keys), *mode.unknown_keys(_MODE_KEYS))
    const, arena, cache = (ports[mode.get(f"{role}_mem_area", _port, "Axi0")] for role in _ROLES)
    _check_areas(system, mode, const, arena, cache)
    timing = {area: _timing(system, area) for area in ports.values()}
    in_sram = const is Area.SRAM
    if in_sram:
        const = Area.ON_CHIP_FLASH
        timing[const] = timing[Area.SRAM]
    size = mode.get("arena_cache_size", parse_size, None)
    return Target(
        accelerator=accelerator,
        system_config=system.name,
        memory_mode=mode.name,
        const_area=const,
        arena_area=arena,
        arena_cache_size=size if arena_cache_size is None else parse_size(arena_cache_size),
        constants_occupy_sram=in_sram,
        core_clock_hz=system.get("core_clock", partial(_number, most=_MOST_HERTZ), 1.0),
        timing=timing,
        files=files,
        notes=notes,
    )


def _check_areas(system: Section, mode: Section, const: Area, arena: Area, cache: Area) -> None:
    if cache is not Area.SRAM:
        fault = f"the NPU's cache in {cache.value}, but it must be in Sram"
    elif arena not in (Area.SRAM, Area.DRAM):
        fault = f"the tensor arena in {arena.value}, but it must be in Sram or Dram"
    elif const is Area.SRAM and arena is not Area.SRAM:
        fault = "constants in Sram, which is the NPU's dedicated cache"
    else:
        return
    raise InputError(
        f"{mode.origin} with system config {system.name} puts {fault}. "
        "Choose another --memory-mode, or a --system-config with those memories on its ports."
    )


def _timing(system: Section, area: Area) -> Timing:
    scale, *counts = (
        system.get(f"{area.value}_{key}", _number, getattr(Timing(), key)) for key in _TIMING_KEYS
    )
    return Timing(scale, *map(int, counts))


def _port(text: str) -> str:
    return match_choice(text, _PORTS, "port")


def _number(text: str, most: float = _MOST_TIMING) -> float:
    try:
        value = float(int(text, 16)) if text.lower().startswith("0x") else float(text)
    except (ValueError, OverflowError):
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(f"{text!r} is not a number of 0 or more. Write it like 32, 0.5 or 500e6.")
    if value > most or 0 < value < 1 / _MOST_TIMING:
        raise InputError(
            f"{value:g} is beyond any hardware. Give 0, or {1 / _MOST_TIMING:g} to {most:g}."
        )
    return value
