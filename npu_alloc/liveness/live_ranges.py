"""This module builds the live ranges of the banks that are written at run time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tflite_frontend.ir.cascades import Growth
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.storage import Part

from ..allocators.banks.pool import Space, part_of
from ..allocators.problem import Buffer, Interval, Overlap, Tie
from ..records.placement import LiveRanges, Purpose, Schedule, Slot
from ..target.memory import BUFFER_ALIGNMENT, Bank
from ..target.storage import shared_buffer, storage_bytes
from .collector import Collector
from .lifetimes import Lifetimes, held_in_parts
from .requirements import Requirements, merged


class _Lives(NamedTuple):
    lifetimes: Lifetimes
    overlaps: list[tuple[int, int, int, int]]
    """Each has an output, an input, and the least and the most difference of their offsets."""
    buffers: dict[tuple[int, ...], tuple[Buffer, dict[int, int]]]
    """The key is the tensor that opens a buffer, and then those in it that are in bricks."""


class LiveRangeBuilder:
    """A `LiveRangeBuilder` lists a schedule's buffers as if there were one bank: first the arena's
    reserved bytes, then the tensors, and last the weights."""

    def __init__(
        self, schedule: Schedule, requirements: Requirements, before: LiveRangeBuilder | None = None
    ) -> None:
        """A schedule is built again as its weights and layouts are chosen. The builder `before`,
        for the same requirements, then lends what depends only on the steps."""
        self._schedule, self._requirements = schedule, requirements
        self._bank_indices = {bank.name: index for index, bank in enumerate(requirements.banks)}
        self._collector = Collector(next(bank for bank in requirements.banks if bank.is_arena))
        self.choices: list[tuple[int, ...]] = []
        """Each buffer has the indices of the banks that may hold it: one, if that is chosen."""
        self._nested: dict[int, dict[int, int]] = defaultdict(dict)
        for tensor, (outer, offset) in schedule.nests.items():
            self._nested[outer][tensor] = offset
        old = before and before._schedule
        if before and old and (old.steps, old.nests) == (schedule.steps, schedule.nests):
            self._lives: _Lives = before._lives
        else:
            lifetimes = Lifetimes(schedule.program, [step.passes for step in schedule.steps])
            self._lives = _Lives(lifetimes, list(self._overlaps(lifetimes)), {})
        self._add_reserved()
        self._add_tensors()
        slots = self._collector.slots
        for output, source, *differences in self._lives.overlaps:
            overlap = Overlap(slots[output].buffer, slots[source].buffer, *differences)
            self._collector.overlaps[overlap] = None
        self._add_weights()
        self.together = self._collector.finish()

    def by_bank(self) -> list[LiveRanges]:
        """Return each bank's live ranges. The schedule must have chosen every buffer's bank."""
        return [self._ranges_in(*pair) for pair in enumerate(self._requirements.banks)]

    def _ranges_in(self, bank_index: int, bank: Bank) -> LiveRanges:
        whole = self.together
        members = [index for index, choices in enumerate(self.choices) if choices[0] == bank_index]
        new = {old: index for index, old in enumerate(members)}
        slots = whole.slots
        if len(members) < len(self.choices):
            slots = {
                t: replace(s, buffer=new[s.buffer]) for t, s in slots.items() if s.buffer in new
            }
        problem = part_of(whole.problem, space_of(bank), members)
        purposes = tuple(whole.purposes[index] for index in members)
        weights = {item: new[n] for item, n in whole.weight_buffers.items() if n in new}
        return LiveRanges(bank, problem, purposes, slots, weights)

    def _add(
        self, buffer: Buffer, purpose: Purpose, choices: tuple[int, ...], bank: str | None
    ) -> int:
        self.choices.append(choices if bank is None else (self._bank_indices[bank],))
        return self._collector.add(buffer, purpose)

    def _add_reserved(self) -> None:
        arena, always = self._collector.bank, (Interval(0, len(self._schedule.steps)),)
        for part in merged(arena.reserved):
            buffer = Buffer(part.name, part.stop - part.start, always, fixed_offset=part.start)
            self._add(buffer, Purpose.RESERVED, (), arena.name)

    def _add_tensors(self) -> None:
        schedule, requirements, slots = self._schedule, self._requirements, self._collector.slots
        program, allowed, known = schedule.program, requirements.homes, self._lives.buffers
        rolling = {t: part for step in schedule.steps for t, part in step.parts.items()}
        groups = {t: group for step in schedule.steps for group in step.sharing for t in group}
        for tensor in self._lives.lifetimes.by_tensor:
            if tensor in slots or tensor in schedule.nests or not allowed[tensor]:
                continue
            group, inner = [tensor], self._nested.get(tensor, {})
            if tensor in groups:
                group = [t for t in groups[tensor] if allowed[t] == allowed[tensor]]
            if (key := (tensor, *schedule.bricked.intersection((*group, *inner)))) not in known:
                known[key] = self._buffer(tensor, group, rolling)
            buffer, stores = known[key]
            purpose = Purpose.VARIABLE if tensor in program.state else Purpose.FEATURE_MAP
            purpose = Purpose.ROLLING if tensor in rolling else purpose
            index = self._add(buffer, purpose, allowed[tensor], schedule.homes.get(tensor))
            for t in group:
                slots[t] = Slot(index, 0, schedule.layout(t), rolling.get(t), stores.get(t, 0))
            for t, offset in inner.items():
                slots[t] = Slot(index, offset)
        self._collector.ties += [
            Tie(slots[tensor].buffer, slots[source].buffer, distance)
            for tensor, (source, distance) in requirements.ties.items()
            if tensor != source
        ]

    def _buffer(
        self, tensor: int, group: Sequence[int], rolling: Mapping[int, Part]
    ) -> tuple[Buffer, dict[int, int]]:
        """Return the buffer that a tensor shares with its group, and its halo stores' offsets."""
        schedule, requirements = self._schedule, self._requirements
        tensors, lives = schedule.program.tensors, self._lives.lifetimes.by_tensor

        def size(t: int, part: Part | None = None) -> int:
            form = schedule.layout(t), part
            return storage_bytes(tensors[t], *form, padding=requirements.padding[t])

        name = tensors[group[0]].label(group[0])
        alignment, pin = requirements.alignment(tensor), requirements.pins.get(tensor)
        total, stores = shared_buffer(((t, rolling.get(t)) for t in group), size)
        buffer = Buffer(name, total, lives[tensor], alignment, pin)
        if inner := self._nested.get(tensor):
            parts = [(lives[t], at, size(t)) for t, at in ({tensor: 0} | inner).items()]
            buffer = held_in_parts(buffer, parts)
        return buffer, stores

    def _overlaps(self, lifetimes: Lifetimes) -> Iterator[tuple[int, int, int, int]]:
        """Yield each output that may lie over an input, in place or by growing over it."""
        for number, step in enumerate(self._schedule.steps):
            if growth := step.growth:
                yield growth.output, growth.source, growth.least, growth.most
            affinity = partial(self._affinity, lifetimes, number)
            if not step.stripes and (pair := lifetimes.takeover(step.passes[0], number, affinity)):
                yield *pair, 0, 0

    def _affinity(self, lifetimes: Lifetimes, step: int, output: int, source: int) -> int:
        """Return the tensors' affinity, or 0 if either shares its buffer with live tensors."""
        for tensor in (output, source) if self._nested else ():
            others = (live for t in self._nested.get(tensor, ()) for live in lifetimes.by_tensor[t])
            if tensor in self._schedule.nests or any(s.start <= step < s.stop for s in others):
                return 0
        return self._requirements.affinity(output, source)

    def _add_weights(self) -> None:
        schedule, banks = self._schedule, self._requirements.banks
        choices = tuple(index for index, bank in enumerate(banks) if bank.takes_weights)
        intervals: dict[Pass, list[Interval]] = defaultdict(list)
        for item, interval in _weight_intervals(schedule):
            intervals[item].append(interval)
        for item, staging in schedule.staged.items():
            lifetime = _merge_overlapping(intervals[item])
            buffer = Buffer(f"weights of {item.name}", staging.size, lifetime, BUFFER_ALIGNMENT)
            index = self._add(buffer, Purpose.WEIGHT_BUFFER, choices, staging.home)
            self._collector.weight_buffers[item] = index


def space_of(bank: Bank) -> Space:
    """Return a bank's size, alignment and blocked bytes. The arena's reserved bytes are buffers
    instead, as its size must cover them."""
    reserved = () if bank.is_arena else merged(bank.reserved)
    blocked = tuple(Interval(part.start, part.stop) for part in reserved)
    return Space(bank.size, bank.alignment if bank.alignment > BUFFER_ALIGNMENT else 1, blocked)


def overlap_of(growth: Growth, slots: Mapping[int, Slot]) -> Overlap:
    buffers = slots[growth.output].buffer, slots[growth.source].buffer
    return Overlap(*buffers, growth.least, growth.most)


def _weight_intervals(schedule: Schedule) -> Iterator[tuple[Pass, Interval]]:
    """Yield the steps for which each staged pass holds its weight buffer. A buffer in a lane is
    held through the next step that gives the NPU work."""
    steps = schedule.steps
    for number, step in enumerate(steps if schedule.staged else ()):
        for item in schedule.staged.keys() & step.passes:
            staging, stop = schedule.staged[item], number + 1
            if staging.in_lane:
                later = (n for n in range(stop, len(steps)) if not steps[n].is_idle)
                stop = next(later) + 1
            yield item, Interval(number - 1 if staging.is_early else number, stop)


def _merge_overlapping(intervals: Sequence[Interval]) -> tuple[Interval, ...]:
    """Join ordered intervals that overlap. Unlike `union`, keep apart those that only touch."""
    joined: list[Interval] = []
    for interval in intervals:
        overlaps = joined and interval.start < joined[-1].stop
        joined.append(Interval(joined.pop().start, interval.stop) if overlaps else interval)
    return tuple(joined)
