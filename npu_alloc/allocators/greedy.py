"""Greedy runs first fit once, largest first. It cannot look ahead to the small buffers."""

from __future__ import annotations

from collections.abc import Sequence

from .first_fit import first_fit
from .groups import Group, Grouping
from .problem import Effort, Offsets, Problem


def largest_first(groups: Sequence[Group]) -> list[int]:
    return sorted(range(len(groups)), key=lambda g: (-groups[g].size, groups[g].start))


def allocate_greedy(problem: Problem, effort: Effort) -> Offsets:
    grouping = Grouping(problem)
    fit = first_fit(grouping, effort.must_scale)
    return grouping.offsets(fit.place(largest_first(grouping.groups)))
