"""This module reads a driver payload: which hardware it is for, and the commands in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...support.errors import VerificationError

BANK_BYTES = 1024
TABLE_BYTES = 2048
"""Lookup tables lie in this many bytes at the end of SHRAM, the NPU's own memory."""


@dataclass(frozen=True, slots=True)
class Hardware:
    banks: int
    microblock: tuple[int, int, int]
    """The microblock is given as height, width and depth."""
    cores: int = 1
    transfers_in_flight: int = 1

    @property
    def table_address(self) -> int:
        return self.banks * BANK_BYTES - TABLE_BYTES

    @property
    def kernels_reach_tables(self) -> bool:
        """Say whether SHRAM is so small that a kernel with no table uses the tables' banks."""
        return self.banks == 16


_HARDWARE = {
    0x1005: Hardware(16, (1, 1, 4)),
    0x1006: Hardware(16, (1, 1, 8)),
    0x1807: Hardware(24, (1, 2, 8)),
    0x3008: Hardware(48, (2, 2, 8)),
    0x10003008: Hardware(48, (2, 2, 8), transfers_in_flight=2),
    0x10006009: Hardware(48, (2, 2, 8), cores=2, transfers_in_flight=2),
}
_ACTIONS = {
    0x00: "STOP",
    0x02: "CONV",
    0x03: "DEPTHWISE",
    0x05: "POOL",
    0x06: "ELEMENTWISE",
    0x10: "DMA_START",
    0x11: "DMA_WAIT",
    0x12: "KERNEL_WAIT",
}


def _numbered(groups: Mapping[int, str]) -> dict[int, str]:
    return {n: name for at, names in groups.items() for n, name in enumerate(names.split(), at)}


_SHORT_REGISTERS = _numbered(
    {
        0x100: "PAD_TOP PAD_LEFT PAD_RIGHT PAD_BOTTOM IFM_DEPTH IFM_PRECISION",
        0x107: "UPSCALE",
        0x109: "IFM_ZERO_POINT IFM_WIDTH0 IFM_HEIGHT0 IFM_HEIGHT1 IFM_IB_END",
        0x10F: "IFM_REGION",
        0x111: "OFM_WIDTH OFM_HEIGHT OFM_DEPTH OFM_PRECISION",
        0x115: "BLOCK_WIDTH BLOCK_HEIGHT BLOCK_DEPTH OFM_ZERO_POINT",
        0x11A: "OFM_WIDTH0 OFM_HEIGHT0 OFM_HEIGHT1",
        0x11F: "OFM_REGION KERNEL_WIDTH KERNEL_HEIGHT KERNEL_STRIDE PARALLEL_MODE ACC_FORMAT",
        0x125: "ACTIVATION ACTIVATION_MIN ACTIVATION_MAX WEIGHT_REGION SCALE_REGION",
        0x12D: "AB_START",
        0x12F: "BLOCKDEP DMA_SRC_REGION DMA_DST_REGION",
        0x180: "IFM2_BROADCAST IFM2_SCALAR",
        0x185: "IFM2_PRECISION",
        0x189: "IFM2_ZERO_POINT IFM2_WIDTH0 IFM2_HEIGHT0 IFM2_HEIGHT1 IFM2_IB_START",
        0x18F: "IFM2_REGION",
    }
)
_ADDRESSING = "{0}_BASE0 {0}_BASE1 {0}_BASE2 {0}_BASE3 {0}_STRIDE_X {0}_STRIDE_Y {0}_STRIDE_C"
_LONG_REGISTERS = _numbered(
    {
        0x00: _ADDRESSING.format("IFM"),
        0x10: _ADDRESSING.format("OFM"),
        0x20: "WEIGHT0_BASE WEIGHT0_LENGTH SCALE0_BASE SCALE0_LENGTH OFM_SCALE OPA_SCALE OPB_SCALE",
        0x30: "DMA_SRC DMA_DST DMA_LENGTH",
        0x80: _ADDRESSING.format("IFM2"),
        0x90: "WEIGHT1_BASE WEIGHT1_LENGTH SCALE1_BASE SCALE1_LENGTH",
    }
)
_CONFIGURE, _STREAM, _PADDING = 1, 2, 5
_HAS_DATA = 1 << 14


class Registers(dict[str, int]):
    """`Registers` maps names to values. A long one has its parameter above its 32-bit data."""

    def __missing__(self, name: str) -> int:
        raise VerificationError("command stream", f"{name} is used before it is set")

    def count(self, name: str) -> int:
        """Return the size that a register holds. Sizes are stored less one."""
        return self[name] + 1

    def bits(self, name: str, lowest: int, width: int = 1) -> int:
        return self[name] >> lowest & ((1 << width) - 1)


def read_payload(payload: bytes) -> tuple[Hardware, list[int]]:
    """Return the hardware that a payload is for, and the words of its command stream."""
    words = np.frombuffer(payload, "<u4", len(payload) // 4).tolist()
    hardware, at = None, 1
    while payload.startswith(b"COP1") and at < len(words):
        action = words[at] & 0xFF
        if action == _CONFIGURE and at + 2 < len(words):
            hardware, at = _HARDWARE.get(words[at + 1]), at + 3
        elif action == _PADDING:
            at += 1
        elif action == _STREAM and hardware:
            length = words[at] >> 16 | (words[at] >> 8 & 0xFF) << 16
            if (at + 1) % 4 or at + 1 + length > len(words):
                raise VerificationError("payload", "its stream is cut short, or not aligned")
            return hardware, words[at + 1 : at + 1 + length]
        else:
            break
    raise VerificationError("payload", "it holds no stream for an Ethos-U55 or U65")


def actions(words: list[int]) -> Iterator[tuple[str, int, Registers]]:
    """Yield each command before STOP that acts, its parameter, and the registers by then."""
    return (action[1:] for action in positioned_actions(words))


def positioned_actions(words: list[int]) -> Iterator[tuple[int, str, int, Registers]]:
    """Yield what `actions` does, each after the count of words that have been read by then."""
    registers = Registers()
    stream = enumerate(words, 1)
    for position, word in stream:
        code, parameter = word & 0x3FF, word >> 16
        if word & _HAS_DATA and code in _LONG_REGISTERS:
            registers[_LONG_REGISTERS[code]] = next(stream, (0, 0))[1] | parameter << 32
        elif word & _HAS_DATA or not (code in _SHORT_REGISTERS or code in _ACTIONS):
            raise VerificationError("command stream", f"{word:#010x} is no known command")
        elif code in _SHORT_REGISTERS:
            registers[_SHORT_REGISTERS[code]] = parameter
        elif _ACTIONS[code] == "STOP":
            return
        else:
            yield position, _ACTIONS[code], parameter, registers
    raise VerificationError("command stream", "it ends without STOP")
