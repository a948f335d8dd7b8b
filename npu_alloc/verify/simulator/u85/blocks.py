"""This module checks a U85's blocks: against its microblocks, and against its buffers."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tflite_frontend.model.frozen import frozen

from ....support.errors import VerificationError
from ..kernels import DecodedFeatureMap, DecodedKernel, Shape, element_type, is_part_kernel_first
from ..registers import Registers

_AREAS = (1, 1), (1, 2), (1, 4), (2, 2), (2, 4), (4, 4)
_LARGEST_BLOCK = 128, 128, 1024
RESIZES = "bilinear", "nearest"


@frozen
class Geometry:
    macs: int
    streams: int
    input_kib: int
    accumulator_kib: int
    microblocks: Mapping[tuple[int, int], int]
    """This maps the rows and columns of each microblock to its channels."""

    def microblock(self, registers: Registers) -> Shape:
        number = registers.bits("ACC_FORMAT", 8, 3)
        if number >= len(_AREAS) or _AREAS[number] not in self.microblocks:
            raise VerificationError("block", f"the hardware has no microblock {number}")
        return *_AREAS[number], self.microblocks[_AREAS[number]]

    def depth_at_once(self, kind: str, registers: Registers, microblock: Shape) -> int:
        size = element_type(registers, "IFM").itemsize
        if is_part_kernel_first(kind, registers):
            return 16
        if kind == "conv" and registers.bits("WEIGHT_FORMAT", 4):
            return 128 // size
        return 32 if size == 4 or (self.macs <= 256 and microblock[2] == 16) else 64

    def check_block(self, kernel: DecodedKernel) -> None:
        (y, x, c), (high, wide, deep), output = kernel.block, kernel.microblock, kernel.output
        if not self._suits(kernel):
            evidence = f"a {kernel.kind} cannot take the microblock {high}x{wide}x{deep}"
            raise VerificationError("block", evidence)
        is_whole = not (c % 16 and c < output.shape[2])
        if kernel.kind in RESIZES:
            is_whole &= y == 1 and c <= 16
        else:
            is_whole &= not (y % high or x % wide or (kernel.weights and c % deep))
        stored = kernel.block
        if isinstance(output, DecodedFeatureMap):
            first, second, last = output.order
            stored = kernel.block[first], kernel.block[second], kernel.block[last]
            is_whole &= not (output.is_bricked and last != 2 and stored[2] % 16)
        sizes = zip(kernel.block + stored, _LARGEST_BLOCK * 2, strict=True)
        if not is_whole or any(size > most for size, most in sizes):
            raise VerificationError("block", f"the hardware has no block of {y}x{x}x{c}")

    def _suits(self, kernel: DecodedKernel) -> bool:
        """Tell whether the kernel's microblock can do its kind of work."""
        is_flat, size = kernel.microblock[2] == 16, kernel.inputs[0].dtype.itemsize
        if kernel.is_elementwise or self.macs == 512 or kernel.kind == "no pool":
            return True
        if self.macs > 512:
            return not is_flat if kernel.kind == "product" else is_flat or kernel.kind == "conv"
        if kernel.kind == "conv":
            is_plain = kernel.rows.taps == kernel.columns.taps == 1
            return not is_flat or (size == 2 and is_plain and not kernel.is_part_kernel_first)
        return kernel.kind in RESIZES or is_flat == (size == 1 and not kernel.reads_all_channels)

    def check_buffers(self, kernel: DecodedKernel) -> None:
        """Check that each buffer holds one block, at the least size that could do."""
        if kernel.is_elementwise or kernel.kind in RESIZES:
            return
        source, (height, width, depth) = kernel.inputs[0], kernel.block
        lines = [
            (outputs - 1) * axis.stride + min(axis.extent, 8)
            for outputs, axis in ((height, kernel.rows), (width, kernel.columns))
        ]
        channels = kernel.depth_at_once if kernel.reads_all_channels else depth
        pixels = math.prod(lines) // (4 if kernel.upscale else 1)
        inputs = min(pixels * min(channels, source.shape[2]), math.prod(source.shape))
        sums = height * width * depth * (8 if kernel.registers.bits("ACC_FORMAT", 0) else 4)
        for name, size, kib in (
            ("input", inputs * source.dtype.itemsize * (kernel.kind != "no pool"), self.input_kib),
            ("accumulators", sums, self.accumulator_kib),
        ):
            if size > kib << 10:
                raise VerificationError("banks", f"{kib} KiB cannot hold its {name}, {size} B")
