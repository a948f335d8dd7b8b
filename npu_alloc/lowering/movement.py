"""This module lowers operators that only move data: joins, cuts, pads and transposes."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from tflite_frontend.model.graph import DataType

from . import tables
from .arithmetic import require
from .context import INT32, Context, require_same_type, require_shape
from .copying import broadcast, copy
from .operand import Operand


def normalise_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"its axis {axis} is out of range")
    return axis % rank


def raw_operands(
    context: Context, position: int = 0, wide: Collection[DataType] = ()
) -> tuple[Operand, Operand]:
    """Return an input and the output as plain integers, as the reference kernel copies them."""
    wide = *wide, *context.plain_types
    source = context.input(position, quantized=False, wide=wide)
    result = context.output(quantized=False, wide=wide)
    require_same_type(source, result)
    return source, result


def lower_concatenation(context: Context) -> None:
    """Lower CONCATENATION or PACK. As in the reference kernels, only 8-bit joins requantise."""
    is_pack = context.operator.kind == "PACK"
    require(context.option("fused_activation_function", "NONE") == "NONE", "it has an activation")
    plain = context.plain_types
    whole = context.output(quantized=False, wide=plain)
    quantization = context.tensor(whole.tensor).quantization
    axis = normalise_axis(context.option("axis", 0), len(whole.shape))
    start, parts = 0, len(context.operator.inputs)
    for position in range(parts):
        tensor = context.input_tensor(position)
        if not tensor.elements:
            continue
        differs = not is_pack and tensor.dtype.bits == 8 and tensor.quantization != quantization
        source, result = context.input(position, differs, plain), context.output(0, differs, plain)
        require_same_type(source, result)
        if is_pack:
            source = source.reshape(*source.shape[:axis], 1, *source.shape[axis:])
        require(len(source.shape) == len(result.shape), "its tensors differ in rank")
        stop = start + source.shape[axis]
        part = result.along(axis, start, stop)
        if source.dtype is DataType.UINT8 and source.affine != result.affine:
            entries = tables.concatenated(source.affine, result.affine)
            table = context.constant("table", entries, result.dtype)
            copy(context, source.raw(), part.raw(), parts, table=table.tensor)
        else:
            copy(context, source, part, parts, rescale=source.rescale_to(result))
        start = stop


def lower_split(context: Context) -> None:
    """Lower SPLIT, SPLIT_V or UNPACK to copies. The outputs' shapes say where to cut."""
    kind = context.operator.kind
    position = 1 if kind == "SPLIT" else 0
    source, _ = raw_operands(context, position)
    if kind == "UNPACK":
        axis = context.option("axis", 0)
    else:
        (axis,) = context.integers(0 if kind == "SPLIT" else 2, "axis", 1)
    axis = normalise_axis(axis, len(source.shape))
    start, parts = 0, len(context.operator.outputs)
    for output in range(parts):
        result = context.output(output, quantized=False, wide=context.plain_types)
        require_same_type(source, result)
        if kind == "UNPACK":
            result = result.reshape(*result.shape[:axis], 1, *result.shape[axis:])
        require(len(source.shape) == len(result.shape), "its tensors differ in rank")
        copy(context, source.along(axis, start, start + result.shape[axis]), result, parts)
        start += result.shape[axis]


def lower_slice(context: Context) -> None:
    source, result = raw_operands(context)
    rank = len(source.shape)
    begins, sizes = context.integers(1, "begin", rank), context.integers(2, "size", rank)
    cuts = (slice(b, None if n < 0 else b + n) for b, n in zip(begins, sizes, strict=True))
    copy(context, source[tuple(cuts)], result)


def lower_strided_slice(context: Context) -> None:
    source, result = raw_operands(context)
    for name in ("ellipsis_mask", "new_axis_mask", "offset"):
        require(not context.option(name, 0), f"it uses {name}")
    begins = context.integers(1, "begin")
    ends, steps = (context.integers(n, what, len(begins)) for n, what in ((2, "end"), (3, "step")))
    require(len(begins) <= len(source.shape), "it cuts more axes than its input has")
    require(min(steps, default=1) > 0, "its strides must be positive")
    cuts: list[int | slice] = []
    for axis, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        masks = "begin_mask", "end_mask", "shrink_axis_mask"
        from_start, to_end, shrink = (context.option(mask, 0) >> axis & 1 for mask in masks)
        begin = 0 if from_start else begin
        if shrink:
            cuts.append(normalise_axis(begin, source.shape[axis]))
        else:
            cuts.append(slice(begin, None if to_end else end, step))
    copy(context, source[tuple(cuts)], result)


def lower_transpose(context: Context) -> None:
    source, result = raw_operands(context, wide=INT32)
    rank = len(source.shape)
    order = [normalise_axis(axis, rank) for axis in context.integers(1, "permutation", rank)]
    copy(context, source.transpose(order), result)


def lower_depth_and_space(context: Context) -> None:
    """Lower DEPTH_TO_SPACE or SPACE_TO_DEPTH, with a copy for each row of a block."""
    source, result = raw_operands(context)
    block, is_spread = context.option("block_size"), context.operator.kind == "DEPTH_TO_SPACE"
    deep, spread = (source, result) if is_spread else (result, source)
    images, rows, columns, channels = *deep.shape[:3], spread.shape[3]
    deep = deep.reshape(images, rows, columns, block, block * channels)
    spread = spread.reshape(images, rows, block, columns, block * channels)
    for row in range(block):
        pair = deep[:, :, :, row], spread[:, :, row]
        source, result = pair if is_spread else pair[::-1]
        copy(context, source, result, block)


def lower_tile(context: Context) -> None:
    source, result = raw_operands(context)
    emit_tiles(context, source, context.integers(1, "multiples", len(source.shape)), result)


def emit_tiles(
    context: Context, source: Operand, multiples: Sequence[int], result: Operand
) -> None:
    """Tile by a broadcast, along a new axis in front of each that is repeated."""
    axes = [(1, 1)]
    for size, count in zip(source.shape, multiples, strict=True):
        axes += [(1, count)] * (count > 1) + [(size, size)] * (size > 1 or count == 1)
    before, after = zip(*axes, strict=True)
    broadcast(context, source.reshape(*before), result.reshape(*after))


def lower_pad(context: Context) -> None:
    """Lower PAD or PADV2."""
    source, result = raw_operands(context)
    amounts = context.integers(1, "paddings", 2 * len(source.shape))
    pads = list(zip(amounts[::2], amounts[1::2], strict=True))
    require_shape(result, [size + sum(pair) for size, pair in zip(source.shape, pads, strict=True)])
    if context.has_input(2):
        values = context.values(2, "pad value", result.dtype)
        require(values.size == 1, "its pad value must be one number")
        value = values.item()
    else:
        # The reference kernel pads an int16 map with 0, whatever its zero point.
        quantized = result.dtype.bits == 8 and bool(context.tensor(result.tensor).quantization)
        value = context.output(0, quantized, context.plain_types).affine.zero_point
    emit_padded(context, source, result, pads, value)


def emit_padded(
    context: Context, source: Operand, result: Operand, pads: Sequence[tuple[int, int]], value: int
) -> None:
    """Copy each border from a constant, and then the input between them."""
    parts = 1 + sum(amount > 0 for pair in pads for amount in pair)
    for axis, ((before, _), size) in enumerate(zip(pads, source.shape, strict=True)):
        for start, stop in ((0, before), (before + size, result.shape[axis])):
            border = result.along(axis, start, stop)
            if border.elements:
                filling = np.full(border.shape, value, result.dtype.numpy)
                copy(context, context.constant("border", filling, result.dtype), border, parts)
        result = result.along(axis, before, before + size)
    copy(context, source, result, parts)
