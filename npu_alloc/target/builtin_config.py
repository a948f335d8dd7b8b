"""This module has the sections of Vela 5.2.0's Arm/vela.ini, so Vela need not be installed."""

from __future__ import annotations

from dataclasses import asdict

from .memory import Timing

BUILTIN_PATH = "Arm/vela.ini"


def _sram(in_flight: int, latency: int = 32, ports: int = 1) -> Timing:
    burst = 32 if ports == 1 else 64  # Only the U85 has several ports, and it bursts 64 B.
    return Timing(1.0, ports, burst, latency, latency, in_flight, in_flight)


def _flash(scale: float, latency: int = 64) -> tuple[str, Timing]:
    return "OffChipFlash", Timing(scale, 1, 128, latency, 0, 2, 0)


def _dram(scale: float, reads: int, ports: int = 1) -> tuple[str, Timing]:
    return "Dram", Timing(scale, ports, 128, 500, 250, reads, reads // 2)


# Each system has its clock in MHz, the SRAM on port 0, and the area on port 1.
_SYSTEMS = {
    "U55_Deep_Embedded": (200, _sram(8), _flash(0.0625)),
    "U55_High_End_Embedded": (500, _sram(4), _flash(0.125)),
    "U65_Embedded": (500, _sram(8), _flash(0.0625)),
    "U65_Mid_End": (500, _sram(8), _dram(0.46875, 12)),
    "U65_High_End": (1000, _sram(16), _dram(0.234375, 24)),
    "U65_Client_Server": (1000, _sram(16), _dram(0.75, 24)),
    "U85_SYS_Flash_Low": (200, _sram(8, latency=8, ports=2), _flash(0.0625, latency=32)),
    "U85_SYS_Flash_High": (500, _sram(8, ports=2), _flash(0.0625)),
    "U85_SYS_DRAM_Low": (500, _sram(8, latency=16, ports=2), _dram(0.46875, 24)),
    "U85_SYS_DRAM_Mid": (1000, _sram(8, ports=2), _dram(0.75, 64)),
    "U85_SYS_DRAM_High": (1000, _sram(8, ports=4), _dram(0.75, 64, ports=2)),
}
# Each memory mode has the ports of the constants, the arena and the cache.
_MODES = {"Sram_Only": (0, 0, 0), "Shared_Sram": (1, 0, 0), "Dedicated_Sram": (1, 1, 0)}
_CACHE_SIZES_KIB = (256, 384, 512)


def builtin_sections() -> dict[str, dict[str, str]]:
    sections = {}
    for name, (mhz, sram, (area, timing)) in _SYSTEMS.items():
        keys = {"core_clock": f"{mhz}e6", "axi0_port": "Sram", "axi1_port": area}
        for prefix, values in (("Sram", sram), (area, timing)):
            keys.update({f"{prefix}_{key}": str(value) for key, value in asdict(values).items()})
        sections[f"System_Config.Ethos_{name}"] = keys
    for name, ports in _MODES.items():
        roles = zip(("const", "arena", "cache"), ports, strict=True)
        sections[f"Memory_Mode.{name}"] = {f"{role}_mem_area": f"Axi{n}" for role, n in roles}
    for kib in _CACHE_SIZES_KIB:
        sections[f"Memory_Mode.Dedicated_Sram_{kib}KB"] = {
            "inherit": "Memory_Mode.Dedicated_Sram",
            "arena_cache_size": str(kib * 1024),
        }
    return sections
