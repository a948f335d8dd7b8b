"""This module lays the passes of all subgraphs on one timeline, as TFLite Micro does.

A callee's passes stand where it is called, one callee after another, so branches that
cannot run together are never live together. Values cross by copying, and the caller's
inputs and outputs are held from before the first callee until after the last. A subgraph
that is called from several places appears at each, with the same `Pass` objects.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace

from ..model.errors import ModelError
from ..model.frozen import frozen
from ..model.graph import Model, Tensor
from ..model.operators import callees
from .operations import Engine, Operation, View
from .passes import Pass

MAX_NESTING = 64
MAX_PASSES = 1_000_000
MAX_REPEATED = {"passes": 10_000, "operands": 50_000, "elements": 1 << 30}
"""Calls after a subgraph's first may add this much. Planning follows every call, so a few operators
could otherwise take as long as a million do."""


@frozen
class Program:
    """A `Program` is a whole model as one straight line of passes."""

    tensors: tuple[Tensor, ...]
    passes: tuple[Pass, ...]
    bodies: tuple[tuple[Pass, ...], ...]
    """A body is one subgraph's own passes, in which a call is one pass of the CPU."""
    owners: Mapping[int, int]
    """Each view's id maps to the id of the tensor that owns its bytes. Passes name only owners."""
    state: frozenset[int]
    """These tensors must keep their value from one run to the next."""
    redirected: Mapping[Pass, View] = field(default_factory=dict)
    """Each pass that was made to write elsewhere maps to where the model has those values."""
    unplanned: frozenset[int] = frozenset()
    """The runtime keeps these variables among its own records, or is given their addresses."""
    turned: frozenset[int] = frozenset()
    """These maps are stored column by column, and their shapes here have the columns first."""
    archive_bytes: int = 0
    """A ZIP of this size follows the model, in its file and in the written one."""

    def owner(self, tensor: int) -> int:
        return self.owners.get(tensor, tensor)

    def needs_arena(self, tensor: int) -> bool:
        record = self.tensors[tensor]
        return not record.is_constant and record.size_bytes > 0 and tensor not in self.unplanned


def build_timeline(
    model: Model,
    passes: Sequence[Sequence[Pass]],
    owners: Mapping[int, int],
    preserved: Sequence[int] = (),
    streamed: int | None = None,
) -> tuple[Pass, ...]:
    """Return all passes in running order, from subgraph 0, which hands its `preserved` tensors over
    with its outputs, and is not handed a `streamed` input. Any subgraph that nothing calls follows
    as a run of its own."""
    timeline = _TimelineBuilder(model, passes, owners)
    called = {c for graph in model.subgraphs for op in graph.operators for c in callees(op)}
    timeline.add_entry_point(0, preserved, streamed)
    for index in range(1, len(model.subgraphs)):
        if index not in called:
            timeline.add_entry_point(index)
    for index in sorted(called - {item.subgraph for item in timeline.passes}):
        timeline.add_entry_point(index)  # Only a recursion is unreachable, and this reports it.
    return tuple(timeline.passes)


def with_bodies(program: Program, bodies: Sequence[Sequence[Pass]]) -> Program:
    """Return the program with other passes in its subgraphs. The calls must be the same ones."""
    timeline: list[Pass] = []
    # Each open subgraph has an entry: its first hand-over, and the passes of each of its calls.
    stack: list[tuple[Pass, dict[Pass, list[Pass]]]] = []
    for item in program.passes:
        if item.operation.engine is not Engine.RUNTIME:
            continue
        if not stack or stack[-1][0].subgraph != item.subgraph:
            stack.append((item, {}))
            continue
        entry, calls = stack.pop()
        body, unfolded = bodies[item.subgraph], timeline
        if entry.caller:
            unfolded = stack[-1][1].setdefault(entry.caller, [])
            tensors = {tensor for member in body for tensor in member.operation.tensors}
            if not tensors <= entry.renews:
                entry = replace(entry, renews=entry.renews | tensors)
        unfolded.append(entry)
        for member in body:
            unfolded.extend(calls.get(member, (member,)))
        unfolded.append(item)
    return replace(program, passes=tuple(timeline), bodies=tuple(map(tuple, bodies)))


class _TimelineBuilder:
    def __init__(
        self, model: Model, bodies: Sequence[Sequence[Pass]], owners: Mapping[int, int]
    ) -> None:
        self._model, self._bodies, self._owners = model, bodies, owners
        self._callers: list[int] = []
        self._finished: set[int] = set()
        self._repeated: Counter[str] = Counter()
        self.passes: list[Pass] = []

    def add_entry_point(
        self, index: int, preserved: Sequence[int] = (), streamed: int | None = None
    ) -> None:
        graph = self._model.subgraphs[index]
        suffix = f" of subgraph {index}" if index else ""
        inputs = self._whole_views(index, [t for t in graph.inputs if t != streamed])
        self._add_hand_over(f"inputs{suffix}", index, (), inputs)
        self._add_body(index)
        outputs = self._whole_views(index, (*graph.outputs, *preserved))
        self._add_hand_over(f"outputs{suffix}", index, outputs, ())

    def _add_body(self, index: int) -> None:
        if index in self._callers:
            raise ModelError(
                f"subgraph {index} calls itself, so its memory has no bound. "
                "Rewrite the recursion as a WHILE loop."
            )
        if len(self._callers) >= MAX_NESTING:
            raise ModelError(
                f"its subgraphs nest over {MAX_NESTING} deep, which is the limit. "
                "Flatten the model's control flow."
            )
        self._callers.append(index)
        operators = self._model.subgraphs[index].operators
        for item in self._bodies[index]:
            subgraphs = callees(operators[item.operators[0]])
            if subgraphs and item.operation.engine is Engine.CPU:
                self._add_call(item, subgraphs)
            else:
                self._add_pass(item)
        self._callers.pop()

    def _add_pass(self, item: Pass) -> None:
        """Append a pass, and refuse a model that unfolds to too much."""
        self.passes.append(item)
        if len(self.passes) > MAX_PASSES:
            raise ModelError(
                f"its operators become over {MAX_PASSES:,} passes, which is the limit. "
                "Export a smaller model."
            )
        if item.subgraph not in self._finished:
            return
        views = item.operation.reads + item.operation.writes
        elements = sum(math.prod(view.shape) for view in views)
        self._repeated.update(passes=1, operands=len(views), elements=elements)
        for unit, limit in MAX_REPEATED.items():
            if self._repeated[unit] > limit:
                raise ModelError(
                    f"repeated calls of its subgraphs unfold to over {limit:,} {unit}, which is "
                    "the limit. Call each subgraph from fewer places, as a WHILE loop does."
                )

    def _add_call(self, call: Pass, subgraphs: Sequence[int]) -> None:
        held, results = call.operation.reads, call.operation.writes
        for index in subgraphs:
            graph = self._model.subgraphs[index]
            inputs = self._whole_views(index, graph.inputs)
            outputs = self._whole_views(index, graph.outputs)
            tensors = {view.tensor for view in inputs + outputs}
            tensors.update(t for item in self._bodies[index] for t in item.operation.tensors)
            name = f"{call.name} enters subgraph {index}"
            self._add_hand_over(name, index, held, results + inputs, tensors, call)
            self._add_body(index)
            name = f"{call.name} leaves subgraph {index}"
            self._add_hand_over(name, index, held + results + outputs, results)
            self._finished.add(index)

    def _add_hand_over(
        self,
        name: str,
        subgraph: int,
        reads: tuple[View, ...],
        writes: tuple[View, ...],
        renews: Iterable[int] = (),
        caller: Pass | None = None,
    ) -> None:
        """Add a pass in which the runtime copies values into or out of a subgraph."""
        operation = Operation("HAND_OVER", Engine.RUNTIME, reads, writes)
        self._add_pass(Pass(name, operation, subgraph, renews=frozenset(renews), caller=caller))

    def _whole_views(self, subgraph: int, indices: Sequence[int]) -> tuple[View, ...]:
        first = self._model.first_tensor_id(subgraph)
        tensors = self._model.subgraphs[subgraph].tensors
        return tuple(
            View.whole(self._owners.get(first + index, first + index), tensors[index].shape)
            for index in indices
        )
