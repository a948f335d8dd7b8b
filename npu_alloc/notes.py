"""What users must know to read a plan's figures rightly."""

from __future__ import annotations

from collections.abc import Iterator

from tflite_frontend.graph import Model

from .figures import unsized_tensors
from .records import Placement, Purpose
from .target.description import Target
from .target.estimates import MAX_STREAM_BYTES
from .target.lowering.model import LoweredModel


def notes(
    model: Model, lowered: LoweredModel, placement: Placement, target: Target
) -> Iterator[str]:
    yield from _about_the_model(model, lowered)
    if lowered.file_plan:
        yield from _about_a_compiled_model(lowered, target)
    elif not target.accelerator.is_modelled:
        yield "An Ethos-U85 is planned with the U65's operations, so every figure is an estimate."
    if lowered.cpu_operators and not lowered.npu_operator_count:
        yield "Nothing runs on the NPU; the arena holds the CPU's tensors."
    if target.constants_occupy_sram:
        yield "Constants lie in SRAM too. As in Vela, they are listed as OnChipFlash."
    for ranges in (region.ranges for region in placement.regions):
        for buffer, purpose in zip(ranges.problem.buffers, ranges.purposes, strict=True):
            if purpose is Purpose.COMMANDS and buffer.size >= MAX_STREAM_BYTES:
                yield "The commands may exceed the 16 MiB that the driver takes for one stream."


def _about_the_model(model: Model, lowered: LoweredModel) -> Iterator[str]:
    main = model.subgraphs[0]
    for tensor in (main.tensors[index] for index in main.inputs):
        if -1 in tensor.shape_signature and tensor.shape:
            yield f"The batch size is dynamic; it is planned as {tensor.shape[0]}."
            break
    if unsized := unsized_tensors(lowered.program):
        yield (
            f"The size of tensor {unsized[0].name!r} is known only at run time. Such tensors are "
            "planned as the file's shapes give them, and strings and variants as empty."
        )
    if any(op.kind == "VAR_HANDLE" for graph in model.subgraphs for op in graph.operators):
        yield "The runtime keeps the data of resource variables outside the planned bytes."
    unused = 0
    for graph in model.subgraphs:
        named = (op.present_inputs + op.outputs for op in graph.operators)
        used = set(graph.inputs + graph.outputs).union(*named)
        unused += sum(
            tensor.size_bytes
            for index, tensor in enumerate(graph.tensors)
            if index not in used and not tensor.is_constant
        )
    if unused and not lowered.file_plan:
        yield (
            f"The plan leaves out {unused:,} B of tensors that nothing uses. TFLite Micro makes "
            "room for them unless they are removed from the file."
        )


def _about_a_compiled_model(lowered: LoweredModel, target: Target) -> Iterator[str]:
    plan, tensors = lowered.file_plan, lowered.program.tensors
    assert plan is not None
    yield (
        "The model is compiled already, so these are the sizes that the file asks for. "
        "To get a new plan, give the original model."
    )
    if plan.accelerator not in (None, target.accelerator.name):
        yield f"It was compiled for {plan.accelerator}, and will not run on this accelerator."
    scratch, fast = (
        max(tensors[index].size_bytes for index in group)
        for group in (plan.scratch, plan.fast_scratch)
    )
    if fast not in (0, scratch) and not target.has_dedicated_cache:
        yield f"It has {fast:,} B of fast scratch of its own, which needs a dedicated cache."
