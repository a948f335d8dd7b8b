"""Lays the passes of all subgraphs on one timeline, as TFLite Micro does.

A callee's passes stand where it is called, one callee after another, so branches that
cannot run together are never live together. Values cross by copying, and the caller's
inputs and outputs are held from before the first callee until after the last. A subgraph
that is called from several places appears at each, with the same `Pass` objects.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..model.errors import ModelError
from ..model.graph import Model, Tensor
from ..model.operators import callees
from .operations import Engine, Operation, View
from .passes import Pass

MAX_NESTING = 64
MAX_PASSES = 1_000_000
MAX_REPEATED = {"passes": 10_000, "operands": 50_000, "elements": 1 << 30}
"""What the calls of subgraphs may add after the first of each. Planning follows every call, so a
few operators could otherwise take as long as a million do."""


@dataclass(frozen=True, slots=True)
class Program:
    """A whole model as one straight line of passes."""

    tensors: tuple[Tensor, ...]
    passes: tuple[Pass, ...]
    bodies: tuple[tuple[Pass, ...], ...]
    """Each subgraph's own passes, with a call as one pass of the CPU."""
    owners: Mapping[int, int]
    """A view's id -> the id of the tensor that owns its bytes. Passes name only owners."""
    state: frozenset[int]
    """Tensors that must keep their value from one run to the next."""
    redirected: Mapping[Pass, View] = field(default_factory=dict)
    """A pass that was made to write elsewhere -> where the model has those values."""
    unplanned: frozenset[int] = frozenset()
    """Variables that the runtime keeps among its own records."""
    archive_bytes: int = 0
    """The size of the ZIP that follows the model in its file, and in the one that is written."""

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
) -> tuple[Pass, ...]:
    """Start from subgraph 0, which hands its `preserved` tensors over with its outputs. Any
    subgraph that nothing calls follows as a run of its own."""
    timeline = _TimelineBuilder(model, passes, owners)
    called = {c for graph in model.subgraphs for op in graph.operators for c in callees(op)}
    timeline.add_entry_point(0, preserved)
    for index in range(1, len(model.subgraphs)):
        if index not in called:
            timeline.add_entry_point(index)
    for index in sorted(called - {item.subgraph for item in timeline.passes}):
        timeline.add_entry_point(index)  # Only a recursion is out of reach, and this names it.
    return tuple(timeline.passes)


def with_bodies(program: Program, bodies: Sequence[Sequence[Pass]]) -> Program:
    """The program with other passes in its subgraphs. The calls must be the same ones."""
    timeline: list[Pass] = []
    # For each subgraph that is open: its first hand-over, and what its calls unfold to.
    stack: list[tuple[Pass, dict[Pass, list[Pass]]]] = []
    for item in program.passes:
        if item.operation.engine is not Engine.RUNTIME:
            continue
        if not stack or stack[-1][0].subgraph != item.subgraph:
            stack.append((item, {}))
            continue
        entry, calls = stack.pop()
        body, run = bodies[item.subgraph], timeline
        if entry.caller:
            run = stack[-1][1].setdefault(entry.caller, [])
            own = {tensor for member in body for tensor in member.operation.tensors}
            if not own <= entry.renews:
                entry = replace(entry, renews=entry.renews | own)
        run.append(entry)
        for member in body:
            run.extend(calls.get(member, (member,)))
        run.append(item)
    return replace(program, passes=tuple(timeline), bodies=tuple(map(tuple, bodies)))


class _TimelineBuilder:
    def __init__(
        self, model: Model, bodies: Sequence[Sequence[Pass]], owners: Mapping[int, int]
    ) -> None:
        self._model = model
        self._bodies = bodies
        self._owners = owners
        self._callers: list[int] = []
        self._finished: set[int] = set()
        self._repeated: Counter[str] = Counter()
        self.passes: list[Pass] = []

    def add_entry_point(self, index: int, preserved: Sequence[int] = ()) -> None:
        graph = self._model.subgraphs[index]
        suffix = f" of subgraph {index}" if index else ""
        self._hand_over(f"inputs{suffix}", index, (), self._views(index, graph.inputs))
        self._add_body(index)
        self._hand_over(
            f"outputs{suffix}", index, self._views(index, (*graph.outputs, *preserved)), ()
        )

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
            targets = callees(operators[item.operators[0]])
            if targets and item.operation.engine is Engine.CPU:
                self._add_call(item, targets)
            else:
                self._add(item)
        self._callers.pop()

    def _add(self, item: Pass) -> None:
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
        for what, most in MAX_REPEATED.items():
            if self._repeated[what] > most:
                raise ModelError(
                    f"repeated calls of its subgraphs unfold to over {most:,} {what}, which is "
                    "the limit. Call each subgraph from fewer places, as a WHILE loop does."
                )

    def _add_call(self, call: Pass, targets: Sequence[int]) -> None:
        held, results = call.operation.reads, call.operation.writes
        for index in targets:
            graph = self._model.subgraphs[index]
            inputs, outputs = self._views(index, graph.inputs), self._views(index, graph.outputs)
            own = {view.tensor for view in inputs + outputs}
            own.update(t for item in self._bodies[index] for t in item.operation.tensors)
            name = f"{call.name} enters subgraph {index}"
            self._hand_over(name, index, held, results + inputs, own, call)
            self._add_body(index)
            self._hand_over(
                f"{call.name} leaves subgraph {index}", index, held + results + outputs, results
            )
            self._finished.add(index)

    def _hand_over(
        self,
        name: str,
        subgraph: int,
        reads: tuple[View, ...],
        writes: tuple[View, ...],
        renews: Iterable[int] = (),
        caller: Pass | None = None,
    ) -> None:
        operation = Operation("HAND_OVER", Engine.RUNTIME, reads, writes)
        self._add(Pass(name, operation, subgraph, renews=frozenset(renews), caller=caller))

    def _views(self, subgraph: int, indices: Sequence[int]) -> tuple[View, ...]:
        first = self._model.first_tensor_id(subgraph)
        tensors = self._model.subgraphs[subgraph].tensors
        return tuple(
            View.whole(self._owners.get(first + index, first + index), tensors[index].shape)
            for index in indices
        )
