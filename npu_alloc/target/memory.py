"""This module has Vela's memory areas, memory types and layouts, and the banks of a board."""

from __future__ import annotations

from dataclasses import replace

from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.keys import KeyEnum

from ..support.errors import DoesNotFitError, InputError, match_choice

BUFFER_ALIGNMENT = 16
"""TFLite Micro rounds every buffer up to this, and the NPU's DMA and bricks need it."""
BRICK_CHANNELS = 16
MAX_ALIGNMENT = 65536
ENGINES = "CPU", "NPU"
ARENA, CACHE = "arena", "cache"
RUNTIME = "Runtime"
"""Reports list TFLite Micro's own share of the arena under this name, beside the memory types."""


class Area(KeyEnum):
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


class MemoryType(KeyEnum):
    SCRATCH = "Scratch"  # This is the tensor arena.
    SCRATCH_FAST = "Scratch_fast"  # This is the NPU's cache, if that is apart from the arena.
    BANK = "Bank"  # This is a further memory, which a compiled file cannot address.
    PERMANENT_NPU = "Permanent_NPU"
    PERMANENT_CPU = "Permanent_CPU"

    @property
    def is_permanent(self) -> bool:
        return self in (MemoryType.PERMANENT_NPU, MemoryType.PERMANENT_CPU)


@frozen
class Reserved:
    """A run must leave the bytes [start, stop) of a bank as they are."""

    start: int
    stop: int
    name: str
    origin: str
    holds_tensor: bool = False


@frozen
class Bank:
    """A `Bank` is one memory of the board. Its offsets count from 0."""

    name: str
    area: Area
    memory_type: MemoryType
    size: int | None = None
    alignment: int = BUFFER_ALIGNMENT
    engines: tuple[str, ...] = ENGINES
    reserved: tuple[Reserved, ...] = ()
    origin: str = ""
    """The origin is the line of the constraints that describes the bank, if there is one."""
    sized_by: str = "the arena cache size"
    """Messages name this as the setting that gives the bank its size."""
    spans_cache: bool = False
    """TFLite Micro takes a dedicated cache for a tensor, so its arena must be as large as that,
    although the driver then points the NPU elsewhere."""

    def limited(self, size: int | None, sized_by: str) -> Bank:
        """Return the bank with that size and that cause for it, unless its own is as tight."""
        is_tighter = size is not None and (self.size is None or size < self.size)
        return replace(self, size=size, sized_by=sized_by) if is_tighter else self

    def too_small(self, need: str) -> DoesNotFitError:
        """Return the error for a plan that the bank cannot hold. `need` ends with a remedy."""
        cause = f"{self.size_clause}, and {need}"
        return DoesNotFitError(f"no plan found that fits the memories: {cause}")

    @property
    def size_clause(self) -> str:
        return f"{self.sized_by} gives {self.name} {self.size:,} B"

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
        """Return the name that reports list the bank under, among the memory types of its area."""
        return self.name if self.is_further else self.memory_type.value

    @property
    def title(self) -> str:
        """Return the name that reports give the bank when it stands alone."""
        return self.name if self.origin else self.area.value


class Layout(KeyEnum):
    NHWC = "NHWC"
    NHCWB16 = "NHCWB16"  # Only the NPU reads this: [row][brick of 16 channels][column][channel].


@frozen
class Timing:
    """A `Timing` holds one area's keys from a system configuration, with Vela's defaults."""

    clock_scale: float = 1.0
    ports_used: int = 1
    burst_length: int = 1
    read_latency: int = 0
    write_latency: int = 0
    max_reads: int = 0
    max_writes: int = 0
