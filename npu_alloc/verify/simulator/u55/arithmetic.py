"""This module does a U55's arithmetic, from its operands to the values that it stores."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....support.errors import VerificationError
from .. import arithmetic as common
from ..arithmetic import Round, rescale
from ..kernels import DecodedKernel, Integers, as_value
from ..registers import Registers

_ROUNDINGS = Round.DOUBLE, Round.TO_ZERO, Round.NATURAL, Round.DOUBLE
_TANH, _SIGMOID = 3, 4
_FORCED_TYPES = {2: "u1", 3: "i1", 5: "<i2"}


def convolve(
    kernel: DecodedKernel, source: Integers, weights: NDArray[np.int16], records: Sequence[Integers]
) -> Integers:
    bias, multiplier, shift = records
    sums = _checked_sums(kernel, common.weighted_sums(kernel, source, weights)) + bias
    if kernel.registers.bits("OFM_PRECISION", 8):
        return _scaled(kernel, sums)
    return rescale(sums, multiplier, shift, _rounding(kernel))


def pool(kernel: DecodedKernel, source: Integers) -> Integers:
    if kernel.kind == "max pool":
        return common.window_maximums(kernel, source)
    if kernel.kind == "sum over depth":
        source = source.sum(2, keepdims=True)
    total = _checked_sums(kernel, common.window_sums(kernel, source))
    is_padded = any(axis.before or axis.after for axis in (kernel.rows, kernel.columns))
    if is_padded:  # The hardware then does the division.
        total = common.averaged(kernel, source, total)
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
        return common.leading_zeros(a)
    b = operands[1]
    if registers.bits("IFM2_BROADCAST", 6):
        a, b = b, a
    if kind in ("min", "max"):
        return np.minimum(a, b) if kind == "min" else np.maximum(a, b)
    if kind == "shl":
        return (a << common.checked_shifts(b)).astype(np.int32).astype(np.int64)
    if kind == "shr":
        return rescale(a, 1, common.checked_shifts(b), _rounding(kernel))
    if kind == "mul":
        return _scaled(kernel, a * b)
    a, b = _to_one_scale(kernel, a, b)
    return _scaled(kernel, a + b if kind == "add" else a - b)


def finish(kernel: DecodedKernel, values: Integers, table: NDArray[Any] | None) -> NDArray[Any]:
    """Apply the output stage: built-in function, zero point, clamp and lookup table."""
    registers, output = kernel.registers, kernel.output
    limits = np.iinfo(clamp_type(registers, output.dtype))
    function = registers.bits("ACTIVATION", 0, 12)
    if function in (_TANH, _SIGMOID):
        values = common.tanh_or_sigmoid(values, _sigmoid_table(), function == _TANH)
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
        values = common.interpolated(table, values - limits.min - (1 << 15)) + 64 >> 7
    return np.broadcast_to(values, output.shape).astype(output.dtype)


def clamp_type(registers: Registers, output: np.dtype[Any]) -> np.dtype[Any]:
    forced = _FORCED_TYPES.get(registers.bits("ACTIVATION", 12, 4))
    return np.dtype(forced) if forced else output


def _rounding(kernel: DecodedKernel, precision: str = "OFM_PRECISION") -> Round:
    return _ROUNDINGS[kernel.registers.bits(precision, 14, 2)]


def _scaled(kernel: DecodedKernel, values: Integers) -> Integers:
    shift, multiplier = divmod(kernel.registers["OFM_SCALE"], 1 << 32)
    if kernel.is_elementwise and kernel.inputs[0].dtype.itemsize == 4:
        multiplier = 1
    return rescale(values, multiplier, shift & 63, _rounding(kernel))


def _checked_sums(kernel: DecodedKernel, sums: Integers) -> Integers:
    return common.checked_sums(sums, 40 if kernel.registers["ACC_FORMAT"] == 1 else 32)


def _to_one_scale(kernel: DecodedKernel, a: Integers, b: Integers) -> tuple[Integers, Integers]:
    """Bring the operands of an addition or a subtraction to a common scale."""
    registers = kernel.registers
    mode = registers.bits("IFM_PRECISION", 8, 2)
    if mode == 0:
        return a * registers.bits("OPA_SCALE", 0, 16), b * registers.bits("OPB_SCALE", 0, 16)
    left = 20 if kernel.inputs[0].dtype.itemsize == 1 else 15
    shift, multiplier = divmod(registers["OPA_SCALE"], 1 << 32)
    rounding = _rounding(kernel, "IFM_PRECISION")
    finer = rescale((a if mode == 1 else b) << left, multiplier, shift + left, rounding)
    return (finer, b << left - 1) if mode == 1 else (a << left - 1, finer)


@cache
def _sigmoid_table() -> Integers:
    """Tabulate the sigmoid in steps of 1/24, each moved by half the interpolation error."""

    def exact(index: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(65536 / (1 + np.exp(-index / 24)))

    index = np.arange(255)
    error = exact(index + 0.5) - (exact(index) + exact(index + 1)) / 2
    return np.append(np.round(exact(index) + error / 2), 65535).astype(np.int64)
