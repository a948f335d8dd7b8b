"""This module counts the bytes that are live at each pass of a program, before any is striped."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import accumulate, groupby

from tflite_frontend.ir.access import can_stripe
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.striping import MAX_PASSES, MAX_STRIPES_PER_PASS, PLAIN, Thrift

from ...allocators.problem import Buffer
from ...liveness.lifetimes import held_in_parts
from ...liveness.requirements import Requirements
from .slicing import slice_channels

_MOST_STRIPES = 8192  # A model may have this many, whose commands take about 800 KiB.
_MOST_STRIPES_RUN = 32768  # This counts a subgraph's stripes at each call, as the verifier does.
_FEWEST_STRIPES_ALLOWED = 4
_MOST_THRIFTY_ENDS = 500


class SramProfile:
    """An `SramProfile` has the live bytes at each pass, with no cascades, sharing or bricks."""

    def __init__(self, requirements: Requirements, in_sram: Callable[[int], bool]) -> None:
        self.requirements = requirements
        self.program = program = requirements.program
        self.lifetimes = lifetimes = requirements.lifetimes
        self.may_share = requirements.options.overlaps and requirements.options.reuses_bytes
        """This says whether two tensors of a cascade may be given the same bytes."""
        self.thrifts = [PLAIN]
        """These are the ways in which a cascade may save bytes, the plainest first."""
        if not requirements.options.as_first_release:
            self.thrifts += [Thrift(halos=True)] * self.may_share + [Thrift(self.may_share, True)]
        self.sizes = {t: requirements.size(t) if in_sram(t) else 0 for t in lifetimes.by_tensor}
        born: Counter[int] = Counter()
        freed: Counter[int] = Counter()
        for tensor, spans in lifetimes.by_tensor.items():
            for life in spans:
                born[life.start] += self.sizes[tensor]
                freed[life.stop] += self.sizes[tensor]
        steps = range(len(program.passes))
        reserved = requirements.reserved_sram
        self.live = [reserved + live for live in accumulate(born[n] - freed[n] for n in steps)]
        self.nests: Mapping[int, tuple[int, int]] = {}
        """Slices and parts of the CPU's stripes lie inside the tensors that they belong to."""
        if any(item.is_stripe for item in program.passes):
            self._nest()
        self.born_by = list(accumulate(born[n] for n in steps))
        earliest = [0] * len(steps)
        for last, first in requirements.apart:
            earliest[first] = max(earliest[first], last + 1)
        self.earliest = list(accumulate(earliest, max))
        """A cascade that ends at pass n may start no sooner than pass `earliest[n]`."""
        self._most_stripes: dict[bool, int] = {}

    def thrifts_at(self, step: int) -> list[Thrift]:
        """Return the thrifts that are tried for the cascades that end at a step."""
        return self.thrifts if step in self._thrifty_ends else [PLAIN]

    @cached_property
    def _thrifty_ends(self) -> set[int]:
        """Thrifts treble the search, so a long program has them only near its busiest passes. Those
        that are equally busy go together, as the peak falls only if all of them do."""
        ends, steps = set[int](), range(len(self.live))
        if len(steps) <= _MOST_THRIFTY_ENDS:
            return set(steps)
        busiest = sorted(steps, key=self.live.__getitem__, reverse=True)
        for _, group in groupby(busiest, self.live.__getitem__):
            more = ends.union(*(steps[step : step + MAX_PASSES] for step in group))
            if len(more) > _MOST_THRIFTY_ENDS:
                break
            ends = more
        return ends

    def whole_bytes(self, step: int) -> int:
        """Return the bytes that are live while a pass runs whole, and in place if it can."""
        pair = self.lifetimes.takeover(self.program.passes[step], step, self._affinity)
        return self.live[step] - min((self.sizes[t] for t in pair or ()), default=0)

    def _affinity(self, output: int, source: int) -> int:
        is_nested = output in self.nests or source in self.nests
        return 0 if is_nested else self.requirements.affinity(output, source)

    def _nest(self) -> None:
        """Find the nests, and count the bytes that each holds in place of its members'."""
        from ..cpu.aliasing import find_nests  # Few programs for an NPU have such stripes.

        requirements, lives = self.requirements, self.lifetimes.by_tensor
        tests = requirements.may_nest, requirements.may_hold
        alignment = requirements.options.cpu_tensor_alignment
        self.nests = find_nests(self.program, alignment, *tests, only_stripes=True)
        for outer in dict.fromkeys(outer for outer, _ in self.nests.values()):
            offsets = {outer: 0} | {t: at for t, (o, at) in self.nests.items() if o == outer}
            parts = [(lives[t], at, self.sizes[t]) for t, at in offsets.items()]
            buffer = held_in_parts(Buffer("", self.sizes[outer], ()), parts)
            changes = [(life, -size) for lifetime, _, size in parts for life in lifetime]
            changes += [(life, buffer.size) for life in buffer.lifetime]
            changes += [(w.steps, w.held.stop - w.held.start - buffer.size) for w in buffer.windows]
            for life, size in changes:
                for step in range(life.start, life.stop):
                    self.live[step] += size

    @cached_property
    def slice_channels(self) -> dict[Pass, int]:
        return slice_channels(self.requirements)

    def most_stripes(self, is_sliced: bool) -> int:
        """Return the most stripes for one pass, so that a deep model cannot fill its flash."""
        if is_sliced not in self._most_stripes:
            self._most_stripes[is_sliced] = self._limit_stripes(is_sliced)
        return self._most_stripes[is_sliced]

    def finest(self, item: Pass, is_sliced: bool) -> int:
        """Return how many stripes of one row the pass has."""
        rows, _, channels = item.operation.writes[0].shape
        width = self.slice_channels.get(item) if is_sliced else None
        return rows * -(-channels // width) if width else rows

    def _limit_stripes(self, is_sliced: bool) -> int:
        passes = [
            (self.finest(item, is_sliced), calls)
            for item, calls in Counter(self.program.passes).items()
            if can_stripe(item.operation, self.program.tensors)
        ]

        def is_too_many(n: int) -> bool:
            stored = sum(min(n, rows) for rows, _ in passes)
            run = sum(min(n, rows) * calls for rows, calls in passes)
            return stored > _MOST_STRIPES or run > _MOST_STRIPES_RUN

        choices = range(_FEWEST_STRIPES_ALLOWED, MAX_STRIPES_PER_PASS + 1)
        return choices[max(bisect_right(choices, False, key=is_too_many) - 1, 0)]
