"""This module rewrites a dilated convolution that spends most of its products on zeros.

The hardware dilates by 2 at most, so lowering fills a wider kernel with zeros. That is one
operation, which can be striped. The same work without the zeros is an operation for each set of
outputs that read the same lattice of inputs. That can be many times quicker, but takes more
commands and seldom runs in stripes, so the scheduler is offered both forms.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from tflite_frontend.ir.operations import KernelWindow, Operation
from tflite_frontend.ir.program import Program

from ..target.families.family import Feature
from .arithmetic import Arithmetic, require
from .context import Context
from .convolution import convolve
from .limits import MAX_DILATION
from .relowering import operand_of, relowered

_LEAST_GAIN = 2


def with_dilations_interleaved(program: Program, features: Collection[Feature]) -> Program:
    """Return the program without those zeros, or the same object if it has few of them."""
    passes = (item for item in program.passes if item.operation.weights is not None)
    wide = (p for p in passes if (w := p.operation.window) and max(w.rows.size, w.columns.size) > 3)
    return relowered(program, features, wide, _emit_interleaved)


def _emit_interleaved(context: Context, operation: Operation) -> None:
    window, arithmetic, tensors = operation.window, operation.arithmetic, context.tensors
    assert window and isinstance(arithmetic, Arithmetic)
    assert operation.weights is not None and operation.scales is not None
    weights, slides = tensors[operation.weights].values(), []
    for axis, slide in enumerate((window.rows, window.columns), 1):
        taps = np.flatnonzero(weights.swapaxes(0, axis).reshape(slide.size, -1).any(1)).tolist()
        step = math.gcd(slide.size - 1, *taps) or 1
        step = step if step * slide.dilation > MAX_DILATION else 1
        weights = weights.take(range(0, slide.size, step), axis)
        slides.append(slide._replace(size=weights.shape[axis], dilation=slide.dilation * step))
    bare = KernelWindow(slides[0], slides[1])
    require(not window.upscale and bare.taps * _LEAST_GAIN <= window.taps, "it has few zeros")
    source = operand_of(operation.reads[0], tensors, arithmetic.inputs[0]).as_batch()
    result = operand_of(operation.writes[0], tensors, arithmetic.output).as_batch()
    records = tensors[operation.scales].values()
    fields = {"clamp": arithmetic.clamp, "rounding": arithmetic.rounding, "table": operation.table}
    convolve(context, operation.kind, source, result, bare, weights, records, **fields)
