"""Replays how TFLite Micro lends the arena's bytes to kernels, on the file as it is written.

It puts a kernel's scratch buffers into the lowest gaps between the tensors that it holds to be
live, or else on top of them. A kernel may ask for any number of any size, so no gap may have a
byte that must last.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tflite_frontend.model.graph import Model

from ..records.plan import Plan
from ..support.errors import VerificationError
from .simulator.arena import MemoryMap, SimulatedArena, takes_scratch


def check_kernel_scratch(written: Model, plan: Plan, indices: Mapping[int, int]) -> None:
    """`indices` are those that the original's tensors have in the written main subgraph."""
    lasting = list(_lasting(plan, indices))
    if not lasting:
        return
    arena = SimulatedArena(written, MemoryMap([written]))
    for number, graph in enumerate(written.subgraphs):
        for position in (at for at, op in enumerate(graph.operators) if takes_scratch(op)):
            for time in arena.times[number, position]:
                gaps = [*arena.gaps_at(time), (arena.head.size, None)]
                for name, start, stop, index in lasting:
                    is_made = index is None or arena.born.get((0, index), 0) <= time
                    if is_made and any(low < stop and start < (high or stop) for low, high in gaps):
                        raise VerificationError(
                            "kernel scratch",
                            f"TFLite Micro may lend {name} to {graph.operators[position].label}",
                        )


def _lasting(plan: Plan, indices: Mapping[int, int]) -> Iterator[tuple[str, int, int, int | None]]:
    """Each with its bytes and, if it is made during the run, its index."""
    program = plan.placement.schedule.program
    for span in plan.constraints.arena.reserved:
        yield f"the bytes that {span.origin} reserves", span.start, span.stop, None
    for tensor in sorted({*program.state, *plan.constraints.preserved}):
        if (place := plan.placement.find(tensor)) and place[0].is_arena:
            record, owner = program.tensors[tensor], program.owner(tensor)
            index = None if tensor in program.state else indices.get(owner)
            yield repr(record.name), place[1], place[1] + record.size_bytes, index
