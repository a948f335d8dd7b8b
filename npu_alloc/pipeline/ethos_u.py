"""The flow for an NPU, where a plan is chosen by its planned bytes and its cycles."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from tflite_frontend.model.graph import Model

from ..backends.tflm.npu_container import build_for_npu
from ..constraints.options import PERFORMANCE, SIZE, Options
from ..constraints.resolved import ResolvedConstraints
from ..lowering.model import lower_model
from ..records.figures import capacity, memory_figures, outcome, with_arena
from ..records.notes import missing_kernels, notes, search_notes, size_notes
from ..records.placement import Placement
from ..records.plan import Outcome, Plan
from ..schedule.npu.budgeting import Budgeter
from ..schedule.npu.candidate import NpuCandidate
from ..support.errors import with_location
from ..target.description import Target
from ..target.memory import Area
from ..verify.plan.checks import verify_placement
from ..verify.plan.rewrites import check_rewrite

_SHARE_LOST_IN_SLICES = 200
"""Weights that are cut into other slices encode to within one part in so many."""


class NpuPlanner:
    def __init__(
        self,
        name: str,
        model: Model,
        constraints: ResolvedConstraints,
        target: Target,
        options: Options,
    ) -> None:
        self._name, self._model, self._constraints = name, model, constraints
        self._target, self._options = target, options
        self._lowered = lower_model(
            model, options.ignore_ops, constraints.fixed, constraints.preserved
        )
        # Each holds its proposal's placement, so no other can come to have that id.
        self._drafts: dict[int, Plan] = {}
        self._weighed: dict[int, Plan] = {}
        with with_location(name):
            self._budgeter = Budgeter(self._lowered.program, constraints, target, options, self)

    def smallest(self) -> tuple[Placement, Outcome]:
        """Its total is exact if a budget for SRAM hangs on the file."""
        smallest, budget = self._budgeter.trade_off.smallest, self._options.budget(Area.SRAM.value)
        self._verify([smallest])
        holds_the_file = budget is not None and self._target.constants_occupy_sram
        totals = self._weigh(smallest) if holds_the_file else self._draft(smallest)
        found = self._outcome(SIZE, smallest)
        return smallest.placement, replace(found, total=totals.outcome.total)

    def plan(self, progress: Callable[[str], None]) -> Plan:
        budgeter, options, constraints = self._budgeter, self._options, self._constraints
        trade_off, strategies = budgeter.trade_off, budgeter.strategies()
        has_limit = capacity(Area.SRAM, constraints.banks, self._target, options) is not None
        strategy = options.optimise or (PERFORMANCE if has_limit else SIZE)
        other = SIZE if strategy == PERFORMANCE else PERFORMANCE
        solved, fast, lanes = strategies[strategy].placement, strategies[PERFORMANCE], None
        if has_limit or strategy == PERFORMANCE:
            strategies[PERFORMANCE], lanes = budgeter.with_lanes(fast)
        # A search that a budget hung on may have found less than the first did.
        smallest = min(trade_off.smallest, *strategies.values(), key=self._bulk)
        ends = smallest, trade_off.within(trade_off.fastest.sram)
        front = budgeter.front(fast) if options.sweep else []
        progress("verifying the plans")
        self._verify([*strategies.values(), *ends, *front])
        chosen = strategies[strategy]
        plan, placement = self._weigh(chosen), chosen.placement
        return replace(
            plan,
            notes=(
                *notes(self._model, self._lowered, placement, self._target),
                *constraints.notes,
                *search_notes(solved, options, gets_lanes=placement is not solved),
                *size_notes(plan),
            ),
            warnings=missing_kernels(self._lowered.cpu_operators),
            outcome=replace(plan.outcome, optimise=strategy),
            alternative=self._outcome(other, strategies[other]),
            ends=(self._outcome(SIZE, ends[0]), self._outcome(PERFORMANCE, ends[1])),
            front=tuple(self._outcome(PERFORMANCE if n else SIZE, p) for n, p in enumerate(front)),
            lanes=lanes if strategy == PERFORMANCE else None,
        )

    def totals(self, candidate: NpuCandidate) -> Mapping[str, int]:
        if not self._options.counts_totals:
            return candidate.placement.used()
        return self._weigh(candidate).outcome.total

    def least_totals(self, candidate: NpuCandidate) -> Mapping[str, int]:
        """The estimate of the file is corrected by the most alike file that has been built."""
        areas = self._target.file_areas
        if id(candidate.placement) in self._weighed or not self._budgets_the_file:
            return self.totals(candidate)
        own, area = self._draft(candidate).outcome.total, self._target.const_area.value
        estimate = candidate.placement.file_bytes
        built = [
            (self._drafts[key].placement.file_bytes, plan.file_bytes)
            for key, plan in self._weighed.items()
        ]
        least = 0
        if built and area in own:
            estimated, size = min(built, key=lambda pair: abs(pair[0] - estimate))
            step = estimate - estimated
            # An upper bound moves several times as fast as the estimate does.
            is_bound = any(plan.most_file_bytes for plan in self._weighed.values())
            doubt = size if is_bound else abs(step) // 2 + size // _SHARE_LOST_IN_SLICES
            least = max(size + step - doubt, 0)
        return {name: total + (least - estimate) * (name in areas) for name, total in own.items()}

    @property
    def _budgets_the_file(self) -> bool:
        options = self._options
        return options.counts_totals and any(a in options.budgets for a in self._target.file_areas)

    def _bulk(self, candidate: NpuCandidate) -> int:
        """With DRAM to spill to, a plan of fewer bytes is no smaller."""
        is_ranked = self._options.counts_totals and not self._budgeter.trade_off.spills
        return candidate.sram if is_ranked else 0

    def _weigh(self, candidate: NpuCandidate) -> Plan:
        """Give the draft, with the size of its file if a budget holds that."""
        key, draft = id(candidate.placement), self._draft(candidate)
        if self._budgets_the_file and key not in self._weighed:
            from .compiling import with_file_size  # Most plans should not pay for this import.

            self._weighed[key] = with_file_size(draft)
        return self._weighed.get(key, draft)

    def _draft(self, candidate: NpuCandidate) -> Plan:
        """Make as much of a plan as a file is built from. Its arena needs no encoded stream."""
        placement, lowered = candidate.placement, self._lowered
        if id(placement) not in self._drafts:
            summed_up = outcome(SIZE, placement, candidate.cycles)
            plan = Plan(
                memory=memory_figures(placement, self._target, self._options),
                operators={"npu": lowered.npu_operator_count, "cpu": len(lowered.cpu_operators)},
                notes=(),
                warnings=(),
                model_path=self._name,
                model=self._model,
                is_precompiled=False,
                target=self._target,
                options=self._options,
                constraints=self._constraints,
                placement=placement,
                cpu_operators=lowered.cpu_operators,
                outcome=summed_up,
                alternative=summed_up,
                ends=(summed_up, summed_up),
                front=(),
                performance=candidate.performance,
                errata=lowered.errata,
            )
            written = build_for_npu(replace(plan, model=replace(plan.model, signatures=()))).model
            self._drafts[id(placement)] = with_arena(plan, written)
        return self._drafts[id(placement)]

    def _outcome(self, strategy: str, candidate: NpuCandidate) -> Outcome:
        return replace(self._draft(candidate).outcome, optimise=strategy)

    def _verify(self, candidates: Iterable[NpuCandidate]) -> None:
        distinct, original_of = {id(p): p for p in candidates}, self._budgeter.trade_off.original_of
        for program in {id(p.program): p.program for p in distinct.values()}.values():
            check_rewrite(original_of(program), program)
        alignment = self._options.cpu_tensor_alignment
        for one in distinct.values():
            verify_placement(
                one.placement, original_of(one.program), self._constraints, self._target, alignment
            )
