"""Runs compiled models on the simulator, and holds each to its original pass by pass.

A model for a part with no NPU runs on TFLite Micro itself instead. The simulator then serves where
that is not installed, and to look at the arena's bytes, which the interpreter does not show.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from tflite_frontend import read_model
from tflite_frontend.model.graph import Model, operator_name

from ...records.plan import CompiledModel, Verification
from ...records.shared import ResolvedFeed, SharedPlan
from ...support.child_process import CallFailed, TimedOut, time_limit
from ...support.errors import InputError, VerificationError, with_location
from ...support.progress import Progress, no_progress
from ...target.tflm.kernels import missing_kernel
from ..reference.fitness import check_consistent, check_ends, check_simulable
from ..reference.floating import may_abort
from ..reference.host import compare_on_host
from ..reference.interpreters import TFLITE_MICRO, Arrays, Interpreter
from ..reference.original import Expected, installed_interpreters, random_inputs, run_original
from ..reference.repairs import check_repairs
from ..simulator import Board, BoardRange, Simulator
from .comparing import Comparer

DEFAULT_RUNS = 3
DEFAULT_TIME_LIMIT = 20
"""In seconds. It holds only for a model with a loop, as any other is sure to end."""


@dataclass(frozen=True, slots=True)
class _Settings:
    runs: int
    seed: int
    time_limit: float
    progress: Progress


def verify_model(
    compiled: CompiledModel,
    *,
    runs: int = DEFAULT_RUNS,
    seed: int = 0,
    time_limit: float = DEFAULT_TIME_LIMIT,
    progress: Progress | None = None,
) -> Verification:
    """Raises `VerificationError`, which names the first pass that goes wrong.

    The runs follow one another, so that damaged state shows. It needs the extra `verify`.
    """
    return _verify([compiled], (), _Settings(runs, seed, time_limit, progress or no_progress))[0]


def verify_shared(
    shared: SharedPlan,
    compiled: Sequence[CompiledModel],
    *,
    runs: int = DEFAULT_RUNS,
    seed: int = 0,
    time_limit: float = DEFAULT_TIME_LIMIT,
    progress: Progress | None = None,
) -> list[Verification]:
    """The same for the models of a shared arena, which take turns in one simulated memory."""
    if [id(model.plan.constraints) for model in compiled] != [
        id(plan.constraints) for plan in shared.plans
    ]:
        raise InputError("the models are not those of the shared plan. Compile its plans in order.")
    return _verify(
        compiled, shared.links, _Settings(runs, seed, time_limit, progress or no_progress)
    )


def _verify(
    compiled: Sequence[CompiledModel], links: Sequence[ResolvedFeed], settings: _Settings
) -> list[Verification]:
    if settings.runs < 1 or settings.seed < 0:
        raise InputError("verifying needs 1 run or more, and a seed of 0 or more.")
    if not settings.time_limit > 0:
        raise InputError(f"the time limit is {settings.time_limit:g} s. Give more than 0.")
    _check_originals(compiled, check_ends)
    _check_originals(compiled, partial(check_repairs, runs=settings.runs, seed=settings.seed))
    loops = [
        (model.plan.model_name, operator_name(graph, number, position))
        for model in compiled
        for number, graph in enumerate(model.plan.model.subgraphs)
        for position, op in enumerate(graph.operators)
        if op.kind == "WHILE"
    ]
    try:
        with time_limit(settings.time_limit if loops else None):
            try:
                return _compare(compiled, links, settings)
            except VerificationError:
                _check_originals(compiled, check_consistent)
                raise
    except TimedOut:
        (name, loop), others = loops[0], " or another loop" * (len(loops) > 1)
        raise InputError(
            f"{name}: it cannot be verified, because on random inputs {loop}{others} had not ended "
            f"after the limit of {settings.time_limit:g} s. Give the loop a bound, or raise "
            "--verify-time-limit."
        ) from None


def _check_originals(compiled: Sequence[CompiledModel], check: Callable[[Model], None]) -> None:
    for model in compiled:
        with with_location(model.plan.model_name):
            check(model.plan.model)


def _compare(
    compiled: Sequence[CompiledModel], links: Sequence[ResolvedFeed], settings: _Settings
) -> list[Verification]:
    if not compiled[0].plan.rewrite or TFLITE_MICRO not in installed_interpreters():
        return _in_turn(compiled, links, settings)
    settings.progress("running the original and the written model on TFLite Micro")
    found = []
    for model in compiled:
        with with_location(model.plan.model_name):
            found.append(compare_on_host(model, settings.runs, settings.seed))
    constraints = compiled[0].plan.constraints
    if len(compiled) == 1 and not constraints.preserved and not constraints.arena.reserved:
        return found
    return [replace(one, interpreted=True) for one in _in_turn(compiled, links, settings)]


def _in_turn(
    compiled: Sequence[CompiledModel], links: Sequence[ResolvedFeed], settings: _Settings
) -> list[Verification]:
    _check_originals(compiled, check_simulable)
    files, runs = [read_model(model.data) for model in compiled], settings.runs
    board, runners = Board(files, settings.seed), list[_Runner]()
    for number, (model, file) in enumerate(zip(compiled, files, strict=True)):
        fed = {
            link.input: [runners[link.source].values(run)[link.output] for run in range(runs)]
            for link in links
            if link.target == number
        }
        settings.progress("running the original on the reference kernels")
        with with_location(model.plan.model_name):
            inputs = random_inputs(model.plan.model.subgraphs[0], runs, settings.seed, fed)
            expected = expected_of(model, inputs)
        runners.append(_Runner(model, file, board, expected, fed, settings))
    for run in range(runs):
        for runner in runners:
            runner.run(run)
            for other in runners:
                other.check_left_alone(runner)
    return [runner.verification() for runner in runners]


def expected_of(compiled: CompiledModel, inputs: list[Arrays]) -> Expected:
    """Return what a compiled model must compute from those inputs: the reference's values, or the
    true ones where its kernel is wrong."""
    model = compiled.plan.model
    on_npu = {
        (origin.source.subgraph, position)
        for origins in compiled.origins.values()
        for origin in origins
        for position in origin.source.operators
    }
    errata = compiled.plan.errata
    floating = {(e.subgraph, e.position) for e in errata if e.fault.has_no_integer_form}
    try:
        return run_original(model, inputs, on_npu, floating)
    except InputError:
        graphs = model.subgraphs
        if wide := {(n, at) for n, at in on_npu if may_abort(graphs[n].operators[at], graphs[n])}:
            return run_original(model, inputs, on_npu, floating | wide)
        raise


class _Runner:
    """One model's share of the runs."""

    def __init__(
        self,
        compiled: CompiledModel,
        file: Model,
        board: Board,
        expected: Expected,
        fed: Collection[int],
        settings: _Settings,
    ) -> None:
        self._expected = expected
        self._plan, self._board, self._fed = compiled.plan, board, fed
        self._cpu = _Cpu(expected.interpreter)
        self._simulator = Simulator(file, self._cpu.run, board)
        self._comparer = Comparer(compiled, expected, settings.time_limit, settings.progress)
        self._preserved = dict(self._spans(self._plan.constraints.preserved))
        self._reserved = {
            BoardRange(bank.is_cache, span.start, span.stop): f"what {span.origin} reserves"
            for bank in self._plan.constraints.banks
            for span in bank.reserved
            if not bank.is_further
        }
        self._lasting: dict[BoardRange, tuple[int, bytes]] = {}

    def values(self, run: int) -> dict[int, NDArray[Any]]:
        """What the reference has in each tensor of the main subgraph."""
        inputs = zip(self._plan.model.subgraphs[0].inputs, self._expected.inputs[run], strict=True)
        return dict(inputs) | self._expected.tensors[run]

    def run(self, run: int) -> None:
        main, tensors = self._plan.model.subgraphs[0], self.values(run)
        self._comparer.start(
            f"run {run + 1} of {len(self._expected.inputs)}", self._expected.tensors[run]
        )
        before = {span: self._board.read(span) for span in self._reserved}
        spared = [*self._reserved, *(span for span in self._preserved.values() if span.is_fast)]
        try:
            results = self._simulator.invoke(
                [None if index in self._fed else tensors[index] for index in main.inputs],
                self._comparer,
                spared,
            )
        except VerificationError as error:
            self._check_comparable(error)
            raise
        except CallFailed as error:
            name = self._expected.interpreter.name
            raise VerificationError(
                "CPU operator", f"{name} runs the original, but here says: {error}"
            ) from None
        for index, values in zip(main.outputs, results, strict=True):
            self._comparer.compare("the end of the run", index, values.ravel(), slice(None))
        for span, data in before.items():
            if self._board.read(span) != data:
                raise VerificationError("reserved", f"the run changes {self._reserved[span]}")
        state = self._plan.placement.schedule.program.state
        for tensor, span in self._preserved.items():
            is_known = tensor in tensors and tensor not in state
            if is_known and self._board.read(span) != tensors[tensor].tobytes():
                raise VerificationError("preserved", f"{self._name(tensor)} is not intact")
        fed = {span for _, span in self._spans(self._fed)}  # Its maker renews it.
        self._lasting = {
            span: (tensor, self._board.read(span))
            for tensor, span in (*self._spans(state), *self._preserved.items())
            if span not in fed
        }

    def _check_comparable(self, error: VerificationError) -> None:
        """A difference that is allowed is taken out again only in the main subgraph. In a callee
        it goes on, and may grow."""
        inner = sorted(place for place in self._expected.bounds if place[0])
        if error.check == "mismatch" and inner:
            number, position = inner[0]
            name = operator_name(self._plan.model.subgraphs[number], number, position)
            raise InputError(
                f"{self._plan.model_name}: it cannot be verified, because {name} may round "
                f"otherwise than on {self._expected.interpreter.name}, and inside a subgraph that "
                "difference cannot be kept from growing. Unroll the loop or the branch."
            ) from None

    def check_left_alone(self, other: _Runner) -> None:
        for span, (tensor, data) in self._lasting.items():
            if self._board.read(span) != data:
                raise VerificationError(
                    "shared arena", f"{other._plan.model_name} changes {self._name(tensor)}"
                )

    def verification(self) -> Verification:
        arena, cache = self._simulator.touched
        return Verification(
            reference=self._expected.interpreter.name,
            runs=len(self._expected.inputs),
            tensors=len(self._comparer.seen),
            inexact=tuple(self._comparer.inexact),
            warnings=tuple(self._cpu.warnings.values()),
            arena_touched=arena,
            cache_touched=cache,
            preserved=len(self._preserved),
        )

    def _spans(self, tensors: Iterable[int]) -> Iterator[tuple[int, BoardRange]]:
        placement = self._plan.placement
        for tensor in tensors:
            if place := placement.find(tensor):
                size = placement.schedule.program.tensors[tensor].size_bytes
                yield tensor, BoardRange(place[0].is_cache, place[1], place[1] + size)

    def _name(self, tensor: int) -> str:
        name = self._plan.placement.schedule.program.tensors[tensor].name
        return f"{name!r} of {self._plan.model_name}"


class _Cpu:
    """Runs CPU operators on the reference. The firmware will run them on TFLite Micro, so if
    that is not the reference, it is at least asked whether it takes each."""

    def __init__(self, reference: Interpreter) -> None:
        self.warnings: dict[str, str] = {}
        self._reference = reference
        self._asks = reference is not TFLITE_MICRO and TFLITE_MICRO in installed_interpreters()

    def run(self, model: Model, runs: Sequence[Arrays]) -> list[Arrays]:
        graph = model.subgraphs[0]
        (op,) = graph.operators
        if self._asks and op.outputs and not missing_kernel(op, graph):  # The plan warns of those.
            try:
                TFLITE_MICRO.run(model, runs)
            except CallFailed as error:
                name = f"the {op.label} that makes {graph.tensors[op.outputs[0]].name!r}"
                self.warnings[name] = (
                    f"TFLite Micro refuses {name} ({error}), which stays on the CPU. Register a "
                    "kernel of your own, or export the model without it."
                )
        return self._reference.run(model, runs)
