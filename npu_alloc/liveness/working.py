"""Live ranges of the memory that is written at run time: the arena and any dedicated cache."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from tflite_frontend.cascades import Growth
from tflite_frontend.graph import Tensor
from tflite_frontend.operations import frame_of

from ..allocators.problem import Buffer, Interval, Overlap
from ..records import LiveRanges, Purpose, Schedule, Slot
from ..sizes import round_up
from ..target.description import Target
from ..target.memory import BRICK_CHANNELS, BUFFER_ALIGNMENT, Layout, MemoryType
from .collector import Collector
from .lifetimes import Lifetimes


def storage_bytes(
    tensor: Tensor,
    layout: Layout = Layout.NHWC,
    rolling_rows: int | None = None,
    multiple: int = BUFFER_ALIGNMENT,
) -> int:
    rows, columns, channels = frame_of(tensor.shape)
    if layout is Layout.NHCWB16:
        channels = round_up(channels, BRICK_CHANNELS)
    bits = (rolling_rows or rows) * columns * channels * tensor.dtype.bits
    return round_up(bits, 8 * multiple) // 8


def working_ranges(
    schedule: Schedule, target: Target, private: frozenset[int], cpu_alignment: int
) -> list[LiveRanges]:
    """`private` are the tensors that only the NPU sees."""
    program = schedule.program
    arena = Collector(target, MemoryType.SCRATCH)
    cache = Collector(target, MemoryType.SCRATCH_FAST)
    lifetimes = Lifetimes(program, [step.passes for step in schedule.steps])
    rolling = {t: rows for step in schedule.steps for t, rows in step.rolling_rows.items()}
    sharers = {t: group for step in schedule.steps for group in step.sharing for t in group}
    for tensor, spans in lifetimes.spans.items():
        is_cached = tensor in schedule.cached
        home = cache if is_cached else arena
        if tensor in home.slots:
            continue
        group = [t for t in sharers.get(tensor, [tensor]) if (t in schedule.cached) == is_cached]
        layouts = {t: schedule.layout(t) for t in group}
        size = max(storage_bytes(program.tensors[t], layouts[t], rolling.get(t)) for t in group)
        alignment = BUFFER_ALIGNMENT if tensor in private else cpu_alignment
        purpose = Purpose.VARIABLE if tensor in program.state else Purpose.FEATURE_MAP
        name = program.tensors[group[0]].name or f"tensor {group[0]}"
        buffer = Buffer(name, size, spans, alignment)
        index = home.add(buffer, Purpose.ROLLING if tensor in rolling else purpose)
        for t in group:
            home.slots[t] = Slot(home.memory_type, index, 0, layouts[t], rolling.get(t))

    for number, step in enumerate(schedule.steps):
        for home in (arena, cache):
            if step.growth and (overlap := overlap_of(step.growth, home.slots)):
                home.overlaps[overlap] = None
        is_cached_now = schedule.cached.__contains__
        if not step.stripes and (pair := lifetimes.takeover(step.passes[0], number, is_cached_now)):
            home = cache if pair[0] in schedule.cached else arena
            home.overlaps[Overlap(*(home.slots[tensor].buffer for tensor in pair))] = None
    _add_weight_buffers(schedule, cache if target.has_dedicated_cache else arena)
    homes = [arena, cache] if target.has_dedicated_cache else [arena]
    return [home.finish(is_estimate=not target.accelerator.is_modelled) for home in homes]


def overlap_of(growth: Growth, slots: Mapping[int, Slot]) -> Overlap | None:
    """None unless both its tensors are in this memory."""
    if growth.output not in slots or growth.source not in slots:
        return None
    buffers = slots[growth.output].buffer, slots[growth.source].buffer
    return Overlap(*buffers, growth.least, growth.most)


def _add_weight_buffers(schedule: Schedule, sram: Collector) -> None:
    spans = defaultdict(list)
    for number, step in enumerate(schedule.steps if schedule.staged else ()):
        for item in schedule.staged.keys() & step.passes:
            spans[item].append(Interval(number - schedule.staged[item].is_early, number + 1))
    for item, staging in schedule.staged.items():
        name = f"weights of {item.name}"
        buffer = Buffer(name, staging.size, tuple(spans[item]), BUFFER_ALIGNMENT)
        sram.weight_buffers[item] = sram.add(buffer, Purpose.WEIGHT_BUFFER)
