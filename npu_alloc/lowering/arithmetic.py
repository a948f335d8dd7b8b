"""The integer arithmetic of an NPU operation, and the hardware's limits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum

import numpy as np

from tflite_frontend.model.graph import DataType

# Limits of the U55 and U65, from their register fields and Vela's supported-operator report.
MAX_DIMENSION = 65536
MAX_STRIDE = 3
MAX_DILATION = 2
MAX_KERNEL_HEIGHT = 64
MAX_KERNEL_AREA = 4096
MAX_POOL_HEIGHT = 256
MAX_POOL_AREA = 65536
MAX_PADDED_AVERAGE_SIDE = 8
MAX_PADDING = 127
MAX_SHIFT = 63
BIAS_BITS = 40

FEATURE_TYPES = (DataType.INT8, DataType.UINT8, DataType.INT16)
OVERFLOWS = "its scales are so far apart that the reference kernel can overflow"


class Unsupported(Exception):
    """The operator stays on the CPU. The message is the reason that users see."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def require_headroom(largest: float) -> None:
    """For the largest scaled value. The reference kernels shift values left in 32 bits before they
    multiply, by up to twice the factor."""
    require(largest < 1 << 30, OVERFLOWS)


def round_away(value: float) -> int:
    """Halves go away from zero, as in the reference kernels."""
    return int(math.copysign(math.floor(abs(value) + 0.5), value))


def limits_of(dtype: DataType) -> tuple[int, int]:
    info = np.iinfo(dtype.numpy)
    return int(info.min), int(info.max)


@dataclass(frozen=True, slots=True)
class Affine:
    """real = scale * (value - zero_point). The default leaves values as they are."""

    scale: float = 1.0
    zero_point: int = 0


@dataclass(frozen=True, slots=True)
class Rescale:
    """value * multiplier >> shift. The default changes nothing."""

    multiplier: int = 1
    shift: int = 0

    @classmethod
    def of(cls, factor: float) -> Rescale:
        """The 31-bit form that the reference kernels use."""
        require(0 <= factor < 1 << 30, f"its scales give the factor {factor:g}, out of range")
        fraction, exponent = math.frexp(factor)
        multiplier = round_away(fraction * (1 << 31))
        if multiplier == 1 << 31:
            multiplier, exponent = multiplier // 2, exponent + 1
        return cls(multiplier, 31 - exponent) if 31 - exponent < MAX_SHIFT else cls(0, 0)

    @classmethod
    def for_values(cls, factor: float, largest: int) -> Rescale:
        """Like `of`, for values up to `largest`."""
        require_headroom(largest * factor)
        return cls.of(factor)

    @classmethod
    def reciprocal(cls, count: int, bits: int) -> Rescale:
        """A little over 1/count, so that halves go away from zero and nothing else moves.
        The multiplier has that many bits."""
        shift = bits - 1 + (count - 1).bit_length()
        return cls((1 << shift) // count + 1, shift)

    @property
    def short_multiplier(self) -> int:
        """The multiplier rounded to its top 15 bits, for the reference kernels' 16-bit steps."""
        return min((self.multiplier + (1 << 15)) >> 16, 0x7FFF)


class Rounding(Enum):
    DOUBLE = "double"  # As the reference kernels round: at bit 31, then at the shift.
    NATURAL = "natural"  # Once, with halves going up.


@dataclass(frozen=True, slots=True)
class Arithmetic:
    """Subtract zero points, compute, rescale, add the zero point, clamp, look up any table."""

    inputs: tuple[Affine, ...]
    output: Affine
    clamp: tuple[int, int] | None
    """None for a 32-bit result, which gets neither a zero point nor a clamp."""
    rescale: Rescale | None = Rescale()
    """None where it follows from elsewhere: a convolution's scale records, an average's
    count, or the scales of an ADD or SUB, whose operands are first brought to one scale."""
    rounding: Rounding = Rounding.DOUBLE
    swapped: bool = False
    """The operands apply in reverse order, because only the second can be broadcast."""
    function: str | None = None
    """TANH or LOGISTIC, built into the hardware. It follows the rescale."""


_ACTIVATION_RANGES = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


def activation_clamp(activation: str, output: Affine, dtype: DataType) -> tuple[int, int]:
    require(activation in _ACTIVATION_RANGES, f"the NPU cannot fuse the activation {activation}")
    least, most = limits_of(dtype)

    def level(real: float) -> int:
        if math.isfinite(real):
            require_headroom(abs(real) / output.scale)
        steps = np.float32(np.clip(real / output.scale, -(1 << 20), 1 << 20))
        return min(max(output.zero_point + round_away(float(steps)), least), most)

    low, high = _ACTIVATION_RANGES[activation]
    return level(low), level(high)
