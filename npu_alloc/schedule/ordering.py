"""Reorders independent passes to lower the peak.

Each subgraph is cut where every order has run the same passes, and at its calls. Each stretch
between two cuts is searched on its own, first for the least peak and then for the fewest switches
between the CPU and the NPU within that peak. It keeps the file's order unless the new one is lower
by more than its switches cost.

The search has a fixed effort for each pass, so the time is linear. A stretch that is too long for
one search starts from the better of the file's order and a depth-first one, and is searched a
window at a time; a gain that needs a pass to move further than that is missed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tflite_frontend.ir.dataflow import Borders, Dataflow
from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.program import Program, with_bodies

from .precedence import meeting_points, predecessors
from .task_orders import TaskOrderSearch
from .tasks import Task, Tasks

_MOVES = 16_000  # For one search of a whole program, shared out among its passes.
_LEAST_EFFORT = 8
_WINDOW = 192
_SWITCH_BYTES = 64  # Two make an ethos-u operator, with records in the tail of the arena.


def reordered(program: Program) -> Program:
    """The same object if no order is lower. Otherwise the same passes, in another order."""
    open_bodies = [n for n, body in enumerate(program.bodies) if not _is_one_line(body)]
    if not open_bodies:
        return program
    borders, bodies = Borders(program), list(program.bodies)
    effort = max(_MOVES // sum(len(bodies[number]) for number in open_bodies), _LEAST_EFFORT)
    for number in open_bodies:
        order = _Orderer(Dataflow(program, number, borders), effort).run()
        bodies[number] = tuple(bodies[number][at] for at in order)
    return program if tuple(bodies) == program.bodies else with_bodies(program, bodies)


def _is_one_line(body: Sequence[Pass]) -> bool:
    """A quick test for the common case that each operator reads the one before."""
    for first, second in pairwise(body):
        a, b = first.operation, second.operation
        written = {view.tensor for view in a.writes}
        is_inside = first.operators[-1] in second.operators and not a.kind == b.kind == "COPY"
        if not is_inside and written.isdisjoint(view.tensor for view in b.reads):
            return False
    return True


class _Cost(NamedTuple):
    peak: int
    """Without the tensors that the tasks do not touch."""
    switches: int

    def beats(self, other: _Cost) -> bool:
        return self.peak + _SWITCH_BYTES * max(self.switches - other.switches, 0) < other.peak


class _Orderer:
    def __init__(self, flow: Dataflow, effort: int) -> None:
        self._flow = flow
        self._effort = effort
        self._before = predecessors(flow)
        self._tasks = Tasks(flow, self._before)
        self._uses_left = Counter(t for touched in self._tasks.touched for t in touched)
        self._started = set(flow.inputs)
        self._order: list[int] = []

    def run(self) -> list[int]:
        for span in self._stretches():
            if self._is_fixed(span):
                self._place(span)
            else:
                self._order_stretch(span)
        return self._order

    def _stretches(self) -> Iterator[range]:
        """A cut never parts a possible cascade, whose inputs and output are live together."""
        streams = self._tasks.streams
        cuts = {at for at in meeting_points(self._before) if at and streams[at - 1] != at}
        cuts.update((0, len(streams)), *((at, at + 1) for at in self._flow.calls))
        return (range(start, stop) for start, stop in pairwise(sorted(cuts)))

    def _is_fixed(self, span: range) -> bool:
        return all(at - 1 in self._before[at] for at in span[1:])

    def _order_stretch(self, span: range) -> None:
        given, gathered = (self._tasks.groups(span, gather) for gather in (False, True))
        if len(given) == 1:
            self._place(span)
            return
        tasks = list(map(self._tasks.task, given))
        others = tasks if gathered == given else list(map(self._tasks.task, gathered))
        if len(others) <= _WINDOW:
            self._place_best(tasks, others)
            return
        for candidate in (others, self._depth_first(others)):
            if self._cost(candidate).beats(self._cost(tasks)):
                tasks = candidate
        for start in range(0, len(tasks), _WINDOW):
            window = tasks[start : start + _WINDOW]
            self._place_best(window, window)

    def _place_best(self, given: Sequence[Task], tasks: Sequence[Task]) -> None:
        """`given` is the order to beat, and `tasks` are the same passes as the search has them."""
        to_beat, outlasting = self._cost(given), self._outlasting(tasks)
        sizes, is_live = self._tasks.sizes, self._started.__contains__
        search = TaskOrderSearch(tasks, self._before, sizes, is_live, outlasting.__contains__)
        orders = [tasks]
        if search.floor < to_beat.peak and (low := search.least_peak(to_beat.peak, self._effort)):
            calm = search.fewest_switches(self._cost(low).peak, self._effort, self._on_npu())
            orders += [calm or low, low]
        best = min(orders, key=self._cost)
        chosen = best if self._cost(best).beats(to_beat) else given
        self._place([at for task in chosen for at in task.passes])

    def _place(self, passes: Sequence[int]) -> None:
        self._order += passes
        for at in passes:
            for tensor in self._tasks.touched[at]:
                self._uses_left[tensor] -= 1
                self._started.add(tensor)

    def _on_npu(self) -> bool | None:
        """Where the last pass so far runs."""
        return (
            self._flow.passes[self._order[-1]].operation.engine is Engine.NPU
            if self._order
            else None
        )

    def _outlasting(self, tasks: Sequence[Task]) -> set[int]:
        uses = Counter(t for task in tasks for at in task.passes for t in self._tasks.touched[at])
        return {t for t, n in uses.items() if n < self._uses_left[t] or t in self._flow.outputs}

    def _cost(self, tasks: Sequence[Task]) -> _Cost:
        sizes, outlasting = self._tasks.sizes, self._outlasting(tasks)
        last_user = {tensor: task for task in tasks for tensor in task.tensors}
        unborn = last_user.keys() - self._started
        live = sum(sizes[tensor] for tensor in last_user if tensor not in unborn)
        peak = 0
        for task in tasks:
            live += sum(sizes[tensor] for tensor in task.tensors if tensor in unborn)
            unborn.difference_update(task.tensors)
            dying = [t for t in task.tensors if last_user[t] is task and t not in outlasting]
            shared = task.output_bytes * any(tensor in dying for tensor in task.overwritable)
            peak = max(peak, live + task.own_bytes - shared)
            live -= sum(sizes[tensor] for tensor in dying)
        engines = [self._on_npu(), *(task.on_npu for task in tasks)]
        return _Cost(peak, sum(first is (not second) for first, second in pairwise(engines)))

    def _depth_first(self, tasks: Sequence[Task]) -> list[Task]:
        """Each task is followed by those that it makes ready."""
        owners = {at: task for task in tasks for at in task.passes}
        followers: dict[Task, list[Task]] = {task: [] for task in tasks}
        waits = {}
        for task in reversed(tasks):
            needs = {owners.get(other, task) for at in task.passes for other in self._before[at]}
            needs.discard(task)
            waits[task] = len(needs)
            for other in needs:
                followers[other].append(task)
        order, stack = [], [task for task, count in waits.items() if not count]
        while stack:
            order.append(stack.pop())
            for task in followers[order[-1]]:
                waits[task] -= 1
                if not waits[task]:
                    stack.append(task)
        return order
