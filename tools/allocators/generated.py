"""This module has placement problems of any size, which are the same on every machine."""

from __future__ import annotations

import random

from npu_alloc import Buffer, Interval, Problem

_ALIGNMENT = 16
_LONG_LIVED = 0.02


def generated_problem(count: int, live: int = 100) -> Problem:
    """One buffer starts at each step, and lives for `live` steps on average. One in fifty stays
    for up to a tenth of the run, so the buffers that are live together grow with their number.
    Sizes are spread evenly over the powers of two from 16 B to 1 MiB."""
    share = random.Random(0).random
    buffers = []
    for step in range(count):
        longest = count // 10 if share() < _LONG_LIVED else 2 * live
        lifetime = Interval(step, step + 1 + int(share() * longest))
        size = int((1 + share()) * (1 << int(share() * 16))) * _ALIGNMENT
        buffers.append(Buffer(f"b{step}", size, (lifetime,), _ALIGNMENT))
    return Problem(tuple(buffers))
