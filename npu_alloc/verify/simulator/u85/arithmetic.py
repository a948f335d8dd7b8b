"""This module does a U85's arithmetic, from a kernel's operands to the values that it stores."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....support.errors import VerificationError
from .. import arithmetic as common
from ..arithmetic import Round, rescale
from ..hardware import Fetched
from ..kernels import DecodedKernel, Integers, as_value
from ..registers import Registers
from .blocks import RESIZES
from .weights import scale_records

_ROUNDINGS = (
    Round.DOUBLE,
    Round.NATURAL,
    Round.DOUBLE_UP,
    Round.SYMMETRIC,
    Round.TO_ZERO,
    Round.DOWN,
)
_KEPT, FROM_SECOND = 1, 2
_FINE_TABLE, _TANH, _SIGMOID = 9, 10, 11
_FRACTION_BITS = 16  # A resize's sums, and the place that a pool finds, lie so many bits up.
_UNIT = 1
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "clz": common.leading_zeros,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "and not": lambda a, b: a & ~b,
    "==": lambda a, b: np.where(a == b, -1, 0),
    "!=": lambda a, b: np.where(a != b, -1, 0),
    ">=": lambda a, b: np.where(a >= b, -1, 0),
    ">": lambda a, b: np.where(a > b, -1, 0),
}


def compute(kernel: DecodedKernel, fetched: Fetched) -> NDArray[Any]:
    registers = kernel.registers
    if kernel.is_elementwise:
        values = _elementwise(kernel, fetched.operands)
    elif kernel.kind in RESIZES:
        values = _resized(kernel, fetched.operands[0]) << _FRACTION_BITS
    else:
        values = _accumulated(kernel, fetched)
        if registers.bits("ACC_FORMAT", 6):
            return values
    if fetched.scales:
        bias, multiplier, shift = scale_records(kernel, fetched.scales[0])
        values = rescale(values + bias, multiplier, shift, _rounding(registers, "OFM_SCALE"))
    else:
        only_shifts = kernel.kind == "mul" and kernel.inputs[0].dtype.itemsize == 4
        values = _scaled(registers, "OFM_SCALE", values, only_shifts)
    return _finish(kernel, values, fetched.table)


def _rounding(registers: Registers, name: str) -> Round:
    if (mode := registers.bits(name, 45, 3)) >= (len(_ROUNDINGS) if name == "OFM_SCALE" else 2):
        raise VerificationError("command stream", f"{name} has no rounding {mode}")
    return _ROUNDINGS[mode]


def _scaled(
    registers: Registers, name: str, values: Integers, only_shifts: bool = False
) -> Integers:
    if registers.bits(name, 31):
        raise VerificationError("command stream", f"the multiplier of {name} has over 31 bits")
    multiplier = 1 if only_shifts else registers.bits(name, 0, 31)
    shift = registers.bits(name, 32, 6)
    if (multiplier, shift) == (1, 0):
        return values
    return rescale(
        values, multiplier, shift, _rounding(registers, name), registers.bits(name, 38, 5)
    )


def _require_unit(kernel: DecodedKernel, *names: str) -> None:
    for name in names:
        if kernel.registers.bits(name, 0, 38) != _UNIT:
            raise VerificationError("command stream", f"this {kernel.kind} cannot use {name}")


def _elementwise(kernel: DecodedKernel, operands: Sequence[Integers]) -> Integers:
    registers, kind, source = kernel.registers, kernel.kind, kernel.inputs[0]
    if source.dtype != kernel.inputs[-1].dtype:
        raise VerificationError("command stream", f"the operands of a {kind} differ in type")
    if kind == "leaky relu":
        positive, negative = (
            _scaled(registers, f"{n}_SCALE", operands[0]) for n in ("IFM", "IFM2")
        )
        return np.where(operands[0] < 0, negative, positive)
    names = ("IFM_SCALE", "IFM2_SCALE")[: len(operands)]
    if kind in ("mul", "div"):
        _require_unit(kernel, *names)
    operands = [_scaled(registers, *pair) for pair in zip(names, operands, strict=True)]
    if kind in _FUNCTIONS:
        return np.asarray(_FUNCTIONS[kind](*operands), np.int64)
    _require_unit(kernel, "OFM_SCALE")
    a, b = operands
    if kind == "div":
        if not b.all():
            raise VerificationError("arithmetic", "it divides by zero")
        return np.asarray(np.sign(a * b) * (np.abs(a) // np.abs(b)))
    b = common.checked_shifts(b)
    if kind == "shr":
        return rescale(a, 1, b, _rounding(registers, "OFM_SCALE"))
    return a << b if kind == "shl" else (a & (1 << 8 * source.dtype.itemsize) - 1) >> b


def _accumulated(kernel: DecodedKernel, fetched: Fetched) -> Integers:
    """Return what the accumulators hold in the end. They may start from earlier values."""
    kind, source, start = (
        kernel.kind,
        fetched.operands[0],
        kernel.registers.bits("ACC_FORMAT", 4, 2),
    )
    before = {_KEPT: fetched.kept, FROM_SECOND: fetched.operands[-1]}.get(start)
    if start and (before is None or before.shape != kernel.output.shape):
        raise VerificationError("command stream", "its accumulators hold no sums of its shape")
    if kind in ("max pool", "min pool"):
        sign = 1 if kind == "max pool" else -1
        best = common.window_maximums(kernel, sign * source)
        return sign * (best if before is None else np.maximum(best, sign * before))
    if kind.startswith("place in"):
        along = [values for _, _, values in common.under_taps(kernel, source, -common.LIMIT)]
        return np.asarray(np.argmax(along, axis=0), np.int64) << _FRACTION_BITS
    if kind == "product":
        sums = common.weighted_sums(kernel, source, fetched.operands[1][0, :, None, None])
    elif fetched.weights is not None:
        sums = common.weighted_sums(kernel, source, fetched.weights)
    elif kind == "no pool":
        sums = np.zeros(kernel.output.shape, np.int64)
    else:
        terms = source.sum(2, keepdims=True) if kind == "sum over depth" else source
        sums = common.window_sums(kernel, terms)
    bits = 48 if kernel.registers.bits("ACC_FORMAT", 0) else 32
    sums = common.checked_sums(sums if before is None else sums + before, bits)
    if kind != "average pool":
        return sums
    if max(kernel.rows.extent, kernel.columns.extent) > 8:
        raise VerificationError("command stream", "an average spans over 8 rows or columns")
    return common.averaged(kernel, source, sums)


def _resized(kernel: DecodedKernel, values: Integers) -> Integers:
    """Resample the rows and then the columns. A bilinear sum keeps all its bits."""
    for axis, (steps, stride, offset) in enumerate(kernel.sampling):
        first, beyond = np.divmod(np.arange(kernel.output.shape[axis]) * stride + offset, steps)
        if kernel.kind == "nearest":
            values = values.take(first + (2 * beyond >= steps), axis, mode="clip")
        else:
            near, far = (values.take(first + n, axis, mode="clip") for n in (0, 1))
            share = beyond.reshape(-1, *[1] * (2 - axis))
            values = near * (steps - share) + far * share
    return values


def _finish(kernel: DecodedKernel, values: Integers, table: Integers | None) -> NDArray[Any]:
    """Apply the output stage. With no clamp, a value that is too large loses its high bits."""
    registers, output = kernel.registers, kernel.output
    kind, values = registers.bits("ACTIVATION", 0, 5), values + output.zero_point
    if table is not None and kind in (_TANH, _SIGMOID):
        values, table = common.tanh_or_sigmoid(values, _sigmoid_levels(table), kind == _TANH), None
    if not registers.bits("ACTIVATION", 12):
        low, high = (as_value(registers[f"ACTIVATION_{n}"], output.dtype) for n in ("MIN", "MAX"))
        values = values.clip(low, high)
    if table is not None:
        least = 0 if kind == 1 else -128 if len(table) == 256 else -32768
        if values.min() < least or values.max() > (-least - 1 if least else 255):
            raise VerificationError("command stream", "an index lies beyond its lookup table")
        if len(table) == 256:
            values = table[values - least]
        else:
            values = common.interpolated(table, values)
            values = values if kind == _FINE_TABLE else values + 64 >> 7
    return np.broadcast_to(values, output.shape).astype(output.dtype)


def _sigmoid_levels(table: Integers) -> Integers:
    """Return the upper half of a table for tanh or sigmoid. All the rest must follow from that."""
    bases, slopes = table[::2], table[1::2]
    is_mirrored = np.array_equal(bases[1:256], -bases[:256:-1])
    if not is_mirrored or not np.array_equal(slopes[1:-1], np.diff(bases[1:])):
        raise VerificationError("command stream", "its table is none for tanh or sigmoid")
    return bases[256:] + (1 << 15)
