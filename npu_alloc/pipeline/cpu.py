"""The flow for a part with no NPU, where a plan is judged by TFLite Micro's whole arena."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from tflite_frontend.model.errors import ModelError
from tflite_frontend.model.graph import Model
from tflite_frontend.model.offline_plan import read_offline_plan
from tflite_frontend.model.patching import patch_model

from ..constraints.options import PERFORMANCE, SIZE, Options
from ..constraints.resolved import ResolvedConstraints
from ..lowering.on_cpu import lower_for_cpu
from ..records.figures import capacity, memory_figures
from ..records.notes import missing_kernels, notes_on_sizes, search_notes
from ..records.placement import Placement
from ..records.plan import Arena, Outcome, Performance, Plan, Rewrite, StripedOperators
from ..schedule.cpu.tradeoff import CpuCandidate, CpuTradeOff, macs_by_subgraph
from ..schedule.placing import with_constants
from ..support.errors import DoesNotFitError, InputError, with_location
from ..target.description import Target
from ..target.estimates import patch_bytes
from ..target.memory import Area
from ..target.tflm.arena import arena_of
from ..target.tflm.builds import ANY, KERNELS
from ..verify.plan.checks import verify_placement
from ..verify.plan.rewrites import check_rewrite
from ..verify.plan.same_rows import check_same_rows

_NOTHING_ON_AN_NPU = Performance((), 0)


class CpuPlanner:
    def __init__(
        self,
        name: str,
        model: Model,
        constraints: ResolvedConstraints,
        target: Target,
        options: Options,
    ) -> None:
        if further := [bank for bank in constraints.banks if not bank.is_arena]:
            raise InputError(
                f"{further[0].origin}: with no NPU, TFLite Micro has its arena and no other "
                f"memory. Remove {further[0].name}."
            )
        self._name, self._model, self._constraints = name, model, constraints
        self._target, self._options = target, options
        self._placements: dict[int, Placement] = {}
        self._lowered = lower_for_cpu(model, constraints.fixed, constraints.preserved)
        with with_location(name):
            self._trade_off = CpuTradeOff(
                model, self._lowered.program, constraints, target, options
            )
            self._smallest = self._trade_off.smallest
        arena, size = constraints.arena, self._smallest.size
        # For a shared arena, the runtime's bytes are checked once all the models are planned.
        own = size if constraints.shared_arena_bytes is None else self._smallest.arena.planned
        if arena.size is not None and own > arena.size:
            raise DoesNotFitError(
                f"no plan found that fits the memories: {arena.sized_by} gives {arena.name} "
                f"{arena.size:,} B, and the smallest plan needs an estimated {size:,} B, of which "
                f"{self._smallest.arena.planned:,} B are planned. Raise that size."
            )

    def smallest(self) -> tuple[Placement, Outcome]:
        self._verify([self._smallest])
        return self._placement(self._smallest), self._outcome(SIZE, self._smallest)

    def plan(self, progress: Callable[[str], None]) -> Plan:
        trade_off, model, options = self._trade_off, self._model, self._options
        limit = capacity(Area.SRAM, self._constraints.banks, self._target, options)
        strategies = self._strategies(limit)
        strategy = options.optimise or (SIZE if limit is None else PERFORMANCE)
        other = SIZE if strategy == PERFORMANCE else PERFORMANCE
        size = self._constraints.arena.size
        ends = self._smallest, trade_off.fastest if size is None else trade_off.within(size)
        front = trade_off.front(limit) if options.sweep else []
        front = [one for one in front if one.size <= ends[1].size]
        progress("verifying the plans")
        self._verify([*strategies.values(), *ends, *front])
        chosen = strategies[strategy]
        placement, kernels = self._placement(chosen), options.kernels_on_cpu
        others = (name for name in KERNELS if name not in (kernels, ANY))
        arena = Arena(
            kernels,
            chosen.arena,
            before=trade_off.stock,
            with_others={name: chosen.arenas[name].total for name in others},
        )
        runtime_bytes = chosen.size - placement.arena.size
        plan = Plan(
            memory=memory_figures(placement, self._target, options, runtime_bytes),
            operators={"npu": 0, "cpu": len(self._lowered.cpu_operators)},
            notes=(
                *notes_on_sizes(model, placement, self._target),
                *self._notes(chosen),
                *self._constraints.notes,
                *search_notes(placement, options, gets_lanes=False),
            ),
            warnings=missing_kernels(self._lowered.cpu_operators),
            model_path=self._name,
            model=model,
            is_precompiled=False,
            target=self._target,
            options=options,
            constraints=self._constraints,
            placement=placement,
            cpu_operators=self._lowered.cpu_operators,
            outcome=self._outcome(strategy, chosen),
            alternative=self._outcome(other, strategies[other]),
            ends=(self._outcome(SIZE, ends[0]), self._outcome(PERFORMANCE, ends[1])),
            front=tuple(self._outcome(PERFORMANCE if n else SIZE, c) for n, c in enumerate(front)),
            performance=_NOTHING_ON_AN_NPU,
            arena=arena,
            rewrite=self._rewrite(chosen),
        )
        if options.budget(self._target.const_area.value) is None:
            return plan
        from .compiling import with_file_size  # Most plans should not pay for this import.

        return with_file_size(plan)

    def _strategies(self, limit: int | None) -> dict[str, CpuCandidate]:
        """Stripes take flash, so a budget for that can rule out the plans that have most."""
        trade_off, area = self._trade_off, self._target.const_area.value
        small = self._smallest
        fast = trade_off.fastest if limit is None else trade_off.within(limit)
        budget, besides = (
            self._options.budget(area),
            self._constraints.other_models_bytes.get(area, 0),
        )

        def excess(candidate: CpuCandidate) -> int:
            return 0 if budget is None else max(self._file_bytes(candidate) + besides - budget, 0)

        if excess(small) or excess(fast):
            front = trade_off.front(limit)
            able = [small, fast, *(c for c in front if limit is None or trade_off.need(c) <= limit)]
            small = min(able, key=lambda candidate: (excess(candidate), candidate.size))
            fast = min(able, key=lambda candidate: (excess(candidate), candidate.work))
        return {SIZE: small, PERFORMANCE: fast}

    def _verify(self, candidates: Iterable[CpuCandidate]) -> None:
        """But for the runtime's own placement, for which the file does not answer."""
        alignment = self._options.cpu_tensor_alignment
        for one in {id(c): c for c in candidates if c.has_offline_plan}.values():
            check_rewrite(self._lowered.program, one.ordered)
            placement = self._placement(one)
            verify_placement(
                placement, placement.schedule.program, self._constraints, self._target, alignment
            )
            if one.spans:
                check_same_rows(self._model, one.written)

    def _placement(self, candidate: CpuCandidate) -> Placement:
        if id(candidate) not in self._placements:
            self._placements[id(candidate)] = with_constants(
                candidate.placement, self._target, _NOTHING_ON_AN_NPU, self._file_bytes(candidate)
            )
        return self._placements[id(candidate)]

    def _file_bytes(self, candidate: CpuCandidate) -> int:
        """An estimate, unless a budget hangs on it. That is 0 for a model that has no file."""
        size, written = len(self._model.file), candidate.written
        if self._options.budget(self._target.const_area.value) is not None:
            with suppress(ModelError):  # Whoever writes the file is told.
                return len(patch_model(written))
        if size and candidate.has_offline_plan:
            size += patch_bytes(len(written.tensors_by_id()), candidate.extra_operators)
        return size

    def _outcome(self, strategy: str, candidate: CpuCandidate) -> Outcome:
        used = self._placement(candidate).used() | {Area.SRAM.value: candidate.size}
        stripes = sum(len(span.stripes) for span in candidate.spans)
        return Outcome(strategy, used, used, len(candidate.spans), stripes, None, *candidate.work)

    def _rewrite(self, chosen: CpuCandidate) -> Rewrite:
        before, after = (
            {op.label for graph in model.subgraphs for op in graph.operators}
            for model in (self._model, chosen.written)
        )
        return Rewrite(
            written=chosen.written,
            has_offline_plan=chosen.has_offline_plan,
            is_reordered=chosen.has_offline_plan and chosen.ordered is not self._lowered.program,
            macs=sum(macs_by_subgraph(self._model)),
            spans=tuple(
                StripedOperators(span.passes[0].name, span.passes[-1].name, len(span.stripes))
                for span in chosen.spans
            ),
            new_kernels=tuple(sorted(after - before)),
        )

    def _notes(self, chosen: CpuCandidate) -> Iterator[str]:
        trade_off, stock = self._trade_off, self._trade_off.stock.total
        if not chosen.has_offline_plan:
            why = "would add an operator to the graph"
            if kernels := trade_off.loses(trade_off.unstriped):
                size = trade_off.unstriped.size
                why = f"needs {size:,} B, and loses to TFLite Micro's own planner"
                if size == stock:
                    why = f"only equals TFLite Micro's own planner, and loses to it with {kernels}"
            yield f"Our plan {why}, so the model is written without it."
        elif chosen.size > stock:
            yield (
                f"TFLite Micro's own planner needs only {stock:,} B, but it would not "
                f"{trade_off.need_for_a_plan}, so the model is written with our plan."
            )
        if read_offline_plan(self._model) is not None:
            given = arena_of(self._model, self._options.kernels_on_cpu).total
            caveat = ", but it is unchecked, and may suit only some kernels" * (given < chosen.size)
            yield f"The model's own offline plan is dropped. That needs {given:,} B{caveat}."
