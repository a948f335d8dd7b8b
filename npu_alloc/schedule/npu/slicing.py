"""This module finds the pairs of passes that can work on a few channels at a time.

The first is a convolution that widens its input, and the second is the depthwise convolution or
pool that alone reads it. Each channel of both is made whole by one kernel, so no sum is split and
the results stay the same, bit for bit. The rows that two stripes share are made twice.
"""

from __future__ import annotations

from collections import Counter
from itertools import pairwise

from tflite_frontend.ir.operations import Engine, Operation, View
from tflite_frontend.ir.passes import Pass

from ...liveness.requirements import Requirements
from ...support.sizes import round_up
from ...target.memory import BRICK_CHANNELS

_MOST_SLICES = 8  # More would save little, and each takes commands of its own.
_LEAST_WIDENING = 2  # The input keeps rows in the wide tensor's place, so it must be much smaller.


def slice_channels(requirements: Requirements) -> dict[Pass, int]:
    """Map both passes of each pair to the channels in a slice, which are whole bricks."""
    program, widths = requirements.program, {}
    uses = Counter(t for item in dict.fromkeys(program.passes) for t in item.operation.tensors)
    for first, second in pairwise(program.passes):
        if not _is_pair(first.operation, second.operation):
            continue
        wide = first.operation.writes[0]
        is_whole = View.whole(wide.tensor, program.tensors[wide.tensor].shape) == wide
        if is_whole and uses[wide.tensor] == 2 and wide.tensor in requirements.private:
            width = round_up(-(-wide.shape[2] // _MOST_SLICES), BRICK_CHANNELS)
            widths[first] = widths[second] = width
    return widths


def _is_pair(first: Operation, second: Operation) -> bool:
    if first.kind != "CONV_2D" or not second.keeps_channels_apart or not first.window:
        return False
    if second.engine is not Engine.NPU or second.reads != first.writes or not second.window:
        return False
    (_, columns, depth), (_, width, channels) = first.reads[0].shape, first.writes[0].shape
    return (
        not (first.window.upscale or second.window.upscale)
        and channels > BRICK_CHANNELS
        and width * channels >= _LEAST_WIDENING * columns * depth * first.window.rows.stride
    )
