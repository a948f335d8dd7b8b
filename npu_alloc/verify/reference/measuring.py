"""This module measures a file's arena on the installed TFLite Micro."""

from __future__ import annotations

import os
import re

from ...support import child_process
from ...support.sizes import round_up
from ...target.tflm.builds import Measured
from .interpreters import print_allocations

_STEP = 16
_SPARE_BYTES = 1 << 20
_LARGEST_ARENA = (1 << 31) - _STEP  # The runtime's offsets are 32-bit integers.


def measure_arena(data: bytes, guess: int) -> Measured:
    """Find the smallest arena in which a file allocates, or raise `CallFailed` if none does. The
    search is the shorter, the nearer `guess` is."""
    guess = round_up(max(guess, 0), _STEP)
    enough = min(2 * guess + _SPARE_BYTES, _LARGEST_ARENA)
    try:
        head, tail = head_and_tail(data, enough)
    except child_process.CallFailed:
        enough = _LARGEST_ARENA  # Pages that nothing touches cost nothing.
        head, tail = head_and_tail(data, enough)

    total = round_up(head + tail, _STEP)
    too_small = total - _STEP
    likely = guess, total, guess - _STEP
    while enough - too_small > _STEP:
        middle = min((too_small + enough) // (2 * _STEP) * _STEP, 2 * too_small + _STEP)
        size = next((size for size in likely if too_small < size < enough), middle)
        try:
            child_process.call(print_allocations, data, size)
            enough = size
        except child_process.CallFailed:
            too_small = size
    return Measured(head, tail, enough)


def head_and_tail(data: bytes, arena: int) -> tuple[int, int]:
    """Measure both ends of an arena of that size, or raise `CallFailed` if it is too small."""
    return child_process.call(_read_allocations, data, arena)


def _read_allocations(data: bytes, arena: int) -> tuple[int, int]:
    """Parse the head and tail that TFLite Micro prints. The child's descriptor 2 is a file."""
    print_allocations(data, arena)
    os.lseek(2, 0, os.SEEK_SET)
    sizes = dict(re.findall(rb"Arena allocation (\w+) (\d+)", os.read(2, os.fstat(2).st_size)))
    return int(sizes[b"head"]), int(sizes[b"tail"])
