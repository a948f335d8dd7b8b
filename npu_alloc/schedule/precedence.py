"""Which passes of a subgraph must come before which, and where every order meets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tflite_frontend.ir.dataflow import Dataflow
from tflite_frontend.ir.operations import Engine, Operation
from tflite_frontend.model.operators import traits

# By the start of the kind. "BUILTIN_" is an operator that the schema lacks.
_WITH_EFFECTS = (
    *("CUSTOM", "DELEGATE", "BUILTIN_", "STABLEHLO_", "CALL", "IF", "WHILE"),
    *("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "HASHTABLE", "RANDOM_", "MULTINOMIAL"),
)
_MAX_EDGES_PER_USER = 8


def predecessors(flow: Dataflow) -> list[set[int]]:
    """For each pass, the earlier ones that it must follow."""
    found: list[set[int]] = []
    writers: dict[int, list[int]] = defaultdict(list)
    readers: dict[int, list[int]] = defaultdict(list)
    last_effect: list[int] = []
    for at, item in enumerate(flow.passes):
        operation = item.operation
        before = set()
        for view in operation.reads:
            before.update(writers[view.tensor])
            readers[view.tensor].append(at)
        for view in operation.writes:
            if not _has_free_writers(flow, view.tensor):
                before.update(writers.pop(view.tensor, ()), readers.pop(view.tensor, ()))
            writers[view.tensor].append(at)
        if not operation.writes and traits(operation.kind).is_view:
            # Later passes name the owner of the bytes, but in the file they may read this view.
            writers[operation.reads[0].tensor] = [at]
        if _has_effects(operation, flow.program.state):
            before.update(last_effect)
            last_effect = [at]
        found.append(before - {at})
    return found


def meeting_points(before: Sequence[set[int]]) -> set[int]:
    """Counts of passes after which every order has run the same ones.

    They lie on both sides of a pass that follows all earlier ones and precedes all later ones.
    """
    becoming_ready = [0] * (len(before) + 1)
    for found in before:
        becoming_ready[max(found, default=-1) + 1] += 1
    ready = 0
    points: set[int] = set()
    loose_ends: set[int] = set()
    for at, found in enumerate(before):
        ready += becoming_ready[at]
        loose_ends -= found
        if ready == 1 and not loose_ends:
            points.update((at, at + 1))
        loose_ends.add(at)
        ready -= 1
    return points


def _has_free_writers(flow: Dataflow, tensor: int) -> bool:
    """Writers of separate parts may go in any order. Each reader then follows each of them, so
    where there are many of both, the writers are kept in a row instead."""
    writers, readers = len(flow.writers[tensor]), len(flow.readers[tensor])
    is_sparse = writers * readers <= _MAX_EDGES_PER_USER * (writers + readers)
    return writers > 1 and is_sparse and flow.is_written_once(tensor)


def _has_effects(operation: Operation, state: frozenset[int]) -> bool:
    if operation.engine is Engine.CPU and operation.kind.startswith(_WITH_EFFECTS):
        return True
    return bool(state) and not state.isdisjoint(operation.tensors)
