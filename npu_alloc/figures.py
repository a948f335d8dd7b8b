"""Sums a placement up into figures, and says how far each can be trusted."""

from __future__ import annotations

from collections.abc import Iterator

from tflite_frontend.graph import DataType, Model, Tensor
from tflite_frontend.program import Program

from .options import Options
from .records import AreaUse, Outcome, Placement, Region, Schedule, Use
from .schedule.placing import capacity
from .target.description import Target
from .target.lowering.model import LoweredModel
from .target.memory import Area, MemoryType


def outcome(strategy: str, placement: Placement) -> Outcome:
    cascades = [step for step in placement.schedule.steps if step.stripes]
    stripes = sum(len(step.stripes) for step in cascades)
    return Outcome(strategy, placement.sram.size, len(cascades), stripes)


def memory_figures(placement: Placement, target: Target, options: Options) -> dict[str, AreaUse]:
    memory = {}
    for area in Area:
        types = {
            region.ranges.memory_type.value: _use(region, placement.schedule, target)
            for region in placement.regions
            if region.ranges.area is area
        }
        if uses := types.values():
            memory[area.value] = AreaUse(
                used=sum(use.used for use in uses),
                lower_bound=sum(use.lower_bound for use in uses),
                exact=all(use.exact for use in uses),
                without_reuse=sum(use.without_reuse for use in uses),
                capacity=capacity(area, target, options),
                types=types,
            )
    return memory


def _use(region: Region, schedule: Schedule, target: Target) -> Use:
    memory_type = region.ranges.memory_type
    total = sum(buffer.size for buffer in region.ranges.problem.buffers)
    if schedule.file_plan is None:
        exact = target.accelerator.is_modelled and not memory_type.is_permanent
    elif memory_type.is_permanent:
        exact = region.size == total  # The file may store twice what we would store once.
    else:
        # Where the runtime puts a tensor that the file's plan leaves out is only our guess.
        exact = region.ranges.slots.keys() <= schedule.file_plan.offsets.keys()
    if memory_type is MemoryType.SCRATCH and _unsized_tensors(schedule.program):
        exact = False
    return Use(region.size, region.lower_bound, exact, total)


def _unsized_tensors(program: Program) -> list[Tensor]:
    """Strings and variants, which get their size at run time."""
    used = dict.fromkeys(tensor for item in program.passes for tensor in item.operation.tensors)
    return [
        tensor
        for tensor in (program.tensors[index] for index in used)
        if tensor.dtype in (DataType.STRING, DataType.VARIANT) and not tensor.is_constant
    ]


def notes(model: Model, lowered: LoweredModel, target: Target) -> Iterator[str]:
    main = model.subgraphs[0]
    for tensor in (main.tensors[index] for index in main.inputs):
        if -1 in tensor.shape_signature and tensor.shape:
            yield f"The batch size is dynamic; it is planned as {tensor.shape[0]}."
            break
    if unsized := _unsized_tensors(lowered.program):
        yield (
            f"Tensor {unsized[0].name!r} is a {unsized[0].dtype}, whose size is known only at run "
            "time. The arena figure leaves out all such tensors."
        )
    if any(op.kind == "VAR_HANDLE" for graph in model.subgraphs for op in graph.operators):
        yield "The runtime keeps the data of resource variables outside the planned bytes."
    if lowered.file_plan:
        yield (
            "The model is compiled already, so these are the sizes that the file asks for. "
            "To get a new plan, give the original model."
        )
    elif not target.accelerator.is_modelled:
        yield "An Ethos-U85 is planned with the U65's operations, so every figure is an estimate."
    if lowered.cpu_operators and not lowered.npu_operator_count:
        yield "Nothing runs on the NPU; the arena holds the CPU's tensors."
    if target.constants_occupy_sram:
        yield "Constants lie in SRAM too. As in Vela, they are listed as OnChipFlash."
