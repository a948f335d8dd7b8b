"""This module puts weights in the order in which an Ethos-U85 reads them.

From the outermost, that is: blocks of output channels; slices of input channels, backwards in
every second block; pieces of the filter, column by column; halves of a slice, if it has 16-bit
values and is taken with several taps; microblocks; taps; groups of 8 input channels; the
microblock's output channels; and the group. Zeros fill every place beyond the real filter. Sparse
weights keep their zeros, and have groups of 16.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import Frame

from ...support.sizes import round_up
from ...target.families.u85 import U85
from ...target.work import FILTER_PIECE, Work

_GROUP = 8
_CHANNELS_IN_TURN = 4  # The streams take this many output channels each, in turn.


def ordered_weights(
    weights: NDArray[np.int16], work: Work, block: Frame, family: U85
) -> list[NDArray[np.int16]]:
    """Return the values of each stream, for weights by output channel, row, column and input."""
    channels, height, width, depth = weights.shape
    lanes, streams = family.microblock(work, block)[2], family.weight_streams
    step = family.depth_at_once(work) if work.mixes_channels else 1
    group = min(step, _GROUP * (1 + work.is_sparse))
    part = group if work.part_kernel_first and work.input_bits == 16 else step
    # One more tap, which stays zero, stands for every blank one.
    padded = np.zeros((round_up(channels, lanes), height * width + 1, round_up(depth, part)), "i2")
    padded[:channels, :-1, :depth] = weights.reshape(channels, -1, depth)
    pieces, chunks = list(_taps_by_piece(work, family)), []
    for number, first in enumerate(range(0, channels, block[2])):
        outputs = padded[first : first + block[2]]
        for start, taps in product(range(0, depth, step)[:: -1 if number % 2 else 1], pieces):
            for at in range(start, min(start + step, depth), part):
                values = outputs[:, :, at : at + part][:, taps]
                values = values.reshape(-1, lanes, len(taps), part // group, group)
                chunks.append(values.transpose(0, 2, 3, 1, 4).ravel())
    turns = np.concatenate(chunks).reshape(-1, streams, _CHANNELS_IN_TURN * group)
    return [turns[:, stream].ravel() for stream in range(streams)]


def _taps_by_piece(work: Work, family: U85) -> Iterator[list[int]]:
    """Yield the numbers of each piece's taps, with -1 for a blank. Taps that read the same lattice
    of inputs come together, row by row, with every second row backwards."""
    rows, columns = work.window.rows, work.window.columns
    is_by_depth = work.mixes_channels and not work.part_kernel_first
    down, across = (1, 1) if is_by_depth else (rows.stride, columns.stride)
    high, wide = FILTER_PIECE // rows.dilation, FILTER_PIECE // columns.dilation
    numbers = np.arange(work.window.taps).reshape(rows.size, columns.size)
    count, blanks = family.taps_at_once(work)
    for left, top in product(range(0, columns.size, wide), range(0, rows.size, high)):
        piece, taps = numbers[top : top + high, left : left + wide], []
        for y, x in product(range(down), range(across)):
            for n, line in enumerate(piece[y::down, x::across].tolist()):
                taps += line[::-1] if n % 2 else line
        rounds = (taps[at : at + count] for at in range(0, len(taps), count))
        yield [tap for some in rounds for tap in some + [-1] * (count + blanks - len(some))]
