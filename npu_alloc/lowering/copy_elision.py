"""Removes plain copies: passes write straight into concatenations and read straight from slices.

A tensor that only the NPU sees can vanish in two ways. If copies alone write it, and each read
lies within one of them, its readers go to the copies' sources. If one copy takes all of it, its
writers and other readers go to that copy's destination. Both need every element on either side
to be written only once, and then the order of the passes cannot matter.

The tensor that stays lives longer, so a fold is made only if it does not raise the peak of the
steps concerned. The parts of one split or concatenation are judged together, because often
none pays alone. Each pass is rewritten about once, plus one NumPy sweep over those steps.

It judges in the given order, so it misses a fold that would pay only after reordering. It can
also make one that costs an elementwise pass the chance to run in place.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from tflite_frontend.ir.dataflow import Borders, Dataflow
from tflite_frontend.ir.operations import Engine, Operation, View
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.program import Program, with_bodies
from tflite_frontend.ir.views import across

from .live_estimate import LiveEstimate

IsPlainCopy = Callable[[Operation], bool]
"""The target's rule: whether an operation is an NPU copy that leaves every value as it is."""
MayMerge = Callable[[int, int], bool]
"""The user's rule: whether the first tensor may vanish into the second."""


def forwarded(
    program: Program, is_plain_copy: IsPlainCopy, may_merge: MayMerge | None = None
) -> Program:
    """The same object if no copy can go. Passes keep their names and their order."""
    copies = [
        [at for at, item in enumerate(body) if is_plain_copy(item.operation)]
        for body in program.bodies
    ]
    if not any(copies):
        return program
    borders = Borders(program)
    bodies, redirected = list(program.bodies), dict(program.redirected)
    for number, found in enumerate(copies):
        if found:
            folder = _Folder(Dataflow(program, number, borders), found, may_merge)
            folder.fold_reads()
            folder.fold_writes()
            bodies[number] = tuple(folder.passes(redirected))
    if tuple(bodies) == program.bodies:
        return program
    return replace(with_bodies(program, bodies), redirected=redirected)


@dataclass(frozen=True, slots=True)
class _Fold:
    tensor: int
    """The one that vanishes."""
    copies: frozenset[int]
    users: list[int]
    """The other passes that touch it."""
    moves: dict[View, View]
    """Where their views of it go."""


class _Folder:
    def __init__(self, flow: Dataflow, copies: Iterable[int], may_merge: MayMerge | None) -> None:
        self._flow = flow
        self._may_merge = may_merge
        self._operations = {at: item.operation for at, item in enumerate(flow.passes)}
        self._copies = {at: self._operations[at] for at in copies}  # As they were lowered.
        self._footprint = LiveEstimate(flow, self._copies)
        self._users: dict[int, set[int]] = defaultdict(set)
        for tensor, users in chain(flow.readers.items(), flow.writers.items()):
            self._users[tensor].update(users)
        self._seen = flow.inputs | flow.outputs
        for operation in self._operations.values():
            if operation.engine is not Engine.NPU or not operation.writes:
                self._seen.update(operation.tensors)
        self._heirs: dict[int, int] = {}

    def fold_reads(self) -> None:
        """From first to last, so that in a slice of a slice each reader moves only once."""
        groups: dict[frozenset[int], list[int]] = defaultdict(list)
        for at, copy in self._copies.items():
            tensor = copy.writes[0].tensor
            writers = self._flow.writers[tensor]
            if at == writers[-1] and all(writer in self._copies for writer in writers):
                sources = frozenset(self._copies[writer].reads[0].tensor for writer in writers)
                groups[sources].append(tensor)
        for tensors in groups.values():
            self._make_affordable(map(self._read_fold, tensors))

    def fold_writes(self) -> None:
        """From last to first, so that in nested concatenations each writer moves only once."""
        groups: dict[int, list[int]] = defaultdict(list)
        for at, copy in reversed(self._copies.items()):
            groups[copy.writes[0].tensor].append(at)
        for copies in groups.values():
            left = (at for at in copies if at in self._operations)
            by_source = {self._operations[at].reads[0].tensor: at for at in left}
            self._make_affordable(map(self._write_fold, by_source.values()))

    def passes(self, redirected: dict[Pass, View]) -> Iterator[Pass]:
        """A pass that took over from a copy lists that copy's operators after its own."""
        inherited: dict[int, list[int]] = defaultdict(list)
        for copy, heir in reversed(self._heirs.items()):
            self._heirs[copy] = heir = self._heirs.get(heir, heir)
            inherited[heir] += self._flow.passes[copy].operators
        for at, operation in self._operations.items():
            old = new = self._flow.passes[at]
            if operation is not old.operation:
                operators = tuple(dict.fromkeys([*old.operators, *sorted(inherited[at])]))
                new = replace(old, operation=operation, operators=operators)
                if old in redirected or operation.writes != old.operation.writes:
                    redirected[new] = redirected.pop(old, old.operation.writes[0])
            yield new

    def _read_fold(self, tensor: int) -> _Fold | None:
        copies = frozenset(self._flow.writers[tensor])
        parts = sorted((self._operations[at] for at in copies), key=lambda c: c.writes[0].offset)
        offsets = [part.writes[0].offset for part in parts]

        def source_of(view: View) -> View | None:
            first = parts[0].writes[0]
            places = [view.offset % n for n in (first.row_stride, first.column_stride) if n]
            likely = (parts[bisect_right(offsets, at) - 1] for at in (view.offset, *places))
            found = (across(view, c.writes[0], c.reads[0]) for c in chain(likely, parts))
            return next(filter(None, found), None)

        return self._fold(tensor, copies, [part.reads[0].tensor for part in parts], source_of)

    def _write_fold(self, at: int) -> _Fold | None:
        (source,), (result,) = self._operations[at].reads, self._operations[at].writes
        if not self._flow.writers[source.tensor]:
            return None
        return self._fold(
            source.tensor, frozenset([at]), [result.tensor], lambda v: across(v, source, result)
        )

    def _fold(
        self,
        tensor: int,
        copies: frozenset[int],
        homes: Sequence[int],
        move: Callable[[View], View | None],
    ) -> _Fold | None:
        if tensor in self._seen or tensor in homes:
            return None
        if self._may_merge and not all(self._may_merge(tensor, home) for home in homes):
            return None
        users = self._users[tensor]
        moves = {}
        for at in (at for at in users if at not in copies):
            for view in self._views(at, tensor):
                if (moved := move(view)) is None:
                    return None
                moves[view] = moved
        if not moves or not all(map(self._flow.is_written_once, [tensor, *homes])):
            return None
        return _Fold(tensor, copies, sorted(users - copies), moves)

    def _views(self, at: int, tensor: int) -> Iterator[View]:
        operation = self._operations[at]
        return (view for view in operation.reads + operation.writes if view.tensor == tensor)

    def _make_affordable(self, candidates: Iterable[_Fold | None]) -> None:
        """All of them, or else as many of the shortest-lived as a few tries can find."""
        folds = sorted(filter(None, candidates), key=lambda f: self._footprint.duration(f.tensor))
        while folds:
            uses = (
                (fold.moves[view].tensor, at)
                for fold in folds
                for at in fold.users
                for view in self._views(at, fold.tensor)
            )
            if self._footprint.exchange([fold.tensor for fold in folds], uses):
                break
            del folds[len(folds) * 3 // 4 :]
        for fold in folds:
            self._make(fold)

    def _make(self, fold: _Fold) -> None:
        for at in sorted(fold.copies):
            self._heirs[at] = fold.users[0]
            for tensor in self._operations.pop(at).tensors:
                self._users[tensor].discard(at)
        for at in fold.users:
            for view in self._views(at, fold.tensor):
                self._users[fold.moves[view].tensor].add(at)
            old = self._operations[at]
            reads, writes = (
                tuple(fold.moves.get(view, view) for view in views)
                for views in (old.reads, old.writes)
            )
            self._operations[at] = replace(old, reads=reads, writes=writes)
        del self._users[fold.tensor]
