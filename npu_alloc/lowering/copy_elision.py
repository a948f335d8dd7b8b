"""This module removes plain copies, so passes write into concatenations and read from slices.

A *fold* removes a tensor that only the NPU sees. In a read fold, copies alone write it and each
read lies within one of them, so its readers go to the copies' sources. In a write fold, one copy
takes all of it, so its writers and other readers go to that copy's destination. Both need every
element on either side to be written only once, so that the order of the passes cannot matter.

The tensor that stays lives longer, so a fold is made only if it does not raise the peak of the
steps concerned. The parts of one split or concatenation are judged together, because often none
pays alone. Each pass is rewritten about once, plus one NumPy sweep over those steps.

Folds are judged in the given order of passes, so one that would pay only after reordering is
missed. A fold can also stop an elementwise pass from running in place.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

from tflite_frontend.ir.dataflow import Dataflow, RuntimeTransfers
from tflite_frontend.ir.operations import Engine, Operation, View
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.program import Program, with_bodies
from tflite_frontend.ir.views import across_copy
from tflite_frontend.model.frozen import frozen

from .live_estimate import LiveEstimate

MayMerge = Callable[[int, int], bool]
"""This says whether the user's constraints let the first tensor vanish into the second."""


def with_copies_elided(
    program: Program, is_plain_copy: Callable[[Operation], bool], may_merge: MayMerge | None = None
) -> Program:
    """Return the program with copies folded away, or the same object if none can go. Passes keep
    their names and their order."""
    if not any(is_plain_copy(item.operation) for body in program.bodies for item in body):
        return program
    borders = RuntimeTransfers(program)
    bodies, redirected = list(program.bodies), dict(program.redirected)
    for number, body in enumerate(program.bodies):
        if copies := [at for at, item in enumerate(body) if is_plain_copy(item.operation)]:
            folder = _Folder(Dataflow(program, number, borders), copies, may_merge)
            folder.fold_reads()
            folder.fold_writes()
            bodies[number] = tuple(folder.passes(redirected))
    if tuple(bodies) == program.bodies:
        return program
    return replace(with_bodies(program, bodies), redirected=redirected)


@frozen
class _Fold:
    """A `_Fold` removes `tensor` and its `copies`, and `moves` its other `users`' views of it."""

    tensor: int
    copies: set[int]
    users: list[int]
    moves: dict[View, View]


class _Folder:
    """A `_Folder` makes the folds in one subgraph. It names passes by their positions."""

    def __init__(self, flow: Dataflow, copies: Iterable[int], may_merge: MayMerge | None) -> None:
        self._flow = flow
        self._may_merge = may_merge
        self._operations = {at: item.operation for at, item in enumerate(flow.passes)}
        self._copies = {at: self._operations[at] for at in copies}  # Folds do not update these.
        self._live = LiveEstimate(flow, self._copies)
        self._users: dict[int, set[int]] = defaultdict(set)
        for tensor, users in chain(flow.readers.items(), flow.writers.items()):
            self._users[tensor].update(users)
        self._seen_outside = flow.inputs | flow.outputs
        for operation in self._operations.values():
            if operation.engine is not Engine.NPU or not operation.writes or operation.receives:
                self._seen_outside.update(operation.tensors)
        self._successors: dict[int, int] = {}  # One pass takes over from each removed copy.

    def fold_reads(self) -> None:
        """Make read folds from first to last, so a reader of a slice of a slice moves once."""
        groups: dict[frozenset[int], list[int]] = defaultdict(list)
        for at, copy in self._copies.items():
            tensor = copy.writes[0].tensor
            writers = self._flow.writers[tensor]
            if at == writers[-1] and all(writer in self._copies for writer in writers):
                sources = frozenset(self._copies[writer].reads[0].tensor for writer in writers)
                groups[sources].append(tensor)
        for tensors in groups.values():
            self._apply_affordable(map(self._read_fold, tensors))

    def fold_writes(self) -> None:
        """Make write folds from last to first, so a writer in nested concatenations moves once."""
        groups: dict[int, list[int]] = defaultdict(list)
        for at, copy in reversed(self._copies.items()):
            groups[copy.writes[0].tensor].append(at)
        for copies in groups.values():
            left = (at for at in copies if at in self._operations)
            by_source = {self._operations[at].reads[0].tensor: at for at in left}
            self._apply_affordable(map(self._write_fold, by_source.values()))

    def passes(self, redirected: dict[Pass, View]) -> Iterator[Pass]:
        """Yield the passes that remain, and note in `redirected` where each first wrote if that
        moved. A pass that took over from a copy lists that copy's operators after its own."""
        inherited: dict[int, list[int]] = defaultdict(list)
        for copy, successor in reversed(self._successors.items()):
            self._successors[copy] = successor = self._successors.get(successor, successor)
            inherited[successor] += self._flow.passes[copy].operators
        for at, operation in self._operations.items():
            old = new = self._flow.passes[at]
            if operation is not old.operation:
                operators = tuple(dict.fromkeys([*old.operators, *sorted(inherited[at])]))
                new = replace(old, operation=operation, operators=operators)
                if old in redirected or operation.writes != old.operation.writes:
                    redirected[new] = redirected.pop(old, old.operation.writes[0])
            yield new

    def _read_fold(self, tensor: int) -> _Fold | None:
        copies = set(self._flow.writers[tensor])
        parts = sorted((self._operations[at] for at in copies), key=lambda c: c.writes[0].offset)
        offsets = [part.writes[0].offset for part in parts]

        def source_of(view: View) -> View | None:
            first = parts[0].writes[0]
            places = [view.offset % n for n in (first.row_stride, first.column_stride) if n]
            likely = (parts[bisect_right(offsets, at) - 1] for at in (view.offset, *places))
            sources = (across_copy(view, c.writes[0], c.reads[0]) for c in chain(likely, parts))
            return next(filter(None, sources), None)

        return self._fold(tensor, copies, [part.reads[0].tensor for part in parts], source_of)

    def _write_fold(self, at: int) -> _Fold | None:
        (source,), (result,) = self._operations[at].reads, self._operations[at].writes
        if not self._flow.writers[source.tensor]:
            return None
        return self._fold(
            source.tensor, {at}, [result.tensor], lambda v: across_copy(v, source, result)
        )

    def _fold(
        self, tensor: int, copies: set[int], targets: list[int], move: Callable[[View], View | None]
    ) -> _Fold | None:
        """Return the fold of `tensor` into `targets`, or None if it cannot be made."""
        if tensor in self._seen_outside or tensor in targets:
            return None
        if self._may_merge and not all(self._may_merge(tensor, target) for target in targets):
            return None
        users = self._users[tensor]
        moves = {}
        for at in (at for at in users if at not in copies):
            for view in self._views(at, tensor):
                if (moved := move(view)) is None:
                    return None
                moves[view] = moved
        if not moves or not all(map(self._flow.is_written_once, [tensor, *targets])):
            return None
        return _Fold(tensor, copies, sorted(users - copies), moves)

    def _views(self, at: int, tensor: int) -> Iterator[View]:
        operation = self._operations[at]
        return (view for view in operation.reads + operation.writes if view.tensor == tensor)

    def _apply_affordable(self, proposals: Iterable[_Fold | None]) -> None:
        """Apply all the folds if the peak allows. Drop the longest-lived quarter until it does."""
        folds = sorted(filter(None, proposals), key=lambda f: self._live.duration(f.tensor))
        while folds:
            uses = (
                (fold.moves[view].tensor, at)
                for fold in folds
                for at in fold.users
                for view in self._views(at, fold.tensor)
            )
            if self._live.exchange([fold.tensor for fold in folds], uses):
                break
            del folds[len(folds) * 3 // 4 :]
        for fold in folds:
            self._apply(fold)

    def _apply(self, fold: _Fold) -> None:
        for at in sorted(fold.copies):
            self._successors[at] = fold.users[0]
            for tensor in self._operations.pop(at).tensors:
                self._users[tensor].discard(at)
        for at in fold.users:
            for view in self._views(at, fold.tensor):
                self._users[fold.moves[view].tensor].add(at)
            old = self._operations[at]
            reads = tuple(fold.moves.get(view, view) for view in old.reads)
            writes = tuple(fold.moves.get(view, view) for view in old.writes)
            self._operations[at] = replace(old, reads=reads, writes=writes)
        del self._users[fold.tensor]
