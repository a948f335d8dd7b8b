"""Whether a kernel's buffers fit the banks of SHRAM that its registers give them."""

from __future__ import annotations

from ...support.errors import VerificationError
from .commands import BANK_BYTES, TABLE_BYTES, Hardware
from .kernels import DecodedKernel, WindowAxis

_OUTPUT_BANKS = 2
_ACCUMULATOR_BYTES = {0: 4, 1: 5, 2: 2}


def check_banks(kernel: DecodedKernel, hardware: Hardware) -> None:
    """Each buffer holds two blocks. Sizes are the least that could do, with no granules."""
    registers, (height, width, depth) = kernel.registers, kernel.block
    has_tables = kernel.table_slot is not None or not hardware.kernels_reach_tables
    top = hardware.banks - has_tables * TABLE_BYTES // BANK_BYTES
    source, end = kernel.inputs[0], registers["IFM_IB_END"]
    channels = min(source.shape[2], kernel.depth_at_once) if kernel.is_deep else depth
    pixels = _spanned(kernel.rows, height, kernel) * _spanned(kernel.columns, width, kernel)
    size = pixels * channels * source.dtype.itemsize
    if len(kernel.inputs) == 2:
        middle = registers["IFM2_IB_START"]
        sizes = zip(kernel.inputs[1].shape, kernel.block, strict=True)
        y, x, c = (min(pair) for pair in sizes)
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


def _spanned(axis: WindowAxis, outputs: int, kernel: DecodedKernel) -> int:
    inputs = (outputs - 1) * axis.stride + min(axis.extent, 8)
    return inputs // 2 if kernel.upscale else inputs
