"""This module emits a resize as one operation, on an NPU that resamples by any fraction."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import KernelWindow, Slide, Upscale

from ..target.families.family import Feature
from .context import Context
from .limits import MAX_DIMENSION
from .operand import Operand

Phase = tuple[int, int, list[int]]
"""A `Phase` has the first of some outputs along an axis, its first input, and their weights."""

_MOST_STEPS = 2048
_MOST_SHRINKING = 16


class Sampling(NamedTuple):
    """Along an axis, output n lies `(n * stride + offset) / steps` inputs from the first."""

    inputs: int
    outputs: int
    steps: int
    stride: int
    offset: int

    @property
    def last(self) -> int:
        return (self.outputs - 1) * self.stride + self.offset

    @property
    def factor(self) -> int:
        """Return the whole number by which the axis is enlarged, or else 0."""
        return 0 if self.steps % self.stride else self.steps // self.stride

    @property
    def margins(self) -> tuple[int, int]:
        """Count the inputs that are missing before the first, and behind the last."""
        return int(self.offset < 0), int(self.last > (self.inputs - 1) * self.steps)

    def phases(self) -> Iterator[Phase]:
        """Yield the phases of a whole factor. Their inputs count from the margin."""
        for phase in range(min(self.factor, self.outputs)):
            start, beyond = divmod(phase * self.stride + self.offset, self.steps)
            common = math.gcd(beyond, self.steps)
            weights = [(self.steps - beyond) // common, beyond // common]
            yield phase, start + self.margins[0], weights if beyond else weights[:1]

    def in_lowest_terms(self) -> Sampling:
        common = math.gcd(*self[2:])
        return Sampling(*self[:2], *(term // common for term in self[2:]))

    def nearest(self) -> NDArray[np.int64]:
        places = np.arange(self.outputs) * self.stride + self.offset
        return np.asarray(((2 * places + self.steps) // (2 * self.steps)).clip(0, self.inputs - 1))


def can_resample(context: Context, axes: Sequence[Sampling]) -> bool:
    return context.has(Feature.RESAMPLING) and all(
        max(axis.inputs, axis.outputs) <= MAX_DIMENSION
        and axis.steps <= _MOST_STEPS
        and 0 < axis.stride < _MOST_SHRINKING * axis.steps
        and -axis.steps < axis.offset <= axis.last < axis.inputs * axis.steps
        for axis in axes
    )


def emit_resampled(
    context: Context,
    source: Operand,
    mode: Upscale,
    axes: Sequence[Sampling],
    result: Operand,
    **fields: Any,
) -> None:
    """Emit an operation for each image. Bilinear sums are as many times too large as both axes
    have steps, and the NPU can scale them only by a shift."""
    slides = []
    for number, axis in enumerate(axes, 1):
        skipped = max(axis.offset, 0) // axis.steps
        source = source.along(number, skipped, axis.inputs)
        beyond = max(axis.last - (axis.inputs - 1) * axis.steps, 0)
        slides.append(Slide(axis.steps, axis.stride, 1, skipped * axis.steps - axis.offset, beyond))
    window = KernelWindow(slides[0], slides[1], mode)
    for image in range(source.shape[0]):
        context.emit("RESAMPLE", [source[image]], result[image], window=window, **fields)
