"""This module finds which passes of a subgraph must run before which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tflite_frontend.ir.dataflow import Dataflow
from tflite_frontend.ir.operations import Engine, Operation
from tflite_frontend.model.operators import traits
from tflite_frontend.model.schema import OPERATOR_CODES

# These operators may have side effects, so they keep their order. So do StableHLO's operators,
# which the schema names with a prefix, and any newer ones.
_EFFECTS = """
    ASSIGN_VARIABLE CALL CALL_ONCE CUSTOM DELEGATE HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT
    HASHTABLE_LOOKUP HASHTABLE_SIZE IF MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM
    READ_VARIABLE VAR_HANDLE WHILE
""".split()  # noqa: SIM905
_FIRST_NEWER_CODE = 209
_MAX_EDGES_PER_USER = 8


def predecessors(flow: Dataflow) -> list[set[int]]:
    """Return, for each pass, the positions of the earlier passes that it must follow."""
    result: list[set[int]] = []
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
            if not _writers_commute(flow, view.tensor):
                before.update(writers.pop(view.tensor, ()), readers.pop(view.tensor, ()))
            writers[view.tensor].append(at)
        if not operation.writes and traits(operation.kind).is_view:
            # Later passes name the owner of the bytes, but in the file they may read this view.
            writers[operation.reads[0].tensor] = [at]
        if _has_effects(operation, flow.program.state):
            before.update(last_effect)
            last_effect = [at]
        result.append(before - {at})
    return result


def meeting_points(before: Sequence[set[int]]) -> set[int]:
    """Return each n for which the first n passes are the same set in every legal order.

    Such points lie on both sides of a pass that follows all earlier passes and precedes all later.
    """
    becoming_ready = [0] * (len(before) + 1)
    for needs in before:
        becoming_ready[max(needs, default=-1) + 1] += 1
    ready = 0
    points: set[int] = set()
    without_follower: set[int] = set()
    for at, needs in enumerate(before):
        ready += becoming_ready[at]
        without_follower -= needs
        if ready == 1 and not without_follower:
            points.update((at, at + 1))
        without_follower.add(at)
        ready -= 1
    return points


def _writers_commute(flow: Dataflow, tensor: int) -> bool:
    """Tell whether a tensor's writers fill separate parts, and so may run in any order. Each reader
    then needs an edge to each writer, so with many of both the writers keep their order."""
    writers, readers = len(flow.writers[tensor]), len(flow.readers[tensor])
    is_sparse = writers * readers <= _MAX_EDGES_PER_USER * (writers + readers)
    return writers > 1 and is_sparse and flow.is_written_once(tensor)


def _has_effects(operation: Operation, state: frozenset[int]) -> bool:
    is_newer = OPERATOR_CODES.get(operation.kind, _FIRST_NEWER_CODE) >= _FIRST_NEWER_CODE
    is_listed = operation.kind in _EFFECTS or operation.kind.startswith("STABLEHLO_")
    if operation.engine is Engine.CPU and (is_newer or is_listed):
        return True
    return bool(state) and not state.isdisjoint(operation.tensors)
