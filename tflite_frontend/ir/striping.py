"""Works out the stripes of a cascade, and from them its rolling buffers and shared bytes.

The last pass makes its output stripe by stripe. Every other pass makes rows just before the
first stripe that reads them, so a tensor holds no more than the rows from the lowest that its
slowest reader still needs to the highest that its fastest has asked for.

Passes are added from the last to the first, and adding one never moves the stripes of the
others. So one `Striping` answers for every cascade that ends with the same pass, at a cost in
proportion to the stripes. A stripe's time is an integer with a digit for each pass, so that
there is always room to put new stripes just before it.

All passes have one limit on their stripes' height, although wide rows would be better off
with a lower one than heavy weights.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from operator import lt, sub

from ..model.graph import Tensor
from .access import Reach, granule
from .cascades import CascadedPass, Growth, Stripe, overwritable_inputs
from .passes import Pass

MAX_PASSES = 48
MAX_STRIPES_PER_PASS = 1024
"""Keeps a long signal, such as audio laid out as rows, from filling a whole command stream."""
_DIGIT_BITS = 12

_Touch = tuple[int, int, int]
"""A time, and the elements [low, high) of a tensor that the stripe of that time touches."""


@dataclass(frozen=True, slots=True)
class CascadeMember:
    """A pass, and what the cascade must know about the tensor that it writes."""

    item: Pass
    write: Reach
    reads: tuple[Reach, ...]
    """Without the constants."""
    rolls: bool
    """Nothing touches the tensor before this pass, and every view of it is row-wise."""


@dataclass(frozen=True, slots=True)
class _Ring:
    depth: int
    tensor: int
    rows: int
    size: int
    fills: list[int]
    """The times at which it stops being empty."""
    drains: list[int]


class Striping:
    """`count` always means: the cascade of the last so many passes."""

    def __init__(
        self,
        tensors: Sequence[Tensor],
        height: int,
        outlives: Callable[[int], bool],
        is_upward: bool = False,
    ) -> None:
        """`outlives` says whether a tensor is still needed after the last pass."""
        self.links: list[CascadeMember] = []
        """From the last pass to the first, as is `stripes`."""
        self.stripes: list[list[_Touch]] = []
        """For each pass: the time, first row and end of each stripe."""
        self._tensors = tensors
        self._height = height
        self._outlives = outlives
        self._is_upward = is_upward
        self._reads: dict[int, list[tuple[int, list[_Touch]]]] = defaultdict(list)
        self._writes: dict[int, list[tuple[int, list[_Touch]]]] = defaultdict(list)
        self._rings: list[_Ring] = []

    def prepend(self, link: CascadeMember) -> None:
        """The pass must not read what a later one writes."""
        depth, tensor = len(self.links), link.write.tensor
        stripes = self._cut(link, depth)
        self.links.append(link)
        self.stripes.append(stripes)
        times, starts, stops = zip(*stripes, strict=True) if stripes else ((), (), ())
        for records, reach in [(self._writes, link.write), *((self._reads, r) for r in link.reads)]:
            reach = self._turned(reach)
            touches = zip(times, reach.lows(starts), reach.highs(stops), strict=True)
            records[reach.tensor].append((depth, list(touches)))
        if link.rolls and tensor in self._reads and not self._outlives(tensor):
            self._rings.append(self._ring(depth, tensor, link.write.span))

    def buffers(self, count: int, shares: bool) -> list[tuple[int, list[int]]]:
        """The bytes of each rolling buffer, and the tensors that take turns in it."""
        found: list[tuple[int, list[int], list[int], list[int]]] = []
        rings = (ring for ring in self._rings if ring.depth < count)
        for ring in sorted(rings, key=lambda ring: -ring.size):
            for _, tensors, fills, drains in found if shares and len(ring.fills) > 1 else ():
                if len(fills) > 1:
                    merged = sorted(fills + ring.fills), sorted(drains + ring.drains)
                    if all(map(lt, merged[1], merged[0][1:])):
                        tensors.append(ring.tensor)
                        fills[:], drains[:] = merged
                        break
            else:
                found.append((ring.size, [ring.tensor], list(ring.fills), list(ring.drains)))
        return [(size, tensors) for size, tensors, _, _ in found]

    def growth(self, count: int, output: int, source: int, alignment: int) -> Growth | None:
        """For an output that is new, and an input that is dead afterwards and not written."""
        sizes = [self._tensors[tensor].size_bytes for tensor in (output, source)]
        made, had = (-(-size // alignment) * alignment for size in sizes)
        depth = self._writes[output][0][0]
        reads = [(d, touches) for d, touches in self._reads[source] if d < count]
        writer = self.links[depth].item.operation
        if source in overwritable_inputs(writer, self._tensors):
            others = [touches for d, touches in reads if d != depth]
            if self._slack(output, source, others) >= 0:
                return Growth(output, source, 0, 0, had)
        slack = self._slack(output, source, [touches for _, touches in reads])
        least, most = -made, slack // alignment * alignment
        if self._is_upward:
            least, most = -((slack + sizes[0] - sizes[1]) // alignment) * alignment, had
        nearest = min(max(least, 0), most)
        shared = min(nearest + made, had) - max(nearest, 0)
        return Growth(output, source, least, most, shared) if least < most and shared > 0 else None

    def cascade(self, count: int, shares: bool, growth: Growth | None) -> CascadedPass:
        timed = []
        for depth, (link, stripes) in enumerate(
            zip(self.links[:count], self.stripes, strict=False)
        ):
            position, rows = count - 1 - depth, link.write.height
            timed += [
                (time, Stripe(position, *((rows - b, rows - a) if self._is_upward else (a, b))))
                for time, a, b in stripes
            ]
        return CascadedPass(
            passes=tuple(link.item for link in reversed(self.links[:count])),
            stripe_height=self._height,
            stripes=tuple(stripe for _, stripe in sorted(timed)),
            rolling_rows={ring.tensor: ring.rows for ring in self._rings if ring.depth < count},
            sharing=tuple(tuple(tensors) for _, tensors in self.buffers(count, shares)),
            growth=growth,
            is_upward=self._is_upward,
        )

    def _turned(self, reach: Reach) -> Reach:
        return reach.mirrored(self._tensors[reach.tensor].elements) if self._is_upward else reach

    def _cut(self, link: CascadeMember, depth: int) -> list[_Touch]:
        """Rows that nothing asks for, such as those that a stride steps over, are never made."""
        rows, step = link.write.height, granule(link.item.operation)
        height = max(self._height // step, 1) * step
        digit = 1 << _DIGIT_BITS * (MAX_PASSES - depth)
        if not depth:
            return [((y + 1) * digit, y, min(y + height, rows)) for y in range(0, rows, height)]
        stripes, made = [], 0
        for time, start, stop in self._requirements(link):
            if stop > made:
                start = start - start % step if start > made else made
                stop = min(stop + stop % step, rows)
                if stop - start > height:
                    tops = range(start, stop, height)
                    time -= (len(tops) + 1) * digit
                    for top in tops:
                        time += digit
                        stripes.append((time, top, min(top + height, stop)))
                    made = stop
                elif start < stop:
                    stripes.append((time - digit, start, stop))
                    made = stop
        return stripes

    def _requirements(self, link: CascadeMember) -> list[_Touch]:
        """By each time: the lowest of the pass's rows that is ever needed again, and the end of
        those that are needed now."""
        write, clock = self._turned(link.write), self.stripes[0]
        reads = _merged([touches for _, touches in self._reads.get(write.tensor, ())])
        if not reads:  # Then it keeps pace with the last pass.
            return [
                (t, 0, -(-write.height * n // len(clock))) for n, (t, _, _) in enumerate(clock, 1)
            ]
        if self._outlives(write.tensor):
            everything = clock[-1][0], 0, self._tensors[write.tensor].elements
            reads = [*reads, everything]
        times, lows, highs = zip(*reads, strict=True)
        rows = write.rows_within(_lowest_from(lows), highs)
        requirements: list[_Touch] = []
        for time, (start, stop) in zip(times, rows, strict=True):
            if requirements and requirements[-1][0] == time:  # One stripe reads through two views.
                _, start, other = requirements.pop()
                stop = max(stop, other)
            requirements.append((time, start, stop))
        return requirements

    def _ring(self, depth: int, tensor: int, row_elements: int) -> _Ring:
        everything = _merged([t for _, t in self._writes[tensor] + self._reads[tensor]])
        record = self._tensors[tensor]
        row_bytes = row_elements * record.dtype.bits // 8
        if not everything:
            return _Ring(depth, tensor, 1, row_bytes, [], [])
        times, lows, highs = zip(*everything, strict=True)
        lowest, highest = _lowest_from(lows), list(accumulate(highs, max))
        rows = max(map(sub, highest, lowest)) // row_elements
        empty = [n for n in range(1, len(times)) if lowest[n] >= highest[n - 1]]
        fills, drains = [times[n] for n in [0, *empty]], [times[n - 1] for n in [*empty, 0]]
        return _Ring(depth, tensor, rows, rows * row_bytes, fills, drains)

    def _slack(self, output: int, source: int, reads: Collection[list[_Touch]]) -> int:
        """How far the output may start after the source, so that no write reaches a byte that
        its own stripe or a later one reads. Negative if it must start before."""
        written, read = (self._tensors[t].dtype.bits // 8 for t in (output, source))
        slack = self._tensors[source].size_bytes
        if touches := _merged(reads):
            times, lows, _ = zip(*touches, strict=True)
            lowest = _lowest_from(lows)
            for time, _, high in chain.from_iterable(t for _, t in self._writes[output]):
                if time <= times[-1]:
                    slack = min(slack, lowest[bisect_left(times, time)] * read - high * written)
        return slack


def _merged(lists: Collection[list[_Touch]]) -> list[_Touch]:
    return next(iter(lists)) if len(lists) == 1 else sorted(chain.from_iterable(lists))


def _lowest_from(values: Sequence[int]) -> list[int]:
    """For each place, the least of the values from there on."""
    return list(accumulate(reversed(values), min))[::-1]
