"""Memory areas, memory types and layouts, under Vela's names."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from ..errors import choose

BUFFER_ALIGNMENT = 16
"""TFLite Micro rounds every buffer up to this, and the NPU's DMA and bricks need it."""
BRICK_CHANNELS = 16


class Area(Enum):
    SRAM = "Sram"
    DRAM = "Dram"
    ON_CHIP_FLASH = "OnChipFlash"
    OFF_CHIP_FLASH = "OffChipFlash"


def parse_area(name: str) -> Area:
    return Area(choose(name, (area.value for area in Area), "memory area"))


class MemoryType(Enum):
    SCRATCH = "Scratch"  # The tensor arena.
    SCRATCH_FAST = "Scratch_fast"  # The NPU's own cache, where that is apart from the arena.
    PERMANENT_NPU = "Permanent_NPU"
    PERMANENT_CPU = "Permanent_CPU"

    @property
    def is_permanent(self) -> bool:
        return self in (MemoryType.PERMANENT_NPU, MemoryType.PERMANENT_CPU)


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
