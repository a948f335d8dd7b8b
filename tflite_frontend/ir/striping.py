"""This module works out a cascade's stripes, and from them its rolling buffers and shared bytes.

The last pass makes its output stripe by stripe. Every other pass makes rows just before the
first stripe that reads them, so a tensor holds no more than the rows from the lowest that its
slowest reader still needs to the highest that its fastest has asked for.

Passes are added from the last to the first, and adding one never moves the stripes of the
others. So one `Striping` answers for every cascade that ends with the same pass, at a cost in
proportion to the stripes. A stripe's time is an integer with a digit for each pass, so that
there is always room to put new stripes just before it.

In channel slices, a convolution and the depthwise pass or pool that reads it share their stripes'
times. For each stripe of the reader, the convolution makes all the rows under its kernel anew, a
slice at a time. So the wide tensor between them holds one slice, and nothing between stripes.

All passes have one limit on their stripes' height, although wide rows would be better off
with a lower one than heavy weights. Only those with a `divisor` have lower stripes than the rest.

Stripes span all the columns. Cutting those too would save little, and take several times the
cycles.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from ..model.frozen import frozen
from ..model.graph import Tensor
from .access import RowAccess, stripe_multiple
from .cascades import CascadedPass, Growth, Stripe, overwritable_inputs
from .operations import Box, frame_of
from .passes import Pass
from .rolling import RollingBuffer, Touch, ring, sliced, suffix_minimums, taking_turns, with_halo
from .storage import Turn

MAX_PASSES = 48
MAX_STRIPES_PER_PASS = 1024
"""This limit keeps a long signal, such as audio laid out as rows, from filling a stream."""
_DIGIT_BITS = 12


class Thrift(NamedTuple):
    """A `Thrift` says which of the ways that trade cycles for bytes a cascade takes."""

    halos: bool = False
    slices: bool = False


PLAIN = Thrift()


@frozen
class CascadeMember:
    """A `CascadeMember` is a pass, with the parts of tensors that its stripes write and read."""

    item: Pass
    write: RowAccess
    reads: tuple[RowAccess, ...]
    """The reads leave out constants."""
    rolls: bool
    """The output can roll if no earlier pass touches it, and every view of it is row-wise."""
    divisor: int = 1
    """The pass's rows are so large that its stripes are this many times lower than others'."""
    slice_channels: int = 0
    """If not 0, this pass and the next can work on so many channels at a time."""


class Striping:
    """A `Striping` holds the stripes of a chain of passes. A pass's `depth` is its distance from
    the last, and `count` selects the cascade of the last so many passes."""

    def __init__(
        self,
        tensors: Sequence[Tensor],
        height: int,
        outlives: Callable[[int], bool],
        is_upward: bool = False,
        thrift: Thrift = PLAIN,
    ) -> None:
        """Start with no passes. The last will have stripes of `height` rows, and `outlives` says
        whether a tensor is needed after it."""
        self.links: list[CascadeMember] = []
        self.stripes: list[list[Touch]] = []
        """Each member has the time and rows of its stripes here. Both lists go by depth."""
        self._tensors, self._height = tensors, height
        self._outlives, self._is_upward, self._thrift = outlives, is_upward, thrift
        self._reads: dict[int, list[tuple[int, list[Touch]]]] = defaultdict(list)
        self._writes: dict[int, list[tuple[int, list[Touch]]]] = defaultdict(list)
        self._rolling: dict[int, RollingBuffer] = {}
        self._with_halos: dict[int, RollingBuffer] = {}

    def prepend(self, member: CascadeMember) -> None:
        """Add a pass in front of the others. It must not read what a later one writes."""
        depth, tensor = len(self.links), member.write.tensor
        record, is_received = self._tensors[tensor], member.item.operation.receives
        is_sliced = self._thrift.slices and depth and member.slice_channels
        if is_sliced:
            stripes = self._requests(member, once=False)
        else:
            stripes = self._bands(member, depth) if is_received else self._cut(member, depth)
        self.links.append(member)
        self.stripes.append(stripes)
        times, starts, stops = zip(*stripes, strict=True) if stripes else ((), (), ())
        reads = [(self._reads, reach) for reach in member.reads]
        for records, reach in [(self._writes, member.write), *reads]:
            reach = self._oriented(reach)
            touches = zip(times, reach.lows(starts), reach.highs(stops), strict=True)
            records[reach.tensor].append((depth, list(touches)))
        if is_sliced:
            self._rolling[tensor] = sliced(depth, tensor, record, stripes, member.slice_channels)
        elif member.rolls and tensor in self._reads and not self._outlives(tensor):
            uses = [touches for _, touches in self._writes[tensor] + self._reads[tensor]]
            if is_received:  # A band holds its rows until it has arrived, even if none is read.
                uses.append([(t, *band[1:]) for t, band in zip(times[1:], uses[0], strict=False)])
            band = stops[0] if is_received else 1
            self._rolling[tensor] = ring(depth, tensor, record, _in_time_order(uses), band)

    def buffers(self, count: int, shares: bool, halos: bool) -> list[list[RollingBuffer]]:
        """Return the groups of buffers that take turns, if `shares`. With `halos`, a tensor gets a
        halo store where that lets it join a group."""
        rings = [buffer for buffer in self._rolling.values() if buffer.depth < count]
        if not halos:
            return taking_turns(rings, shares)
        groups = taking_turns(map(self._with_halo, rings), shares)
        return [group if group[1:] else [self._rolling[group[0].tensor]] for group in groups]

    def slices(self, count: int) -> dict[int, int]:
        """Map the depth of each pass that works in channel slices to their width."""
        return {
            at: member.slice_channels
            for depth, member in enumerate(self.links[1:count] if self._thrift.slices else (), 1)
            if member.slice_channels
            for at in (depth - 1, depth)
        }

    def growth(self, count: int, output: int, source: int, alignment: int) -> Growth | None:
        """Return how a new output may overlap an input that dies here unwritten, if it can."""
        sizes = [self._tensors[tensor].size_bytes for tensor in (output, source)]
        output_bytes, source_bytes = (-(-size // alignment) * alignment for size in sizes)
        depth = self._writes[output][0][0]
        reads = [(d, touches) for d, touches in self._reads[source] if d < count]
        writer = self.links[depth].item.operation
        if source in overwritable_inputs(writer, self._tensors):
            others = [touches for d, touches in reads if d != depth]
            if self._greatest_offset(output, source, others) >= 0:
                return Growth(output, source, 0, 0, source_bytes)
        offset = self._greatest_offset(output, source, [touches for _, touches in reads])
        least, most = -output_bytes, offset // alignment * alignment
        if self._is_upward:
            least, most = -((offset + sizes[0] - sizes[1]) // alignment) * alignment, source_bytes
        nearest = min(max(least, 0), most)
        shared = min(nearest + output_bytes, source_bytes) - max(nearest, 0)
        return Growth(output, source, least, most, shared) if least < most and shared > 0 else None

    def cascade(
        self, count: int, groups: Sequence[Sequence[RollingBuffer]], growth: Growth | None
    ) -> CascadedPass:
        timed, slices = [], self.slices(count)
        for depth, member in enumerate(self.links[:count]):
            position = count - 1 - depth
            rows, columns, channels = Box.whole(member.item.operation.writes[0].shape)
            width = slices.get(depth, len(channels))
            cuts = [channels[at : at + width] for at in channels[::width]]
            for time, start, stop in self.stripes[depth]:
                made = self._upright(range(start, stop), len(rows))
                timed += [
                    (time, cut.start, Stripe(position, Box(made, columns, cut))) for cut in cuts
                ]
        timed.sort()
        times, buffers = [time for time, _, _ in timed], list(chain.from_iterable(groups))
        return CascadedPass(
            passes=tuple(member.item for member in reversed(self.links[:count])),
            stripe_height=self._height,
            stripes=tuple(stripe for _, _, stripe in timed),
            parts={buffer.tensor: buffer.part for buffer in buffers},
            sharing=tuple(tuple(buffer.tensor for buffer in group) for group in groups),
            growth=growth,
            is_upward=self._is_upward,
            slices={count - 1 - depth: width for depth, width in slices.items()},
            turns=tuple(sorted(turn for buffer in buffers for turn in self._turns(buffer, times))),
        )

    def _turns(self, buffer: RollingBuffer, times: Sequence[int]) -> Iterator[Turn]:
        """Yield a buffer's turns: one at the start, and one after each drain."""
        height = frame_of(self._tensors[buffer.tensor].shape)[0]
        for rows, time in zip(buffer.turns, [-1, *buffer.drains], strict=False):
            kept, body = (self._upright(some, height) for some in rows)
            yield Turn(bisect_right(times, time), buffer.tensor, kept, body)

    def _with_halo(self, plain: RollingBuffer) -> RollingBuffer:
        tensor, member = plain.tensor, self.links[plain.depth]
        if tensor not in self._with_halos:
            (_, writes), *others = self._writes[tensor]
            # Nothing is gained where every stripe leaves the ring empty.
            if others or len(plain.fills) == len(writes) or member.item.operation.receives:
                self._with_halos[tensor] = plain
            else:
                reads = _in_time_order([touches for _, touches in self._reads[tensor]])
                self._with_halos[tensor] = with_halo(plain, self._tensors[tensor], writes, reads)
        return self._with_halos[tensor]

    def _upright(self, rows: range, height: int) -> range:
        """Return rows that are counted in the stripes' direction as the model counts them."""
        return range(height - rows.stop, height - rows.start) if self._is_upward else rows

    def _oriented(self, reach: RowAccess) -> RowAccess:
        return reach.mirrored(self._tensors[reach.tensor].elements) if self._is_upward else reach

    def _cut(self, member: CascadeMember, depth: int) -> list[Touch]:
        """Return the pass's stripes, each just before its first reader. Unread rows are skipped."""
        rows, step = member.write.height, stripe_multiple(member.item.operation)
        divisor = self.links[0].divisor if depth else member.divisor
        height = max(self._height * divisor // member.divisor // step, 1) * step
        digit = 1 << _DIGIT_BITS * (MAX_PASSES - depth)
        if not depth:
            return [((y + 1) * digit, y, min(y + height, rows)) for y in range(0, rows, height)]
        stripes, made_to = [], 0
        readers = (self.links[reader] for reader, _ in self._reads.get(member.write.tensor, ()))
        # A reader with lower stripes would ask for as few rows, so this pass then works ahead.
        grain = height if any(reader.divisor > member.divisor for reader in readers) else step
        for time, start, stop in self._requests(member):
            if stop > made_to:
                start = start - start % step if start > made_to else made_to
                stop = min(stop + -stop % grain, rows)
                if stop - start > height:
                    # A short stripe goes first, so that no halo store need hold a tall one.
                    lead = (start - stop) // step * step % height if any(self._thrift) else 0
                    tops = range(start - lead, stop, height)
                    time -= (len(tops) + 1) * digit
                    for top in tops:
                        time += digit
                        stripes.append((time, max(top, start), min(top + height, stop)))
                    made_to = stop
                elif start < stop:
                    stripes.append((time - digit, start, stop))
                    made_to = stop
        return stripes

    def _bands(self, member: CascadeMember, depth: int) -> list[Touch]:
        """Return the bands of a streamed input. Each is asked for when the one before is needed, so
        it arrives while the NPU works. A sensor skips no rows, so neither do the bands."""
        tensor, rows = member.write.tensor, member.write.height
        reads = (reach for link in self.links for reach in link.reads if reach.tensor == tensor)
        height = self._height * max(max(reach.advance for reach in reads), 1)
        bands = [(top, min(top + height, rows)) for top in range(0, rows, height)] + [(rows, rows)]
        stripes: list[Touch] = []
        digit = 1 << _DIGIT_BITS * (MAX_PASSES - depth)
        for time, _, stop in self._requests(member):
            due = bands[len(stripes) : -(-min(stop, rows) // height) + 1]
            stripes += [(time + n * digit, *band) for n, band in enumerate(due, -len(due))]
        unread = enumerate(bands[len(stripes) :], 1)
        return stripes + [(time + n * digit, *band) for n, band in unread]

    def _requests(self, member: CascadeMember, once: bool = True) -> list[Touch]:
        """Return, for each time that the pass's output is read, the lowest row to make and the end
        of the rows that are needed now. If rows are made only `once`, that is the lowest that is
        ever needed again."""
        write, last_stripes = self._oriented(member.write), self.stripes[0]
        reads = _in_time_order([touches for _, touches in self._reads.get(write.tensor, ())])
        if not reads:  # A pass that nothing here reads keeps pace with the last pass.
            numbered, total = enumerate(last_stripes, 1), len(last_stripes)
            return [(time, 0, -(-write.height * n // total)) for n, (time, _, _) in numbered]
        if self._outlives(write.tensor):
            reads = [*reads, (last_stripes[-1][0], 0, self._tensors[write.tensor].elements)]
        times, lows, highs = zip(*reads, strict=True)
        rows = write.rows_within(suffix_minimums(lows) if once else lows, highs)
        requests: list[Touch] = []
        for time, (start, stop) in zip(times, rows, strict=True):
            if requests and requests[-1][0] == time:  # One stripe reads through two views.
                _, start, other = requests.pop()
                stop = max(stop, other)
            requests.append((time, start, stop))
        return requests

    def _greatest_offset(self, output: int, source: int, reads: Collection[list[Touch]]) -> int:
        """Return how far the output may start after the source, so that no write reaches a byte
        that its own stripe or a later one reads. It is negative if the output must start before."""
        written, read = (self._tensors[t].dtype.bits // 8 for t in (output, source))
        offset = self._tensors[source].size_bytes
        if touches := _in_time_order(reads):
            times, lows, _ = zip(*touches, strict=True)
            lowest = suffix_minimums(lows)
            for time, _, high in chain.from_iterable(t for _, t in self._writes[output]):
                if time <= times[-1]:
                    offset = min(offset, lowest[bisect_left(times, time)] * read - high * written)
        return offset


def _in_time_order(lists: Collection[list[Touch]]) -> list[Touch]:
    return next(iter(lists)) if len(lists) == 1 else sorted(chain.from_iterable(lists))
