"""This module has placement problems for tests, and a slow judge of them that shares nothing with
the product."""

import random
from dataclasses import replace
from itertools import combinations

from hypothesis import assume
from hypothesis import strategies as st

from npu_alloc import Buffer, InputError, Interval, Overlap, Problem, Tie, Window
from npu_alloc.problems.validation import check_problem


def buffer(size, start, stop, **fields):
    return Buffer(f"{size}@{start}", size, (Interval(start, stop),), **fields)


def problem_of(*rows):
    return Problem(tuple(Buffer(str(n), s, (Interval(a, b),)) for n, (s, a, b) in enumerate(rows)))


# No first-fit order that a search starts from packs these at their bound of 10.
AWKWARD = problem_of((1, 0, 3), (1, 1, 4), (4, 3, 5), (5, 3, 4), (3, 4, 7), (5, 5, 6))
# At most 4 B are live at once, yet every placement takes 5.
GAPPED = problem_of(
    *((2, 0, 1), (2, 0, 2), (1, 1, 3), (1, 1, 4), (1, 2, 3), (1, 2, 4), (2, 3, 5), (2, 4, 5))
)


def cut_rectangle(pieces, seed, steps=64, height=256):
    """It cuts a full memory into buffers, so a placement with no waste exists."""
    generator, parts = random.Random(seed), [(0, steps, height)]
    while len(parts) < pieces:
        start, stop, size = parts.pop(at := generator.randrange(len(parts)))
        if generator.random() < 0.5 and stop - start > 1:
            cut = generator.randrange(start + 1, stop)
            parts[at:at] = [(start, cut, size), (cut, stop, size)]
        else:
            cut = generator.randrange(size)
            parts[at:at] = [(start, stop, n) for n in (cut, size - cut) if n]
    generator.shuffle(parts)
    return problem_of(*((size, start, stop) for start, stop, size in parts))


@st.composite
def problems(draw, most_buffers=12, largest=40, steps=9, scale=1):
    """Draw problems with every kind of constraint. Sizes and distances are multiples of `scale`."""

    def sometimes():
        return draw(st.integers(0, 4)) == 0

    buffers = []
    for index in range(draw(st.integers(0, most_buffers))):
        times = sorted(draw(st.sets(st.integers(0, steps), min_size=2, max_size=4)))
        lifetime = tuple(map(Interval, times[::2], times[1::2]))
        size = draw(st.sampled_from([*range(1, largest + 1), 0]))
        alignment = draw(st.sampled_from([1, 1, 1, 2, 3, 4]))
        own = Buffer(str(index), size * scale, lifetime, alignment)
        if (sometimes() and sometimes()) or (index == 0 and sometimes()):
            own = replace(own, fixed_offset=alignment * scale * draw(st.integers(0, 3)))
        if sometimes():
            own = replace(own, content=size)
        elif size > 1 and sometimes():
            span = draw(st.sampled_from(lifetime))
            when = draw(st.sets(st.integers(span.start, span.stop), min_size=2, max_size=2))
            held = draw(st.sets(st.integers(0, size), min_size=2, max_size=2))
            window = Window(Interval(*sorted(when)), Interval(*sorted(n * scale for n in held)))
            own = replace(own, windows=(window,))
        buffers.append(own)
    overlaps, reach = [], st.integers(-min(largest, 9), min(largest, 9))
    for second in range(1, len(buffers)):
        first = draw(st.integers(0, second - 1))
        for _ in range(draw(st.sampled_from([0, 0, 1, 1, 2]))):
            ends = sorted(draw(st.just((0, 0)) | st.tuples(reach, reach)))
            pair = draw(st.permutations([first, second]))
            overlaps.append(Overlap(*pair, *(end * scale for end in ends)))
    blocked = draw(st.sampled_from([(), (), (Interval(2 * scale, 5 * scale),)]))
    ties = []
    if len(buffers) > 2 and all(b.size and b.fixed_offset is None for b in buffers[1:3]):
        distance = buffers[2].alignment * scale * draw(st.integers(-largest, largest))
        ties = [Tie(2, 1, distance)] if draw(st.booleans()) else []
    problem = Problem(tuple(buffers), tuple(overlaps), blocked, ties=tuple(ties))
    try:
        check_problem(problem)
    except InputError:
        assume(False)
    return problem


def cells(own, offset):
    """Return each (step, address) that it holds."""
    found = set()
    for step in own.steps():
        held = [w.held for w in own.windows if w.steps.start <= step < w.steps.stop]
        low, high = (held[0].start, held[0].stop) if held else (0, own.size)
        found |= {(step, offset + byte) for byte in range(low, high)}
    return found


def may_lie(problem, index, offset):
    own = problem.buffers[index]
    barred = {byte for span in problem.blocked for byte in range(span.start, span.stop)}
    return (
        offset >= 0
        and offset % own.alignment == 0
        and own.fixed_offset in (None, offset)
        and barred.isdisjoint(range(offset, offset + own.size))
    )


def agree(problem, at, a, b):
    first, second = problem.buffers[a], problem.buffers[b]
    if any(
        at[t.buffer] != at[t.source] + t.distance
        for t in problem.ties
        if {t.buffer, t.source} == {a, b}
    ):
        return False
    return (
        cells(first, at[a]).isdisjoint(cells(second, at[b]))
        or (first.content is not None and first.content == second.content and at[a] == at[b])
        or any(
            o.least <= at[o.first] - at[o.second] <= o.most
            for o in problem.overlaps
            if {o.first, o.second} == {a, b}
        )
    )


def is_valid(problem, offsets):
    return all(may_lie(problem, *pair) for pair in enumerate(offsets)) and all(
        agree(problem, offsets, a, b) for a, b in combinations(range(len(offsets)), 2)
    )


def fits_by_brute_force(problem, capacity, at=()):
    if (index := len(at)) == len(problem.buffers):
        return True
    own = problem.buffers[index]
    offsets = range(capacity - own.size + 1) if own.size else [own.fixed_offset or 0]
    return any(
        may_lie(problem, index, offset)
        and all(agree(problem, (*at, offset), earlier, index) for earlier in range(index))
        and fits_by_brute_force(problem, capacity, (*at, offset))
        for offset in offsets
    )
