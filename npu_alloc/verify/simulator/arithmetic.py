"""This module has the arithmetic that every family's kernels share."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...support.errors import VerificationError
from .kernels import DecodedKernel, Integers

LIMIT = 1 << 62


class Round(Enum):
    DOUBLE = auto()  # It rounds at bit 31, and then with halves going away from zero.
    DOUBLE_UP = auto()  # Both times, halves go up.
    NATURAL = auto()  # Halves go up.
    SYMMETRIC = auto()  # Halves go away from zero.
    TO_ZERO = auto()
    DOWN = auto()


def rescale(
    values: Integers, multiplier: ArrayLike, shift: ArrayLike, rounding: Round, early: int = 0
) -> Integers:
    """Return `values * multiplier >> shift`. A first rounding comes so many bits `early`."""
    factor, bits = np.asarray(multiplier, np.int64), np.asarray(shift, np.int64)
    largest = max(-int(values.min()), int(values.max()))
    is_long = largest * int(factor.max()) >= LIMIT or bits.max() > 62
    if is_long:  # Python's own integers are slow, but cannot overflow.
        values, factor, bits = (np.array(a, object, ndmin=1) for a in (values, factor, bits))
    product, half = values * factor, 1 << bits >> 1
    if rounding in (Round.TO_ZERO, Round.SYMMETRIC):
        result = np.sign(product) * (abs(product) + half * (rounding is Round.SYMMETRIC) >> bits)
    elif rounding in (Round.DOWN, Round.NATURAL):
        result = product + half * (rounding is Round.NATURAL) >> bits
    else:
        nudge = (bits > 31 - early) * (1 << 30 - early)
        if rounding is Round.DOUBLE:  # A negative product is nudged down instead.
            product = product - (product < 0) * (2 * nudge)
        result = product + (half + nudge) >> bits
    return np.asarray(result.clip(-LIMIT, LIMIT) if is_long else result, np.int64)


def weighted_sums(kernel: DecodedKernel, source: Integers, weights: NDArray[Any]) -> Integers:
    # Doubles hold these sums exactly, and multiply matrices far faster than integers.
    total = np.zeros(kernel.output.shape)
    for y, x, values in under_taps(kernel, source.astype(float), 0):
        if kernel.kind == "depthwise":
            total += values * weights[:, y, x, 0]
        else:
            pixels = values.reshape(-1, values.shape[2])
            total += (pixels @ weights[:, y, x].T.astype(float)).reshape(total.shape)
    return total.astype(np.int64)


def window_maximums(kernel: DecodedKernel, source: Integers) -> Integers:
    largest = np.full(kernel.output.shape, -LIMIT)
    for _, _, values in under_taps(kernel, source, -LIMIT):
        np.maximum(largest, values, out=largest)
    return largest


def window_sums(kernel: DecodedKernel, source: Integers) -> Integers:
    return np.asarray(sum(values for _, _, values in under_taps(kernel, source, 0)))


def averaged(kernel: DecodedKernel, source: Integers, sums: Integers) -> Integers:
    """Divide sums by their counts of real elements. The hardware's rounding is inferred."""
    count = window_sums(kernel, np.ones((*source.shape[:2], 1), np.int64))
    return np.asarray(np.sign(sums) * ((np.abs(sums) + count // 2) // count))


def checked_sums(sums: Integers, bits: int) -> Integers:
    if sums.min() < -1 << bits - 1 or sums.max() >= 1 << bits - 1:
        raise VerificationError("arithmetic", f"a sum overflows the {bits}-bit accumulator")
    return sums


def checked_shifts(amounts: Integers) -> Integers:
    if amounts.min() < 0 or amounts.max() > 63:
        evidence = f"a shift is by {amounts.min()} to {amounts.max()} bits"
        raise VerificationError("arithmetic", evidence)
    return amounts


def leading_zeros(values: Integers) -> Integers:
    return np.where(values < 0, 0, 32 - np.frexp(values)[1]).astype(np.int64)


def interpolated(table: Integers, values: Integers) -> Integers:
    """Look 16-bit values up in pairs of base and slope, and keep 7 fraction bits."""
    index, fraction = np.divmod(values + (1 << 15), 128)
    return np.asarray((table[2 * index] << 7) + table[2 * index + 1] * fraction)


def under_taps(
    kernel: DecodedKernel, source: NDArray[Any], padding: int
) -> Iterator[tuple[int, int, Any]]:
    """Yield each place in the filter, with the input that lies under it for every output."""
    rows, columns, (height, width, _) = kernel.rows, kernel.columns, kernel.output.shape
    if kernel.upscale:
        source = source.repeat(2, 0).repeat(2, 1)
        if kernel.upscale == 2:
            source[1::2], source[:, 1::2] = 0, 0
    inner_height, inner_width, depth = rows.inputs(height), columns.inputs(width), source.shape[2]
    shape = rows.before + inner_height + rows.after, columns.before + inner_width + columns.after
    padded = source
    if shape != (inner_height, inner_width):
        padded = np.full((*shape, depth), padding, source.dtype)
        inner = padded[rows.before :, columns.before :][:inner_height, :inner_width]
        inner[...] = source[:inner_height, :inner_width]
    for y, x in itertools.product(range(rows.taps), range(columns.taps)):
        under = padded[y * rows.dilation :: rows.stride, x * columns.dilation :: columns.stride]
        yield y, x, under[:height, :width]


def tanh_or_sigmoid(values: Integers, table: Integers, is_tanh: bool) -> Integers:
    """Apply tanh or sigmoid as the int16 reference kernels do. Arm does not publish the NPU's.
    `table` has the sigmoid in steps of 1/24."""
    bits = 8 if is_tanh else 9
    index, fraction = np.divmod(np.abs(values), 1 << bits)
    at = np.minimum(index, 254)
    level = (table[at] << bits) + fraction * (table[at + 1] - table[at])
    if is_tanh:
        level = np.where(index > 254, 0xFFFF << 8, level)
        level = np.where(values >= 0, level - (1 << 23) + 128, (1 << 23) - level + 127)
        return np.asarray(level >> 8)
    level = np.where(index > 254, 0x7FFF << 10, level)
    return np.asarray(np.where(values >= 0, level + 512, (1 << 25) - level + 511) >> 10)
