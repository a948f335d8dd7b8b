"""This module shortens a convolution's strides that are beyond the hardware's.

Neighbouring pixels lie next to each other, so a few can be read as one deeper pixel. That holds
along the columns, and along the rows of an input that has one column.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tflite_frontend.ir.operations import KernelWindow, Slide

from .limits import MAX_DIMENSION, MAX_STRIDE
from .operand import Operand
from .parameters import Weights
from .windows import padded


class Convolution(NamedTuple):
    source: Operand
    result: Operand
    window: KernelWindow
    weights: Weights

    def turned(self) -> Convolution:
        """Return the same work with rows and columns exchanged."""
        order = 0, 2, 1, 3
        source, result = self.source.transpose(order), self.result.transpose(order)
        window = KernelWindow(self.window.columns, self.window.rows)
        return Convolution(source, result, window, self.weights.transpose(order))


def with_strides_folded(whole: Convolution) -> Iterator[Convolution]:
    """Yield convolutions that together do the work of one, with short strides where possible."""
    for part in _folded_along_columns(whole):
        if part.source.shape[2] == 1:
            yield from (one.turned() for one in _folded_along_columns(part.turned()))
        else:
            yield part


def _folded_along_columns(whole: Convolution) -> list[Convolution]:
    """Fold the outputs that read only whole deeper pixels. The last few may be left as they are."""
    source, result, window, weights = whole
    slide, (images, rows, columns, depth) = window.columns, source.shape
    if slide.stride <= MAX_STRIDE or slide.dilation > 1 or source.strides[2] != depth:
        return [whole]
    outputs = result.shape[2]
    needed = min((outputs - 1) * slide.stride + slide.size - slide.pad_before, columns)
    folds = [slide.stride // n for n in range(MAX_STRIDE, 0, -1) if slide.stride % n == 0]
    fold = next((n for n in folds if needed <= columns - columns % n), folds[0])
    stride, kept = slide.stride // fold, columns - columns % fold
    inside = (kept + slide.pad_before - slide.size) // slide.stride + 1
    count = outputs if needed <= kept else inside
    if count < 1 or fold * depth > MAX_DIMENSION or not kept:
        return [whole]

    ahead = -slide.pad_before % fold
    zeros = (0, 0), (0, 0), (ahead, -(ahead + slide.size) % fold), (0, 0)
    deeper = np.pad(weights, zeros).reshape(*weights.shape[:2], -1, fold * depth)
    before = (slide.pad_before + ahead) // fold
    short = padded(Slide(deeper.shape[2], stride), before, kept // fold, count)
    shape, strides = (images, rows, kept // fold, fold * depth), (*source.strides[:2], fold * depth)
    folded = replace(source, shape=shape, strides=(*strides, 1))
    parts = [Convolution(folded, result.along(2, 0, count), window._replace(columns=short), deeper)]
    if count < outputs:
        start = count * slide.stride - slide.pad_before
        rest = window._replace(columns=slide._replace(pad_before=max(-start, 0)))
        tails = source.along(2, max(start, 0), columns), result.along(2, count, outputs)
        parts.append(Convolution(*tails, rest, weights))
    return parts
