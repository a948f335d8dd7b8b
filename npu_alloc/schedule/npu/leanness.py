"""This module bounds what the default plan's stripes may add to the file.

Each stripe is a kernel, with commands of its own. A plain chain of layers over an image is striped
by any compiler, so it may have some commands besides. With no bound, an operator of many passes,
such as ARG_MAX, could multiply the size of a small file to save a few bytes of SRAM.
"""

from __future__ import annotations

from collections import Counter
from itertools import pairwise

from ...constraints.options import BALANCED_FILE_BYTES, BALANCED_FILE_GROWTH
from ...records.placement import Purpose
from .candidate import NpuCandidate

_MOST_CHAIN_BYTES = 2048
_BYTES_PER_LINE = 128
"""A matrix product is of no use without stripes, so it is allowed this for each row or column."""


def most_lean_bytes(fastest: NpuCandidate) -> int:
    """Return the most `counted_bytes` that a lean candidate has."""
    operations = (item.operation for item in dict.fromkeys(fastest.program.passes))
    products = (one for one in operations if one.repeats_rows)
    lines = sum(max(min(view.shape[:2]) for view in one.reads) for one in products)
    size = fastest.placement.file_bytes + lines * _BYTES_PER_LINE
    return int(size * BALANCED_FILE_GROWTH) + BALANCED_FILE_BYTES


def counted_bytes(candidate: NpuCandidate) -> int:
    """Return the estimate of the file, less some commands of plain chains of layers."""
    passes = dict.fromkeys(candidate.program.passes)
    counts = Counter((item.subgraph, item.operators[:1]) for item in passes)
    layers = {
        item
        for item in passes
        if counts[item.subgraph, item.operators[:1]] == 1
        and item.operation.kind != "COPY"
        and all(view.shape[1] > 1 for view in item.operation.writes)
    }
    pairs = (pair for step in candidate.placement.schedule.steps for pair in pairwise(step.passes))
    chained = {item for pair in pairs if layers.issuperset(pair) for item in pair}
    costs = {cost.source: cost for cost in candidate.performance.passes if cost.source in chained}
    commands = sum(cost.stored(Purpose.COMMANDS) for cost in costs.values())
    return candidate.placement.file_bytes - min(commands, _MOST_CHAIN_BYTES)
