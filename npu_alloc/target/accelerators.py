"""This module lists the accelerators. Figures and defaults are those of Vela 5.2.0."""

from __future__ import annotations

from dataclasses import dataclass

MAX_WEIGHT, MAX_WEIGHT_SUM = 255, 127 * 65536
"""These limit the magnitude of one weight, and the sum of those of one output channel."""


@dataclass(frozen=True, slots=True)
class Core:
    """A `Core` has one core's geometry. Its own memory, SHRAM, is counted in banks of 1 KiB."""

    banks: int
    microblock: tuple[int, int, int]
    """The core makes this many rows, columns and channels at once."""
    granule: int
    """An input buffer takes a multiple of this many banks, or twice that for 32-bit data."""
    accumulator_granules: tuple[int, int]
    """Accumulators of 32 and of 40 bits take multiples of these many banks."""

    @property
    def keeps_tables(self) -> bool:
        """Tell whether the lookup tables' banks are set aside even for a kernel with no table."""
        return self.banks > 16


@dataclass(frozen=True, slots=True)
class Accelerator:
    name: str
    macs: int
    address_bits: int
    port_bytes: int
    default_system_config: str
    default_memory_mode: str
    is_modelled: bool
    """This is true if our lowering is this hardware's. If not, every figure is an estimate."""
    can_have_dedicated_cache: bool = False
    """An Ethos-U55 can only read through its second port, so its arena must be in SRAM."""

    @property
    def core(self) -> Core:
        return _CORES[min(self.macs, 256)]

    @property
    def cores(self) -> int:
        return 2 if self.macs > 256 else 1


_CORES = {
    32: Core(16, (1, 1, 4), 2, (4, 4)),
    64: Core(16, (1, 1, 8), 2, (4, 8)),
    128: Core(24, (1, 2, 8), 4, (8, 12)),
    256: Core(48, (2, 2, 8), 8, (16, 20)),
}
_DEDICATED = "Dedicated_Sram_384KB"
_U55 = (32, 8, "Ethos_U55_High_End_Embedded", "Shared_Sram", True, False)
_U65 = (40, 16, "Ethos_U65_Client_Server", _DEDICATED, True, True)
_U85 = (40, 16, "Ethos_U85_SYS_DRAM_Mid", _DEDICATED, False, True)

ACCELERATORS = {
    accelerator.name: accelerator
    for accelerator in (
        *(Accelerator(f"ethos-u55-{macs}", macs, *_U55) for macs in (32, 64, 128, 256)),
        *(Accelerator(f"ethos-u65-{macs}", macs, *_U65) for macs in (256, 512)),
        *(Accelerator(f"ethos-u85-{macs}", macs, *_U85) for macs in (128, 256, 512, 1024, 2048)),
    )
}
CPU = Accelerator("cpu", 0, 32, 4, "none", "none", is_modelled=True)
"""`CPU` stands for a part with no NPU, so it is not among the `ACCELERATORS`."""
NAMES = (*ACCELERATORS, CPU.name)
DEFAULT_ACCELERATOR = "ethos-u55-256"
