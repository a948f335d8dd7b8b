"""This module reads a compiled file's own plan into the records that the reports use."""

from __future__ import annotations

from collections.abc import Sequence

from tflite_frontend.ir.cascades import CascadedPass
from tflite_frontend.ir.operations import Engine, Operation, View
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.program import Program, build_timeline
from tflite_frontend.ir.simplify import find_state
from tflite_frontend.model.glue import buffer_numbers
from tflite_frontend.model.graph import Model, Subgraph, operator_name, renumbered

from ..allocators.greedy import allocate_greedy
from ..allocators.problem import Buffer, Effort, Interval
from ..liveness.collector import Collector
from ..liveness.lifetimes import Lifetimes
from ..records.placement import Placement, Purpose, Region, Schedule, Slot
from ..records.plan import FilePart
from ..schedule.placing import make_region
from ..support.sizes import round_up
from ..target.description import Target
from ..target.memory import BUFFER_ALIGNMENT, MemoryType
from ..target.storage import storage_bytes
from .contents import Contents


def file_placement(model: Model, contents: Contents, target: Target) -> Placement:
    schedule = _schedule(model, contents)
    steps = len(schedule.steps)
    regions = [_arena(schedule, contents, target)]
    if target.has_dedicated_cache:
        size = round_up(contents.fast_bytes or 0, BUFFER_ALIGNMENT)
        fast = [FilePart("fast scratch of the compiled model", Purpose.ARENA, size)] if size else []
        regions.append(_one_after_another(fast, MemoryType.SCRATCH_FAST, target, steps))
    return Placement(schedule, (*regions, *constant_regions(model, contents, target, steps)))


def constant_regions(
    model: Model, contents: Contents, target: Target, steps: int, npu: Sequence[FilePart] = ()
) -> list[Region]:
    """Account for every byte of the file. `npu` lists its NPU constants, if they are known."""
    distinct: dict[bytes, tuple[FilePart, bool]] = {}
    for index, tensor in enumerate(model.tensors_by_id()):
        if tensor.is_constant and tensor.data:
            purpose = Purpose.COMMANDS if index in contents.command_streams else Purpose.CONSTANT
            stored = FilePart(tensor.name, purpose, len(tensor.data))
            distinct.setdefault(tensor.data, (stored, index in contents.npu_constants))
    npu = npu or [stored for stored, is_for_npu in distinct.values() if is_for_npu]
    cpu = [stored for stored, is_for_npu in distinct.values() if not is_for_npu]
    if (rest := len(model.file) - sum(stored.size for stored in (*npu, *cpu))) > 0:
        cpu.append(FilePart("graph, names and metadata", Purpose.GRAPH, rest))
    parts = {MemoryType.PERMANENT_NPU: npu, MemoryType.PERMANENT_CPU: cpu}
    return [_one_after_another(parts[kind], kind, target, steps) for kind in target.constant_types]


def _one_after_another(
    contents: Sequence[FilePart], memory_type: MemoryType, target: Target, steps: int
) -> Region:
    collector = Collector(target.bank_of(memory_type))
    offsets = [0]
    for stored in contents:
        collector.add(Buffer(stored.name, stored.size, (Interval(0, steps),)), stored.purpose)
        offsets.append(offsets[-1] + stored.size)
    return make_region(collector.finish(), tuple(offsets[:-1]), steps)


def _schedule(model: Model, contents: Contents) -> Schedule:
    bodies = []
    state: set[int] = set()
    for number, graph in enumerate(model.subgraphs):
        first = model.first_tensor_id(number)
        bodies.append(tuple(_pass(graph, number, first, n) for n in range(len(graph.operators))))
        state.update(first + index for index in find_state(graph))
    timeline = build_timeline(model, bodies, {})
    tensors, lasting = tuple(model.tensors_by_id()), frozenset(state - contents.scratch)
    external = frozenset(buffer_numbers(model))
    program = Program(tensors, timeline, tuple(bodies), {}, lasting, unplanned=external)
    return Schedule(program, tuple(CascadedPass((item,)) for item in timeline))


def _pass(graph: Subgraph, number: int, first_id: int, position: int) -> Pass:
    op = graph.operators[position]
    reads, writes = (
        tuple(View.whole(first_id + index, graph.tensors[index].shape) for index in indices)
        for indices in (op.present_inputs, op.outputs)
    )
    operation = Operation(op.kind, Engine.NPU if op.runs_streams else Engine.CPU, reads, writes)
    stock = None if op.runs_streams else renumbered(op, lambda index: first_id + index)
    return Pass(operator_name(graph, number, position), operation, number, (position,), stock=stock)


def _arena(schedule: Schedule, contents: Contents, target: Target) -> Region:
    """Place the file's offline plan as one buffer, since a stream hides its use of scratch. The
    runtime puts the other tensors above that, except variables, which it keeps elsewhere."""
    program, steps = schedule.program, len(schedule.steps)
    tensors, arena = program.tensors, Collector(target.bank_of(MemoryType.SCRATCH))
    if contents.offsets:
        size = max(at + storage_bytes(tensors[t]) for t, at in contents.offsets.items())
        whole = Buffer("arena of the compiled model", size, (Interval(0, steps),), fixed_offset=0)
        index = arena.add(whole, Purpose.ARENA)
        arena.slots = {t: Slot(index, at) for t, at in contents.offsets.items()}
    lifetimes = Lifetimes(program, [step.passes for step in schedule.steps])
    unplanned = [
        t for t in lifetimes.by_tensor if t not in arena.slots and not tensors[t].is_variable
    ]
    for tensor in unplanned:
        size, spans = storage_bytes(tensors[tensor]), lifetimes.by_tensor[tensor]
        index = arena.add(Buffer(tensors[tensor].name, size, spans), Purpose.FEATURE_MAP)
        arena.slots[tensor] = Slot(index)
    ranges = arena.finish(is_estimate=bool(unplanned))
    return make_region(ranges, allocate_greedy(ranges.problem, Effort()), steps)
