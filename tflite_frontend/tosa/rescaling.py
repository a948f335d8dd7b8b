"""This module defines `Rescaling`, the integer arithmetic of TOSA's RESCALE."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..model.frozen import frozen
from ..model.graph import DataType, Operator

Integers = NDArray[np.int64]


@frozen
class Rescaling:
    """A `Rescaling` computes (value - input_zp) * multiplier >> shift, adds `output_zp`, and clips
    the result to `dtype`. It has one multiplier and one shift, or one of each for each channel."""

    dtype: DataType
    multipliers: tuple[int, ...] = (1,)
    shifts: tuple[int, ...] = (0,)
    input_zp: int = 0
    output_zp: int = 0
    rounds_twice: bool = False
    """Halves otherwise go up, in a single rounding."""
    unsigned: tuple[bool, bool] = (False, False)
    """The bits of the input, and of the output, may stand for unsigned values. The zero points here
    are then those of the signed values that result if the top bit is flipped."""

    @property
    def is_per_channel(self) -> bool:
        return len(self.multipliers) > 1

    def __call__(self, values: ArrayLike) -> Integers:
        """Apply a rescaling that has one multiplier to signed values of 32 bits or fewer."""
        (multiplier,), (shift,) = self.multipliers, self.shifts
        centred = np.asarray(values, np.int64) - self.input_zp
        product = centred * multiplier + (1 << shift >> 1)
        if self.rounds_twice and shift > 31:
            product += np.where(centred < 0, -1 << 30, 1 << 30)
        limits = np.iinfo(self.dtype.numpy)
        return np.asarray(((product >> shift) + self.output_zp).clip(limits.min, limits.max))


Chain = tuple[Rescaling, ...]
"""The rescalings of a `Chain` take an 8-bit or 16-bit tensor to 32 bits, one after another."""


def applied(chain: Sequence[Rescaling], values: ArrayLike) -> Integers:
    result = np.asarray(values, np.int64)
    for rescaling in chain:
        result = rescaling(result)
    return result


def chain_before(op: Operator, position: int = 0) -> Chain:
    """Return what was fused into an operator ahead of one input."""
    chains: Sequence[Chain] = op.options.get("before", ())
    return chains[position] if chains else ()


def rescaling_after(op: Operator) -> Rescaling | None:
    """Return what was fused onto an operator's result. For a RESCALE, that is its own work."""
    rescaling: Rescaling | None = op.options.get("after")
    return rescaling
