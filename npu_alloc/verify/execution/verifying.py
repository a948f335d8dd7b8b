"""This module runs compiled models on the simulator, and compares each pass with the original.

A model for a part with no NPU runs on TFLite Micro itself instead. The simulator then serves where
that is not installed, and to look at the arena's bytes, which the interpreter does not show.

Each CPU operator runs on the reference too. TFLite Micro runs it at its planned offsets. LiteRT
ignores those, so it never tries an operator in place. A tensor that is never stored, because its
copy was left out, is not compared.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Model, operator_name

from ...records.plan import CompiledModel, Verification
from ...records.shared import ResolvedFeed, SharedPlan
from ...support.child_process import CallFailed, TimedOut, time_limit
from ...support.errors import InputError, VerificationError, with_location
from ...support.progress import Progress, no_progress
from ...target.tflm.kernels import missing_kernel
from ..reference.floating import may_abort
from ..reference.host import compare_on_host
from ..reference.interpreters import TFLITE_MICRO, Arrays, Reference
from ..reference.model_faults import check_consistent, check_interfaces, check_simulable
from ..reference.original import Expected, installed_interpreters, random_inputs, run_original
from ..reference.repairs import check_repairs
from ..reference.tosa import TOSA_REFERENCE, require_tosa_reference, run_tosa
from ..simulator import Board, BoardRange, Simulator
from .comparing import Comparer
from .progress import RunProgress

DEFAULT_RUNS = 3
DEFAULT_TIME_LIMIT = 20
"""The limit is in seconds. It applies only to a model with a loop, as any other must end."""


@frozen
class _Settings:
    runs: int
    seed: int
    time_limit: float
    progress: Progress

    def for_model(self, model: CompiledModel, models: int) -> _Settings:
        """Return settings whose progress names the model, if it is one of several."""
        name = f"{model.plan.model_name}: " if models > 1 else ""
        return replace(self, progress=lambda stage: self.progress(name + stage))


def require_reference(model: Model) -> None:
    """Raise `InputError` unless something is installed that a model can be compared with."""
    if model.is_tosa:
        require_tosa_reference()
    else:
        installed_interpreters()


def verify_model(
    compiled: CompiledModel,
    *,
    runs: int = DEFAULT_RUNS,
    seed: int = 0,
    time_limit: float = DEFAULT_TIME_LIMIT,
    progress: Progress | None = None,
) -> Verification:
    """Check that a compiled model computes what its original does, on random inputs.

    A `VerificationError` names the first pass that goes wrong. The runs follow one another, so that
    damaged state shows. This function needs the extra `verify`, or `tosa` for a TOSA graph.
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
    """Verify the models of a shared arena, which take turns in one simulated memory."""
    planned = [id(plan.constraints) for plan in shared.plans]
    if [id(model.plan.constraints) for model in compiled] != planned:
        raise InputError("the models are not those of the shared plan. Compile its plans in order.")
    settings = _Settings(runs, seed, time_limit, progress or no_progress)
    return _verify(compiled, shared.links, settings)


def _verify(
    compiled: Sequence[CompiledModel], links: Sequence[ResolvedFeed], settings: _Settings
) -> list[Verification]:
    """Verify the models within the time limit, and blame a faulty original where there is one."""
    if settings.runs < 1 or settings.seed < 0:
        raise InputError("verifying needs 1 run or more, and a seed of 0 or more.")
    if not settings.time_limit > 0:
        raise InputError(f"the time limit is {settings.time_limit:g} s. Give more than 0.")
    _check_originals(compiled, check_interfaces)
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
        (name, loop), others = loops[0], " or another loop" if len(loops) > 1 else ""
        raise InputError(
            f"{name}: it cannot be verified, because on random inputs {loop}{others} had not ended "
            f"after the limit of {settings.time_limit:g} s. Give the loop a bound, or raise "
            "--verify-time-limit."
        ) from None


def _check_originals(compiled: Sequence[CompiledModel], check: Callable[[Model], None]) -> None:
    """Look for the faults that a TFLite model can have. A TOSA graph's show when it is read."""
    for plan in (model.plan for model in compiled if not model.plan.model.is_tosa):
        with with_location(plan.model_name):
            check(plan.model)


def _compare(
    compiled: Sequence[CompiledModel], links: Sequence[ResolvedFeed], settings: _Settings
) -> list[Verification]:
    is_stock = compiled[0].plan.rewrite and not any(m.plan.placement.external for m in compiled)
    if not is_stock or TFLITE_MICRO not in installed_interpreters():
        return _simulate(compiled, links, settings)
    results = []
    for model in compiled:
        progress = settings.for_model(model, len(compiled)).progress
        with with_location(model.plan.model_name):
            results.append(compare_on_host(model, settings.runs, settings.seed, progress))
    constraints = compiled[0].plan.constraints
    if len(compiled) == 1 and not constraints.preserved and not constraints.arena.reserved:
        return results
    return [replace(one, interpreted=True) for one in _simulate(compiled, links, settings)]


def _simulate(
    compiled: Sequence[CompiledModel], links: Sequence[ResolvedFeed], settings: _Settings
) -> list[Verification]:
    """Run the models in turn on one simulated board, and check each against its reference."""
    _check_originals(compiled, check_simulable)
    files, runs = [model.plan.request.read_back(model.data) for model in compiled], settings.runs
    board, runners = Board(files, settings.seed), list[_Runner]()
    for number, (model, file) in enumerate(zip(compiled, files, strict=True)):
        fed = {
            link.input: [runners[link.source].values(run)[link.output] for run in range(runs)]
            for link in links
            if link.target == number
        }
        own = settings.for_model(model, len(compiled))
        with with_location(model.plan.model_name):
            inputs = random_inputs(model.plan.model.subgraphs[0], runs, settings.seed, fed)
            expected = _expected_results(model, inputs, own.progress)
        runners.append(_Runner(model, file, board, expected, fed, own))
    for run in range(runs):
        for runner in runners:
            runner.run(run)
            for other in runners:
                other.check_left_alone(runner)
    return [runner.verification() for runner in runners]


def _expected_results(
    compiled: CompiledModel, inputs: list[Arrays], progress: Progress
) -> Expected:
    """Return the reference's values, or the true values where an integer kernel is wrong."""

    def announce(run: str) -> None:
        progress(f"running the original on the reference kernels, {run}")

    model = compiled.plan.model
    if model.is_tosa:
        return run_tosa(model, inputs, announce)
    on_npu = {
        (origin.source.subgraph, position)
        for origins in compiled.origins.values()
        for origin in origins
        for position in origin.source.operators
    }
    errata = compiled.plan.errata
    floating = {(e.subgraph, e.position) for e in errata if e.fault.has_no_integer_form}
    try:
        return run_original(model, inputs, on_npu, floating, announce)
    except InputError:
        graphs = model.subgraphs
        aborting = {(n, at) for n, at in on_npu if may_abort(graphs[n].operators[at], graphs[n])}
        if aborting:
            return run_original(model, inputs, on_npu, floating | aborting, announce)
        raise


class _Runner:
    """A `_Runner` simulates and checks the runs of one model."""

    def __init__(
        self,
        compiled: CompiledModel,
        file: Model,
        board: Board,
        expected: Expected,
        fed: Collection[int],
        settings: _Settings,
    ) -> None:
        self._expected, self._reference = expected, expected.interpreter.name
        self._plan, self._board, self._fed = compiled.plan, board, fed
        self._cpu = _CpuKernels(expected.interpreter)
        self._simulator = Simulator(file, self._cpu.run, board)
        progress = RunProgress(compiled, file, settings.progress)
        self._comparer = Comparer(compiled, expected, settings.time_limit, progress)
        self._preserved = dict(self._board_ranges(self._plan.constraints.preserved))
        self._reserved = {
            BoardRange(bank.is_cache, extent.start, extent.stop): f"what {extent.origin} reserves"
            for bank in self._plan.constraints.banks
            for extent in bank.reserved
            if not bank.is_further
        }
        self._lasting: dict[BoardRange, tuple[int, bytes]] = {}

    def values(self, run: int) -> dict[int, NDArray[Any]]:
        """Return the reference's value of each tensor of the main subgraph in a run."""
        inputs = zip(self._plan.model.subgraphs[0].inputs, self._expected.inputs[run], strict=True)
        return dict(inputs) | self._expected.tensors[run]

    def run(self, run: int) -> None:
        """Simulate one run, and check its results and its reserved and preserved bytes."""
        main, tensors = self._plan.model.subgraphs[0], self.values(run)
        label = f"run {run + 1} of {len(self._expected.inputs)}"
        self._comparer.start(label, self._expected.tensors[run])
        before = {extent: self._board.read(extent) for extent in self._reserved}
        spared = [*self._reserved, *(kept for kept in self._preserved.values() if kept.is_fast)]
        streamed = self._plan.request.streamed_input
        inputs = [None if i in self._fed else tensors[i] for i in main.inputs if i != streamed]
        frame = None if streamed is None else tensors[streamed]
        try:
            results = self._simulator.invoke(inputs, self._comparer, spared, frame)
        except VerificationError as error:
            self._check_comparable(error)
            raise
        except CallFailed as error:
            evidence = f"{self._reference} runs the original, but here says: {error}"
            raise VerificationError("CPU operator", evidence) from None
        for index, values in zip(main.outputs, results, strict=True):
            self._comparer.compare("the end of the run", index, values.ravel())
        for extent, data in before.items():
            if self._board.read(extent) != data:
                raise VerificationError("reserved", f"the run changes {self._reserved[extent]}")
        state = self._plan.placement.schedule.program.state
        for tensor, extent in self._preserved.items():
            is_known = tensor in tensors and tensor not in state
            if is_known and self._board.read(extent) != tensors[tensor].tobytes():
                raise VerificationError("preserved", f"{self._name(tensor)} is not intact")
        fed = {extent for _, extent in self._board_ranges(self._fed)}  # The feeder renews these.
        self._lasting = {
            extent: (tensor, self._board.read(extent))
            for tensor, extent in (*self._board_ranges(state), *self._preserved.items())
            if extent not in fed
        }

    def _check_comparable(self, error: VerificationError) -> None:
        """Raise `InputError` if a mismatch may come from allowed rounding in a called subgraph.
        Such a difference is reset only in the main subgraph, so elsewhere it may grow."""
        inner = sorted(place for place in self._expected.bounds if place[0])
        if error.check == "mismatch" and inner:
            number, position = inner[0]
            name = operator_name(self._plan.model.subgraphs[number], number, position)
            raise InputError(
                f"{self._plan.model_name}: it cannot be verified, because {name} may round "
                f"otherwise than on {self._reference}, and inside a subgraph that "
                "difference cannot be kept from growing. Unroll the loop or the branch."
            ) from None

    def check_left_alone(self, other: _Runner) -> None:
        """Check that the run of `other` spared this model's state and preserved tensors."""
        for extent, (tensor, data) in self._lasting.items():
            if self._board.read(extent) != data:
                evidence = f"{other._plan.model_name} changes {self._name(tensor)}"
                raise VerificationError("shared arena", evidence)

    def verification(self) -> Verification:
        arena, cache = self._simulator.touched
        return Verification(
            reference=self._reference,
            runs=len(self._expected.inputs),
            tensors=len(self._comparer.seen),
            inexact=tuple(self._comparer.inexact),
            warnings=tuple(self._cpu.warnings.values()),
            arena_touched=arena,
            cache_touched=cache,
            preserved=len(self._preserved),
        )

    def _board_ranges(self, tensors: Iterable[int]) -> Iterator[tuple[int, BoardRange]]:
        placement = self._plan.placement
        for tensor in tensors:
            if place := placement.find(tensor):
                size = placement.schedule.program.tensors[tensor].size_bytes
                yield tensor, BoardRange(place[0].is_cache, place[1], place[1] + size)

    def _name(self, tensor: int) -> str:
        name = self._plan.placement.schedule.program.tensors[tensor].name
        return f"{name!r} of {self._plan.model_name}"


class _CpuKernels:
    """`_CpuKernels` runs CPU operators on the reference. The firmware will run them on TFLite
    Micro, so if that is not the reference, each operator that it refuses gets a warning."""

    def __init__(self, reference: Reference) -> None:
        self.warnings: dict[str, str] = {}
        self._reference = reference
        self._try_tflm = reference not in (TFLITE_MICRO, TOSA_REFERENCE) and (
            TFLITE_MICRO in installed_interpreters()
        )

    def run(self, model: Model, runs: Sequence[Arrays]) -> list[Arrays]:
        graph = model.subgraphs[0]
        (op,) = graph.operators
        # The plan has warned of missing kernels already.
        if self._try_tflm and op.outputs and not missing_kernel(op, graph):
            try:
                TFLITE_MICRO.run(model, runs)
            except CallFailed as error:
                name = f"the {op.label} that makes {graph.tensors[op.outputs[0]].name!r}"
                self.warnings[name] = (
                    f"TFLite Micro refuses {name} ({error}), which stays on the CPU. Register a "
                    "kernel of your own, or export the model without it."
                )
        return self._reference.run(model, runs)
