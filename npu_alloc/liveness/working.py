"""Live ranges of the memory that is written at run time: the arena and any dedicated cache."""

from __future__ import annotations

from collections import defaultdict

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
    tensor: Tensor, layout: Layout = Layout.NHWC, rolling_rows: int | None = None
) -> int:
    rows, columns, channels = frame_of(tensor.shape)
    if layout is Layout.NHCWB16:
        channels = round_up(channels, BRICK_CHANNELS)
    bits = (rolling_rows or rows) * columns * channels * tensor.dtype.bits
    return round_up(bits, 8 * BUFFER_ALIGNMENT) // 8


def working_ranges(
    schedule: Schedule, target: Target, private: frozenset[int], cpu_alignment: int
) -> list[LiveRanges]:
    """`private` are the tensors that only the NPU sees."""
    program = schedule.program
    arena = Collector(target, MemoryType.SCRATCH)
    cache = Collector(target, MemoryType.SCRATCH_FAST)
    lifetimes = Lifetimes(program, [step.passes for step in schedule.steps])
    rolling = {t: rows for step in schedule.steps for t, rows in step.rolling_rows.items()}
    for tensor, spans in lifetimes.spans.items():
        layout = Layout.NHCWB16 if tensor in schedule.bricked else Layout.NHWC
        rows = rolling.get(tensor)
        size = storage_bytes(program.tensors[tensor], layout, rows)
        alignment = BUFFER_ALIGNMENT if tensor in private else cpu_alignment
        purpose = Purpose.VARIABLE if tensor in program.state else Purpose.FEATURE_MAP
        home = cache if tensor in schedule.cached else arena
        buffer = Buffer(program.tensors[tensor].name, size, spans, alignment)
        index = home.add(buffer, Purpose.ROLLING if rows else purpose)
        home.slots[tensor] = Slot(home.memory_type, index, 0, layout, rows)

    for number, step in enumerate(schedule.steps):
        pair = lifetimes.takeover(step.passes, number, schedule.cached.__contains__)
        if pair:
            home = cache if pair[0] in schedule.cached else arena
            home.overlaps[Overlap(*(home.slots[tensor].buffer for tensor in pair))] = None
    _add_weight_buffers(schedule, cache if target.has_dedicated_cache else arena)
    homes = [arena, cache] if target.has_dedicated_cache else [arena]
    return [home.finish(is_estimate=not target.accelerator.is_modelled) for home in homes]


def _add_weight_buffers(schedule: Schedule, sram: Collector) -> None:
    spans = defaultdict(list)
    for number, step in enumerate(schedule.steps if schedule.staged else ()):
        for item in step.passes:
            spans[item].append(Interval(number, number + 1))
    for item, size in schedule.staged.items():
        buffer = Buffer(f"weights of {item.name}", size, tuple(spans[item]), BUFFER_ALIGNMENT)
        sram.weight_buffers[item] = sram.add(buffer, Purpose.WEIGHT_BUFFER)
