"""This module checks where TFLite Micro may put kernels' scratch buffers in the written file.

The runtime uses the lowest gaps between live tensors, or else the bytes above them. A kernel may
ask for any number of buffers of any size, so no gap may hold a byte that must last.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tflite_frontend.model.graph import Model

from ..records.plan import Plan
from ..support.errors import VerificationError


def check_kernel_scratch(written: Model, plan: Plan, indices: Mapping[int, int]) -> None:
    """Check that no kernel's scratch can land on reserved, preserved or state bytes. `indices` maps
    the original's tensors to those of the written main subgraph."""
    lasting = list(_lasting(plan, indices))
    if not lasting:
        return
    # Writing most models needs none of the simulator, which takes long to import.
    from .simulator.arena import MemoryMap, SimulatedArena, takes_scratch

    arena = SimulatedArena(written, MemoryMap([written]))
    for number, graph in enumerate(written.subgraphs):
        for position, op in enumerate(graph.operators):
            for time in arena.times[number, position] if takes_scratch(op) else ():
                gaps = [*arena.gaps_at(time), (arena.head.size, None)]
                for name, start, stop, index in lasting:
                    is_made = index is None or arena.born.get((0, index), 0) <= time
                    if is_made and any(low < stop and start < (high or stop) for low, high in gaps):
                        evidence = f"TFLite Micro may lend {name} to {op.label}"
                        raise VerificationError("kernel scratch", evidence)


def _lasting(plan: Plan, indices: Mapping[int, int]) -> Iterator[tuple[str, int, int, int | None]]:
    """Yield (name, start, stop, tensor if a run makes it) for each range that must last."""
    program = plan.placement.schedule.program
    for reserved in plan.constraints.arena.reserved:
        yield f"the bytes that {reserved.origin} reserves", reserved.start, reserved.stop, None
    for tensor in sorted({*program.state, *plan.constraints.preserved}):
        if (place := plan.placement.find(tensor)) and place[0].is_arena:
            record, owner = program.tensors[tensor], program.owner(tensor)
            index = None if tensor in program.state else indices.get(owner)
            yield repr(record.name), place[1], place[1] + record.size_bytes, index
