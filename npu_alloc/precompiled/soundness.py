"""This module checks a compiled file's plan between its operators, but not inside a stream."""

from __future__ import annotations

from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.program import Program
from tflite_frontend.model.errors import ModelError
from tflite_frontend.model.operators import traits

from .contents import Contents


def check_soundness(program: Program, contents: Contents) -> None:
    """Check that every tensor is intact when it is read, and that state is at the end of a run."""
    places = {
        tensor: range(offset, offset + program.tensors[tensor].size_bytes)
        for tensor, offset in contents.offsets.items()
        if tensor not in contents.scratch
    }
    state = program.state & places.keys()
    intact = set(state)
    overwritten_by: dict[int, int] = {}

    def check_intact(tensor: int, reader: str) -> None:
        if tensor not in intact and tensor in overwritten_by:
            lost, writer = (program.tensors[t].name for t in (tensor, overwritten_by[tensor]))
            raise ModelError(
                f"the memory plan in this compiled model is unsound ({reader} needs {lost!r}, "
                f"which {writer!r} has overwritten). Compile the original model again, once."
            )

    for item in program.passes:
        operation = item.operation
        reads = [view.tensor for view in operation.reads if view.tensor in places]
        writes = [view.tensor for view in operation.writes if view.tensor in places]
        for tensor in reads:
            check_intact(tensor, item.name)
        for tensor in writes:
            place = places[tensor]
            # A stream may give one set of bytes several names, as a reshape does.
            others = [places[t] for t in reads + writes if t != tensor and t not in state]
            is_npu_view = operation.engine is Engine.NPU and place in others
            for other in [t for t in intact if t != tensor and _overlap(places[t], place)]:
                is_alias = {tensor, other} <= state or traits(operation.kind).is_view
                if places[other] != place or not (is_alias or is_npu_view):
                    intact.remove(other)
                    overwritten_by[other] = tensor
            intact.add(tensor)
        if operation.engine is Engine.CPU:  # A kernel in place must start where its input does.
            for tensor in reads:
                if places[tensor].start not in (places[t].start for t in writes):
                    check_intact(tensor, item.name)
    for tensor in sorted(state):
        check_intact(tensor, "the next run")


def _overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop
