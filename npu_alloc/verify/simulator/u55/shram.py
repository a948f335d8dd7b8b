"""This module checks that a kernel's buffers fit the SHRAM banks that its registers give them."""

from __future__ import annotations

from ....support.errors import VerificationError
from ..kernels import DecodedFeatureMap, DecodedKernel, WindowAxis

BANK_BYTES = 1024
_OUTPUT_BANKS = 2
_ACCUMULATOR_BYTES = {0: 4, 1: 5, 2: 2}


def check_shram(kernel: DecodedKernel, top: int) -> None:
    """Check that each buffer holds two blocks, at the least size that could do (no granules).
    `top` counts the banks that the lookup tables leave to it."""
    registers, (height, width, depth) = kernel.registers, kernel.block
    source, end = kernel.inputs[0], registers["IFM_IB_END"]
    channels = min(source.shape[2], kernel.depth_at_once) if kernel.reads_all_channels else depth
    pixels = _inputs(kernel.rows, height, kernel) * _inputs(kernel.columns, width, kernel)
    size = pixels * channels * source.dtype.itemsize
    if isinstance(kernel.inputs[-1], DecodedFeatureMap) and len(kernel.inputs) == 2:
        middle = registers["IFM2_IB_START"]
        y, x, c = map(min, kernel.inputs[1].shape, kernel.block)
        second = y * x * c * kernel.inputs[1].dtype.itemsize
        buffers = [("input", _OUTPUT_BANKS, middle, size), ("second input", middle, end, second)]
    else:
        buffers = [("input", _OUTPUT_BANKS, end, size)]
    if not kernel.is_elementwise:
        if kernel.output.shape[0] == kernel.rows.extent == 1:
            height = 1  # Even where a block has two rows at least, one row accumulates alone.
        size = height * width * depth * _ACCUMULATOR_BYTES.get(registers["ACC_FORMAT"], 4)
        buffers.append(("accumulators", registers["AB_START"], top, size))
    free = _OUTPUT_BANKS
    for name, start, stop, size in buffers:
        if start < free or stop > top or (stop - start) * BANK_BYTES < 2 * size:
            raise VerificationError(
                "banks", f"banks {start} to {stop} cannot hold its {name}, twice {size} B"
            )
        free = stop


def _inputs(axis: WindowAxis, outputs: int, kernel: DecodedKernel) -> int:
    """Count the input rows or columns that a block of so many outputs reads at once."""
    inputs = (outputs - 1) * axis.stride + min(axis.extent, 8)
    return inputs // 2 if kernel.upscale else inputs
