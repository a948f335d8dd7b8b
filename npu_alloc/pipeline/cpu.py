"""This backend plans for a part with no NPU, by TFLite Micro's whole arena and by MACs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tflite_frontend import Model, ModelError
from tflite_frontend.model.offline_plan import read_offline_plan
from tflite_frontend.model.patching import patch_model

from ..constraints.options import PERFORMANCE, SIZE
from ..lowering.model import LoweredModel
from ..lowering.on_cpu import lower_for_cpu
from ..records.figures import make_plan
from ..records.notes import model_notes, search_notes
from ..records.placement import Placement
from ..records.plan import Arena, Performance, Plan, Rewrite, StripedOperators
from ..records.request import Request
from ..schedule.cpu.tradeoff import CpuCandidate, CpuTradeOff, macs_by_subgraph
from ..schedule.placing import with_constants
from ..schedule.search import sweep
from ..support.errors import InputError, VerificationError
from ..support.progress import Progress
from ..target.estimates import patch_bytes
from ..target.tflm.arena import arena_of
from ..target.tflm.builds import ANY, KERNELS
from ..verify.plan.checks import Derivation
from .backend import Backend, Planner, WrittenFile
from .compiling import with_file_size

_NOTHING_ON_AN_NPU = Performance((), 0)


class CpuBackend(Backend):
    first_stage = "searching for stripes"
    ignored_options = ("config", "system_config", "memory_mode", "ignore_ops", "lanes", "no_lanes")
    other_targets = "an NPU"
    is_quick_to_write = True

    def lower(self, request: Request) -> LoweredModel:
        constraints = request.constraints
        if request.options.max_cycles is not None:
            raise InputError(
                "--max-cycles limits the cycles of an NPU, and those of a CPU are not estimated. "
                "Leave it out, and limit the arithmetic that stripes add with --max-extra-macs."
            )
        if request.options.stream_input is not False:
            raise InputError(
                "--stream-input needs an NPU, as the stock kernels of a CPU take their inputs "
                "whole. Leave it out, or keep the input in a buffer of the application's with the "
                "rule external = true."
            )
        if further := [bank for bank in constraints.banks if not bank.is_arena]:
            raise InputError(
                f"{further[0].origin}: with no NPU, TFLite Micro has its arena and no other "
                f"memory. Remove {further[0].name}."
            )
        return lower_for_cpu(request.model, constraints.fixed, constraints.preserved)

    def planner(self, request: Request, lowered: LoweredModel) -> CpuPlanner:
        return CpuPlanner(request, lowered)

    def container(self, plan: Plan) -> Model:
        assert plan.rewrite
        return plan.rewrite.written

    def write(self, plan: Plan, max_block_dependency: int, progress: Progress) -> WrittenFile:
        assert plan.rewrite
        progress("building the file")
        indices = {n: n for n in range(len(plan.model.subgraphs[0].tensors))}
        shift = bool(plan.placement.external)  # An operator that binds those comes first.
        positions = {
            (number, position + (shift and not number)): item.operators[0]
            for number, body in enumerate(plan.placement.schedule.program.bodies)
            for position, item in enumerate(body)
            if not item.is_stripe
        }
        data = patch_model(plan.rewrite.written)
        return WrittenFile(data, indices if plan.rewrite.has_offline_plan else None, positions)

    def check_arena(self, written: Model, plan: Plan) -> None:
        if (size := arena_of(written, plan.arena.kernels)) != plan.arena.size:
            raise VerificationError("container", f"it asks for {size}, not {plan.arena.size}")

    def measure(self, plan: Plan, data: bytes, progress: Progress) -> Plan:
        from ..verify.reference.host import measured  # Planning alone needs no interpreter.

        if plan.placement.external:  # The host's interpreter has no kernel that binds them.
            return plan
        progress("measuring the arena")
        return measured(plan, data)


class CpuPlanner(Planner[CpuCandidate]):
    default_strategy = SIZE

    def __init__(self, request: Request, lowered: LoweredModel) -> None:
        self._request, self._lowered = request, lowered
        self._flash_budget = request.options.budget(request.target.const_area.value)
        # These go by the id of a candidate, which the trade-off keeps alive.
        self._file_sizes: dict[int, int] = {}
        self._placements: dict[int, Placement] = {}
        self.trade_off = safe = CpuTradeOff(request, lowered.program)
        limit = request.sram_limit
        if limit is not None and safe.need(safe.smallest) > limit and safe.refused:
            risky = CpuTradeOff(request, lowered.program, may_lose=True)
            self.trade_off = risky if risky.need(risky.smallest) <= limit else safe
        arena, smallest = request.constraints.arena, self.trade_off.smallest
        smaller = (one for one in self.trade_off.refused.values() if one.sram < smallest.sram)
        self._refused = min(smaller, key=lambda one: one.sram, default=None)
        # For a shared arena, the runtime's bytes are checked once all the models are planned.
        is_shared = request.constraints.shared_arena_bytes is not None
        size, planned = smallest.sram, smallest.arena.planned
        if arena.size is not None and (planned if is_shared else size) > arena.size:
            raise arena.too_small(
                f"the smallest plan needs an estimated {size:,} B, of which {planned:,} B are "
                "planned. Raise that size."
            )

    def smallest(self) -> CpuCandidate:
        return self.trade_off.smallest

    def offers(self, strategy: str) -> Iterator[CpuCandidate]:
        """Balanced is Size here, as --max-extra-macs already bounds how slow a plan can be."""
        limit, is_for_speed = self._request.sram_limit, strategy == PERFORMANCE
        ends = self.smallest(), self._fastest_within(limit)
        yield ends[is_for_speed]
        # Stripes take bytes of the file, so a budget for flash can rule out either end.
        fitting = (c for c in self._sweep() if limit is None or self.trade_off.need(c) <= limit)
        offered = sorted((*ends, *fitting), key=lambda one: (one.sram, one.cost))
        yield from sorted(offered, key=lambda one: one.cost) if is_for_speed else offered

    def excess(self, candidate: CpuCandidate) -> tuple[int]:
        if self._flash_budget is None:
            return (0,)
        request = self._request
        others = request.constraints.other_models_bytes.get(request.target.const_area.value, 0)
        return (max(self._file_bytes(candidate) + others - self._flash_budget, 0),)

    def ends(self, found: Sequence[CpuCandidate]) -> tuple[CpuCandidate, CpuCandidate]:
        return self.trade_off.smallest, self._fastest_within(self._request.constraints.arena.size)

    def front(self) -> list[CpuCandidate]:
        fastest = self._fastest_within(self._request.constraints.arena.size)
        return [one for one in self._sweep() if one.sram <= fastest.sram]

    def derivation(self, candidate: CpuCandidate) -> Derivation | None:
        if not candidate.has_offline_plan:
            return None
        placement = self._placement(candidate)
        striped = candidate.written if candidate.spans else None
        return Derivation(self._lowered.program, candidate.ordered, placement, striped)

    def draft(self, candidate: CpuCandidate) -> Plan:
        kernels = self._request.options.kernels_on_cpu
        others = {k: candidate.arenas[k].total for k in KERNELS if k not in (kernels, ANY)}
        arena = Arena(kernels, candidate.arena, self.trade_off.stock, others)
        plan = make_plan(self._request, self._lowered, self._placement(candidate), arena, None)
        outcome = replace(
            plan.outcome,
            cascades=len(candidate.spans),
            stripes=sum(len(span.stripes) for span in candidate.spans),
            extra_macs=candidate.extra_macs,
            extra_operators=candidate.extra_operators,
        )
        return replace(plan, outcome=outcome, performance=_NOTHING_ON_AN_NPU, fallbacks=None)

    def finish(self, candidate: CpuCandidate) -> Plan:
        plan, request = self.draft(candidate), self._request
        notes = (
            *model_notes(request, plan.placement),
            *self._notes(candidate),
            *request.constraints.notes,
            *search_notes(plan.placement, request.options, gets_lanes=False),
        )
        plan = replace(plan, notes=notes, rewrite=self._rewrite(candidate))
        return plan if self._flash_budget is None else with_file_size(plan)

    def _fastest_within(self, limit: int | None) -> CpuCandidate:
        return self.trade_off.fastest if limit is None else self.trade_off.within(limit)

    def _sweep(self) -> list[CpuCandidate]:
        return sweep(self.trade_off, self._request.sram_limit or 0)

    def _placement(self, candidate: CpuCandidate) -> Placement:
        if id(candidate) not in self._placements:
            target, size = self._request.target, self._file_bytes(candidate)
            placement = with_constants(candidate.placement, target, _NOTHING_ON_AN_NPU, size)
            self._placements[id(candidate)] = placement
        return self._placements[id(candidate)]

    def _file_bytes(self, candidate: CpuCandidate) -> int:
        """Return the file's size if a budget holds it, or else an estimate.

        The estimate is 0 for a model that was built in memory, and so has no file to start from.
        """
        size, written = len(self._request.model.file), candidate.written
        if self._flash_budget is not None:
            with suppress(ModelError):  # Whoever writes the file is told.
                if id(candidate) not in self._file_sizes:
                    self._file_sizes[id(candidate)] = len(patch_model(written))
                return self._file_sizes[id(candidate)]
        if size and candidate.has_offline_plan:
            size += patch_bytes(len(written.tensors_by_id()), candidate.extra_operators)
        return size

    def _rewrite(self, chosen: CpuCandidate) -> Rewrite:
        before, after = (
            {op.label for graph in model.subgraphs for op in graph.operators}
            for model in (self._request.model, chosen.written)
        )
        return Rewrite(
            written=chosen.written,
            has_offline_plan=chosen.has_offline_plan,
            is_reordered=chosen.has_offline_plan and chosen.ordered is not self._lowered.program,
            macs=sum(macs_by_subgraph(self._request.model)),
            spans=tuple(
                StripedOperators(span.passes[0].name, span.passes[-1].name, len(span.stripes))
                for span in chosen.spans
            ),
            new_kernels=tuple(sorted(after - before)),
            has_refused_plan=self._refused is not None,
        )

    def _notes(self, chosen: CpuCandidate) -> Iterator[str]:
        """Say where TFLite Micro's own planner, or the model's old plan, does as well as ours."""
        trade_off, stock, model = self.trade_off, self.trade_off.stock.total, self._request.model
        if not chosen.has_offline_plan:
            why = "would add an operator to the graph"
            if kernels := trade_off.kernels_that_lose(trade_off.unstriped):
                size = trade_off.unstriped.sram
                why = f"needs {size:,} B, and loses to TFLite Micro's own planner"
                if size == stock:
                    why = f"only equals TFLite Micro's own planner, and loses to it with {kernels}"
                elif size < stock:
                    why += f" with {kernels}"
            yield f"Our plan {why}, so the model is written without it."
        elif chosen.sram > stock:
            yield (
                f"TFLite Micro's own planner needs only {stock:,} B, but it would not "
                f"{trade_off.need_for_a_plan}, so the model is written with our plan."
            )
        elif kernels := trade_off.kernels_that_lose(chosen):
            yield f"To fit, this plan loses with {kernels}. Name your kernels with --kernels."
        if self._refused:
            yield (
                f"A plan of {self._refused.sram:,} B was passed over, as it loses with "
                f"{trade_off.kernels_that_lose(self._refused)}. Name your kernels with --kernels, "
                "or allow it with a budget of that size."
            )
        if read_offline_plan(model) is not None:
            given = arena_of(model, self._request.options.kernels_on_cpu).total
            caveat = ", but it is unchecked, and may suit only some kernels" * (given < chosen.sram)
            yield f"The model's own offline plan is dropped. That needs {given:,} B{caveat}."
