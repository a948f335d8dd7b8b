"""This module lowers convolutions of every kind."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import KernelWindow, Slide
from tflite_frontend.model.graph import DataType

from ..target.accelerators import MAX_WEIGHT, MAX_WEIGHT_SUM
from ..target.families.family import Feature
from ..target.work import SHORT_MULTIPLIER_BITS
from .arithmetic import Affine, Rescale, require
from .context import Context
from .limits import MAX_DILATION, MAX_KERNEL_AREA, MAX_KERNEL_HEIGHT, MAX_PADDING
from .operand import Operand
from .parameters import Weights, read_scaling, read_weights
from .strides import Convolution, with_strides_folded
from .windows import emit_windowed, operator_window


def lower_convolution(context: Context) -> None:
    """Lower CONV_2D or DEPTHWISE_CONV_2D."""
    source, result = context.input(), context.output()
    is_depthwise = context.operator.kind == "DEPTHWISE_CONV_2D"
    weights, scales = read_weights(context, 1, source, channel_axis=3 if is_depthwise else 0)
    records, fields = read_scaling(context, 2, source, result, weights, scales)
    fields["clamp"] = context.fused_clamp(result)
    source, result = without_int16_zero_point(source), without_int16_zero_point(result)
    weights, rows = fit_dilation(weights, 1, context.option("dilation_h_factor", 1))
    weights, columns = fit_dilation(weights, 2, context.option("dilation_w_factor", 1))
    window = operator_window(context, source, result, rows, columns)
    emit_grouped(context, source, result, window, weights, records, **fields)


def emit_grouped(
    context: Context,
    source: Operand,
    result: Operand,
    window: KernelWindow,
    weights: Weights,
    records: NDArray[np.int64],
    **fields: Any,
) -> None:
    """Emit a convolution for each group of as many input channels as the weights have."""
    channels, depth = weights.shape[0], weights.shape[3]
    groups = source.shape[3] // depth
    if groups == 1:
        for part in with_strides_folded(Convolution(source, result, window, weights)):
            is_single = channels == part.weights.shape[3] == 1
            kind = "DEPTHWISE_CONV_2D" if is_single else "CONV_2D"
            convolve(context, kind, *part, records, **fields)
        return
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
    if window.rows.extent > MAX_KERNEL_HEIGHT and source.shape[2] == 1 and not window.upscale:
        source, result, window, weights = Convolution(source, result, window, weights).turned()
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
    if not context.has(Feature.LONG_SCALING):
        biases, multipliers, _ = records.T
        has_room = source.dtype.bits == 16 and multipliers.max() < 1 << SHORT_MULTIPLIER_BITS
        require(has_room or (biases == biases.astype(np.int32)).all(), "its bias exceeds 32 bits")
    fields["weights"] = context.constant("weights", weights, DataType.INT16).tensor
    fields["scales"] = context.constant("scales", records, DataType.INT64).tensor
    emit_windowed(context, kind, source, result, window, rescale=None, **fields)


def uniform_records(channels: int, rescale: Rescale) -> NDArray[np.int64]:
    return np.tile(np.array([0, rescale.multiplier, rescale.shift], np.int64), (channels, 1))


def without_int16_zero_point(operand: Operand) -> Operand:
    """Ignore an int16 zero point, as the reference convolutions do except in their clamp."""
    is_int16 = operand.dtype is DataType.INT16
    return replace(operand, affine=Affine(operand.affine.scale)) if is_int16 else operand


def fit_dilation(weights: Weights, axis: int, dilation: int) -> tuple[Weights, Slide]:
    """Return the weights and the slide for a dilation along one axis.

    The hardware dilates by 2 at most, so zeros between the taps make up the rest. A kernel that
    would grow too long is left for `emit_windowed` to take apart.
    """
    size = weights.shape[axis]
    is_one_row = axis == 2 and weights.shape[1] == 1
    most = MAX_PADDING + 1 if is_one_row else MAX_KERNEL_HEIGHT
    if size == 1 or dilation <= MAX_DILATION or (size - 1) * dilation >= most:
        return weights, Slide(size, dilation=dilation if size > 1 else 1)
    native = 1 if dilation % 2 else 2
    step = dilation // native
    shape = list(weights.shape)
    shape[axis] = (size - 1) * step + 1
    spread = np.zeros(shape, np.int16)
    spread.swapaxes(0, axis)[::step] = weights.swapaxes(0, axis)
    return spread, Slide(shape[axis], dilation=native)
