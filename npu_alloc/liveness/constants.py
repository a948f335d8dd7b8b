"""This module lists what read-only memory holds. All of it is live for the whole run."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from tflite_frontend.ir.operations import Engine, Operation
from tflite_frontend.model.graph import Tensor

from ..allocators.problem import Buffer, Interval
from ..records.placement import LiveRanges, Purpose, Schedule, Slot
from ..records.plan import Performance
from ..support.sizes import round_up
from ..target import estimates
from ..target.description import Target
from ..target.memory import BUFFER_ALIGNMENT, MemoryType
from .collector import Collector


def constant_ranges(
    schedule: Schedule, target: Target, performance: Performance, file_bytes: int = 0
) -> list[LiveRanges]:
    """Return the read-only banks' buffers, with the sizes that the plan was priced with.
    `file_bytes` estimates the whole file, if there is a better estimate than its parts give."""
    costs = {cost.source: cost for cost in performance.passes}  # A subgraph is stored once.
    tensors = schedule.program.tensors
    always = (Interval(0, len(schedule.steps)),)
    npu = Collector(target.bank_of(MemoryType.PERMANENT_NPU))
    cpu = Collector(target.bank_of(MemoryType.PERMANENT_CPU))
    contents: dict[Hashable, tuple[int, int]] = {}

    for item in schedule.program.passes:
        operation = item.operation
        for tensor, purpose in _constants(operation, tensors):
            collector = npu if operation.engine is Engine.NPU else cpu
            if tensor in collector.slots:
                continue
            key = (purpose, tensors[tensor].data, _encoding_key(operation, purpose, tensors))
            if key not in contents:
                size = len(tensors[tensor].data or b"")
                if purpose in (Purpose.WEIGHTS, Purpose.SCALES):
                    size = target.accelerator.family.scale_bytes(tensors[tensor].shape[0])
                if purpose is Purpose.WEIGHTS:
                    size = costs[item].stored(Purpose.WEIGHTS) - size
                contents[key] = len(contents), round_up(size, BUFFER_ALIGNMENT)
            content, size = contents[key]
            buffer = Buffer(tensors[tensor].name, size, always, BUFFER_ALIGNMENT, content=content)
            collector.slots[tensor] = Slot(collector.add(buffer, purpose))

    commands = sum(cost.stored(Purpose.COMMANDS) for cost in costs.values())
    if size := round_up(commands, BUFFER_ALIGNMENT):
        cpu.add(Buffer("command streams", size, always, BUFFER_ALIGNMENT), Purpose.COMMANDS)
    if not target.is_raw:  # Of a raw file, the firmware stores only what the NPU reads.
        rest = file_bytes - sum(size for _, size in contents.values())
        size = rest if rest > 0 else _graph_bytes(schedule)
        cpu.add(Buffer("graph, names and metadata", size, always, BUFFER_ALIGNMENT), Purpose.GRAPH)
    parts = {MemoryType.PERMANENT_NPU: npu, MemoryType.PERMANENT_CPU: cpu}
    return [parts[kind].finish(is_estimate=True) for kind in target.constant_types]


def _constants(operation: Operation, tensors: tuple[Tensor, ...]) -> Iterator[tuple[int, Purpose]]:
    purposes = {
        operation.weights: Purpose.WEIGHTS,
        operation.scales: Purpose.SCALES,
        operation.table: Purpose.TABLE,
    }
    for tensor in operation.tensors:
        if tensors[tensor].is_constant:
            yield tensor, purposes.get(tensor, Purpose.CONSTANT)


def _encoding_key(operation: Operation, purpose: Purpose, tensors: tuple[Tensor, ...]) -> Hashable:
    """Return what the encoded form of weights depends on besides their values."""
    if purpose is not Purpose.WEIGHTS:
        return None
    assert operation.weights is not None and operation.window is not None
    dilation = operation.window.rows.dilation, operation.window.columns.dilation
    input_bits = tensors[operation.reads[0].tensor].dtype.bits
    return operation.kind, tensors[operation.weights].shape, dilation, input_bits


def _graph_bytes(schedule: Schedule) -> int:
    """Estimate the bytes of any ZIP, and of describing each tensor that is seen outside the NPU."""
    program = schedule.program
    visible = (item.operation for item in program.passes if item.operation.engine is not Engine.NPU)
    tensors = (program.tensors[t] for t in {t for operation in visible for t in operation.tensors})
    size = estimates.FILE_BYTES + sum(map(estimates.description_bytes, tensors))
    return round_up(size, BUFFER_ALIGNMENT) + program.archive_bytes
