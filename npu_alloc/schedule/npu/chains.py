"""Runs: the longest stretches of passes that could be striped. Any part of one can be a cascade.

Runs do not affect each other, because the tensors that cross from one to the next are whole
whatever is chosen inside them. A pass that cannot be striped is a run by itself.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from tflite_frontend.ir.access import Reach, can_stripe
from tflite_frontend.ir.cascades import CascadedPass, Growth
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.striping import MAX_PASSES, MAX_STRIPES_PER_PASS, CascadeMember, Striping

from ...allocators.problem import Interval
from ...liveness.requirements import Requirements
from ...support.sizes import round_up
from ...target.memory import BUFFER_ALIGNMENT

_SOURCES_TRIED = 2
_MOST_STRIPES = 8192  # In a model. Their commands take about 800 KiB.
_MOST_STRIPES_RUN = 32768  # With those of a subgraph once for each call, as they are verified.
_FEWEST_STRIPES_ALLOWED = 4


class Sketch(NamedTuple):
    """What can be said of a cascade without working out its stripes."""

    first: int
    least_bytes: int
    """A lower bound, unless a crop leaves most of some tensor unread."""
    bytes_per_row: int
    """About what each further row in a stripe adds."""


class Cut(NamedTuple):
    """Passes `first` to `last` of a run, both included, as one step."""

    first: int
    last: int
    height: int | None = None
    """Of its stripes. None for one pass that runs whole."""


class Occupation:
    """The bytes of SRAM at each pass, if nothing is cascaded or shared, and all is NHWC."""

    def __init__(self, requirements: Requirements, in_sram: Callable[[int], bool]) -> None:
        self.requirements = requirements
        self.program = program = requirements.program
        self.lifetimes = lifetimes = requirements.lifetimes
        self.shares = requirements.options.overlaps and requirements.options.reuses_bytes
        """Whether two tensors of a cascade may be given the same bytes."""
        self.sizes = {t: requirements.size(t) * in_sram(t) for t in lifetimes.spans}
        born: Counter[int] = Counter()
        freed: Counter[int] = Counter()
        for tensor, spans in lifetimes.spans.items():
            for span in spans:
                born[span.start] += self.sizes[tensor]
                freed[span.stop] += self.sizes[tensor]
        steps = range(len(program.passes))
        reserved = requirements.reserved_sram
        self.live = [reserved + live for live in accumulate(born[n] - freed[n] for n in steps)]
        self.born_by = list(accumulate(born[n] for n in steps))
        earliest = [0] * len(steps)
        for last, first in requirements.apart:
            earliest[first] = max(earliest[first], last + 1)
        self.earliest = list(accumulate(earliest, max))
        """For each pass, the first at which a cascade that ends with it may start."""

    @cached_property
    def most_stripes(self) -> int:
        """For one pass, such that a deep model of long signals cannot fill its flash with them."""
        passes = [
            (item.operation.writes[0].shape[0], calls)
            for item, calls in Counter(self.program.passes).items()
            if can_stripe(item.operation, self.program.tensors)
        ]

        def is_too_many(n: int) -> bool:
            stored = sum(min(n, rows) for rows, _ in passes)
            run = sum(min(n, rows) * calls for rows, calls in passes)
            return stored > _MOST_STRIPES or run > _MOST_STRIPES_RUN

        choices = range(_FEWEST_STRIPES_ALLOWED, MAX_STRIPES_PER_PASS + 1)
        return choices[max(bisect_right(choices, False, key=is_too_many) - 1, 0)]

    def runs(self) -> list[Chain]:
        """A subgraph is compiled once, so if several places call it, its runs are priced at the
        call during which the most is live."""
        passes = self.program.passes
        cascades = self.requirements.options.cascades
        can = [cascades and can_stripe(item.operation, self.program.tensors) for item in passes]
        cuts = [0, *(n for n in range(1, len(can)) if not (can[n - 1] and can[n])), len(can)]
        tightest: dict[Pass, tuple[int, int]] = {}
        for start, stop in pairwise(cuts):
            known = tightest.get(passes[start])
            if known is None or self.live[start] > self.live[known[0]]:
                tightest[passes[start]] = start, stop
        return [Chain(self, start, stop, can[start]) for start, stop in tightest.values()]


class Chain:
    def __init__(self, occupation: Occupation, start: int, stop: int, has_stripes: bool) -> None:
        self.passes = occupation.program.passes[start:stop]
        self.has_stripes = has_stripes
        self._occupation = occupation
        self._tensors = occupation.program.tensors
        self._start = start
        self._stripings: dict[tuple[int, int | None, bool], Striping] = {}
        self._footprints: dict[Cut, int] = {}
        self._sketches: dict[int, tuple[int, list[Sketch]]] = {}
        self._heights: dict[tuple[int, int, int], Counter[int]] = {}
        self._steps: dict[Cut, CascadedPass] = {}

    def bytes_needed(self, cut: Cut) -> int:
        """All that is live during the step, but for weight buffers."""
        if cut not in self._footprints:
            self._footprints[cut] = self._striped(cut) if cut.height else self._whole(cut.last)
        return self._footprints[cut]

    def least_bytes(self, first: int, last: int) -> int:
        """Of a cascade with the lowest stripes."""
        return self.bytes_needed(Cut(first, last, self.heights(first, last)[0]))

    def sketches(self, last: int, limit: int) -> list[Sketch]:
        """The cascades that end at `last` and might fit `limit`, from the shortest up."""
        known = self._sketches.get(last)
        if known is None or known[0] < limit:
            known = limit, list(self._sketch(last, limit)) if self.has_stripes else []
            self._sketches[last] = known
        return [sketch for sketch in known[1] if sketch.least_bytes <= limit]

    def heights(self, first: int, last: int) -> list[int]:
        """For each number of stripes of the last pass, the least height that gives it."""
        least = -(-max(self.rows[first : last + 1]) // self._occupation.most_stripes)
        rows, heights = self.rows[last], [least]
        while (stripes := -(-rows // heights[-1]) - 1) > 1:
            heights.append(-(-rows // stripes))
        return heights

    def stripe_heights(self, cut: Cut, position: int) -> Counter[int]:
        """How many stripes of each height that pass of the run has."""
        key = cut.last, cut.height or 0, position
        if key not in self._heights:
            stripes = self._striping(cut, False).stripes[cut.last - position]
            self._heights[key] = Counter([stop - start for _, start, stop in stripes])
        return self._heights[key]

    def step(self, cut: Cut) -> CascadedPass:
        if cut not in self._steps:
            step = (
                self._cascade(cut, False) if cut.height else CascadedPass((self.passes[cut.last],))
            )
            self._steps[cut] = step
        return self._steps[cut]

    def upward(self, cut: Cut) -> CascadedPass | None:
        """The same step from the bottom up, if its output then grows over the other end of the
        same input, and it can do with the same rolling buffers."""
        step = self.step(cut)
        windows = (item.operation.window for item in step.passes)
        if not step.growth or step.growth.is_in_place or any(w and w.upscale for w in windows):
            return None
        twin = self._cascade(cut, True)
        is_alike = (
            twin.growth
            and not twin.growth.is_in_place
            and (twin.growth.output, twin.growth.source) == (step.growth.output, step.growth.source)
            and twin.sharing == step.sharing
            and all(rows <= step.rolling_rows[t] for t, rows in twin.rolling_rows.items())
        )
        return replace(twin, rolling_rows=step.rolling_rows) if is_alike else None

    @cached_property
    def rows(self) -> list[int]:
        """Of each pass's output."""
        return [item.operation.writes[0].shape[0] for item in self.passes]

    @cached_property
    def _lives(self) -> dict[int, tuple[int, int]]:
        """For each tensor: the first and the last pass at which it is live, counted in the run."""
        spans = self._occupation.lifetimes.spans

        def life(step: int, choices: tuple[Interval, ...]) -> tuple[int, int]:
            span = next(span for span in choices if span.start <= step < span.stop)
            return span.start - self._start, span.stop - 1 - self._start

        return {
            tensor: life(step, spans[tensor])
            for step, item in enumerate(self.passes, self._start)
            for tensor in item.operation.tensors
            if tensor in spans
        }

    @cached_property
    def _links(self) -> list[CascadeMember]:
        reaches = [
            [
                Reach.of(item.operation, view, self._tensors[view.tensor])
                for view in item.operation.writes + item.operation.reads
                if view.tensor in self._lives
            ]
            for item in self.passes
        ]
        rigid = {reach.tensor for found in reaches for reach in found if not reach.is_row_wise}
        rigid |= self._occupation.requirements.fixed
        births = {t: None if t in rigid else life[0] for t, life in self._lives.items()}
        return [
            CascadeMember(item, write, tuple(reads), births[write.tensor] == at)
            for at, (item, (write, *reads)) in enumerate(zip(self.passes, reaches, strict=True))
        ]

    def _whole(self, at: int) -> int:
        occupation, step = self._occupation, self._start + at
        pair = occupation.lifetimes.takeover(
            self.passes[at], step, occupation.requirements.affinity
        )
        return occupation.live[step] - min((occupation.sizes[t] for t in pair or ()), default=0)

    def _all_whole(self, first: int, last: int) -> int:
        live, born_by = self._occupation.live, self._occupation.born_by
        start, end = self._start + first, self._start + last
        return live[start] + born_by[end] - born_by[start]

    def _sketch(self, last: int, limit: int) -> Iterator[Sketch]:
        """A rolling buffer holds at least its readers' windows. One in which those overlap is
        never empty; the others could all take turns in one buffer."""
        sizes, lives, shares = self._occupation.sizes, self._lives, self._occupation.shares
        windows: dict[int, tuple[int, int, bool]] = {}
        written: set[int] = set()
        sources: dict[int, int] = {}
        saved = kept = turns = output = slope = 0
        earliest = self._occupation.earliest[self._start + last] - self._start
        for first in range(last, max(last - MAX_PASSES, earliest - 1, -1), -1):
            link = self._links[first]
            tensor = link.write.tensor
            written.add(tensor)
            sources.pop(tensor, None)
            if lives[tensor][1] > last:
                output = max(output, sizes[tensor] * (lives[tensor][0] == first))
            elif link.rolls and tensor in windows:
                rows, stride, is_kept = windows[tensor]
                row = link.write.span * self._tensors[tensor].dtype.bits // 8 * bool(sizes[tensor])
                saved += sizes[tensor]
                kept, slope = kept + rows * row * is_kept, slope + stride * row * is_kept
                turns = max(turns, rows * row * (not is_kept))
            for reach in link.reads:
                rows, stride, is_kept = windows.get(reach.tensor, (1, 0, False))
                is_kept |= reach.height > reach.window > reach.stride and reach.outputs > 1
                windows[reach.tensor] = max(rows, reach.window), max(stride, reach.stride), is_kept
                if lives[reach.tensor][1] <= last:
                    sources[reach.tensor] = sizes[reach.tensor]
            if kept + output > limit or any(reach.tensor in written for reach in link.reads):
                return
            shared = min(output, max(sources.values(), default=0)) * shares
            least = self._all_whole(first, last) - saved + kept + turns - shared
            if least <= limit and (first < last or shared):
                yield Sketch(first, least, slope + turns * 3 // 2 + shared // self.rows[last])

    def _striping(self, cut: Cut, is_upward: bool) -> Striping:
        key = cut.last, cut.height, is_upward
        if key not in self._stripings:
            assert cut.height
            lives = self._lives
            self._stripings[key] = Striping(
                self._tensors, cut.height, lambda tensor: lives[tensor][1] > key[0], is_upward
            )
        striping = self._stripings[key]
        for at in range(cut.last - len(striping.links), cut.first - 1, -1):
            striping.prepend(self._links[at])
        return striping

    def _striped(self, cut: Cut) -> int:
        sizes, striping = self._occupation.sizes, self._striping(cut, False)
        total = self._all_whole(cut.first, cut.last)
        for size, tensors in striping.buffers(cut.last + 1 - cut.first, self._occupation.shares):
            if whole := sum(sizes[tensor] for tensor in tensors):
                size += max(self._occupation.requirements.padding[tensor] for tensor in tensors)
                total += round_up(size, BUFFER_ALIGNMENT) - whole
        growth = self._growth(cut, striping)
        return total - (growth.shared if growth else 0)

    def _growth(self, cut: Cut, striping: Striping) -> Growth | None:
        """The largest new output may grow over one of the largest inputs that die."""
        sizes, lives = self._occupation.sizes, self._lives
        links = self._links[cut.first : cut.last + 1]
        written = dict.fromkeys(link.write.tensor for link in links)
        outputs = [t for t in written if cut.first <= lives[t][0] and lives[t][1] > cut.last]
        read = dict.fromkeys(reach.tensor for link in links for reach in link.reads)
        sources = [t for t in read if lives[t][1] <= cut.last and t not in written and sizes[t]]
        output = max(outputs, key=sizes.__getitem__, default=None)
        if output is None or not sizes[output] or not self._occupation.shares:
            return None
        choices = (
            striping.growth(len(links), output, source, BUFFER_ALIGNMENT)
            for source in sorted(sources, key=lambda t: -sizes[t])[:_SOURCES_TRIED]
            if self._occupation.requirements.affinity(output, source)
        )
        return max(filter(None, choices), key=lambda growth: growth.shared, default=None)

    def _cascade(self, cut: Cut, is_upward: bool) -> CascadedPass:
        striping, count = self._striping(cut, is_upward), cut.last + 1 - cut.first
        return striping.cascade(count, self._occupation.shares, self._growth(cut, striping))
