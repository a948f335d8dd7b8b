"""Checks a compiled file's plan between its operators. Inside a stream it sees nothing."""

from __future__ import annotations

from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.program import Program
from tflite_frontend.model.errors import ModelError
from tflite_frontend.model.operators import traits

from .contents import Contents


def check_soundness(program: Program, contents: Contents) -> None:
    """Every tensor must be intact when it is read, and state at the end."""
    places = {
        tensor: range(offset, offset + program.tensors[tensor].size_bytes)
        for tensor, offset in contents.offsets.items()
        if tensor not in contents.scratch
    }
    state = program.state & places.keys()
    intact = set(state)
    culprits: dict[int, int] = {}

    def expect(tensor: int, reader: str) -> None:
        if tensor not in intact and tensor in culprits:
            names = (repr(program.tensors[t].name) for t in (tensor, culprits[tensor]))
            raise ModelError(
                "the memory plan in this compiled model is unsound ({} needs {}, which {} has "
                "overwritten). Compile the original model again, once.".format(reader, *names)
            )

    for item in program.passes:
        operation = item.operation
        reads, writes = (
            [view.tensor for view in views if view.tensor in places]
            for views in (operation.reads, operation.writes)
        )
        for tensor in reads:
            expect(tensor, item.name)
        for tensor in writes:
            place = places[tensor]
            # A stream may give one set of bytes several names, as a reshape does.
            others = [places[t] for t in reads + writes if t != tensor and t not in state]
            is_npu_view = operation.engine is Engine.NPU and place in others
            for other in [t for t in intact if t != tensor and _overlap(places[t], place)]:
                is_alias = {tensor, other} <= state or traits(operation.kind).is_view
                if places[other] != place or not (is_alias or is_npu_view):
                    intact.remove(other)
                    culprits[other] = tensor
            intact.add(tensor)
        if operation.engine is Engine.CPU:  # A kernel may run in place, but never nearly so.
            for tensor in reads:
                if places[tensor].start not in (places[t].start for t in writes):
                    expect(tensor, item.name)
    for tensor in sorted(state):
        expect(tensor, "the next run")


def _overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop
