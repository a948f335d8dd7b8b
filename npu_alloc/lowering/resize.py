"""This module lowers resizes. An NPU that cannot resample takes only whole factors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import KernelWindow, Slide, Upscale
from tflite_frontend.model.graph import DataType

from ..target.accelerators import MAX_WEIGHT
from ..target.families.family import Feature
from .arithmetic import Rescale, Rounding, require
from .context import Context, require_same_type
from .convolution import convolve, uniform_records
from .copying import broadcast, copy
from .errata import Fault
from .gathering import emit_gathers
from .operand import Operand
from .resampling import Phase, Sampling, can_resample, emit_resampled
from .windows import emit_windowed

_UNCHANGED: Sequence[Phase] = [(0, 0, [1])]
_MOST_PHASES = 16
_POWERS_OF_TWO = (1, 2, 4, 8, 16)
_NO_POWER_OF_TWO = "its factor must be 2, 4, 8 or 16"


def lower_resize(context: Context) -> None:
    source, result = context.input(quantized=False), context.output(quantized=False)
    require_same_type(source, result)
    aligned = bool(context.option("align_corners", False))
    centred = bool(context.option("half_pixel_centers", False))
    is_bilinear = context.operator.kind == "RESIZE_BILINEAR"
    axes = [(source.shape[axis], result.shape[axis]) for axis in (1, 2)]
    is_broadcast = all(inputs in (1, outputs) for inputs, outputs in axes)
    is_one_pixel = all(inputs == 1 for inputs, _ in axes)
    require(not (aligned and centred) or is_one_pixel, "it both aligns corners and centres pixels")
    if is_broadcast:
        is_fixed_point = is_bilinear and source.dtype is not DataType.UINT8
        overruns = (_reads_past(_in_fixed_point(*axis, aligned, centred)) for axis in axes)
        if is_fixed_point and not aligned and any(overruns):
            context.faults.append(Fault.OUT_OF_BOUNDS)
        broadcast(context, source, result)
    elif not is_bilinear:
        _lower_nearest(context, source, result, aligned, centred)
    elif context.has(Feature.RESAMPLING):
        samplings = [_in_fixed_point(*axis, aligned, centred) for axis in axes]
        _require_fixed_point(context, source, samplings, aligned)
        rescale = Rescale(1, (samplings[0].steps * samplings[1].steps).bit_length() - 1)
        fields: dict[str, Any] = {"rescale": rescale, "rounding": Rounding.AWAY}
        emit_resampled(context, source, Upscale.BILINEAR, samplings, result, **fields)
    else:
        _emit_bilinear(context, source, result, aligned, centred)


def _in_fixed_point(inputs: int, outputs: int, aligned: bool, centred: bool) -> Sampling:
    """Return where the bilinear reference kernel samples an axis. It steps through the input with
    10 fraction bits, and may round them up."""
    ends = int(aligned and outputs > 1)
    step = ((inputs - ends << 10) + (outputs - ends) // 2) // (outputs - ends)
    offset = step // 2 - 512 if centred else 0
    # Any stride serves for a single input whose corners are aligned.
    return Sampling(inputs, outputs, 1024, step or aligned, offset).in_lowest_terms()


def _reads_past(axis: Sampling) -> bool:
    return axis.last >= axis.inputs * axis.steps


def _require_fixed_point(
    context: Context, source: Operand, axes: Sequence[Sampling], aligned: bool
) -> None:
    """The kernel for uint8 works in single precision, and agrees only where neither rounds."""
    require(not any(map(_reads_past, axes)), "the reference kernel reads past its input")
    require(can_resample(context, axes), "it shrinks by 16 or more, or is too large")
    fits = all((a.inputs - aligned) * a.steps == (a.outputs - aligned) * a.stride for a in axes)
    is_exact = fits and axes[0].steps * axes[1].steps <= 1 << 15
    require(is_exact or source.dtype is not DataType.UINT8, "its factor is no small power of two")


def _factors(source: Operand, result: Operand, align_corners: bool) -> list[int]:
    factors = []
    for axis in (1, 2):
        inputs, outputs = source.shape[axis] - align_corners, result.shape[axis] - align_corners
        factor = outputs // inputs if inputs else 1
        require(factor and inputs * factor == outputs, "it does not enlarge by a whole factor")
        factors.append(factor)
    return factors


def _lower_nearest(
    context: Context, source: Operand, result: Operand, aligned: bool, centred: bool
) -> None:
    axes = [(source.shape[n], result.shape[n]) for n in (1, 2)]
    picks = [_nearest_inputs(*axis, aligned, centred) for axis in axes]
    samplings = [_nearest_sampling(*axis, aligned, centred) for axis in axes]
    resampled = map(Sampling.nearest, samplings)
    if can_resample(context, samplings) and all(map(np.array_equal, picks, resampled)):
        emit_resampled(context, source, Upscale.NEAREST, samplings, result, rounding=Rounding.AWAY)
    elif context.has(Feature.RESAMPLING) and any(outputs % inputs for inputs, outputs in axes):
        emit_gathers(context, source, {1: picks[0].tolist(), 2: picks[1].tolist()}, result)
    else:
        factors = _factors(source, result, aligned)
        require(not aligned or set(factors) <= set(_POWERS_OF_TWO), _NO_POWER_OF_TWO)
        emit_nearest(context, source, result, picks, factors)


def _nearest_sampling(inputs: int, outputs: int, aligned: bool, centred: bool) -> Sampling:
    """The NPU takes the nearest input, and the reference kernels, unless they align the corners,
    the one before. So the places are moved back by half an input."""
    if aligned and min(inputs, outputs) > 1:
        return Sampling(inputs, outputs, outputs - 1, inputs - 1, 0).in_lowest_terms()
    offset = inputs * centred - outputs
    return Sampling(inputs, outputs, 2 * outputs, 2 * inputs, offset).in_lowest_terms()


def emit_nearest(
    context: Context,
    source: Operand,
    result: Operand,
    picks: Sequence[NDArray[np.int64]],
    factors: Sequence[int],
) -> None:
    """Enlarge by whole factors, given the input of each row and of each column. Each set of
    outputs that lie alike between their inputs is a strided copy."""
    doubled = (np.arange(size).repeat(2) for size in source.shape[1:3])
    if context.has(Feature.UPSCALING) and all(map(np.array_equal, picks, doubled)):
        window = KernelWindow(upscale=Upscale.REPEAT)
        emit_windowed(context, "AVERAGE_POOL_2D", source, result, window)
        return
    context.require_room_for(math.prod(factors))
    rows, columns = map(list, map(_strided_slices, picks, factors))
    for (in_y, out_y), (in_x, out_x) in product(rows, columns):
        copy(context, source[:, in_y, in_x], result[:, out_y, out_x], len(rows) * len(columns))


def _nearest_inputs(inputs: int, outputs: int, aligned: bool, centred: bool) -> NDArray[np.int64]:
    """Return the input of each output along an axis. The reference kernels find it in single
    precision, which for a factor such as 41 falls just short of some inputs."""
    ends = int(aligned and outputs > 1)
    step = np.float32(inputs - ends) / np.float32(outputs - ends)
    places = (np.arange(outputs, dtype=np.float32) + np.float32(centred / 2)) * step
    return np.asarray((places.astype(float) + aligned / 2).clip(0, inputs - 1), np.int64)


def _strided_slices(inputs: NDArray[np.int64], factor: int) -> Iterator[tuple[slice, slice]]:
    """Yield neighbouring inputs, each with the outputs that take them at a stride of `factor`."""
    for phase in range(min(factor, len(inputs))):
        taken = inputs[phase::factor]
        breaks = (np.flatnonzero(np.diff(taken) != 1) + 1).tolist()
        for start, stop in pairwise([0, *breaks, len(taken)]):
            first = int(taken[start])
            outputs = slice(phase + start * factor, phase + stop * factor, factor)
            yield slice(first, first + stop - start), outputs


def _emit_bilinear(
    context: Context, source: Operand, result: Operand, aligned: bool, centred: bool
) -> None:
    """Interpolate between pixels. If that takes too many operations for a cascade, the columns are
    done first and then the rows. The sums between them keep every bit, so they round alike."""
    factors = _factors(source, result, aligned)
    require(set(factors) <= set(_POWERS_OF_TWO), _NO_POWER_OF_TWO)
    rows, columns = (
        Sampling(source.shape[axis], result.shape[axis], 2 * factor, 2, (1 - factor) * centred)
        for axis, factor in enumerate(factors, 1)
    )
    source = with_edges_repeated(context, source, rows, columns)
    down, across = list(rows.phases()), list(columns.phases())
    if math.prod(factors) <= _MOST_PHASES or source.dtype is DataType.INT16:
        emit_phases(context, source, result, down, across, _mean)
        return
    shape = (*source.shape[:2], *result.shape[2:])
    wide, gain = context.temporary("columns", shape, DataType.INT16), 2 * factors[1]
    emit_phases(context, source, wide, _UNCHANGED, across, partial(_mean, gain=gain))
    emit_phases(context, wide, result, down, _UNCHANGED, partial(_mean, gain=1 / gain))


def _mean(weight: int, gain: float = 1) -> Rescale:
    """Divide a sum by its weights' total, and multiply it by `gain`. Both are powers of two. With
    a multiplier of 2**31, or one less, double rounding takes halves away from zero."""
    return Rescale((1 << 31) - 1, 31 + round(math.log2(weight / gain)))


def emit_phases(
    context: Context,
    source: Operand,
    result: Operand,
    row_phases: Sequence[Phase],
    column_phases: Sequence[Phase],
    rescale: Callable[[int], Rescale],
    **fields: Any,
) -> None:
    """Emit a kernel of at most 2x2 for each set of outputs that lie alike between their inputs.
    `rescale` is given the total of its weights."""
    channels, phases = source.shape[3], (row_phases, column_phases)
    for (out_y, in_y, down), (out_x, in_x, across) in product(*phases):
        kernel = np.outer(down, across)
        require(kernel.max() <= MAX_WEIGHT, "its factor is too large for centred pixels")
        outputs = result[:, out_y :: len(row_phases), out_x :: len(column_phases)]
        rows, columns = (outputs.shape[n + 1] + kernel.shape[n] - 1 for n in (0, 1))
        inputs = source[:, in_y : in_y + rows, in_x : in_x + columns]
        weights = np.broadcast_to(kernel[:, :, None], (channels, *kernel.shape, 1)).astype("i2")
        records = uniform_records(channels, rescale(int(kernel.sum())))
        window = KernelWindow(Slide(len(down)), Slide(len(across)))
        convolve(context, "DEPTHWISE_CONV_2D", inputs, outputs, window, weights, records, **fields)


def with_edges_repeated(
    context: Context, source: Operand, down: Sampling, across: Sampling
) -> Operand:
    """Return the source with its outermost pixels repeated into any margins, as the hardware pads
    only with zeros."""
    if not any(down.margins + across.margins):
        return source
    images, rows, columns, channels = source.shape
    shape = images, rows + sum(down.margins), columns + sum(across.margins), channels
    padded = context.temporary("edges", shape, source.dtype)
    parts = list(product(_bands(rows, *down.margins), _bands(columns, *across.margins)))
    for (in_y, out_y), (in_x, out_x) in parts:
        copy(context, source[:, in_y, in_x], padded[:, out_y, out_x], len(parts))
    return padded


def _bands(size: int, before: int, after: int) -> list[tuple[slice, slice]]:
    """Return the slices read and written along an axis: the middle, and margins of one pixel."""
    end = before + size
    first, last = (slice(1), slice(1)), (slice(size - 1, size), slice(end, end + 1))
    return [first] * before + [(slice(size), slice(before, end))] + [last] * after
