"""This module does an NPU kernel's arithmetic, from its operands to the values that it stores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...support.errors import VerificationError
from .kernels import DecodedKernel, Integers, as_value, element_type

_DOUBLE, _TRUNCATE, _NATURAL = range(3)
_TANH, _SIGMOID = 3, 4
_FORCED_TYPES = {2: "u1", 3: "i1", 5: "<i2"}
_LIMIT = 1 << 62


def rescale(values: Integers, multiplier: ArrayLike, shift: ArrayLike, rounding: int) -> Integers:
    """Return `values * multiplier >> shift`, rounded in one of the hardware's three modes."""
    factor, bits = np.asarray(multiplier, np.int64), np.asarray(shift, np.int64)
    is_long = int(np.abs(values).max()) * int(factor.max()) >= _LIMIT or bits.max() > 62
    if is_long:  # Python's own integers are slow, but cannot overflow.
        values, factor, bits = (np.array(a, object, ndmin=1) for a in (values, factor, bits))
    product = values * factor
    if rounding == _TRUNCATE:
        result = np.sign(product) * (abs(product) >> bits)
    elif rounding == _NATURAL:
        result = (product + (1 << bits >> 1)) >> bits
    else:
        extra = np.where(product < 0, -1 << 30, 1 << 30) * (bits > 31)
        result = (product + (1 << bits >> 1) + extra) >> bits
    return np.asarray(result.clip(-_LIMIT, _LIMIT) if is_long else result, np.int64)


def convolve(
    kernel: DecodedKernel, source: Integers, weights: NDArray[np.int16], records: Sequence[Integers]
) -> Integers:
    # Doubles hold these sums exactly, and multiply matrices far faster than integers.
    total = np.zeros(kernel.output.shape)
    for y, x, values in _taps(kernel, source.astype(float), 0):
        if kernel.kind == "depthwise":
            total += values * weights[:, y, x, 0]
        else:
            pixels = values.reshape(-1, values.shape[2])
            total += (pixels @ weights[:, y, x].T.astype(float)).reshape(total.shape)
    bias, multiplier, shift = records
    sums = _checked_sums(kernel, total.astype(np.int64)) + bias
    if kernel.registers.bits("OFM_PRECISION", 8):
        return _scaled(kernel, sums)
    return rescale(sums, multiplier, shift, _rounding(kernel))


def pool(kernel: DecodedKernel, source: Integers) -> Integers:
    if kernel.kind == "max pool":
        largest = np.full(kernel.output.shape, -_LIMIT)
        for _, _, values in _taps(kernel, source, -_LIMIT):
            np.maximum(largest, values, out=largest)
        return largest
    if kernel.kind == "sum over depth":
        source = source.sum(2, keepdims=True)
    total = _checked_sums(kernel, _window_sums(kernel, source))
    is_padded = any(axis.before or axis.after for axis in (kernel.rows, kernel.columns))
    if is_padded:  # The hardware then does the division. Its rounding is inferred.
        count = _window_sums(kernel, np.ones((*source.shape[:2], 1), np.int64))
        total = np.sign(total) * ((np.abs(total) + count // 2) // count)
    if kernel.registers.bits("OFM_PRECISION", 8):
        return _scaled(kernel, total)
    if not is_padded:
        raise VerificationError("command stream", f"a {kernel.kind} has no scale to divide by")
    return total


def elementwise(kernel: DecodedKernel, operands: Sequence[Integers]) -> Integers:
    registers, kind, a = kernel.registers, kernel.kind, operands[0]
    if kind == "abs":
        return _scaled(kernel, np.abs(a))
    if kind == "leaky relu":
        return np.where(a < 0, _scaled(kernel, a), a)
    if kind == "clz":
        return np.where(a < 0, 0, 32 - np.frexp(a)[1]).astype(np.int64)
    if len(operands) == 2:
        b = operands[1]
    else:
        dtype = element_type(registers, "IFM2")
        scalar, zero = (as_value(registers[f"IFM2_{n}"], dtype) for n in ("SCALAR", "ZERO_POINT"))
        b = np.full((1, 1, 1), scalar - zero)
    if registers.bits("IFM2_BROADCAST", 6):
        a, b = b, a
    if kind in ("min", "max"):
        return np.minimum(a, b) if kind == "min" else np.maximum(a, b)
    if kind in ("shl", "shr"):
        if b.min() < 0 or b.max() > 63:
            raise VerificationError("arithmetic", f"a shift is by {b.min()} to {b.max()} bits")
        if kind == "shl":
            return (a << b).astype(np.int32).astype(np.int64)
        return rescale(a, 1, b, _rounding(kernel))
    if kind == "mul":
        return _scaled(kernel, a * b)
    a, b = _to_one_scale(kernel, a, b)
    return _scaled(kernel, a + b if kind == "add" else a - b)


def table_type(kernel: DecodedKernel) -> tuple[np.dtype[Any], int]:
    """Return the type of a lookup table's entries, and their number."""
    if _clamp_type(kernel).itemsize == 2:
        return np.dtype("<i2"), 1024
    return kernel.output.dtype, 256


def finish(kernel: DecodedKernel, values: Integers, table: NDArray[Any] | None) -> NDArray[Any]:
    """Apply the output stage: built-in function, zero point, clamp and lookup table."""
    registers, output, limits = kernel.registers, kernel.output, np.iinfo(_clamp_type(kernel))
    function = registers.bits("ACTIVATION", 0, 12)
    if function in (_TANH, _SIGMOID):
        values = _tanh_or_sigmoid(values, function)
    elif function and table is None:
        raise VerificationError("command stream", f"there is no activation {function}")
    if table is not None and limits.bits > 16:
        raise VerificationError("command stream", "a lookup table takes no index of 32 bits")
    if limits.bits < 32:
        low, high = (as_value(registers[f"ACTIVATION_{n}"], output.dtype) for n in ("MIN", "MAX"))
        values = (values + output.zero_point).clip(low, high)
    values = values.clip(limits.min, limits.max)
    if table is not None and limits.bits == 8:
        values = table[values - limits.min]
    elif table is not None:
        index, fraction = np.divmod(values - limits.min, 128)
        values = table[2 * index] + ((table[2 * index + 1] * fraction + 64) >> 7)
    return np.broadcast_to(values, output.shape).astype(output.dtype)


def _clamp_type(kernel: DecodedKernel) -> np.dtype[Any]:
    forced = _FORCED_TYPES.get(kernel.registers.bits("ACTIVATION", 12, 4))
    return np.dtype(forced) if forced else kernel.output.dtype


def _rounding(kernel: DecodedKernel) -> int:
    return kernel.registers.bits("OFM_PRECISION", 14, 2)


def _scaled(kernel: DecodedKernel, values: Integers) -> Integers:
    shift, multiplier = divmod(kernel.registers["OFM_SCALE"], 1 << 32)
    if kernel.is_elementwise and kernel.inputs[0].dtype.itemsize == 4:
        multiplier = 1
    return rescale(values, multiplier, shift & 63, _rounding(kernel))


def _checked_sums(kernel: DecodedKernel, sums: Integers) -> Integers:
    bits = 40 if kernel.registers["ACC_FORMAT"] == 1 else 32
    if sums.min() < -1 << bits - 1 or sums.max() >= 1 << bits - 1:
        raise VerificationError("arithmetic", f"a sum overflows the {bits}-bit accumulator")
    return sums


def _to_one_scale(kernel: DecodedKernel, a: Integers, b: Integers) -> tuple[Integers, Integers]:
    """Bring the operands of an addition or a subtraction to a common scale."""
    registers = kernel.registers
    mode = registers.bits("IFM_PRECISION", 8, 2)
    if mode == 0:
        return a * registers.bits("OPA_SCALE", 0, 16), b * registers.bits("OPB_SCALE", 0, 16)
    left = 20 if kernel.inputs[0].dtype.itemsize == 1 else 15
    shift, multiplier = divmod(registers["OPA_SCALE"], 1 << 32)
    rounding = registers.bits("IFM_PRECISION", 14, 2)
    finer = rescale((a if mode == 1 else b) << left, multiplier, shift + left, rounding)
    return (finer, b << left - 1) if mode == 1 else (a << left - 1, finer)


def _window_sums(kernel: DecodedKernel, source: Integers) -> Integers:
    return np.asarray(sum(values for _, _, values in _taps(kernel, source, 0)))


def _taps(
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
    padded = np.full((*shape, depth), padding, source.dtype)
    inner = padded[rows.before :, columns.before :][:inner_height, :inner_width]
    inner[...] = source[:inner_height, :inner_width]
    for y, x in np.ndindex(rows.taps, columns.taps):
        under = padded[y * rows.dilation :: rows.stride, x * columns.dilation :: columns.stride]
        yield y, x, under[:height, :width]


@cache
def _sigmoid_table() -> Integers:
    """Tabulate the sigmoid in steps of 1/24, each moved by half the interpolation error."""

    def exact(index: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(65536 / (1 + np.exp(-index / 24)))

    index = np.arange(255)
    error = exact(index + 0.5) - (exact(index) + exact(index + 1)) / 2
    return np.append(np.round(exact(index) + error / 2), 65535).astype(np.int64)


def _tanh_or_sigmoid(values: Integers, function: int) -> Integers:
    """Apply tanh or sigmoid as the int16 reference kernels do. Arm does not publish the NPU's."""
    table, bits = _sigmoid_table(), 8 if function == _TANH else 9
    index, fraction = np.divmod(np.abs(values), 1 << bits)
    at = np.minimum(index, 254)
    level = (table[at] << bits) + fraction * (table[at + 1] - table[at])
    if function == _TANH:
        level = np.where(index > 254, 0xFFFF << 8, level)
        level = np.where(values >= 0, level - (1 << 23) + 128, (1 << 23) - level + 127)
        return np.asarray(level >> 8)
    level = np.where(index > 254, 0x7FFF << 10, level)
    return np.asarray(np.where(values >= 0, level + 512, (1 << 25) - level + 511) >> 10)
