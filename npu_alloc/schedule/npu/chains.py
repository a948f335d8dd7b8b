"""This module splits a program into chains, and counts the bytes that their steps would need.

A chain is a longest series of passes that can be striped, and any part of it can be a cascade. A
pass that cannot be striped is a chain by itself. Chains are scheduled independently, because the
tensors that cross from one to the next are always whole.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from tflite_frontend.ir.access import RowAccess, can_stripe
from tflite_frontend.ir.cascades import CascadedPass, Growth
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.rolling import RollingBuffer
from tflite_frontend.ir.storage import Part
from tflite_frontend.ir.striping import PLAIN, CascadeMember, Striping, Thrift

from ...target.memory import BUFFER_ALIGNMENT
from ...target.storage import shared_buffer, storage_bytes
from .profile import SramProfile
from .sizing import CascadeEstimate, CascadeSizer

UNLIMITED = 1 << 62
_SOURCES_TRIED = 2
_HALOS_AND_SLICES = Thrift(halos=True, slices=True)
_LEAST_BANDS = 16  # Taller stripes would keep most of a streamed input in its ring.
_PRODUCTS_DIVISOR = 8  # A row of a matrix product's terms is as large as many of any other tensor.


class Cut(NamedTuple):
    """A `Cut` names one step: passes `first` to `last` of a chain, both included."""

    first: int
    last: int
    height: int | None = None
    """The stripes have this many rows. The height is None for a single pass that runs whole."""
    thrift: Thrift = PLAIN


def chains_of(profile: SramProfile) -> list[Chain]:
    """Return the program's chains. A subgraph is compiled once, so if several places call it,
    its chains are priced at the call during which the most is live."""
    passes = profile.program.passes
    cascades = profile.requirements.options.cascades
    stripable = [cascades and can_stripe(p.operation, profile.program.tensors) for p in passes]
    cuts = [n for n, pair in enumerate(pairwise(stripable), 1) if not all(pair)]
    tightest: dict[Pass, tuple[int, int]] = {}
    for start, stop in pairwise([0, *cuts, len(passes)]):
        best = tightest.get(passes[start])
        if best is None or profile.live[start] > profile.live[best[0]]:
            tightest[passes[start]] = start, stop
    return [Chain(profile, start, stop, stripable[start]) for start, stop in tightest.values()]


class Chain:
    """A `Chain` sizes and builds its possible steps. It counts positions from its first pass."""

    def __init__(self, profile: SramProfile, start: int, stop: int, has_stripes: bool) -> None:
        self.passes = profile.program.passes[start:stop]
        self.has_stripes = has_stripes
        self._profile = profile
        self._tensors = profile.program.tensors
        self._start = start
        self._stripings: dict[tuple[int, int | None, bool, Thrift], Striping] = {}
        self._bytes: dict[Cut, int] = {}
        self._estimates: dict[int, tuple[int, list[CascadeEstimate]]] = {}
        self._heights: dict[tuple[int, int | None, Thrift, int], Counter[int]] = {}
        self._steps: dict[Cut, CascadedPass] = {}
        self._groups: dict[Cut, list[list[RollingBuffer]]] = {}

    def bytes_needed(self, cut: Cut) -> int:
        """Return the bytes of SRAM that are live during the step, without weight buffers."""
        if (size := self._bytes.get(cut)) is None:
            size = self._striped_bytes(cut) if cut.height else self._whole_bytes(cut)
            self._bytes[cut] = size
        return size

    def least_bytes(self, first: int, last: int, thrift: Thrift) -> int:
        """Return the bytes that a cascade needs with its lowest stripes."""
        return self.bytes_needed(Cut(first, last, self._least_height(first, last, thrift), thrift))

    def estimates(self, last: int, limit: int) -> list[CascadeEstimate]:
        """Return the cascades that end at `last` and might fit `limit`, the plainest first."""
        known = self._estimates.get(last)
        if known is None or known[0] < limit:
            known = limit, self._estimate(last, limit) if self.has_stripes else []
            self._estimates[last] = known
        return [estimate for estimate in known[1] if estimate.least_bytes <= limit]

    def heights(self, first: int, last: int, thrift: Thrift) -> list[int]:
        """Return, for each number of stripes of the last pass, the least height that gives it.
        Channel slices are of use with a single stripe too."""
        rows, heights = self.rows[last], [self._least_height(first, last, thrift)]
        while (stripes := -(-rows // heights[-1]) - 1) > (not thrift.slices):
            heights.append(-(-rows // stripes))
        if self.streaming and first <= self.streaming.start <= last:
            most = max(self.rows[self.streaming.start] // _LEAST_BANDS, heights[0])
            return [height for height in heights if height <= most]
        return heights

    def stripe_heights(self, cut: Cut, position: int) -> Counter[int]:
        """Count the stripes of each height that the pass at `position` has in the cut."""
        key = cut.last, cut.height, cut.thrift, position
        if key not in self._heights:
            stripes = self._striping(cut, False).stripes[cut.last - position]
            self._heights[key] = Counter([stop - start for _, start, stop in stripes])
        return self._heights[key]

    def slices(self, cut: Cut) -> dict[int, int]:
        """Map the position of each pass that works in channel slices to their width."""
        widths = self._striping(cut, False).slices(cut.last + 1 - cut.first)
        return {cut.last - depth: width for depth, width in widths.items()}

    def halos(self, cut: Cut) -> list[RollingBuffer]:
        return [buffer for group in self._buffers(cut) for buffer in group if buffer.turns]

    def step(self, cut: Cut) -> CascadedPass:
        if cut not in self._steps:
            whole = (self.passes[cut.last],)
            self._steps[cut] = self._cascade(cut, False) if cut.height else CascadedPass(whole)
        return self._steps[cut]

    def upward(self, cut: Cut) -> CascadedPass | None:
        """Return the step's twin that runs from the bottom row up, or None. A twin's output must
        grow over the other end of the same input, and it must fit the same rolling buffers."""
        step = self.step(cut)
        windows = (item.operation.window for item in step.passes)
        if not step.growth or step.growth.is_in_place or any(w and w.upscale for w in windows):
            return None
        if any(item.operation.receives for item in step.passes):
            return None
        twin = self._cascade(cut, True)
        is_alike = (
            twin.growth
            and not twin.growth.is_in_place
            and (twin.growth.output, twin.growth.source) == (step.growth.output, step.growth.source)
            and twin.sharing == step.sharing
            and all(step.parts[tensor].holds(part) for tensor, part in twin.parts.items())
        )
        return replace(twin, parts=step.parts) if is_alike else None

    @cached_property
    def rows(self) -> list[int]:
        return [item.operation.writes[0].shape[0] for item in self.passes]

    @cached_property
    def streaming(self) -> range | None:
        """Return the passes from one that receives an input to its last reader, if there is one.
        They must all be in one cascade."""
        for at, item in enumerate(self.passes):
            if item.operation.receives:
                return range(at, self._lives[item.operation.writes[0].tensor][1] + 1)
        return None

    @cached_property
    def divisors(self) -> list[int]:
        """Return each pass's `CascadeMember.divisor`."""
        operations = [item.operation for item in self.passes]
        multiplying = (one for one in operations if one.repeats_rows and one.kind == "MUL")
        products = {one.writes[0].tensor for one in multiplying}
        return [1 if products.isdisjoint(one.tensors) else _PRODUCTS_DIVISOR for one in operations]

    @cached_property
    def _lives(self) -> dict[int, tuple[int, int]]:
        """Map each tensor to the first and the last position at which it is live."""
        spans, lives = self._profile.lifetimes.by_tensor, {}
        for step, item in enumerate(self.passes, self._start):
            for tensor in item.operation.tensors:
                if tensor in spans:
                    life = next(life for life in spans[tensor] if life.start <= step < life.stop)
                    lives[tensor] = life.start - self._start, life.stop - 1 - self._start
        return lives

    @cached_property
    def members(self) -> list[CascadeMember]:
        reaches = []
        for operation in (item.operation for item in self.passes):
            views = (v for v in operation.writes + operation.reads if v.tensor in self._lives)
            reaches.append([RowAccess.of(operation, v, self._tensors[v.tensor]) for v in views])
        rigid = {reach.tensor for group in reaches for reach in group if not reach.is_row_wise}
        rigid |= self._profile.requirements.fixed
        births = {t: None if t in rigid else life[0] for t, life in self._lives.items()}
        members = []
        for at, (item, (write, *reads)) in enumerate(zip(self.passes, reaches, strict=True)):
            rolls = births[write.tensor] == at
            width = self._profile.slice_channels.get(item, 0) if rolls else 0
            width *= item.operation.kind == "CONV_2D" and at + 1 < len(self.passes)
            members.append(
                CascadeMember(item, write, tuple(reads), rolls, self.divisors[at], width)
            )
        return members

    @cached_property
    def _sizer(self) -> CascadeSizer:
        profile = self._profile
        return CascadeSizer(
            self.members, self._tensors, profile.sizes, self._lives, profile.may_share
        )

    @cached_property
    def _finest(self) -> list[int]:
        return [self._profile.finest(item, True) for item in self.passes]

    def _least_height(self, first: int, last: int, thrift: Thrift) -> int:
        most = self._profile.most_stripes(thrift.slices) * self.divisors[last]
        return -(-max((self._finest if thrift.slices else self.rows)[first : last + 1]) // most)

    def _whole_bytes(self, cut: Cut) -> int:
        if self.streaming and cut.last in self.streaming:
            return UNLIMITED + 1
        return self._profile.whole_bytes(self._start + cut.last)

    def _unshared_bytes(self, first: int, last: int) -> int:
        """Return the bytes of all tensors that are live at any of these passes, each whole."""
        live, born_by = self._profile.live, self._profile.born_by
        start, end = self._start + first, self._start + last
        return live[start] + born_by[end] - born_by[start]

    def _estimate(self, last: int, limit: int) -> list[CascadeEstimate]:
        earliest = self._profile.earliest[self._start + last] - self._start
        inside = self.streaming or range(0)
        if last in inside[:-1]:
            return []
        within, thrifts = range(earliest, last + 1), self._profile.thrifts_at(self._start + last)
        found = self._sizer.estimates(within, limit, thrifts, self._unshared_bytes)
        later = inside[1:]
        return [estimate for estimate in found if estimate.first not in later]

    def _striping(self, cut: Cut, is_upward: bool) -> Striping:
        """Return the cut's stripes. Cuts with one end and height share them, extended backwards."""
        # With slices, the stripes are the same whether or not there are halo stores.
        thrift = _HALOS_AND_SLICES if cut.thrift.slices else cut.thrift
        key = cut.last, cut.height, is_upward, thrift
        if key not in self._stripings:
            assert cut.height
            lives = self._lives
            self._stripings[key] = Striping(
                self._tensors, cut.height, lambda tensor: lives[tensor][1] > key[0], *key[2:]
            )
        striping = self._stripings[key]
        for at in range(cut.last - len(striping.links), cut.first - 1, -1):
            striping.prepend(self.members[at])
        return striping

    def _buffers(self, cut: Cut) -> list[list[RollingBuffer]]:
        if cut not in self._groups:
            self._groups[cut] = self._grouped(cut, self._striping(cut, False))
        return self._groups[cut]

    def _grouped(self, cut: Cut, striping: Striping) -> list[list[RollingBuffer]]:
        count = cut.last + 1 - cut.first
        return striping.buffers(count, self._profile.may_share, cut.thrift.halos)

    def _striped_bytes(self, cut: Cut) -> int:
        sizes, padding = self._profile.sizes, self._profile.requirements.padding

        def size(tensor: int, part: Part | None) -> int:
            return storage_bytes(self._tensors[tensor], part=part, padding=padding[tensor])

        total = self._unshared_bytes(cut.first, cut.last)
        for group in self._buffers(cut):
            if whole := sum(sizes[buffer.tensor] for buffer in group):
                total += shared_buffer(((one.tensor, one.part) for one in group), size)[0] - whole
        growth = self._growth(cut, self._striping(cut, False))
        return total - (growth.shared if growth else 0)

    def _growth(self, cut: Cut, striping: Striping) -> Growth | None:
        """Return how the largest new output can best grow over one of the largest dying inputs."""
        sizes, lives = self._profile.sizes, self._lives
        members = self.members[cut.first : cut.last + 1]
        written = dict.fromkeys(member.write.tensor for member in members)
        outputs = [t for t in written if cut.first <= lives[t][0] and lives[t][1] > cut.last]
        read = dict.fromkeys(reach.tensor for member in members for reach in member.reads)
        sources = [t for t in read if lives[t][1] <= cut.last and t not in written and sizes[t]]
        output = max(outputs, key=sizes.__getitem__, default=None)
        if output is None or not sizes[output] or not self._profile.may_share:
            return None
        choices = (
            striping.growth(len(members), output, source, BUFFER_ALIGNMENT)
            for source in sorted(sources, key=lambda t: -sizes[t])[:_SOURCES_TRIED]
            if self._profile.requirements.affinity(output, source)
        )
        return max(filter(None, choices), key=lambda growth: growth.shared, default=None)

    def _cascade(self, cut: Cut, is_upward: bool) -> CascadedPass:
        striping, count = self._striping(cut, is_upward), cut.last + 1 - cut.first
        groups = self._grouped(cut, striping) if is_upward else self._buffers(cut)
        return striping.cascade(count, groups, self._growth(cut, striping))
