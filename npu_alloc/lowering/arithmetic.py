"""This module describes the integer arithmetic of an NPU operation, and how a rule gives up."""

from __future__ import annotations

import math
from enum import Enum
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import DataType

_MAX_SHIFT = 63
FEATURE_TYPES = (DataType.INT8, DataType.UINT8, DataType.INT16)
OVERFLOWS = "its scales are so far apart that the reference kernel can overflow"


class Unsupported(Exception):
    """A rule raises this to leave its operator on the CPU. Users see the message as the reason."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def require_headroom(largest: float) -> None:
    """Require that the largest scaled value cannot overflow the reference kernels, which shift it
    left in 32 bits, by up to twice the factor, before they multiply."""
    require(largest < 1 << 30, OVERFLOWS)


def round_away(value: float) -> int:
    """Round with halves going away from zero, as the reference kernels do."""
    return int(math.copysign(math.floor(abs(value) + 0.5), value))


@cache
def limits_of(dtype: DataType) -> tuple[int, int]:
    info = np.iinfo(stored_type(dtype).numpy)
    return int(info.min), int(info.max)


def stored_type(dtype: DataType) -> DataType:
    """The NPU takes a boolean for an int8, which a model's own tensors hold as 0 or 1."""
    return DataType.INT8 if dtype is DataType.BOOL else dtype


@frozen
class Affine:
    """An `Affine` is a quantisation: real = scale * (value - zero_point)."""

    scale: float = 1.0
    zero_point: int = 0


@frozen
class Rescale:
    """A `Rescale` computes value * multiplier >> shift. The default changes nothing."""

    multiplier: int = 1
    shift: int = 0

    @classmethod
    def of(cls, factor: float) -> Rescale:
        """Return `factor` with a 31-bit multiplier, as the reference kernels hold it."""
        if not 0 <= factor < 1 << 30:
            raise Unsupported(f"its scales give the factor {factor:g}, out of range")
        fraction, exponent = math.frexp(factor)
        multiplier = round_away(fraction * (1 << 31))
        if multiplier == 1 << 31:
            multiplier, exponent = multiplier // 2, exponent + 1
        return cls(multiplier, 31 - exponent) if 31 - exponent < _MAX_SHIFT else cls(0, 0)

    @classmethod
    def for_values(cls, factor: float, largest: int) -> Rescale:
        """Return `of(factor)`, but require that values up to `largest` cannot overflow."""
        require_headroom(largest * factor)
        return cls.of(factor)

    @classmethod
    def reciprocal(cls, count: int, bits: int) -> Rescale:
        """Return a little over 1/count, with a multiplier of `bits` bits. The excess makes halves
        round away from zero, and changes no other result."""
        shift = bits - 1 + (count - 1).bit_length()
        return cls((1 << shift) // count + 1, shift)

    @property
    def short_multiplier(self) -> int:
        """Return the multiplier rounded to 15 bits, for the reference kernels' 16-bit products."""
        return min((self.multiplier + (1 << 15)) >> 16, 0x7FFF)


def channel_rescales(factors: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the multipliers and the shifts of `Rescale.of`, for all of a layer's channels."""
    for extreme in factors.min(), factors.max():
        Rescale.of(float(extreme))  # It refuses one that is out of range.
    fractions, exponents = np.frexp(factors)
    multipliers = np.floor(fractions * (1 << 31) + 0.5).astype(np.int64)
    carries = multipliers >> 31
    shifts = 31 - exponents - carries
    is_held = shifts < _MAX_SHIFT
    return (multipliers >> carries) * is_held, shifts * is_held


class Rounding(Enum):
    DOUBLE = "double"  # The reference kernels round twice: at bit 31, then at the shift.
    NATURAL = "natural"  # This rounds once, with halves going up.
    AWAY = "away"  # Halves go away from zero. Only a resampling rounds so.


@frozen
class OperandScaling:
    """An `OperandScaling` brings the operands of an ADD or SUB to one scale. Either both are
    multiplied by integers, or one is rescaled and the other, None here, has a fixed factor."""

    rescales: tuple[Rescale | None, Rescale | None]
    rounding: Rounding = Rounding.DOUBLE


@frozen
class Arithmetic:
    """An `Arithmetic` holds an operation's numeric settings. The NPU subtracts the inputs' zero
    points, computes, rescales, adds the output's zero point, clamps, and looks up any table."""

    inputs: tuple[Affine, ...]
    output: Affine
    clamp: tuple[int, int] | None
    """The clamp is None for a 32-bit result, which gets no zero point either."""
    rescale: Rescale | None = Rescale()
    """The rescale is None where it follows from a convolution's scale records, an average's count,
    or the scales of an ADD or SUB, whose operands are first brought to one scale."""
    rounding: Rounding = Rounding.DOUBLE
    swapped: bool = False
    """The operands apply in reverse order, because only the second can be broadcast."""
    function: str | None = None
    """The hardware's built-in TANH or LOGISTIC, if one is named, follows the rescale."""
    operand_scaling: OperandScaling | None = None
    """This is in the order of the operands before any swap."""
