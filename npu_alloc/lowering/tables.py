"""This module works out lookup tables with the fixed-point steps of the reference kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arithmetic import OVERFLOWS, Affine, Rescale, require, round_away

Reals = NDArray[np.float32]
RealFunction = Callable[[Reals], NDArray[Any]]

SEGMENT = 128
"""A 16-bit table interpolates over this many values."""
_ONE = 1 << 31
_HUGE = np.float32(1 << 30)  # This stands for infinity, of which no difference can be taken.
# Newton's method for 1/x starts from 48/17 - 32/17 * x, with 29 fraction bits.
NEWTON_OFFSET, NEWTON_SLOPE = round(48 / 17 * (1 << 29)), round(-32 / 17 * (1 << 29))
NEWTON_STEPS = 3


def high_product(a: int, b: int, bits: int = 31) -> int:
    """Return the rounded product of two fractions that have `bits` fraction bits."""
    return min((a * b + (1 << (bits - 1))) >> bits, (1 << bits) - 1)


def _shift_right(value: int, bits: int) -> int:
    """Divide by a power of two, with halves going away from zero."""
    magnitude = (abs(value) + (1 << bits >> 1)) >> bits
    return magnitude if value >= 0 else -magnitude


def _saturate_16(value: int) -> int:
    return min(max(value, -32768), 32767)


def rescaled(value: int, factor: float) -> int:
    """Return value * factor, rounded twice as the reference kernels round it."""
    rescale = Rescale.of(factor)
    product = high_product(value << max(31 - rescale.shift, 0), rescale.multiplier)
    return _shift_right(product, max(rescale.shift - 31, 0))


def hard_swish(source: Affine, result: Affine, is_signed: bool, value: int) -> int:
    """Return x * relu6(x + 3) / 6 in 16-bit fixed point, for a value less its zero point.

    TFLite Micro divides the scales in double precision. It has no kernel for uint8, which
    follows LiteRT's single precision.
    """
    real = np.float64 if is_signed else np.float32
    fine_scale = real(np.float32(source.scale) / np.float32(128))
    gate_rescale = Rescale.of(float(fine_scale / real(3 / 32768)))
    out_rescale = Rescale.of(float(fine_scale / real(result.scale)))
    require(31 <= out_rescale.shift < 31 + 16, "its output scale is too far from its input's")
    require(gate_rescale.shift < 31 + 16, "its input scale is too small")
    gate_multiplier, out_multiplier = gate_rescale.short_multiplier, out_rescale.short_multiplier
    fine = value << 7
    exponent = 31 - gate_rescale.shift
    gate = high_product(_saturate_16(fine << max(exponent - 1, 0)), gate_multiplier, 15)
    gate = _saturate_16(gate * 2) if exponent > 0 else _shift_right(gate, -exponent)
    gate = (gate + (1 << 15)) >> 1
    product = math.trunc(gate * high_product(fine, out_multiplier, 15) / (1 << 15))
    return _shift_right(product, out_rescale.shift - 31)


def concatenated(source: Affine, result: Affine) -> list[int]:
    """Return how CONCATENATION requantises each uint8 value, in single precision."""
    require(1e-30 < source.scale / result.scale < 1 << 22, OVERFLOWS)
    factor = np.float32(source.scale) * (np.float32(1) / np.float32(result.scale))
    reals = np.arange(256, dtype=np.float32) * factor - np.float32(source.zero_point) * factor
    return [min(max(round_away(real) + result.zero_point, 0), 255) for real in reals.tolist()]


def softmax_exponentials(beta_scale: float) -> list[int]:
    """Return exp(beta * scale * d) with 31 fraction bits, for d from -255 to 0."""
    factor = min(beta_scale * (1 << 26), (1 << 30) - 1)
    require(factor >= 1, "its beta is too small")
    radius = 31 * (1 << 26) >> (31 - Rescale.of(factor).shift)
    return [_exponential(rescaled(d, factor)) if d >= -radius else 0 for d in range(-255, 1)]


def sigmoid(kind: str, scale: float, value: int) -> int:
    """Return TANH in 128ths, or LOGISTIC in 256ths, of a value less its zero point.

    The kernel saturates beyond a radius that it rounds down, to 0 for a scale of 8 or more. For a
    scale below 2**-28 it shifts by a negative count to find the radius, which gives 0 too.
    """
    is_tanh, shift = kind == "TANH", math.frexp(scale * (1 << 27))[1]
    radius = 15 << 27 >> shift if shift >= 0 else 0
    if abs(value) >= radius:
        return (-128 if value <= 0 else 127) + (0 if is_tanh else 128)
    size = abs(rescaled(value, scale * (1 << 27)))
    # tanh is 2 / (1 + exp(-2x)) - 1, and logistic is 1 / (1 + exp(-x)).
    half_divisor = (_exponential(-size, 26 if is_tanh else 27) + _ONE) // 2
    reciprocal = NEWTON_OFFSET + high_product(half_divisor, NEWTON_SLOPE)
    for _ in range(NEWTON_STEPS):
        error = (1 << 29) - high_product(half_divisor, reciprocal)
        reciprocal += 4 * high_product(reciprocal, error)
    if is_tanh:
        level = min(4 * (reciprocal - (1 << 29)), _ONE - 1) if size else 0
        return _shift_right(level if value > 0 else -level, 24)
    level = min(2 * reciprocal, _ONE - 1) if size else _ONE // 2
    return _shift_right(level if value >= 0 else _ONE - 1 - level, 23)


def _exponential(value: int, fraction_bits: int = 26) -> int:
    """Return exp of a number that is 0 or less, with 31 fraction bits.

    A series around -1/8 covers the last quarter, and each higher bit brings its own factor.
    """
    if value == 0:
        return _ONE - 1
    quarter = 1 << fraction_bits - 2
    rest = (value & (quarter - 1)) - quarter
    x = (rest << 31 - fraction_bits) + _ONE // 8
    square = high_product(x, x)
    higher = _shift_right(high_product(square, square), 2) + high_product(square, x)
    series = x + _shift_right(high_product(higher, round(_ONE / 3)) + square, 1)
    centre = round(math.exp(-1 / 8) * _ONE)
    result = centre + high_product(centre, series)
    for bit in range(7):
        if (rest - value) & (quarter << bit):
            result = high_product(result, round(math.exp(-(2 ** (bit - 2))) * _ONE))
    return result


@cache
def softmax_16_bit() -> tuple[list[list[int]], list[list[int]]]:
    """Return the tables of exp(x) on [-10, 0] and of 1 / (1 + x) on [0, 1]."""
    exponential = interpolated(lambda x: np.exp(x.astype(float)), -10, 0, 32768)
    return exponential, interpolated(lambda x: 1 / (1 + x.astype(float)), 0, 1, 32768)


@cache
def sigmoid_16_bit(kind: str) -> list[list[int]]:
    """Return the pairs of base and slope from which the NPU works out TANH or LOGISTIC.

    They hold the reference kernels' table of the sigmoid in steps of 1/24, mirrored about 0.
    """
    ends, middles = (65536 / (1 + np.exp(-(np.arange(256) + n) / 24)) for n in (0, 0.5))
    bulges = middles[:-1] - (ends[:-1] + ends[1:]) / 2
    upper = [*np.round(ends[:-1] + bulges / 2).astype(int) - 32768, 32767]
    bases = np.array([-32767, *np.negative(upper[:0:-1]), *upper])
    slopes = np.diff(bases, append=32767)
    slopes[0] = slopes[1] if kind == "LOGISTIC" else 0
    pairs: list[list[int]] = np.stack([bases, slopes], axis=1).tolist()
    return pairs


def interpolated(function: RealFunction, low: float, high: float, gain: float) -> list[list[int]]:
    """Return 512 pairs of base and slope for `gain` times a function on [low, high].

    Each base is moved by half the error at its segment's middle, as the reference table is.
    All is done in single precision, and a slope wraps at 16 bits, as in the reference kernels.
    """
    step = (np.float32(high) - np.float32(low)) / np.float32(512)
    places = np.float32(low) + np.arange(513, dtype=np.float32) * step

    def at(x: Reals) -> Reals:
        scaled = function(x).astype(np.float32) * np.float32(gain)
        return np.asarray(scaled.clip(-_HUGE, _HUGE), np.float32)

    ends, middles = at(places), rounded(at(places[:-1] + step / np.float32(2)))
    starts = rounded(ends[:-1])
    errors = rounded((ends[1:] + starts) / np.float32(2)) - middles
    levels = np.append(
        starts - rounded(errors / np.float32(2)), rounded(at(np.array([high], np.float32)))
    )
    bases = levels.clip(-32768, 32767).astype(np.int16)
    pairs: list[list[int]] = np.stack([bases[:-1], np.diff(bases)], axis=1).tolist()
    return pairs


def rounded(values: Reals) -> Reals:
    """Round with halves going away from zero."""
    return np.asarray(np.copysign(np.floor(np.abs(values.astype(float)) + 0.5), values), np.float32)
