"""Live ranges of the memories that are written at run time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tflite_frontend.ir.cascades import Growth
from tflite_frontend.ir.passes import Pass

from ..allocators.banks.pool import Space, part_of
from ..allocators.problem import Buffer, Interval, Overlap, Tie
from ..records.placement import LiveRanges, Purpose, Schedule, Slot
from ..target.description import Target
from ..target.memory import BUFFER_ALIGNMENT, Bank
from ..target.storage import storage_bytes
from .collector import Collector
from .lifetimes import Lifetimes, held_in_parts
from .requirements import Requirements, merged


class LiveRangeBuilder:
    """All of a schedule's buffers, as if there were one memory: first the arena's reserved
    bytes, then the tensors, and last the weights."""

    def __init__(self, schedule: Schedule, requirements: Requirements, target: Target) -> None:
        self._schedule, self._requirements = schedule, requirements
        self._places = {bank.name: place for place, bank in enumerate(requirements.banks)}
        self._collector = Collector(next(bank for bank in requirements.banks if bank.is_arena))
        self.choices: list[tuple[int, ...]] = []
        """For each buffer, the banks that may hold it: one, if the schedule has chosen."""
        lifetimes = Lifetimes(schedule.program, [step.passes for step in schedule.steps])
        self._nested: dict[int, dict[int, int]] = defaultdict(dict)
        for tensor, (outer, offset) in schedule.nests.items():
            self._nested[outer][tensor] = offset
        self._add_reserved()
        self._add_tensors(lifetimes)
        self._add_overlaps(lifetimes)
        self._add_weights()
        self.together = self._collector.finish(not target.accelerator.is_modelled)

    def by_bank(self) -> list[LiveRanges]:
        """For a schedule that has chosen every buffer's bank."""
        found, whole = [], self.together
        for place, bank in enumerate(self._requirements.banks):
            members = [index for index, choices in enumerate(self.choices) if choices[0] == place]
            new = {old: index for index, old in enumerate(members)}
            slots = whole.slots
            if len(members) < len(self.choices):
                slots = {
                    t: replace(s, buffer=new[s.buffer]) for t, s in slots.items() if s.buffer in new
                }
            found.append(
                LiveRanges(
                    bank=bank,
                    problem=part_of(whole.problem, space_of(bank), members),
                    purposes=tuple(whole.purposes[index] for index in members),
                    slots=slots,
                    weight_buffers={p: new[n] for p, n in whole.weight_buffers.items() if n in new},
                    is_estimate=whole.is_estimate,
                )
            )
        return found

    def _add(
        self, buffer: Buffer, purpose: Purpose, choices: tuple[int, ...], home: str | None
    ) -> int:
        self.choices.append(choices if home is None else (self._places[home],))
        return self._collector.add(buffer, purpose)

    def _add_reserved(self) -> None:
        arena, always = self._collector.bank, (Interval(0, len(self._schedule.steps)),)
        for span in merged(arena.reserved):
            buffer = Buffer(span.name, span.stop - span.start, always, fixed_offset=span.start)
            self._add(buffer, Purpose.RESERVED, (), arena.name)

    def _add_tensors(self, lifetimes: Lifetimes) -> None:
        schedule, requirements, slots = self._schedule, self._requirements, self._collector.slots
        program, homes = schedule.program, requirements.homes
        rolling = {t: rows for step in schedule.steps for t, rows in step.rolling_rows.items()}
        sharers = {t: group for step in schedule.steps for group in step.sharing for t in group}

        def size(t: int) -> int:
            form = schedule.layout(t), rolling.get(t)
            return storage_bytes(program.tensors[t], *form, padding=requirements.padding[t])

        for tensor, spans in lifetimes.spans.items():
            if tensor in slots or tensor in schedule.nests or not homes[tensor]:
                continue
            group = [t for t in sharers.get(tensor, [tensor]) if homes[t] == homes[tensor]]
            name = program.tensors[group[0]].label(group[0])
            alignment, pin = requirements.alignment(tensor), requirements.pins.get(tensor)
            buffer = Buffer(name, max(map(size, group)), spans, alignment, pin)
            inner = self._nested.get(tensor, {})
            if inner:
                parts = [
                    (lifetimes.spans[t], at, size(t)) for t, at in ({tensor: 0} | inner).items()
                ]
                buffer = held_in_parts(buffer, parts)
            purpose = Purpose.VARIABLE if tensor in program.state else Purpose.FEATURE_MAP
            purpose = Purpose.ROLLING if tensor in rolling else purpose
            index = self._add(buffer, purpose, homes[tensor], schedule.homes.get(tensor))
            slots.update((t, Slot(index, 0, schedule.layout(t), rolling.get(t))) for t in group)
            slots.update((t, Slot(index, offset)) for t, offset in inner.items())
        self._collector.ties += [
            Tie(slots[tensor].buffer, slots[source].buffer, distance)
            for tensor, (source, distance) in requirements.ties.items()
            if tensor != source
        ]

    def _add_overlaps(self, lifetimes: Lifetimes) -> None:
        slots, overlaps = self._collector.slots, self._collector.overlaps
        for number, step in enumerate(self._schedule.steps):
            if step.growth:
                overlaps[overlap_of(step.growth, slots)] = None
            affinity = partial(self._affinity, lifetimes, number)
            if not step.stripes and (pair := lifetimes.takeover(step.passes[0], number, affinity)):
                overlaps[Overlap(*(slots[tensor].buffer for tensor in pair))] = None

    def _affinity(self, lifetimes: Lifetimes, step: int, output: int, source: int) -> int:
        """Only a whole buffer can take over another, so the rest of a nest must be dead."""
        for tensor in (output, source) if self._nested else ():
            others = (span for t in self._nested.get(tensor, ()) for span in lifetimes.spans[t])
            if tensor in self._schedule.nests or any(s.start <= step < s.stop for s in others):
                return 0
        return self._requirements.affinity(output, source)

    def _add_weights(self) -> None:
        schedule, banks = self._schedule, self._requirements.banks
        choices = tuple(place for place, bank in enumerate(banks) if bank.takes_weights)
        spans: dict[Pass, list[Interval]] = defaultdict(list)
        for item, span in _weight_spans(schedule):
            spans[item].append(span)
        for item, staging in schedule.staged.items():
            name = f"weights of {item.name}"
            buffer = Buffer(name, staging.size, _joined(spans[item]), BUFFER_ALIGNMENT)
            index = self._add(buffer, Purpose.WEIGHT_BUFFER, choices, staging.home)
            self._collector.weight_buffers[item] = index


def space_of(bank: Bank) -> Space:
    """The arena's reserved bytes are buffers instead, as its size must cover them."""
    spans = () if bank.is_arena else merged(bank.reserved)
    blocked = tuple(Interval(span.start, span.stop) for span in spans)
    return Space(bank.size, bank.alignment if bank.alignment > BUFFER_ALIGNMENT else 1, blocked)


def overlap_of(growth: Growth, slots: Mapping[int, Slot]) -> Overlap:
    buffers = slots[growth.output].buffer, slots[growth.source].buffer
    return Overlap(*buffers, growth.least, growth.most)


def _weight_spans(schedule: Schedule) -> Iterator[tuple[Pass, Interval]]:
    """A buffer in a lane is held through the next step that gives the NPU work."""
    steps = schedule.steps
    for number, step in enumerate(steps if schedule.staged else ()):
        for item in schedule.staged.keys() & step.passes:
            staging, stop = schedule.staged[item], number + 1
            if staging.in_lane:
                later = (n for n in range(stop, len(steps)) if not steps[n].is_idle)
                stop = next(later) + 1
            yield item, Interval(number - staging.is_early, stop)


def _joined(spans: Sequence[Interval]) -> tuple[Interval, ...]:
    joined = list(spans[:1])
    for span in spans[1:]:
        start = joined.pop().start if span.start < joined[-1].stop else span.start
        joined.append(Interval(start, span.stop))
    return tuple(joined)
