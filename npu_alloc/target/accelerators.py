"""The Ethos-U accelerators. Figures and defaults are those of Vela 5.2.0."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Accelerator:
    name: str
    address_bits: int
    default_system_config: str
    default_memory_mode: str
    is_modelled: bool
    """Whether our lowering is this hardware's. If not, every figure is an estimate."""


_FAMILIES = {
    "u55": ((32, 64, 128, 256), 32, "Ethos_U55_High_End_Embedded", "Shared_Sram", True),
    "u65": ((256, 512), 40, "Ethos_U65_Client_Server", "Dedicated_Sram_384KB", True),
    "u85": (
        (128, 256, 512, 1024, 2048),
        40,
        "Ethos_U85_SYS_DRAM_Mid",
        "Dedicated_Sram_384KB",
        False,
    ),
}

ACCELERATORS = {
    name: Accelerator(name, bits, system, mode, is_modelled)
    for family, (sizes, bits, system, mode, is_modelled) in _FAMILIES.items()
    for name in (f"ethos-{family}-{macs}" for macs in sizes)
}
DEFAULT_ACCELERATOR = "ethos-u55-256"
