"""These records hold a schedule, and say where its buffers lie."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add

from tflite_frontend.ir.cascades import CascadedPass
from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.program import Program
from tflite_frontend.ir.storage import Part
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import DataType, Tensor
from tflite_frontend.model.keys import KeyEnum

from ..allocators.problem import Offsets, Problem
from ..target.memory import Area, Bank, Layout, MemoryType

_SIZED_BY_THEIR_DATA = ("WHERE", "UNIQUE", "SEGMENT_SUM")


@frozen
class Staging:
    """A pass's weights are copied to a buffer in SRAM, and read from there."""

    size: int
    slice_channels: int | None = None
    """Slices of this many output channels take turns in the buffer's two halves."""
    is_early: bool = False
    """The buffer is live from the step before, so that the copy overlaps that step's work."""
    in_lane: bool = False
    """No kernel ever writes its addresses, and it is held through the next step."""
    home: str | None = None
    """The buffer lies in this bank, once one is chosen."""


@frozen
class Schedule:
    """A `Schedule` has everything that the scheduler chooses."""

    program: Program
    steps: tuple[CascadedPass, ...]
    homes: Mapping[int, str] = field(default_factory=dict)
    """This names each tensor's bank, once that is chosen among several."""
    bricked: frozenset[int] = frozenset()
    """These tensors are laid out as NHCWB16."""
    staged: Mapping[Pass, Staging] = field(default_factory=dict)
    nests: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    """This maps a tensor that lies inside another to that one, and to its offset there."""

    def layout(self, tensor: int) -> Layout:
        return Layout.NHCWB16 if tensor in self.bricked else Layout.NHWC


class Purpose(KeyEnum):
    FEATURE_MAP = "FeatureMap"
    ROLLING = "RollingBuffer"
    VARIABLE = "Variable"
    ARENA = "CompiledArena"
    RESERVED = "Reserved"
    WEIGHT_BUFFER = "WeightBuffer"
    WEIGHTS = "Weights"
    SCALES = "Scales"
    TABLE = "LUT"
    CONSTANT = "Constant"
    COMMANDS = "CommandStream"
    GRAPH = "Graph"


@frozen
class Slot:
    """A `Slot` stores a tensor at an offset from the start of a buffer."""

    buffer: int
    offset: int = 0
    layout: Layout = Layout.NHWC
    part: Part | None = None
    """Only this part of a tensor inside a cascade is stored."""
    halo_offset: int = 0
    """The part's halo store, if it has one, starts this far into the buffer."""

    @property
    def whole_part(self) -> Part | None:
        """Return the part with the rows of its halo store counted among the others."""
        return self.part and Part(self.part.rows + self.part.halo, self.part.channels)


@frozen
class LiveRanges:
    """`LiveRanges` has all that one bank must hold, as a problem for an allocator."""

    bank: Bank
    problem: Problem
    purposes: tuple[Purpose, ...]
    slots: Mapping[int, Slot]
    """The keys are tensor ids. Views, and empty, unused or external tensors, have no slot."""
    weight_buffers: Mapping[Pass, int] = field(default_factory=dict)
    """This gives the buffer of each pass whose weights are staged."""
    is_estimate: bool = False

    @property
    def area(self) -> Area:
        return self.bank.area

    @property
    def memory_type(self) -> MemoryType:
        return self.bank.memory_type


@frozen
class Region:
    """A `Region` has the live ranges of one bank, with the offsets that they were given."""

    ranges: LiveRanges
    offsets: Offsets
    size: int
    lower_bound: int
    live_bytes: tuple[int, ...]
    """These many distinct bytes are live at each step."""
    proved: int = 0
    """The allocator proved that no placement of these ranges is smaller."""

    @property
    def at_least(self) -> int:
        return max(self.lower_bound, self.proved)

    @property
    def overflow(self) -> int:
        size = self.ranges.bank.size
        return 0 if size is None else max(self.size - size, 0)


@dataclass(frozen=True)
class Placement:
    """A `Placement` is a schedule with all its regions."""

    schedule: Schedule
    regions: tuple[Region, ...]

    @property
    def working(self) -> list[Region]:
        """List the regions that a run writes, from the most preferred to the least."""
        return [region for region in self.regions if not region.ranges.memory_type.is_permanent]

    @property
    def constants(self) -> list[Region]:
        """List the regions that the file holds."""
        return [region for region in self.regions if region.ranges.memory_type.is_permanent]

    @cached_property
    def sram(self) -> Region:
        """Return all of SRAM as one region, with several banks laid end to end."""
        return reduce(_end_to_end, (r for r in self.regions if r.ranges.area is Area.SRAM))

    @property
    def arena(self) -> Region:
        return next(region for region in self.regions if region.ranges.bank.is_arena)

    @property
    def cache_bytes(self) -> int:
        return sum(region.size for region in self.regions if region.ranges.bank.is_cache)

    @property
    def file_bytes(self) -> int:
        return sum(region.size for region in self.constants)

    @property
    def overflow(self) -> int:
        """Count the bytes beyond the banks' sizes. Only a trial has any."""
        return sum(region.overflow for region in self.regions)

    @cached_property
    def unsized_tensors(self) -> list[Tensor]:
        """List the tensors that get their size at run time, beyond what a dynamic batch does."""
        program, unsized = self.schedule.program, {}
        sources = program.passes[0], *(item for item in program.passes if item.operation.receives)
        inputs = [program.tensors[v.tensor] for item in sources for v in item.operation.writes]
        batches = int(any(-1 in tensor.shape_signature for tensor in inputs))
        for item in program.passes:
            explained = 0 if item.operation.kind in _SIZED_BY_THEIR_DATA else batches
            for view in item.operation.writes:
                tensor = program.tensors[view.tensor]
                is_opaque = tensor.dtype in (DataType.STRING, DataType.VARIANT)
                is_dynamic = tensor.shape_signature.count(-1) > explained
                if not tensor.is_constant and (is_opaque or is_dynamic):
                    unsized[view.tensor] = tensor
        return list(unsized.values())

    @cached_property
    def external(self) -> list[int]:
        """List the inputs and outputs that have no place, as they lie in the application's own
        buffers."""
        program = self.schedule.program
        ends = (p.operation for p in program.passes if p.operation.engine is Engine.RUNTIME)
        tensors = dict.fromkeys(tensor for operation in ends for tensor in operation.tensors)
        return [t for t in tensors if program.needs_arena(t) and not self.find(t)]

    def find(self, tensor: int) -> tuple[Bank, int] | None:
        """Return the bank and the offset of a tensor or a view that a run writes."""
        for region in self.working:
            if slot := region.ranges.slots.get(self.schedule.program.owner(tensor)):
                return region.ranges.bank, region.offsets[slot.buffer] + slot.offset
        return None

    def in_banks(self, banks: Iterable[Bank]) -> Placement:
        """Return the placement with these banks in place of those of the same names."""
        named = {bank.name: bank for bank in banks}
        working = (
            replace(region, ranges=replace(region.ranges, bank=named[region.ranges.bank.name]))
            for region in self.working
        )
        return replace(self, regions=(*working, *self.constants))

    def reserved(self, region: Region) -> int:
        """Return the bytes that a region needs, which for an arena may be more than it uses."""
        return max(region.size, self.cache_bytes) if region.ranges.bank.spans_cache else region.size

    def used(self) -> dict[str, int]:
        """Count the bytes in each area, by its name."""
        used: Counter[str] = Counter()
        for region in self.regions:
            used[region.ranges.area.value] += self.reserved(region)
        return dict(used)


def _end_to_end(low: Region, high: Region) -> Region:
    first, second, count = low.ranges, high.ranges, len(low.offsets)
    overlaps = (
        replace(overlap, first=overlap.first + count, second=overlap.second + count)
        for overlap in second.problem.overlaps
    )
    buffers = first.problem.buffers + second.problem.buffers
    slots = {t: replace(slot, buffer=slot.buffer + count) for t, slot in second.slots.items()}
    weights = {item: index + count for item, index in second.weight_buffers.items()}
    ranges = LiveRanges(
        bank=Bank(Area.SRAM.value, Area.SRAM, MemoryType.BANK),
        problem=Problem(buffers, (*first.problem.overlaps, *overlaps)),
        purposes=first.purposes + second.purposes,
        slots={**first.slots, **slots},
        weight_buffers={**first.weight_buffers, **weights},
        is_estimate=first.is_estimate,
    )
    offsets = (*low.offsets, *(low.size + offset for offset in high.offsets))
    live = tuple(map(add, low.live_bytes, high.live_bytes))
    bound, proved = low.lower_bound + high.lower_bound, low.at_least + high.at_least
    return Region(ranges, offsets, low.size + high.size, bound, live, proved)
