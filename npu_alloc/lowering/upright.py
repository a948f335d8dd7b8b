"""This module exchanges rows and columns, so that sequences and wide maps can be striped.

A stripe is made of rows. A sequence of tokens or samples, such as 1x49x64, is a single row, and
stands upright on the very same bytes. A wide, short map, such as a spectrogram, is stored column by
column instead, if only the NPU sees it. Each pass then does the same work with its kernel turned.
The NPU can be slower on few columns, so the scheduler is offered each form.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tflite_frontend.ir.operations import Engine, KernelWindow, Operation, View, frame_of
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.program import Program, with_bodies
from tflite_frontend.model.graph import Tensor

from .limits import MAX_KERNEL_HEIGHT

_ORIENTED = ("TRANSPOSING_COPY", "MATRIX_PRODUCT", "INDEXED_COPY")
_LEAST_COLUMNS = 4
_LEAST_ASPECT = 2  # A wide map has at least this many times as many columns as rows.


def with_rows_upright(program: Program, least_bytes: int, fixed: Collection[int]) -> Program:
    """Return the program with a row for each element of its sequences, or the same object if none
    of those takes `least_bytes`. A tensor that is `fixed`, or seen by the CPU, keeps its shape."""
    tensors, passes = program.tensors, dict.fromkeys(program.passes)
    turning = [item for item in passes if _can_turn(item.operation) and _is_flat(item.operation)]
    wanted = {tensor for item in turning for tensor in item.operation.tensors}
    for view in (view for item in passes for view in item.operation.reads):
        # Some rules read a sequence by its elements already.
        if view.shape[0] == frame_of(tensors[view.tensor].shape)[1] and view.row_stride:
            wanted.add(view.tensor)
    sequences = [t for t in sorted(wanted - _kept(program, fixed)) if _is_sequence(tensors[t])]
    if all(tensors[tensor].size_bytes < least_bytes for tensor in sequences):
        return program
    return _with_turned(program, turning, sequences)


def with_maps_turned(program: Program, least_bytes: int, fixed: Collection[int]) -> Program:
    """Return the program with its wide maps turned, or the same object if none that a kernel slides
    over takes `least_bytes`."""
    tensors, passes = program.tensors, dict.fromkeys(program.passes)
    windowed = (p.operation for p in passes if p.operation.window and p.operation.window.taps > 1)
    slid = {t for one in windowed for t in one.tensors if tensors[t].size_bytes >= least_bytes}
    if not any(_is_wide(tensors[tensor]) for tensor in slid):
        return program
    wide = {t for item in passes for t in item.operation.tensors if _is_wide(tensors[t])}
    wide -= _kept(program, fixed)
    for item in passes:
        operation = item.operation
        can_turn = _can_turn(operation) and not operation.receives
        for view in (
            *operation.reads,
            *operation.writes,
            *filter(None, [program.redirected.get(item)]),
        ):
            if not (can_turn and view.corner_in(frame_of(tensors[view.tensor].shape))):
                wide.discard(view.tensor)
    if wide.isdisjoint(slid):
        return program
    turning = [item for item in passes if not wide.isdisjoint(item.operation.tensors)]
    return replace(_with_turned(program, turning, sorted(wide)), turned=frozenset(wide))


def _kept(program: Program, fixed: Collection[int]) -> set[int]:
    kept = {*map(program.owner, fixed), *program.state}
    for operation in (item.operation for item in program.passes):
        if operation.engine is not Engine.NPU or not operation.writes:
            kept.update(operation.tensors)
    return kept


def _is_sequence(tensor: Tensor) -> bool:
    rows, columns, _ = frame_of(tensor.shape)
    return not tensor.is_constant and rows == 1 and columns >= _LEAST_COLUMNS


def _is_wide(tensor: Tensor) -> bool:
    is_image = len(tensor.shape) == 4 and tensor.shape[0] == 1 and not tensor.is_constant
    return is_image and tensor.shape[2] >= max(_LEAST_ASPECT * tensor.shape[1], _LEAST_COLUMNS)


def _is_flat(operation: Operation) -> bool:
    shapes = [view.shape for view in operation.reads + operation.writes]
    return all(shape[0] == 1 for shape in shapes) and max(shapes)[1] >= _LEAST_COLUMNS


def _can_turn(operation: Operation) -> bool:
    if operation.engine is not Engine.NPU or not operation.writes or operation.accumulates:
        return False
    window = operation.window or KernelWindow()
    is_plain = not (window.upscale or operation.repeats_rows or operation.kind in _ORIENTED)
    return is_plain and window.columns.extent <= MAX_KERNEL_HEIGHT


def _with_turned(program: Program, passes: Collection[Pass], maps: Collection[int]) -> Program:
    """Return the program with those passes turned, and those tensors stored column by column."""
    tensors, frames = list(program.tensors), {t: frame_of(program.tensors[t].shape) for t in maps}
    for tensor, (rows, columns, channels) in frames.items():
        shape = columns, rows, channels
        tensors[tensor] = replace(tensors[tensor], shape=shape, shape_signature=())

    def turned(view: View) -> View:
        (rows, columns, channels), frame = view.shape, frames.get(view.tensor)
        shape = columns, rows, channels
        if frame and frame[0] > 1 and (corner := view.corner_in(frame)):
            offset = (corner[1] * frame[0] + corner[0]) * frame[2] + corner[2]
            return View(view.tensor, shape, frame[0] * frame[2], frame[2], offset)
        row_stride = view.column_stride if columns > 1 else channels
        column_stride = view.row_stride if rows > 1 else channels
        return View(view.tensor, shape, row_stride, column_stride, view.offset)

    new, redirected = {}, dict(program.redirected)
    for item in passes:
        operation = item.operation
        window, weights = operation.window, operation.weights
        if window and window.taps > 1 and weights is not None:
            values = tensors[weights].values().swapaxes(1, 2)
            tensors.append(replace(tensors[weights], shape=values.shape, data=values.tobytes()))
            weights = len(tensors) - 1
        operation = replace(
            operation,
            reads=tuple(map(turned, operation.reads)),
            writes=tuple(map(turned, operation.writes)),
            window=window and KernelWindow(window.columns, window.rows),
            weights=weights,
        )
        new[item] = replace(item, operation=operation)
        if item in redirected:
            redirected[new[item]] = turned(redirected.pop(item))
    bodies = [[new.get(item, item) for item in body] for body in program.bodies]
    return with_bodies(replace(program, tensors=tuple(tensors), redirected=redirected), bodies)
