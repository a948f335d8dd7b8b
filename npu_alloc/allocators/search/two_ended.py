"""This method places groups in order of time, as near to either end of a capacity as they can go.

A chain of layers fits exactly if its tensors take turns at the two ends, which first fit finds
only by luck. Buffers that live for a single step fill the gaps that the others leave. When a
group has no room, the search goes back over the last few choices, and if that fails too it
lets the group stick out above the capacity, and goes on.

The cost is in proportion to the groups. It does badly when many buffers live long.
"""

from __future__ import annotations

from collections import Counter

from ...support.sizes import round_up
from ..deadline import current_deadline
from ..first_fit import FirstFit
from ..groups import Group
from ..intervals import free_starts, lowest_free

_ATTEMPTS_PER_DEAD_END = 300
_GROUPS_RECONSIDERED = 64


def place_two_ended(fit: FirstFit, capacity: int) -> list[int]:
    """Return the offset of each group. A group that finds no gap is called a dead end."""
    groups, at = fit.groups, fit.grouping.unplaced()
    free = (g for g in range(len(groups)) if at[g] < 0)
    order = sorted(free, key=lambda g: (groups[g].start, _is_brief(groups[g]), -groups[g].size))
    brief: Counter[int] = Counter()
    for group in filter(_is_brief, groups):
        brief[group.start] += group.size
    untried: list[list[int]] = []  # Each placed group, in order, has its other offsets here.
    dead_end = settled = attempts = 0
    before: list[int] = []  # These offsets are restored if the dead end cannot be avoided.
    deadline = current_deadline()

    while len(untried) < len(order):
        depth, g = len(untried), order[len(untried)]
        choices = _choices(groups[g], fit.forbidden(g, at), capacity, brief[groups[g].stop - 1])
        attempts += 1
        deadline.check()
        if not choices and depth >= dead_end and (depth > dead_end or not before):
            settled = max(settled, depth - _GROUPS_RECONSIDERED)
            dead_end, attempts, before = depth, 0, [at[n] for n in order[settled:depth]]
        while not choices and len(untried) > settled and attempts < _ATTEMPTS_PER_DEAD_END:
            choices = untried.pop()
            g = order[len(untried)]
            at[g] = -1
        if not choices:
            for n, offset in zip(order[settled:dead_end], before, strict=True):
                at[n] = offset
            untried += [[]] * (dead_end - len(untried))
            g, settled, before = order[dead_end], dead_end + 1, []
            choices = [lowest_free(fit.forbidden(g, at), groups[g].alignment)]
        at[g] = choices.pop()
        untried.append(choices)
    return at


def _is_brief(group: Group) -> bool:
    return group.stop - group.start == 1


def _choices(
    group: Group, forbidden: list[tuple[int, int]], capacity: int, spare: int
) -> list[int]:
    """Return the offsets to try for a group, the best last. Groups that live for a single step will
    need `spare` bytes at this group's last step."""
    top, alignment = capacity - group.size, group.alignment
    gaps = free_starts(forbidden, alignment, top)
    if _is_brief(group):
        return [min(gaps, key=lambda gap: gap[1] - gap[0])[0]] if gaps else []
    inset = round_up(spare, alignment), (top - spare) // alignment * alignment
    offsets = {end for gap in gaps for end in gap}
    offsets.update([at for at in inset for first, last in gaps if first <= at <= last])
    return sorted(offsets, key=lambda at: (-min(at, top - at), -at))
