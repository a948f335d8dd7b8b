"""This module lists the accelerators. Figures and defaults are those of Vela 5.2.0."""

from __future__ import annotations

from tflite_frontend.model.frozen import frozen

from .families.family import Family
from .families.u55 import U55
from .families.u85 import U85

MAX_WEIGHT, MAX_WEIGHT_SUM = 255, 127 * 65536
"""These limit the magnitude of one weight, and the sum of those of one output channel."""


@frozen
class Accelerator:
    name: str
    macs: int
    address_bits: int
    port_bytes: int
    default_system_config: str
    default_memory_mode: str
    can_have_dedicated_cache: bool = False
    """An Ethos-U55 can only read through its second port, so its arena must be in SRAM."""
    npu: Family | None = None

    @property
    def family(self) -> Family:
        assert self.npu, "the part has no NPU"
        return self.npu


_DEDICATED = "Dedicated_Sram_384KB"
_U55 = (32, 8, "Ethos_U55_High_End_Embedded", "Shared_Sram", False)
_U65 = (40, 16, "Ethos_U65_Client_Server", _DEDICATED, True)
_U85 = (40, 16, "Ethos_U85_SYS_DRAM_Mid", _DEDICATED, True)

ACCELERATORS = {
    accelerator.name: accelerator
    for accelerator in (
        *(Accelerator(f"ethos-u55-{n}", n, *_U55, U55(n)) for n in (32, 64, 128, 256)),
        *(Accelerator(f"ethos-u65-{n}", n, *_U65, U55(n, is_u65=True)) for n in (256, 512)),
        *(Accelerator(f"ethos-u85-{n}", n, *_U85, U85(n)) for n in (128, 256, 512, 1024, 2048)),
    )
}
CPU = Accelerator("cpu", 0, 32, 4, "none", "none")
"""`CPU` stands for a part with no NPU, so it is not among the `ACCELERATORS`."""
NAMES = (*ACCELERATORS, CPU.name)
DEFAULT_ACCELERATOR = "ethos-u55-256"
