"""This module trades the whole arena against MACs, for a part with no NPU.

Each candidate is placed, built as a model, and judged by what TFLite Micro would need for that
model. The runtime's own planner is a candidate too.

Under --kernels any, a plan must not need more than the original with any one set of kernels, unless
only such a plan meets a limit on SRAM. Our plan always stays if something depends on its offsets:
constraints, a shared arena, a wider alignment, level 0, or state that is not marked as a variable.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from tflite_frontend.ir.program import Program
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Model
from tflite_frontend.model.offline_plan import without_offline_plan

from ...allocators.bounds import least_top
from ...backends.tflm.cpu_container import build_for_cpu
from ...liveness.requirements import Requirements
from ...records.placement import Placement
from ...records.request import Request
from ...support.errors import InputError
from ...target.memory import Area
from ...target.tflm.arena import arenas_of
from ...target.tflm.builds import ANY, KERNELS, ArenaSize
from ..allocation import CachedAllocator
from ..effort import attempts_for
from ..ordering import reordered
from .choosing import Cover, covers_of
from .placing import CpuPlacement, cpu_problem
from .stock import stock_placement, why_a_plan_is_needed
from .stripe_padding import macs_of
from .stripe_rewrite import StripedSpan, with_stripes
from .survey import Survey

_ATTEMPTS = 6  # So many covers are placed for the smallest plan, and fewer for a long program.
_COVERS_PER_ATTEMPT = 8  # Even refused covers end the search after so many.
_TURNS = 8  # The other direction is tried at this many of a cover's spans.


@frozen
class CpuCandidate:
    placement: Placement
    written: Model
    arena: ArenaSize
    arenas: Mapping[str, ArenaSize]
    """The model needs these arenas with each set of kernels."""
    ordered: Program
    """This is the program before it had stripes."""
    spans: tuple[StripedSpan, ...] = ()
    extra_macs: int = 0
    extra_operators: int = 0
    has_offline_plan: bool = True

    @property
    def sram(self) -> int:
        return self.arena.total

    @property
    def cost(self) -> tuple[int, int]:
        return self.extra_macs, self.extra_operators


class CpuTradeOff:
    """Under --kernels any, `may_lose` admits candidates that lower the arena for all kernels
    together, but raise it for some."""

    def __init__(self, request: Request, program: Program, may_lose: bool = False) -> None:
        self._model = model = request.model
        self._constraints = constraints = request.constraints
        self._options = options = request.options
        self._may_lose = may_lose or options.as_first_release
        self.refused: dict[int, CpuCandidate] = {}
        """Only `may_lose` would admit these candidates. The keys are the ids of their covers."""
        self._other_models_sram = constraints.other_models_bytes.get(Area.SRAM.value, 0)
        self._solver = CachedAllocator(options)
        self._attempts = attempts_for(program, _ATTEMPTS)
        self._made: dict[int, CpuCandidate | None] = {}
        self._forms: list[Requirements] = []
        self._stock = arenas_of(without_offline_plan(model))
        self.stock = self._stock[options.kernels_on_cpu]
        self.need_for_a_plan = why_a_plan_is_needed(model, constraints, options)
        may_move = options.rewrites and not options.keep_graph
        # The file's order comes first, to win ties. Pins may hold in only one of the two.
        failure = None
        moved = reordered(program) if may_move else program
        for form in [program] if moved is program else [program, moved]:
            try:
                self._forms.append(Requirements(form, constraints, options))
            except InputError as error:
                failure = failure or error
        if failure and not self._forms:
            raise failure

    @cached_property
    def fastest(self) -> CpuCandidate:
        """Return our plan with no stripes, or the runtime's own placement if that is better."""
        ours, model, options = self.unstriped, self._model, self._options
        is_changed = len(ours.written.tensors_by_id()) > len(model.tensors_by_id())
        if options.keep_graph and is_changed and self.need_for_a_plan:
            raise InputError(
                f"the graph cannot be kept as it is: without one more RESHAPE or tensor, TFLite "
                f"Micro would not {self.need_for_a_plan}. Leave out --keep-graph."
            )
        if not (options.keep_graph and is_changed) and self._is_acceptable(ours):
            return ours
        placement = stock_placement(model, self._constraints, options)
        bare, order = without_offline_plan(model), placement.schedule.program
        return CpuCandidate(placement, bare, self.stock, self._stock, order, has_offline_plan=False)

    def kernels_that_lose(self, ours: CpuCandidate) -> str | None:
        """Name kernels with which the runtime's own planner needs less or, where that will not do,
        our plan with no stripes. All count, unless the user has named some and `ours` gains."""
        named, plain = self._options.kernels_on_cpu, self._plain_arenas()
        sets = [named] if named != ANY and ours.sram < plain[named].total else [named, *KERNELS]
        return next((k for k in sets if ours.arenas[k].total > plain[k].total), None)

    def _plain_arenas(self) -> Mapping[str, ArenaSize]:
        return self.unstriped.arenas if self.need_for_a_plan else self._stock

    def _is_acceptable(self, ours: CpuCandidate, cover: Cover | None = None) -> bool:
        if not self.kernels_that_lose(ours):
            return True
        gains = ours.sram < self._plain_arenas()[self._options.kernels_on_cpu].total
        if gains and not self._may_lose:
            self.refused[id(cover)] = ours
        return gains and self._may_lose

    def _attempted(self, ranked: Sequence[tuple[Survey, Cover]]) -> Iterator[tuple[Survey, Cover]]:
        """Yield the first few covers. One that the caller tries, and is refused, does not count."""
        left = self._attempts
        for survey, cover in ranked[: _COVERS_PER_ATTEMPT * left]:
            if left:
                yield survey, cover
                left -= id(cover) not in self.refused

    @cached_property
    def unstriped(self) -> CpuCandidate:
        found = []
        for requirements in self._forms:
            nested = cpu_problem(requirements, nests=True)
            placed = nested.place(self._solver, None, is_quick=True)
            if nested.schedule.nests:  # Without views the plan is simpler, and so wins a tie.
                apart = cpu_problem(requirements, nests=False)
                if least_top(apart.problem) <= placed.head:
                    found.append(apart.place(self._solver, None, is_quick=True))
            found.append(placed)
        best = min(found, key=lambda placed: placed.head)
        return self._finished(best, best.placement.schedule.program)

    @cached_property
    def smallest(self) -> CpuCandidate:
        best, need = self.fastest, self.need
        ranked = sorted(self._covers, key=lambda pair: (self._forecast(pair[1]), pair[1].macs))
        for survey, cover in self._attempted(ranked):
            is_hopeful = self._forecast(cover) - self._forecast_error < need(best)
            if is_hopeful and (found := self._striped(survey, cover)):
                best = min(best, found, key=lambda candidate: (need(candidate), candidate.cost))
        return best

    def need(self, candidate: CpuCandidate) -> int:
        """Return the size of the arena. In a shared one, the models' planned bytes lie over one
        another, and their records do not."""
        idle = max((self._constraints.shared_arena_bytes or 0) - candidate.arena.planned, 0)
        return candidate.sram + idle + self._other_models_sram

    def _forecast(self, cover: Cover) -> int:
        records = cover.records + self.unstriped.arena.persistent + self._other_models_sram
        return max(cover.peak, self._constraints.shared_arena_bytes or 0) + records

    @cached_property
    def _forecast_error(self) -> int:
        """Return how far a forecast can be too high, as a stripe's scratch may find a gap."""
        surveys = {id(survey): survey for survey, _ in self._covers}.values()
        sizes = (n for s in surveys for at, n in enumerate(s.scratch) if n and s.row_operator(at))
        return 0 if self._options.as_first_release else max(sizes, default=0)

    def within(self, goal: int) -> CpuCandidate:
        """Return the candidate with the fewest MACs that meets the goal, or else the smallest."""
        if self.need(self.fastest) <= goal:
            return self.fastest
        if self.need(self.smallest) > goal:
            return self.smallest
        ranked = sorted(self._covers, key=lambda pair: (pair[1].macs, pair[1].records))
        best = self.smallest
        for low, high in ((0, goal), (goal, goal + self._forecast_error)):
            able = [pair for pair in ranked if low < self._forecast(pair[1]) <= high]
            # Any cap would let a larger goal crowd out a cover that a smaller goal reaches.
            is_capped = self._attempts < _ATTEMPTS or self._options.as_first_release
            for survey, cover in self._attempted(able) if is_capped else able:
                if low and cover.macs > best.extra_macs:
                    break
                if (found := self._striped(survey, cover)) and self.need(found) <= goal:
                    best = min(best, found, key=lambda candidate: candidate.cost)
                    break
        return best

    @cached_property
    def _covers(self) -> list[tuple[Survey, Cover]]:
        if not self._options.cascades or self._options.keep_graph:
            return []
        surveys = [Survey(form, cpu_problem(form, nests=True)) for form in self._forms]
        found = {}
        for survey in reversed(surveys):
            for cover in covers_of(survey):
                spans = tuple((span.passes, span.stripes, span.pads) for span in cover.spans)
                found[spans, cover[:3]] = survey, cover
        return list(found.values())

    def _striped(self, survey: Survey, cover: Cover) -> CpuCandidate | None:
        if id(cover) not in self._made:
            self._made[id(cover)] = None
            with suppress(InputError):  # A rule may leave the stripes' tensors no memory.
                placed, spans = self._best_directions(survey, cover.spans)
                found = self._finished(placed, survey.requirements.program, spans)
                is_cheap = _adds_at_most(self._model, found.written, self._options.max_extra_macs)
                if is_cheap and self._is_acceptable(found, cover):
                    self._made[id(cover)] = found
        return self._made[id(cover)]

    def _best_directions(
        self, survey: Survey, spans: Sequence[StripedSpan]
    ) -> tuple[CpuPlacement, Sequence[StripedSpan]]:
        """Try spans upwards as well as downwards, and keep the better placement. The direction
        decides whether a span leaves its output at the high or the low end of the arena."""

        def place(spans: Sequence[StripedSpan]) -> CpuPlacement:
            program = with_stripes(survey.requirements.program, spans, survey.is_view)
            form = cpu_problem(Requirements(program, self._constraints, self._options), nests=True)
            return form.place(self._solver, None, is_quick=True)

        best = place(spans)
        for first in range(1, len(spans))[: attempts_for(best.placement.schedule.program, _TURNS)]:
            if best.is_tight:
                break
            turned = (replace(span, stripes=span.stripes[::-1]) for span in spans[first:])
            if (trial := place(others := (*spans[:first], *turned))).excess < best.excess:
                best, spans = trial, others
        return best, spans

    def _finished(
        self, placed: CpuPlacement, ordered: Program, spans: Sequence[StripedSpan] = ()
    ) -> CpuCandidate:
        if not placed.is_tight:  # Only now is it worth the allocator's full effort.
            searched = placed.source.place(self._solver, None, is_quick=False)
            placed = min(searched, placed, key=lambda one: one.head)
        written = build_for_cpu(self._model, placed.placement, self._constraints)
        arenas = arenas_of(written)
        arena = arenas[self._options.kernels_on_cpu]
        macs = max(sum(macs_by_subgraph(written)) - sum(macs_by_subgraph(self._model)), 0)
        programs = placed.placement.schedule.program, ordered
        now, before = (sum(map(len, program.bodies)) for program in programs)
        return CpuCandidate(
            placed.placement, written, arena, arenas, ordered, tuple(spans), macs, now - before
        )


def macs_by_subgraph(model: Model) -> list[int]:
    return [sum(macs_of(op, graph.tensors) for op in graph.operators) for graph in model.subgraphs]


def _adds_at_most(original: Model, written: Model, percent: float) -> bool:
    pairs = zip(macs_by_subgraph(original), macs_by_subgraph(written), strict=True)
    return all(100 * (after - before) <= percent * before for before, after in pairs)
