"""This module has the scales and clamps that follow from a kernel alike on every family."""

from __future__ import annotations

from ...lowering.arithmetic import Arithmetic, Rescale, limits_of
from .commands import Kernel

_INT8, _INT16 = (-128, 127), (-32768, 32767)


def left_shift(kernel: Kernel) -> int:
    """Return by how much the reference kernels shift the operands of a sum, before they scale."""
    return 20 if kernel.work.input_bits == 8 else 15


def sum_factors(arithmetic: Arithmetic) -> tuple[float, float, float]:
    """Return the reference kernels' factors for both operands of an ADD or SUB, before any swap,
    and for the result. None has the left shift in it."""
    first, second = (item.scale for item in arithmetic.inputs[:: -1 if arithmetic.swapped else 1])
    twice = 2 * max(first, second)
    return first / twice, second / twice, twice / arithmetic.output.scale


def scale_value(rescale: Rescale, flags: int = 0) -> int:
    """Return the value of a scaling register. `flags` are further bits of its parameter."""
    return (rescale.shift | flags) << 32 | rescale.multiplier


def clamp_of(kernel: Kernel) -> tuple[int, int]:
    """Return the limits of the output stage. Those of a 32-bit result index its table, if any."""
    if kernel.output.dtype.bits < 32:
        return kernel.arithmetic.clamp or limits_of(kernel.output.dtype)
    return kernel.arithmetic.clamp or (_INT8 if kernel.table else _INT16)
