"""This module checks that a program computes the same after copies are removed and passes moved.

Every element that a remaining pass writes gets a unique number, and a removed copy moves those
numbers. Each remaining pass must then read the same numbers in both programs. Only tensors whose
accesses differ are traced, so the cost is the count of passes plus the size of those tensors. The
check knows no algebra: it refuses a change to what a pass computes, even a correct one.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import Engine, Operation, View
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.program import Program

from ...lowering.arithmetic import Arithmetic
from ...support.errors import VerificationError

# These tables are stated again here, so that a slip in the planner's tables is caught.
_RESHAPES = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS"}
# The kinds of operator that begin like this may have side effects. "BUILTIN_" is an unknown one.
_WITH_SIDE_EFFECTS = (
    *("CUSTOM", "DELEGATE", "BUILTIN_", "STABLEHLO_", "CALL", "IF", "WHILE", "HASHTABLE"),
    *("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "RANDOM_", "MULTINOMIAL"),
)

_Event = tuple[Pass, int]
"""An event is a pass of the original, and how often that pass has run before."""
_Run = dict[_Event, Operation]


def check_rewrite(original: Program, rewritten: Program) -> None:
    if rewritten is original:
        return
    if any(getattr(original, n) != getattr(rewritten, n) for n in ("tensors", "owners", "state")):
        _fail("the tensors are not the same")
    _check_timeline(rewritten)
    origins = _origins(original, rewritten)
    before, after = _record_run(original, {}), _record_run(rewritten, origins)
    for event in after:
        if event not in before:
            _fail(f"{event[0].name} runs too often")
    for event, operation in before.items():
        if event not in after and not _is_plain_copy(original, operation):
            _fail(f"{event[0].name} is gone, but is no plain copy")
    _check_effects(before, after, original.state)
    _check_reshapes(before, after)
    _check_values(original, before, after)
    if lost := _operators(original) - _operators(rewritten):
        _fail("no pass stands for operator {1} of subgraph {0}".format(*min(lost)))


def _fail(evidence: str) -> NoReturn:
    raise VerificationError("rewrite", evidence)


def _operators(program: Program) -> set[tuple[int, int]]:
    return {(item.subgraph, position) for item in program.passes for position in item.operators}


def _check_timeline(rewritten: Program) -> None:
    """Check that the planned list of passes matches the subgraph bodies that get written."""
    stack: list[tuple[Pass, list[Pass | None]]] = []
    for item in rewritten.passes:
        if item.operation.engine is not Engine.RUNTIME:
            if not stack:
                _fail(f"{item.name} runs outside its subgraph")
            stack[-1][1].append(item)
        elif stack and stack[-1][0].subgraph == item.subgraph:
            entry, passes = stack.pop()
            body = rewritten.bodies[item.subgraph]
            if passes != list(body):
                _fail(f"the timeline is not the body of subgraph {item.subgraph}")
            if stack and not all(entry.renews.issuperset(m.operation.tensors) for m in body):
                _fail(f"{entry.name} does not renew all its tensors")
        else:
            if stack and stack[-1][1][-1:] != [item.caller]:
                stack[-1][1].append(item.caller)
            stack.append((item, []))


def _origins(original: Program, rewritten: Program) -> dict[Pass, Pass]:
    """Map each new pass to the pass that it replaces. Only an NPU pass's views may differ."""

    def identity(program: Program, item: Pass) -> Hashable:
        operation = item.operation
        if operation.engine is Engine.NPU and operation.writes:
            forms = [(v.shape, program.tensors[v.tensor].dtype) for v in _views(operation)]
            return item.name, item.subgraph, replace(operation, reads=(), writes=()), *forms
        return item.name, item.subgraph, item.operators, operation

    old, new = dict.fromkeys(original.passes), dict.fromkeys(rewritten.passes)
    replaced = defaultdict(list)
    for item in reversed(old):
        if item not in new:
            replaced[identity(original, item)].append(item)
    origins = {}
    for item in new:
        if item not in old:
            if not (candidates := replaced[identity(rewritten, item)]):
                _fail(f"{item.name} does something that the original does not")
            origins[item] = candidates.pop()
    return origins


def _views(operation: Operation) -> tuple[View, ...]:
    return operation.reads + operation.writes


def _record_run(program: Program, origins: dict[Pass, Pass]) -> _Run:
    """Return the operations in order, each keyed by the original's event that it stands for."""
    counts: Counter[Pass] = Counter()
    run = {}
    for item in program.passes:
        origin = origins.get(item, item)
        run[origin, counts[origin]] = item.operation
        counts[origin] += 1
    return run


def _is_plain_copy(program: Program, operation: Operation) -> bool:
    record = operation.arithmetic
    if operation.kind != "COPY" or not isinstance(record, Arithmetic) or record.rescale is None:
        return False
    source, result = _views(operation)
    dtype = program.tensors[source.tensor].dtype
    limits = np.iinfo(np.int8 if dtype.numpy.kind == "b" else dtype.numpy)
    return (
        (source.shape, dtype) == (result.shape, program.tensors[result.tensor].dtype)
        and (operation.table, operation.window, record.function) == (None, None, None)
        and record.rescale.multiplier == 1 << record.rescale.shift
        and record.inputs[0].zero_point == record.output.zero_point
        and record.clamp == (limits.min, limits.max)
    )


def _check_effects(before: _Run, after: _Run, state: frozenset[int]) -> None:
    """Check that passes that have side effects or touch state keep their order. Reading state
    counts, because a kernel may update state that it lists only as an input. Passes on different
    resource variables may pass each other, and passes of the NPU, but nothing else."""

    def effects(run: _Run) -> list[_Event]:
        events = (
            event
            for event, operation in run.items()
            if operation.engine is Engine.RUNTIME
            or operation.kind.startswith(_WITH_SIDE_EFFECTS)
            or any(view.tensor in state for view in _views(operation))
        )

        def is_free(event: _Event) -> bool:
            operation = run[event]
            is_plain = operation.variable is not None and state.isdisjoint(operation.tensors)
            return is_plain or operation.engine is Engine.NPU

        return [
            event
            for free, series in groupby(events, is_free)
            for event in (sorted(series, key=lambda e: run[e].variable or "") if free else series)
        ]

    wanted, actual = effects(before), effects(after)
    for first, second in zip(wanted, actual, strict=False):
        if first != second:
            _fail(f"{second[0].name} has side effects, and runs in the place of {first[0].name}")
    if len(wanted) != len(actual):
        _fail(f"{len(actual)} passes have side effects or use state, not {len(wanted)}")


def _check_reshapes(before: _Run, after: _Run) -> None:
    """Check that a reshape still precedes its readers, as the file needs. It writes nothing."""

    def reshapes_so_far(run: _Run) -> dict[tuple[_Event, int], int]:
        counts: dict[int, int] = {}
        seen = {}
        for event, operation in run.items():
            for view in operation.reads:
                seen[event, view.tensor] = counts.get(view.tensor, 0)
            if operation.kind in _RESHAPES and not operation.writes:
                source = operation.reads[0].tensor
                counts[source] = counts.get(source, 0) + 1
        return seen

    now = reshapes_so_far(after)
    for key, count in reshapes_so_far(before).items():
        if now.get(key, count) < count:
            _fail(f"{key[0][0].name} runs before a reshape of its input")


def _check_values(program: Program, before: _Run, after: _Run) -> None:
    """Check that each remaining pass reads the same elements in both runs."""
    traced = {view.tensor for *_, view in _accesses(before) ^ _accesses(after)}
    if not traced:
        return
    tracer = _Tracer(program, traced, after)
    wanted = dict(tracer.reads(before))
    for (event, position), digest in tracer.reads(after):
        if wanted.get((event, position)) != digest:
            name = program.tensors[after[event].reads[position].tensor].name
            _fail(f"{event[0].name} reads other values from {name!r} than in the original")


def _accesses(run: _Run) -> set[tuple[_Event, int, int, View]]:
    """Return each access with its tensor's count of writes so far, which fixes their order."""
    versions: dict[int, int] = {}
    accesses = set()
    for event, operation in run.items():
        for position, view in enumerate(_views(operation)):
            version = versions.get(view.tensor, 0)
            accesses.add((event, position, version, view))
            if position >= len(operation.reads):
                versions[view.tensor] = version + 1
    return accesses


class _Tracer:
    """A `_Tracer` runs a program on element numbers in place of values."""

    def __init__(self, program: Program, traced: set[int], remaining: _Run) -> None:
        self._tensors = program.tensors
        self._traced = traced
        self._remaining = remaining
        self._firsts: dict[Hashable, int] = {}
        self._count = 0
        self._memory: dict[int, NDArray[Any]] = {}

    def reads(self, run: _Run) -> Iterator[tuple[tuple[_Event, int], bytes]]:
        """Yield a digest of what each remaining pass finds in each traced input."""
        import hashlib  # It loads OpenSSL, which most plans have no use for.

        last_uses = {view.tensor: event for event, op in run.items() for view in _views(op)}
        for event, operation in run.items():
            if event not in self._remaining:
                self._cells(operation.writes[0])[...] = self._cells(operation.reads[0])
            else:
                for position, view in self._traced_among(operation.reads):
                    digest = hashlib.blake2b(self._cells(view).tobytes()).digest()
                    yield (event, position), digest
                for position, view in self._traced_among(operation.writes):
                    numbers = self._numbers((event, position), math.prod(view.shape))
                    self._cells(view)[...] = numbers.reshape(view.shape)
            for view in _views(operation):
                if last_uses[view.tensor] == event:
                    self._memory.pop(view.tensor, None)

    def _traced_among(self, views: Sequence[View]) -> Iterator[tuple[int, View]]:
        return (pair for pair in enumerate(views) if pair[1].tensor in self._traced)

    def _numbers(self, source: Hashable, count: int) -> NDArray[Any]:
        """Return unique numbers for a source's elements, the same in both programs."""
        if source not in self._firsts:
            self._firsts[source] = self._count
            self._count += count
        return np.arange(self._firsts[source], self._firsts[source] + count, dtype=np.int64)

    def _cells(self, view: View) -> NDArray[Any]:
        tensor = self._tensors[view.tensor]
        if not all(view.shape):
            return np.zeros(view.shape, np.int64)
        if view.tensor not in self._memory:
            self._memory[view.tensor] = self._numbers(view.tensor, tensor.elements)
        memory, steps = self._memory[view.tensor], (view.row_stride, view.column_stride, 1)
        last = view.offset + sum((n - 1) * step for n, step in zip(view.shape, steps, strict=True))
        if min(view.offset, *steps) < 0 or last >= memory.size:
            _fail(f"{view} lies outside {tensor.name!r}")
        size = memory.itemsize
        strides = [step * size for step in steps]
        return np.ndarray(view.shape, memory.dtype, memory, view.offset * size, strides)
