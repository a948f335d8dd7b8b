"""LinearAlloc: one buffer after another. Nothing is reused, but equal constants are stored once."""

from __future__ import annotations

from .first_fit import lowest_free
from .problem import Effort, Offsets, Problem


def allocate_linear(problem: Problem, effort: Effort) -> Offsets:
    taken = [(interval.start, interval.stop) for interval in problem.blocked]
    taken += [
        (buffer.fixed_offset, buffer.fixed_offset + buffer.size)
        for buffer in problem.buffers
        if buffer.fixed_offset is not None and buffer.size
    ]
    stored: dict[int | None, int] = {}
    offsets = []
    top = 0
    for buffer in problem.buffers:
        if buffer.fixed_offset is not None or not buffer.size:
            offset = buffer.fixed_offset or 0
        elif buffer.content in stored and stored[buffer.content] % buffer.alignment == 0:
            offset = stored[buffer.content]
        else:
            forbidden = ((start - buffer.size + 1, stop) for start, stop in taken)
            offset = lowest_free(forbidden, buffer.alignment, top)
            top = offset + buffer.size
            if buffer.content is not None:
                stored[buffer.content] = offset
        offsets.append(offset)
    return tuple(offsets)
