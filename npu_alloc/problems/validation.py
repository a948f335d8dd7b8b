"""This module normalises a user's problem, and says what is wrong with it."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ..allocators.banks.pool import Space, part_of
from ..allocators.groups import shifts_of, tied_groups
from ..allocators.problem import Buffer, Interval, Problem, Window, union
from ..support.errors import InputError, VerificationError, with_location
from ..support.sizes import parse_size, round_up
from ..verify.plan.offsets import check_offsets

LAST_STEP = (1 << 63) - 1
HIGHEST_ADDRESS = 1 << 62  # The sum of two addresses must fit in 64 bits.

Buffers = Iterable[Buffer | Sequence[int]]


def as_problem(given: Problem | Buffers) -> Problem:
    """Return a checked `Problem` of tuples and plain integers, or raise `InputError`."""
    if isinstance(given, str | os.PathLike):
        raise InputError(f"the problem is the path {given!r}. Give read_problem(path) instead.")
    try:
        problem = _normalise(given if isinstance(given, Problem) else Problem(tuple(given)))  # type: ignore[arg-type]
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"the problem cannot be read ({error}). Give a Problem, or a list of Buffer records "
            "or of (size, start, stop), all in whole numbers."
        ) from None
    check_problem(problem)
    return problem


def check_problem(problem: Problem) -> None:
    contents: dict[int, Buffer] = {}
    for buffer in problem.buffers:
        if fault := buffer_fault(buffer):
            raise InputError(f"{buffer.name!r}: {fault}")
        twin = buffer if buffer.content is None else contents.setdefault(buffer.content, buffer)
        if twin.size != buffer.size:
            raise InputError(
                f"{twin.name!r} and {buffer.name!r} have one content but differ in size. Give "
                "each a content of its own."
            )
    _check_references(problem)
    fixed = (buffer.fixed_offset or 0 for buffer in problem.buffers)
    reach = max([0, *fixed, *(span.stop for span in problem.blocked)])
    reach += sum(buffer.size + buffer.alignment for buffer in problem.buffers)
    reach += sum(abs(tie.distance) for tie in problem.ties)
    ends = (abs(end) for o in problem.overlaps for end in (o.least, o.most))
    if problem.ties or problem.overlaps or contents:  # A group aligns to all its members.
        reach += math.lcm(*{b.alignment for b in problem.buffers}) * len(problem.buffers)
    if max(reach, 0, *ends) > HIGHEST_ADDRESS:
        raise InputError(
            "the sizes, alignments and offsets add up to more than 2^62 B. Divide them all by a "
            "common factor."
        )
    _check_offsets_and_ties(problem)


def buffer_fault(buffer: Buffer) -> str | None:
    """Return what is wrong with the buffer by itself, and the remedy, or None."""
    if buffer.size < 0:
        return f"the size is {buffer.size}. Give 0 or more."
    if buffer.alignment < 1:
        return f"the alignment is {buffer.alignment}. Give 1 or more."
    if (offset := buffer.fixed_offset or 0) < 0:
        return f"the offset is {offset}. Give 0 or more, or none to have it placed."
    if offset % buffer.alignment:
        return f"the offset is {offset}. Give a multiple of {buffer.alignment}, its alignment."
    if buffer.lifetime and buffer.lifetime[-1].stop > LAST_STEP:
        return "its last step does not fit in 64 bits. Number the steps more closely."
    if buffer.windows and buffer.content is not None:
        return "it has both a content and windows. Leave one out."
    for window in buffer.windows:
        steps, held = window.steps, window.held
        if held.stop > buffer.size:
            return f"it holds its bytes up to {held.stop}, of {buffer.size}. Narrow the window."
        if not any(s.start <= steps.start and steps.stop <= s.stop for s in buffer.lifetime):
            return f"it is not live for all of [{steps.start}, {steps.stop}). Shorten that window."
    if any(a.steps.stop > b.steps.start for a, b in pairwise(buffer.windows)):
        return "two of its windows overlap in time. Shorten one."
    return None


def with_ties_pinned(problem: Problem) -> Problem:
    """Fix both ends of each tie that has one fixed end, as no allocator takes such a tie."""
    if not problem.ties:
        return problem
    buffers, shifts, tied = list(problem.buffers), shifts_of(problem), tied_groups(problem)
    for index, members in tied.items():
        if (offset := problem.buffers[index].fixed_offset) is not None:
            for n in (n for n in members if buffers[n].fixed_offset is None):
                buffers[n] = replace(buffers[n], fixed_offset=offset - shifts[index] + shifts[n])
    ties = tuple(tie for tie in problem.ties if buffers[tie.source].fixed_offset is None)
    return replace(problem, buffers=tuple(buffers), ties=ties)


def _check_references(problem: Problem) -> None:
    buffers = problem.buffers
    pairs = [(o.first, o.second) for o in problem.overlaps]
    for pair in pairs + [(tie.buffer, tie.source) for tie in problem.ties]:
        if not all(0 <= index < len(buffers) for index in pair):
            raise InputError(
                f"an overlap or a tie is between buffers {pair[0]} and {pair[1]}, of "
                f"{len(buffers)}. Give their positions in the list, from 0."
            )
        if pair[0] == pair[1]:
            raise InputError(f"{buffers[pair[0]].name!r} names itself. Name another buffer.")
    for overlap in problem.overlaps:
        if overlap.least > overlap.most:
            raise InputError(
                f"{buffers[overlap.first].name!r} has an overlap from {overlap.least} to "
                f"{overlap.most}. Put the smaller distance first."
            )
    followers: set[int] = set()
    sources = {tie.source for tie in problem.ties}
    for tie in problem.ties:
        buffer = buffers[tie.buffer]
        with with_location(repr(buffer.name)):
            if tie.buffer in followers or tie.buffer in sources:
                raise InputError("it is in a chain of ties. Tie each buffer once, to one source.")
            if tie.distance % buffer.alignment:
                raise InputError(f"it is tied at {tie.distance}. Give a multiple of its alignment.")
            if not (buffer.size and buffers[tie.source].size):
                raise InputError("one end of its tie is empty. Leave the tie out.")
        followers.add(tie.buffer)


def _check_offsets_and_ties(given: Problem) -> None:
    problem, shifts = with_ties_pinned(given), shifts_of(given)
    fixed = [n for n, buffer in enumerate(problem.buffers) if buffer.fixed_offset is not None]
    try:
        pinned = part_of(replace(problem, ties=given.ties), Space(blocked=given.blocked), fixed)
        offsets = tuple(buffer.fixed_offset or 0 for buffer in pinned.buffers)
        check_offsets(replace(pinned, capacity=None), offsets)
        # The groups that are free to move are tried at once, each at addresses of its own.
        placed, top = {}, 0
        for source, members in tied_groups(problem).items():
            if members[0] == source:
                alignment = math.lcm(*(problem.buffers[n].alignment for n in members))
                base = round_up(top - min(shifts[n] for n in members), alignment)
                placed.update({n: base + shifts[n] for n in members})
                top = max(placed[n] + problem.buffers[n].size for n in members)
        loose = part_of(replace(problem, blocked=(), capacity=None), Space(), sorted(placed))
        check_offsets(loose, tuple(placed[n] for n in sorted(placed)))
    except VerificationError as error:
        raise InputError(
            f"the given offsets or ties are not a valid placement ({error}). Correct them, or "
            "leave them out to have those buffers placed."
        ) from None


def _normalise(problem: Problem) -> Problem:
    def whole(record: Any, *names: str) -> Any:
        return replace(record, **{name: operator.index(getattr(record, name)) for name in names})

    buffers = []
    for index, item in enumerate(problem.buffers):
        try:
            buffers.append(_normalise_buffer(item, index))
        except (TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"buffer {index}: {error}") from None
    return Problem(
        buffers=tuple(buffers),
        overlaps=tuple(whole(o, "first", "second", "least", "most") for o in problem.overlaps),
        blocked=union(map(_interval, problem.blocked)),
        capacity=None if problem.capacity is None else parse_size(problem.capacity),
        ties=tuple(whole(tie, "buffer", "source", "distance") for tie in problem.ties),
    )


def _normalise_buffer(item: Buffer | Sequence[int], index: int) -> Buffer:
    if not isinstance(item, Buffer):
        size, start, stop = item
        return Buffer(str(index), operator.index(size), (_interval((start, stop)),))
    windows = (Window(_interval(window.steps), _interval(window.held)) for window in item.windows)
    return Buffer(
        name=str(item.name),
        size=operator.index(item.size),
        lifetime=union(map(_interval, item.lifetime)),
        alignment=operator.index(item.alignment),
        fixed_offset=_optional(item.fixed_offset),
        content=_optional(item.content),
        windows=tuple(sorted(windows, key=lambda window: window.steps.start)),
    )


def _interval(span: Interval | Sequence[int]) -> Interval:
    start, stop = (span.start, span.stop) if isinstance(span, Interval) else span
    return Interval(operator.index(start), operator.index(stop))


def _optional(number: int | None) -> int | None:
    return None if number is None else operator.index(number)
