"""Live ranges of read-only memory. Everything in it is live for the whole run."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from tflite_frontend.graph import Tensor
from tflite_frontend.operations import Engine, Operation

from ..allocators.problem import Buffer, Interval
from ..records import LiveRanges, Purpose, Schedule, Slot
from ..sizes import round_up
from ..target import estimates
from ..target.description import Target
from ..target.memory import BUFFER_ALIGNMENT, MemoryType
from .collector import Collector


def constant_ranges(schedule: Schedule, target: Target) -> list[LiveRanges]:
    tensors = schedule.program.tensors
    always = (Interval(0, len(schedule.steps)),)
    npu = Collector(target, MemoryType.PERMANENT_NPU)
    cpu = Collector(target, MemoryType.PERMANENT_CPU)
    contents: dict[Hashable, tuple[int, int]] = {}

    for item in schedule.program.passes:
        operation = item.operation
        for tensor, purpose in _constants(operation, tensors):
            home = npu if operation.engine is Engine.NPU else cpu
            if tensor in home.slots:
                continue
            key = (purpose, tensors[tensor].data, _encoding(operation, purpose, tensors))
            if key not in contents:
                contents[key] = len(contents), _stored_bytes(tensors[tensor], purpose)
            content, size = contents[key]
            buffer = Buffer(tensors[tensor].name, size, always, BUFFER_ALIGNMENT, content=content)
            home.slots[tensor] = Slot(home.memory_type, home.add(buffer, purpose))

    if size := _command_bytes(schedule):
        cpu.add(Buffer("command streams", size, always, BUFFER_ALIGNMENT), Purpose.COMMANDS)
    graph = Buffer("graph, names and metadata", _graph_bytes(schedule), always, BUFFER_ALIGNMENT)
    cpu.add(graph, Purpose.GRAPH)
    return [npu.finish(is_estimate=True), cpu.finish(is_estimate=True)]


def _constants(operation: Operation, tensors: tuple[Tensor, ...]) -> Iterator[tuple[int, Purpose]]:
    purposes = {
        operation.weights: Purpose.WEIGHTS,
        operation.scales: Purpose.SCALES,
        operation.table: Purpose.TABLE,
    }
    for tensor in operation.tensors:
        if tensors[tensor].is_constant:
            yield tensor, purposes.get(tensor, Purpose.CONSTANT)


def _encoding(operation: Operation, purpose: Purpose, tensors: tuple[Tensor, ...]) -> Hashable:
    """What the encoded form of weights depends on besides their values."""
    if purpose is not Purpose.WEIGHTS:
        return None
    assert operation.weights is not None and operation.window is not None
    dilation = operation.window.rows.dilation, operation.window.columns.dilation
    input_bits = tensors[operation.reads[0].tensor].dtype.bits
    return operation.kind, tensors[operation.weights].shape, dilation, input_bits


def _stored_bytes(tensor: Tensor, purpose: Purpose) -> int:
    if purpose is Purpose.WEIGHTS:
        size = estimates.encoded_weight_bytes(tensor)
    elif purpose is Purpose.SCALES:
        size = tensor.shape[0] * estimates.SCALE_RECORD_BYTES
    else:
        size = len(tensor.data or b"")
    return round_up(size, BUFFER_ALIGNMENT)


def _graph_bytes(schedule: Schedule) -> int:
    """The file describes each tensor that the CPU or the runtime sees."""
    program = schedule.program
    visible = (item.operation for item in program.passes if item.operation.engine is not Engine.NPU)
    tensors = (program.tensors[t] for t in {t for operation in visible for t in operation.tensors})
    size = estimates.FILE_BYTES + sum(map(estimates.description_bytes, tensors))
    return round_up(size, BUFFER_ALIGNMENT)


def _command_bytes(schedule: Schedule) -> int:
    """A subgraph has one stream, however many places call it."""
    size = 0
    previous = None
    for step in {step.passes: step for step in schedule.steps}.values():
        for item in step.passes:
            operation = item.operation
            setup = item.operators, operation.kind, operation.weights, operation.arithmetic
            if operation.engine is Engine.NPU:
                is_repeat = setup == previous
                size += (
                    estimates.COMMAND_BYTES_PER_REPEAT
                    if is_repeat
                    else estimates.COMMAND_BYTES_PER_PASS
                )
            previous = setup
        size += max(len(step.stripes) - len(step.passes), 0) * estimates.COMMAND_BYTES_PER_STRIPE
    return round_up(size, BUFFER_ALIGNMENT)
