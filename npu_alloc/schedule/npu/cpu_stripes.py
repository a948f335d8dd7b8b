"""This module runs the CPU's operators in stripes, where they set the peak of a model for an NPU.

They are rewritten with stock operators, as on a part with no NPU. Each further operator takes some
of the runtime's records, so the spans and their stripes are chosen for the least sum of the peak
and those records.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.program import Program
from tflite_frontend.model.graph import Operator

from ...constraints.options import MAX_EXTRA_MACS
from ...liveness.requirements import Requirements
from ...target.tflm.records import operator_bytes, tensor_bytes
from ..cpu.stripe_padding import RowOperator, macs_of, stock_row_operator
from ..cpu.stripe_rewrite import StripedSpan, bands_of, with_stripes
from ..cpu.survey import LONGEST_SPAN
from .profile import SramProfile

_STRIPE_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_LEAST_GAIN = 0.05  # The firmware needs two more kernels, and the CPU more time.


class _Way(NamedTuple):
    """A `_Way` to run a span has its peak, and what it adds to the runtime's records."""

    records: int
    peak: int
    span: StripedSpan | None = None


def with_cpu_stripes(requirements: Requirements, profile: SramProfile, floor: int) -> Program:
    """Return the program with spans in stripes, or the same object if that would gain too little.
    The NPU's passes need `floor` bytes anyway."""
    program, live = requirements.program, dict[Pass, int]()
    for item, size in zip(program.passes, profile.live, strict=True):
        if item.operation.engine is not Engine.NPU:
            live[item] = max(size, live.get(item, 0))
    spans = [span for span in _spans(requirements) if max(live[item] for item, _ in span) > floor]
    choices = [list(_ways(span, requirements, profile)) for span in spans]
    inside = {item for span in spans for item, _ in span}
    floor = max(floor, *(size for item, size in live.items() if item not in inside))

    def within(peak: int) -> list[_Way]:
        return [min(ways, key=lambda way: (max(way.peak, peak), way.records)) for ways in choices]

    def total(ways: Sequence[_Way]) -> int:
        return max([floor, *(way.peak for way in ways)]) + sum(way.records for way in ways)

    peaks = sorted({floor, *(way.peak for ways in choices for way in ways if way.peak > floor)})
    best = min(map(within, peaks), key=total)
    if total(best) >= total([ways[0] for ways in choices]) * (1 - _LEAST_GAIN):
        return program

    return with_stripes(program, [way.span for way in best if way.span], requirements.may_slice_at)


def _spans(requirements: Requirements) -> Iterator[list[tuple[Pass, RowOperator]]]:
    """Yield the longest series of operators whose inner tensors nothing else reads."""
    program = requirements.program
    reads = Counter(v.tensor for item in set(program.passes) for v in item.operation.reads)
    for body in program.bodies:
        pairs = ((item, stock_row_operator(item, program)) for item in body)
        for can_stripe, group in groupby(pairs, key=lambda pair: pair[1] is not None):
            span: list[tuple[Pass, RowOperator]] = []
            for item, operator in reversed(list(group)) if can_stripe else ():
                assert operator
                sources = (t for _, o in span for t in o.operator.present_inputs if t in o.sources)
                is_private = 0 < Counter(sources)[operator.output] == reads[operator.output]
                is_inner = is_private and not requirements.rules.get(operator.output)
                if span and (not is_inner or len(span) == LONGEST_SPAN):
                    yield span
                    span = []
                span.insert(0, (item, operator))
            yield from [span] * bool(span)


def _ways(
    span: Sequence[tuple[Pass, RowOperator]], requirements: Requirements, profile: SramProfile
) -> Iterator[_Way]:
    """Yield the span whole, and then in ever more stripes."""
    program, kernels = requirements.program, requirements.options.kernels_on_cpu
    tensors, (passes, operators) = program.tensors, zip(*span, strict=True)
    first = max(
        (step for step, item in enumerate(program.passes) if item is passes[0]),
        key=profile.live.__getitem__,
    )
    whole = max(profile.whole_bytes(step) for step in range(first, first + len(passes)))
    yield _Way(0, whole)
    made, output = [operator.output for operator in operators], operators[-1].output
    sources = [t for t in dict.fromkeys(t for o in operators for t in o.sources) if t not in made]
    carried, result = profile.live[first] - profile.sizes[made[0]], profile.sizes[output]
    ends = {
        t: max(life.stop for life in profile.lifetimes.by_tensor[program.owner(t)]) for t in sources
    }
    dying = [t for t in sources if ends[t] <= first + len(passes)]
    helpers = [Operator(kind, (output,), (output,)) for kind in ["SLICE"] * len(sources)]
    copied = [*helpers, *(operator.operator for operator in operators)]
    records = sum(operator_bytes(op, tensors, kernels) + 2 * tensor_bytes(kernels) for op in copied)
    rows = tensors[output].shape[1]
    for height in dict.fromkeys(-(-rows // count) for count in _STRIPE_COUNTS if count <= rows):
        stripes = tuple(range(top, min(top + height, rows)) for top in range(0, rows, height))
        bands = [bands_of(operators, stripe, False) or [] for stripe in stripes]
        if not all(bands):
            return
        shares = [
            [len(band.rows_out) / tensors[tensor].shape[1] for band in column]
            for tensor, column in zip(made, zip(*bands, strict=True), strict=True)
        ]
        macs = [macs_of(operator.operator, tensors) for operator in operators]
        done = sum(count * sum(some) for count, some in zip(macs, shares, strict=True))
        if done > sum(macs) * (1 + MAX_EXTRA_MACS / 100):
            return
        # The output grows into the bytes that a source's first rows leave.
        in_place = [t for t in sources if requirements.may_slice_at(t, height)]
        freed = max((profile.sizes[program.owner(t)] for t in dying if t in in_place), default=0)
        copies = sum(tensors[t].size_bytes for t in sources if t not in in_place)
        joined = 0 if requirements.may_slice_at(output, height) else result
        inner = max(profile.live[first : first + len(passes)]) - carried + copies
        peak = carried + max(result - freed, 0) + joined + int(inner * max(map(max, shares)))
        yield _Way(records * len(stripes), peak, StripedSpan(passes, operators, stripes, False))
