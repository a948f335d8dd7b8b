"""This module reads an operator's weights and biases, and works out how its sums are scaled."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.model.graph import DataType
from tflite_frontend.normalise.repairs import WEIGHTED

from ..target.families.family import Feature
from .arithmetic import (
    Rescale,
    Rounding,
    Unsupported,
    channel_rescales,
    limits_of,
    require,
    require_headroom,
)
from .context import Context
from .errata import Fault
from .operand import Operand

Weights = NDArray[np.int16]
"""Weights are [output channel, row, column, input channel], less their zero point."""
_BIAS_BITS = 40
_LARGEST_SCALED_SUM = 1 << 22  # Up to here, single precision can check a sum that overflows.
_MAY_OVERFLOW = "its sum could overflow the reference kernel's 32 bits"
_DENSE = ("FULLY_CONNECTED", "BATCH_MATMUL", "UNIDIRECTIONAL_SEQUENCE_LSTM")


def read_weights(
    context: Context, position: int, source: Operand, channel_axis: int
) -> tuple[Weights, list[float]]:
    """Return an input with its output channels first, and a scale for each of those."""
    values = context.values(position, "weights", DataType.INT8, DataType.UINT8)
    require(values.size, "its weights are empty")
    tensor, channels = context.input_tensor(position), values.shape[channel_axis]
    quantization = tensor.quantization
    if quantization is None or len(quantization.scales) not in (1, channels):
        raise Unsupported("its weights need one scale, or one for each output channel")
    zero_points = set(quantization.zero_points or (0,))
    # Of the reference kernels for signed weights, only that for a dense layer with one scale
    # subtracts their zero point.
    is_dense = context.operator.kind in _DENSE and len(quantization.scales) == 1
    if DataType.UINT8 not in (tensor.dtype, source.dtype) and not is_dense:
        zero_points = {0}
    least, most = limits_of(tensor.dtype)
    require(
        len(zero_points) == 1 and least <= min(zero_points) <= most,
        "its weights need one zero point, in range",
    )
    weights = values.swapaxes(0, channel_axis).astype(np.int16) - np.int16(zero_points.pop())
    return weights, list(quantization.scales) * (channels // len(quantization.scales))


def read_scaling(
    context: Context,
    bias_input: int | None,
    source: Operand,
    result: Operand,
    weights: Weights,
    scales: list[float],
) -> tuple[NDArray[np.int64], dict[str, Any]]:
    """Return the scale records, and the rounding as a keyword for `convolve`."""
    biases = np.zeros(len(scales), np.int64)
    is_64_bit = source.dtype is DataType.INT16
    if bias_input is not None and context.has_input(bias_input):
        is_64_bit &= context.input_tensor(bias_input).dtype is DataType.INT64
        biases = context.values(bias_input, "bias").ravel().astype(np.int64)
    require_short_biases(biases)
    own = np.array(scales, np.float64)
    require(own.min() >= 0 and own.max() < math.inf, "its weights have a scale out of range")
    factors = source.affine.scale * own / result.affine.scale
    multipliers, shifts = channel_rescales(factors)
    if is_64_bit:
        short = list(map(to_15_bits, map(Rescale, multipliers.tolist(), shifts.tolist())))
        multipliers, shifts = np.array([(one.multiplier, one.shift) for one in short]).T
    _check_sums(context, source, result, weights, biases, factors, is_64_bit)
    is_misread = context.operator.kind in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
    if is_misread and source.dtype is DataType.INT16 and not is_64_bit:
        context.faults.append(Fault.NARROW_BIAS)
    rounding = Rounding.NATURAL if is_64_bit else Rounding.DOUBLE
    return np.stack([biases, multipliers, shifts], axis=1), {"rounding": rounding}


def require_short_biases(biases: NDArray[np.int64]) -> None:
    limit = 1 << (_BIAS_BITS - 1)
    require(-limit <= biases.min() and biases.max() < limit, f"its bias exceeds {_BIAS_BITS} bits")


def _check_sums(
    context: Context,
    source: Operand,
    result: Operand,
    weights: Weights,
    biases: NDArray[np.int64],
    factors: NDArray[np.float64],
    is_64_bit: bool,
) -> None:
    """Check the largest sums, and record a fault if they could overflow the reference kernel.

    That kernel wraps at 32 bits, while the NPU adds the bias in 40 bits and saturates. Real models
    have such sums, because a dead channel's bias lies at the limit, so they stay on the NPU. No
    real model has a factor that takes a sum out of range, so that is refused.
    """
    sums = np.abs(weights).reshape(len(weights), -1).sum(1, np.int64) * source.largest
    bounds = sums + np.abs(biases)
    require_headroom((bounds * factors).max())
    if is_64_bit or bounds.max() < 1 << 31:
        return
    if sums.max() >= 1 << 31 > 2 * np.abs(biases).max() and not context.has(Feature.LONG_SCALING):
        return  # With such multipliers this NPU sums in 32 bits, and so has the kernel's own limit.
    tensor = context.input_tensor(1)
    assert tensor.quantization
    require(context.operator.kind in WEIGHTED, _MAY_OVERFLOW)
    zero_points = [item.affine.zero_point for item in (source, result) if item.dtype.bits > 8]
    zero_points += tensor.quantization.zero_points if tensor.dtype is DataType.INT8 else ()
    require((sums * factors).max() < _LARGEST_SCALED_SUM and not any(zero_points), _MAY_OVERFLOW)
    context.faults.append(Fault.OVERFLOW)


def to_15_bits(rescale: Rescale) -> Rescale:
    """Shorten a multiplier as the reference kernels do to keep a 64-bit sum's product in range."""
    require(rescale.shift >= 16 or not rescale.multiplier, "its scales give too large a factor")
    return Rescale(rescale.short_multiplier, max(rescale.shift - 16, 0))
