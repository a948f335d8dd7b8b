"""This module names the registers that every family has, and holds their values."""

from __future__ import annotations

from collections.abc import Mapping

from ...support.errors import VerificationError


def numbered(groups: Mapping[int, str]) -> dict[int, str]:
    return {n: name for at, names in groups.items() for n, name in enumerate(names.split(), at)}


ACTIONS = numbered(
    {0: "STOP", 2: "CONV DEPTHWISE", 5: "POOL ELEMENTWISE", 0x10: "DMA_START DMA_WAIT KERNEL_WAIT"}
)
SHORT_REGISTERS = numbered(
    {
        0x100: "PAD_TOP PAD_LEFT PAD_RIGHT PAD_BOTTOM IFM_DEPTH IFM_PRECISION",
        0x107: "UPSCALE",
        0x109: "IFM_ZERO_POINT IFM_WIDTH0 IFM_HEIGHT0 IFM_HEIGHT1",
        0x10F: "IFM_REGION",
        0x111: "OFM_WIDTH OFM_HEIGHT OFM_DEPTH OFM_PRECISION",
        0x115: "BLOCK_WIDTH BLOCK_HEIGHT BLOCK_DEPTH OFM_ZERO_POINT",
        0x11A: "OFM_WIDTH0 OFM_HEIGHT0 OFM_HEIGHT1",
        0x11F: "OFM_REGION KERNEL_WIDTH KERNEL_HEIGHT KERNEL_STRIDE",
        0x124: "ACC_FORMAT ACTIVATION ACTIVATION_MIN ACTIVATION_MAX WEIGHT_REGION SCALE_REGION",
        0x12F: "BLOCKDEP DMA_SRC_REGION DMA_DST_REGION",
        0x180: "IFM2_BROADCAST",
        0x185: "IFM2_PRECISION",
        0x189: "IFM2_ZERO_POINT IFM2_WIDTH0 IFM2_HEIGHT0 IFM2_HEIGHT1",
        0x18F: "IFM2_REGION",
    }
)
_ADDRESSING = "{0}_BASE0 {0}_BASE1 {0}_BASE2 {0}_BASE3 {0}_STRIDE_X {0}_STRIDE_Y {0}_STRIDE_C"
LONG_REGISTERS = numbered(
    {
        0x00: _ADDRESSING.format("IFM"),
        0x10: _ADDRESSING.format("OFM"),
        0x20: "WEIGHT0_BASE WEIGHT0_LENGTH SCALE0_BASE SCALE0_LENGTH OFM_SCALE",
        0x30: "DMA_SRC DMA_DST DMA_LENGTH",
        0x80: _ADDRESSING.format("IFM2"),
        0x90: "WEIGHT1_BASE WEIGHT1_LENGTH",
    }
)


class Registers(dict[str, int]):
    """`Registers` maps names to values. A long one has its parameter above its 32-bit data."""

    def __missing__(self, name: str) -> int:
        raise VerificationError("command stream", f"{name} is used before it is set")

    def count(self, name: str) -> int:
        """Return the size that a register holds. Sizes are stored less one."""
        return self[name] + 1

    def bits(self, name: str, lowest: int, width: int = 1) -> int:
        return self[name] >> lowest & ((1 << width) - 1)

    def signed(self, name: str, width: int) -> int:
        return self.bits(name, 0, width) - (self.bits(name, width - 1) << width)
