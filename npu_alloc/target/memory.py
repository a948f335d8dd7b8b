"""Memory areas, memory types and layouts, under Vela's names, and the banks of a board."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from ..support.errors import InputError, match_choice

BUFFER_ALIGNMENT = 16
"""TFLite Micro rounds every buffer up to this, and the NPU's DMA and bricks need it."""
BRICK_CHANNELS = 16
MAX_ALIGNMENT = 65536
ENGINES = "CPU", "NPU"
ARENA, CACHE = "arena", "cache"
RUNTIME = "Runtime"
"""What reports list TFLite Micro's own share of the arena as, beside the memory types."""


class Area(Enum):
    SRAM = "Sram"
    DRAM = "Dram"
    ON_CHIP_FLASH = "OnChipFlash"
    OFF_CHIP_FLASH = "OffChipFlash"


def check_alignment(alignment: int, least: int, what: str) -> None:
    if not least <= alignment <= MAX_ALIGNMENT or alignment & (alignment - 1):
        raise InputError(
            f"{what} is {alignment}. Give a power of two from {least} to {MAX_ALIGNMENT}."
        )


def parse_area(name: str) -> Area:
    return Area(match_choice(name, (area.value for area in Area), "memory area"))


class MemoryType(Enum):
    SCRATCH = "Scratch"  # The tensor arena.
    SCRATCH_FAST = "Scratch_fast"  # The NPU's own cache, where that is apart from the arena.
    BANK = "Bank"  # A further memory, which a compiled file cannot address.
    PERMANENT_NPU = "Permanent_NPU"
    PERMANENT_CPU = "Permanent_CPU"

    @property
    def is_permanent(self) -> bool:
        return self in (MemoryType.PERMANENT_NPU, MemoryType.PERMANENT_CPU)


@dataclass(frozen=True, slots=True)
class Reserved:
    """Bytes [start, stop) of a memory, which a run must leave as they are."""

    start: int
    stop: int
    name: str
    origin: str


@dataclass(frozen=True, slots=True)
class Bank:
    """A memory whose offsets count from 0."""

    name: str
    area: Area
    memory_type: MemoryType
    size: int | None = None
    alignment: int = BUFFER_ALIGNMENT
    engines: tuple[str, ...] = ENGINES
    reserved: tuple[Reserved, ...] = ()
    origin: str = ""
    """The line that describes it, if the constraints do."""
    sized_by: str = "the arena cache size"
    """What sets its size."""

    @property
    def is_arena(self) -> bool:
        return self.memory_type is MemoryType.SCRATCH

    @property
    def is_cache(self) -> bool:
        return self.memory_type is MemoryType.SCRATCH_FAST

    @property
    def is_further(self) -> bool:
        return self.memory_type is MemoryType.BANK

    @property
    def takes_weights(self) -> bool:
        return self.area is Area.SRAM and "NPU" in self.engines

    @property
    def label(self) -> str:
        """What reports list it as, among the types of its area."""
        return self.name if self.is_further else self.memory_type.value

    @property
    def title(self) -> str:
        """What reports call it when it stands alone."""
        return self.name if self.origin else self.area.value


class Layout(Enum):
    NHWC = "NHWC"
    NHCWB16 = "NHCWB16"  # [row][brick of 16 channels][column][channel]; only the NPU reads it.


@dataclass(frozen=True, slots=True)
class Timing:
    """One area's keys in a system configuration, with Vela's defaults."""

    clock_scale: float = 1.0
    ports_used: int = 1
    burst_length: int = 1
    read_latency: int = 0
    write_latency: int = 0
    max_reads: int = 0
    max_writes: int = 0
