"""This module checks a compiled file's plan between its operators, but not inside a stream."""

from __future__ import annotations

from collections.abc import Mapping

from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.program import Program
from tflite_frontend.model.errors import ModelError
from tflite_frontend.model.operators import traits

from ..schedule.cpu.aliasing import concatenated_parts, sliced_parts
from .contents import Contents


def check_soundness(program: Program, contents: Contents) -> None:
    """Check that every tensor is intact when it is read, and that state is at the end of a run."""
    places = {
        tensor: range(offset, offset + program.tensors[tensor].size_bytes)
        for tensor, offset in contents.offsets.items()
        if tensor not in contents.scratch
    }
    state = program.state & places.keys()
    last_read = {v.tensor: n for n, item in enumerate(program.passes) for v in item.operation.reads}
    # Each tensor that has a value lists the bytes of it that are lost, and their writers.
    losses: dict[int, list[tuple[range, int]]] = {tensor: [] for tensor in state}

    def check_intact(tensor: int, needed: range, reader: str) -> None:
        for overwritten, writer in losses.get(tensor, ()):
            if _overlap(overwritten, needed):
                lost, other = (program.tensors[t].name for t in (tensor, writer))
                raise ModelError(
                    f"the memory plan in this compiled model is unsound ({reader} needs {lost!r}, "
                    f"which {other!r} has overwritten). Compile the original model again, once."
                )

    for step, item in enumerate(program.passes):
        operation, (reads, changes) = item.operation, _touched(item, program, places)
        for tensor, needed in reads.items():
            check_intact(tensor, needed, item.name)
        for tensor, changed in changes.items():
            place = places[tensor]
            # A stream may give one set of bytes several names, as a reshape does.
            others = [places[t] for t in (*reads, *changes) if t != tensor and t not in state]
            is_npu_view = operation.engine is Engine.NPU and place in others
            for other in [t for t in losses if t != tensor and _overlap(places[t], place)]:
                is_alias = {tensor, other} <= state or traits(operation.kind).is_view
                # For a U85, Vela gives a resource variable a tensor of its name at each use.
                is_alias |= (
                    other in state and program.tensors[other].name == program.tensors[tensor].name
                )
                if places[other] != place or not (is_alias or is_npu_view):
                    losses[other] += [(some, tensor) for some in changed]
            losses[tensor] = []
        if operation.engine is Engine.CPU:  # A kernel in place must start where its input does.
            for tensor, needed in reads.items():
                if needed.start not in (places[t].start for t in changes):
                    check_intact(tensor, needed, item.name)
        for tensor in {*reads, *changes} - state:
            if last_read.get(tensor, step) <= step:
                losses.pop(tensor, None)
    for tensor in sorted(state):
        check_intact(tensor, places[tensor], "the next run")


def _touched(
    item: Pass, program: Program, places: Mapping[int, range]
) -> tuple[dict[int, range], dict[int, list[range]]]:
    """Return the bytes that a pass needs of each input, and those that it changes of each output.
    A SLICE or a CONCATENATION changes none that lie where they belong already."""
    operation = item.operation
    reads = {view.tensor: places[view.tensor] for view in operation.reads if view.tensor in places}
    changes = {v.tensor: [places[v.tensor]] for v in operation.writes if v.tensor in places}
    if not item.stock or len(item.stock.outputs) != 1 or not changes:
        return reads, changes
    for output, source, offset in sliced_parts(item.stock, program.tensors):
        if source in reads:
            reads[source] = reads[source][offset:][: len(places[output])]
            if reads[source] == places[output]:
                changes[output] = []
    if parts := list(concatenated_parts(item.stock, program.tensors)):
        output = item.stock.outputs[0]
        homes = ((t, places[output][at:][: program.tensors[t].size_bytes]) for t, _, at in parts)
        changes[output] = [home for tensor, home in homes if home != places.get(tensor)]
    return reads, changes


def _overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop
