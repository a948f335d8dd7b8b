"""This module lowers convolutions of every kind, and fully connected layers."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import KernelWindow, Slide, Upscale
from tflite_frontend.model.graph import DataType

from ..target.accelerators import MAX_WEIGHT, MAX_WEIGHT_SUM
from .arithmetic import Affine, Rescale, Rounding, Unsupported, limits_of, require, require_headroom
from .context import Context
from .errata import Fault
from .limits import MAX_DILATION, MAX_DIMENSION, MAX_KERNEL_AREA, MAX_KERNEL_HEIGHT, MAX_STRIDE
from .operand import Operand
from .windows import emit_windowed, operator_window, padded, strides_of

Weights = NDArray[np.int16]
"""Weights are [output channel, row, column, input channel], less their zero point."""
_BIAS_BITS = 40
_LARGEST_SCALED_SUM = 1 << 22  # Up to here, single precision can check a sum that overflows.


def lower_convolution(context: Context) -> None:
    """Lower CONV_2D or DEPTHWISE_CONV_2D. Each group of a grouped one is a convolution."""
    source, result = context.input(), context.output()
    is_depthwise = context.operator.kind == "DEPTHWISE_CONV_2D"
    weights, scales = _weights(context, source, channel_axis=3 if is_depthwise else 0)
    channels, depth = weights.shape[0], weights.shape[3]
    groups = source.shape[3] // depth
    records, fields = _scaling(context, 2, source, result, weights, scales)
    source, result = _drop_int16_zero_point(source), _drop_int16_zero_point(result)
    weights, rows = _fit_dilation(weights, 1, context.option("dilation_h_factor", 1))
    weights, columns = _fit_dilation(weights, 2, context.option("dilation_w_factor", 1))
    window = operator_window(context, source, result, rows, columns)
    if groups == 1:
        source, window, weights = _fold_columns(source, window, weights, result.shape[2])
        depth = weights.shape[3]
    if depth == 1 and groups == channels:
        convolve(context, "DEPTHWISE_CONV_2D", source, result, window, weights, records, **fields)
        return
    width = channels // groups
    for group in range(groups):
        start, stop = group * width, (group + 1) * width
        inputs = source.along(3, group * depth, (group + 1) * depth)
        parameters = weights[start:stop], records[start:stop]
        outputs = result.along(3, start, stop)
        convolve(context, "CONV_2D", inputs, outputs, window, *parameters, **fields)


def lower_fully_connected(context: Context) -> None:
    source, result = context.input(), context.output().framed()
    require(not context.option("weights_format", 0), "its weights are shuffled")
    weights, scales = _weights(context, source, channel_axis=0)
    units, depth = weights.shape
    require(units == result.shape[2], "its output does not end in its channels")
    records, fields = _scaling(context, 2, source, result, weights, scales)
    images = source.reshape(1, *result.shape[:2], depth), result.reshape(1, *result.shape)
    convolve(context, "CONV_2D", *images, KernelWindow(), weights[:, None, None], records, **fields)


def lower_transposed_convolution(context: Context) -> None:
    """Emit a convolution with the kernel flipped, over an input spread with zeros."""
    source, result = context.input(2), context.output()
    weights, scales = _weights(context, source, channel_axis=0)
    strides = strides_of(context)
    factor = max(strides)
    slides = []
    for axis, stride in zip((1, 2), strides, strict=True):
        size, inputs, outputs = weights.shape[axis], source.shape[axis], result.shape[axis]
        require(
            factor <= 2 and (stride == factor or inputs == 1),
            "its strides must be 1x1 or 2x2, or 2 along an input's only long axis",
        )
        is_same = context.option("padding") == "SAME"
        cropped = Slide(size, stride).same_padding(outputs) // 2 if is_same else 0
        slides.append(padded(Slide(size), size - 1 - cropped, inputs * factor, outputs))
    window = KernelWindow(slides[0], slides[1], Upscale.ZEROS if factor == 2 else None)
    records, fields = _scaling(context, 3, source, result, weights, scales)
    source, result = _drop_int16_zero_point(source), _drop_int16_zero_point(result)
    convolve(context, "CONV_2D", source, result, window, weights[:, ::-1, ::-1], records, **fields)


def convolve(
    context: Context,
    kind: str,
    source: Operand,
    result: Operand,
    window: KernelWindow,
    weights: Weights,
    records: NDArray[np.int64],
    **fields: Any,
) -> None:
    """Emit a convolution. `records` has a bias, a multiplier and a shift for each channel."""
    height, width = (
        slide.size if slide.dilation > MAX_DILATION else slide.extent
        for slide in (window.rows, window.columns)
    )
    require(
        height <= MAX_KERNEL_HEIGHT and height * width <= MAX_KERNEL_AREA,
        f"its kernel spans {height}x{width}; the limit is {MAX_KERNEL_HEIGHT} rows "
        f"and {MAX_KERNEL_AREA:,} places",
    )
    require(
        weights[0].size * MAX_WEIGHT <= MAX_WEIGHT_SUM
        or np.abs(weights).sum((1, 2, 3), np.int64).max() <= MAX_WEIGHT_SUM,
        "its weights could overflow the accumulator",
    )
    fields["weights"] = context.constant("weights", weights, DataType.INT16).tensor
    fields["scales"] = context.constant("scales", records, DataType.INT64).tensor
    emit_windowed(context, kind, source, result, window, rescale=None, **fields)


def uniform_records(channels: int, rescale: Rescale) -> NDArray[np.int64]:
    return np.tile(np.array([0, rescale.multiplier, rescale.shift], np.int64), (channels, 1))


def _drop_int16_zero_point(operand: Operand) -> Operand:
    """Ignore an int16 zero point, as the reference convolutions do except in their clamp."""
    is_int16 = operand.dtype is DataType.INT16
    return replace(operand, affine=Affine(operand.affine.scale)) if is_int16 else operand


def _weights(context: Context, source: Operand, channel_axis: int) -> tuple[Weights, list[float]]:
    """Return input 1 with its output channels first, and a scale for each of those."""
    values = context.values(1, "weights", DataType.INT8, DataType.UINT8)
    require(values.size, "its weights are empty")
    tensor, channels = context.input_tensor(1), values.shape[channel_axis]
    quantization = tensor.quantization
    if quantization is None or len(quantization.scales) not in (1, channels):
        raise Unsupported("its weights need one scale, or one for each output channel")
    zero_points = set(quantization.zero_points or (0,))
    # Of the reference kernels for signed weights, only that for a dense layer with one scale
    # subtracts their zero point.
    is_dense = context.operator.kind == "FULLY_CONNECTED" and len(quantization.scales) == 1
    if DataType.UINT8 not in (tensor.dtype, source.dtype) and not is_dense:
        zero_points = {0}
    least, most = limits_of(tensor.dtype)
    require(
        len(zero_points) == 1 and least <= min(zero_points) <= most,
        "its weights need one zero point, in range",
    )
    weights = values.swapaxes(0, channel_axis).astype(np.int16) - np.int16(zero_points.pop())
    return weights, list(quantization.scales) * (channels // len(quantization.scales))


def _scaling(
    context: Context,
    bias_input: int,
    source: Operand,
    result: Operand,
    weights: Weights,
    scales: list[float],
) -> tuple[NDArray[np.int64], dict[str, Any]]:
    """Return the scale records, and the rounding and clamp as keywords for `convolve`."""
    biases = np.zeros(len(scales), np.int64)
    is_64_bit = source.dtype is DataType.INT16
    if context.has_input(bias_input):
        is_64_bit &= context.input_tensor(bias_input).dtype is DataType.INT64
        biases = context.values(bias_input, "bias").ravel().astype(np.int64)
    limit = 1 << (_BIAS_BITS - 1)
    require(-limit <= biases.min() and biases.max() < limit, f"its bias exceeds {_BIAS_BITS} bits")
    factors, rescales = {}, {}
    for scale in set(scales):
        require(0 <= scale < math.inf, "its weights have a scale out of range")
        factors[scale] = source.affine.scale * scale / result.affine.scale
        rescale = Rescale.of(factors[scale])
        rescales[scale] = _to_15_bits(rescale) if is_64_bit else rescale
    by_channel = np.array([factors[scale] for scale in scales])
    _check_sums(context, source, result, weights, biases, by_channel, is_64_bit)
    is_misread = context.operator.kind in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
    if is_misread and source.dtype is DataType.INT16 and not is_64_bit:
        context.faults.append(Fault.NARROW_BIAS)
    multipliers = [rescales[scale].multiplier for scale in scales]
    shifts = [rescales[scale].shift for scale in scales]
    rounding = Rounding.NATURAL if is_64_bit else Rounding.DOUBLE
    fields = {"rounding": rounding, "clamp": context.fused_clamp(result)}
    return np.stack([biases, multipliers, shifts], axis=1), fields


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
    tensor = context.input_tensor(1)
    assert tensor.quantization
    zero_points = [item.affine.zero_point for item in (source, result) if item.dtype.bits > 8]
    zero_points += tensor.quantization.zero_points if tensor.dtype is DataType.INT8 else ()
    require(
        (sums * factors).max() < _LARGEST_SCALED_SUM and not any(zero_points),
        "its sum could overflow the reference kernel's 32 bits",
    )
    context.faults.append(Fault.OVERFLOW)


def _to_15_bits(rescale: Rescale) -> Rescale:
    """Shorten a multiplier as the reference kernels do to keep a 64-bit sum's product in range."""
    require(rescale.shift >= 16 or not rescale.multiplier, "its scales give too large a factor")
    return Rescale(rescale.short_multiplier, max(rescale.shift - 16, 0))


def _fold_columns(
    source: Operand, window: KernelWindow, weights: Weights, outputs: int
) -> tuple[Operand, KernelWindow, Weights]:
    """Shorten a stride beyond the hardware's, by taking neighbouring pixels as one deeper one."""
    slide, (images, rows, columns, depth) = window.columns, source.shape
    if slide.stride <= MAX_STRIDE or slide.dilation > 1:
        return source, window, weights
    used = min((outputs - 1) * slide.stride + slide.size - slide.pad_before, columns)
    for stride in range(MAX_STRIDE, 0, -1):
        fold, spare = divmod(slide.stride, stride)
        if spare or used > columns - columns % fold or fold * depth > MAX_DIMENSION:
            continue
        ahead = -slide.pad_before % fold
        zeros = (0, 0), (0, 0), (ahead, -(ahead + slide.size) % fold), (0, 0)
        weights = np.pad(weights, zeros).reshape(*weights.shape[:2], -1, fold * depth)
        before = (slide.pad_before + ahead) // fold
        slide = padded(Slide(weights.shape[2], stride), before, columns // fold, outputs)
        shape = images, rows, columns // fold, fold * depth
        source = replace(source, shape=shape, strides=(*source.strides[:2], fold * depth, 1))
        break
    return source, replace(window, columns=slide), weights


def _fit_dilation(weights: Weights, axis: int, dilation: int) -> tuple[Weights, Slide]:
    """Return the weights and the slide for a dilation along one axis.

    The hardware dilates by 2 at most, so zeros between the taps make up the rest. A kernel that
    would grow too long is left for `emit_windowed` to take apart.
    """
    size = weights.shape[axis]
    if size == 1 or dilation <= MAX_DILATION or (size - 1) * dilation >= MAX_KERNEL_HEIGHT:
        return weights, Slide(size, dilation=dilation if size > 1 else 1)
    native = 1 if dilation % 2 else 2
    step = dilation // native
    shape = list(weights.shape)
    shape[axis] = (size - 1) * step + 1
    spread = np.zeros(shape, np.int16)
    spread.swapaxes(0, axis)[::step] = weights.swapaxes(0, axis)
    return spread, Slide(shape[axis], dilation=native)
