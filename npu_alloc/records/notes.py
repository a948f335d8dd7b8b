"""This module words the notes that users need in order to read a plan's figures rightly."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from tflite_frontend.ir.operations import Engine
from tflite_frontend.model.graph import Model, operator_name

from ..allocators.deadline import INTERRUPT, TIME_LIMIT, current_deadline
from ..constraints.options import Options
from ..lowering.errata import Erratum
from ..lowering.model import CpuOperator, LoweredModel
from ..support.text import some_of
from ..target.estimates import MAX_STREAM_BYTES
from ..target.tflm.cmsis_nn_faults import cmsis_nn_fault
from .placement import Placement, Purpose
from .request import Request

_ERRATA_SHOWN = 12
_NOTABLE_BYTES = 1024
_CUTTING = ("SLICE", "PAD", "CONCATENATION")


def npu_notes(request: Request, lowered: LoweredModel, placement: Placement) -> Iterator[str]:
    model = request.model
    yield from _on_errata(lowered.errata)
    if striped := [item for item in placement.schedule.program.passes if item.is_stripe]:
        places = dict.fromkeys((item.subgraph, item.operators[0]) for item in striped)
        names = [operator_name(model.subgraphs[n], n, position) for n, position in sorted(places)]
        kinds = " and ".join(k for k in _CUTTING if any(p.operation.kind == k for p in striped))
        yield (
            f"The CPU runs {some_of(names)} in stripes, for which the firmware needs {kinds}. "
            "--disable-cpu-stripes runs each operator whole."
        )
    if max(lowered.program.state, default=-1) >= len(model.tensors_by_id()):
        yield (
            "The resource variables are state in the arena, and count among the planned bytes. "
            "The interpreter's Reset() gives them their first values again."
        )
    if lowered.cpu_operators and not lowered.npu_operator_count:
        yield "Nothing runs on the NPU; the arena holds the CPU's tensors."
    if (size := placement.reserved(placement.arena)) > placement.arena.size:
        yield (
            f"The arena's tensors take {placement.arena.size:,} B, but TFLite Micro makes it as "
            f"large as the cache, {size:,} B, although those bytes lie in SRAM."
        )
    operators = (op for graph in model.subgraphs for op in graph.operators)
    lifted = [len(options.data) for op in operators for options in op.opaque_options]
    if max(lifted, default=0) > _NOTABLE_BYTES:
        yield (
            f"Options that are newer than our schema take {sum(lifted):,} B of flash, as all that "
            "they might refer to must stay at its distance."
        )
    for bank in (region.ranges.bank for region in placement.working):
        if bank.origin and bank.sized_by != bank.origin and bank.size is not None:
            yield f"Only {bank.size:,} B of {bank.name} can be used: {bank.sized_by} sets that."
    for ranges in (region.ranges for region in placement.regions):
        for buffer, purpose in zip(ranges.problem.buffers, ranges.purposes, strict=True):
            if purpose is Purpose.COMMANDS and buffer.size >= MAX_STREAM_BYTES:
                yield "The commands may exceed the 16 MiB that the driver takes for one stream."


def model_notes(request: Request, placement: Placement) -> Iterator[str]:
    """Give the notes that hold on every target, and for a compiled model too."""
    model, target = request.model, request.target
    main = model.subgraphs[0]
    for tensor in (main.tensors[index] for index in main.inputs):
        if -1 in tensor.shape_signature and tensor.shape:
            yield f"The batch size is dynamic; it is planned as {tensor.shape[0]}."
            break
    for change in dict.fromkeys(repair.change for repair in model.repairs):
        yield f"For {some_of([r.name for r in model.repairs if r.change == change])}, {change}."
    yield from model.notes
    yield from _on_cmsis_nn(model, placement)
    if unsized := placement.unsized_tensors:
        yield (
            f"The size of tensor {unsized[0].name!r} is known only at run time. Such tensors are "
            "planned as the file's shapes give them, and strings and variants as empty."
        )
    if any(item.operation.kind == "VAR_HANDLE" for item in placement.schedule.program.passes):
        yield "The runtime keeps the data of resource variables outside the planned bytes."
    if target.constants_occupy_sram:
        yield "Constants lie in SRAM too. As in Vela, they are listed as OnChipFlash."


def _on_errata(errata: Iterable[Erratum]) -> Iterator[str]:
    names = defaultdict(list)
    for erratum in errata:
        names[erratum.fault].append(erratum.name)
    for fault, operators in names.items():
        yield (
            f"For {some_of(operators, _ERRATA_SHOWN)}, TFLite Micro's own kernel {fault.value}. "
            "The NPU gives the true values, so the outputs can differ from the original's on "
            "TFLite Micro."
        )


def _on_cmsis_nn(model: Model, placement: Placement) -> Iterator[str]:
    on_npu = {
        (item.subgraph, position)
        for item in placement.schedule.program.passes
        if item.operation.engine is Engine.NPU
        for position in item.operators
    }
    names = defaultdict(list)
    for number, graph in enumerate(model.subgraphs):
        for position, op in enumerate(graph.operators):
            if fault := cmsis_nn_fault(op, graph):
                is_on_npu = (number, position) in on_npu
                names[fault, is_on_npu].append(operator_name(graph, number, position))
    for (fault, is_on_npu), operators in names.items():
        start = f"For {some_of(operators, _ERRATA_SHOWN)}, CMSIS-NN's kernel {fault.value}"
        if not is_on_npu:
            yield f"{start}, in the original too. Build the firmware with the reference kernel."
        elif fault.gives_values:
            yield f"{start}. The NPU gives the true values."


def missing_kernels(operators: Iterable[CpuOperator]) -> tuple[str, ...]:
    names = defaultdict(list)
    for operator in operators:
        if operator.missing_kernel:
            names[operator.missing_kernel].append(operator.name)
    return tuple(
        f"TFLite Micro has no kernel for {kernel} ({some_of(users)}). Register one of your own, or "
        "export the model without it."
        for kernel, users in names.items()
    )


def search_notes(placement: Placement, options: Options, gets_lanes: bool) -> Iterator[str]:
    """Give the notes on how a search ended. Pass the placement from before any lanes were added."""
    if (cause := current_deadline().stopped_by) in (TIME_LIMIT, INTERRUPT):
        yield f"The {cause} cut a search short, so another run may give another plan."
    schedule = "this schedule, without its lanes," if gets_lanes else "this schedule"
    for region in placement.working if options.proves else ():
        title, size = region.ranges.bank.title, region.size
        if region.at_least == size > region.lower_bound:
            yield f"Exact proved that {schedule} needs all {size:,} B of {title}."
        elif size > region.lower_bound:
            yield (
                f"Exact stopped with a gap of {size - region.at_least:,} B in {title}: {schedule} "
                f"needs at least {region.at_least:,} B."
            )
