"""Lowest floor first fills the memory from the bottom up, and never goes back.

The floor of a box is the highest top among the placed boxes that are live with it. The box with
the lowest floor is placed there next, and among equals the one with the largest area. No hole is
ever filled again, yet on the largest real problems this often meets the lower bound.

Each placement scans the boxes that are left, so the time grows with their square.
"""

from __future__ import annotations

import numpy as np

from ..deadline import current_deadline
from ..intervals import lowest_free
from ..search.boxes import Boxes, sections_of

_PLACED = np.iinfo(np.int64).max
_BOXES_PER_SWEEP = 256  # A sweep drops the placed boxes from the arrays.


def place_lowest_floor_first(boxes: Boxes) -> list[int]:
    """Return the bottom of each box."""
    deadline, bottoms = current_deadline(), [0] * len(boxes)
    areas = (boxes.stop - boxes.start).astype(float) * boxes.size
    left = (-areas).argsort(kind="stable")
    first, last, sections = sections_of(boxes.start, boxes.stop)
    step_type = np.uint16 if sections < 1 << 16 else np.uint32
    starts, stops = first[left].astype(step_type), last[left].astype(step_type)
    floors = np.zeros(len(boxes), np.int64)
    rows = np.stack([boxes.start, boxes.stop, boxes.size, boxes.alignment], 1).tolist()
    while len(left):
        deadline.check()
        for _ in range(_BOXES_PER_SWEEP):
            at = floors.argmin()
            if (floor := int(floors[at])) == _PLACED:
                break
            start, stop, size, alignment = rows[left[at]]
            bottom = lowest_free(boxes.obstacles.barred(start, stop, size), alignment, floor)
            if bottom > floor + alignment:  # Others may fit under the obstacle.
                floors[at] = bottom
                continue
            bottoms[left[at]], floors[at] = bottom, _PLACED
            raised = ((starts < stops[at]) & (stops > starts[at])).nonzero()[0]
            floors[raised] = np.maximum(floors.take(raised), bottom + size)
        stay = floors < _PLACED
        left, starts, stops, floors = left[stay], starts[stay], stops[stay], floors[stay]
    return bottoms
