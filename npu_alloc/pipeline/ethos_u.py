"""This backend plans for an Ethos-U by planned bytes and cycles, and writes command streams."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tflite_frontend import Model, write_model
from tflite_frontend.model.offline_plan import read_offline_plan

from ..backends.raw import check_fits_raw, raw_file
from ..backends.tflm.npu_container import build_for_npu
from ..lowering.model import LoweredModel, lower_model
from ..records.figures import arena_for, make_plan, raw_arena
from ..records.notes import model_notes, npu_notes, search_notes
from ..records.placement import Placement
from ..records.plan import Arena, Plan
from ..records.request import Request
from ..schedule.npu.budgeting import NpuSearch
from ..schedule.npu.candidate import NpuCandidate
from ..support.errors import VerificationError, with_location
from ..support.progress import Progress
from ..support.sizes import round_up
from ..target.memory import BUFFER_ALIGNMENT
from ..verify.plan.checks import Derivation
from .backend import Backend, Planner, WrittenFile
from .compiling import with_file_size
from .features import features_for

_SHARE_LOST_IN_SLICES = 200
"""Weights that are cut into other slices encode to within one part in so many."""


class EthosUBackend(Backend):
    """The encoder is imported where it is used, so that planning alone starts quickly."""

    first_stage = "lowering operators and packing passes"
    ignored_options = ("max_extra_macs", "keep_graph")
    other_targets = "cpu"

    def lower(self, request: Request) -> LoweredModel:
        constraints, options = request.constraints, request.options
        stored = constraints.fixed, constraints.preserved
        how = options.as_first_release, request.streamed_input
        features = features_for(request.target, options)
        with with_location(request.name):
            lowered = lower_model(request.model, options.ignore_ops, *stored, *how, features)
        if request.target.is_raw:
            check_fits_raw(request, lowered)
        return lowered

    def planner(self, request: Request, lowered: LoweredModel) -> NpuPlanner:
        if request.options.as_first_release:
            from .first_release import FirstReleasePlanner

            return FirstReleasePlanner(request, lowered)
        return NpuPlanner(request, lowered)

    def container(self, plan: Plan) -> Model:
        return build_for_npu(plan.request, plan.placement).model

    def write(self, plan: Plan, max_block_dependency: int, progress: Progress) -> WrittenFile:
        from ..backends.ethos_u.encoding import encode_streams

        streams = encode_streams(plan, max_block_dependency, progress)
        progress("building the file")
        if plan.target.is_raw:
            (kernels,), parts = streams.origins.values(), streams.constant_parts
            return WrittenFile(raw_file(plan, streams), None, {}, {(0, 0): kernels}, parts)
        container = build_for_npu(plan.request, plan.placement, streams)
        origins = {key: streams.origins[stretch] for key, stretch in container.stretches.items()}
        data, parts = write_model(container.model), streams.constant_parts
        return WrittenFile(data, container.indices, container.originals, origins, parts)

    def check_arena(self, written: Model, plan: Plan) -> None:
        pairs = zip(written.tensors_by_id(), read_offline_plan(written) or (), strict=True)
        ends = (offset + tensor.size_bytes for tensor, offset in pairs if offset >= 0)
        asked = round_up(max(ends, default=0), BUFFER_ALIGNMENT)
        if asked != (used := plan.placement.reserved(plan.placement.arena)):
            raise VerificationError("container", f"it asks for an arena of {asked} B, not {used} B")

    def require_codec(self) -> None:
        from ..backends.ethos_u import codec

        codec.require_codec()

    def file_bound(self, plan: Plan) -> int | None:
        from ..backends.ethos_u import codec, size_bound

        if codec.has_codec():
            return None
        if plan.target.is_raw:
            return size_bound.most_stream_bytes(plan, 1)
        empty = build_for_npu(plan.request, plan.placement)
        streams = size_bound.most_stream_bytes(plan, len(empty.stretches))
        return len(write_model(empty.model)) + streams


class NpuPlanner(NpuSearch, Planner[NpuCandidate]):
    def __init__(self, request: Request, lowered: LoweredModel) -> None:
        super().__init__(request, lowered.program)
        self._lowered, budgets = lowered, request.options.budgets
        self._budget_holds_file = any(area in budgets for area in request.target.file_areas)
        # These go by the id of a candidate's placement, which `_candidates` keeps alive.
        self._candidates: list[NpuCandidate] = []
        self._drafts: dict[int, Plan] = {}
        self._sized: dict[int, Plan] = {}
        if not request.options.as_first_release:
            self.trade_off.runtime_of = lambda candidate: self.draft(candidate).runtime_bytes

    def derivation(self, candidate: NpuCandidate) -> Derivation:
        origins = self.trade_off.origins_of(candidate.program)
        return Derivation(*origins, self.draft(candidate).placement)

    def least_sram(self) -> int:
        return self.trade_off.floor()

    def lacking_room(self, candidate: NpuCandidate) -> int | None:
        plan = self.draft(candidate)
        total = plan.placement.reserved(plan.placement.arena) + plan.runtime_bytes
        return plan.runtime_bytes if self._request.outgrows_arena(total) else None

    def draft(self, candidate: NpuCandidate) -> Plan:
        key, request = id(candidate.placement), self._request
        if key not in self._drafts:
            self._candidates.append(candidate)
            placement = candidate.placement.in_banks(request.constraints.banks)
            arena = self._arena(placement)
            plan = make_plan(request, self._lowered, placement, arena, candidate.cycles)
            unstriped = self.trade_off.origins_of(candidate.program)[1]
            extra = sum(map(len, candidate.program.bodies)) - sum(map(len, unstriped.bodies))
            outcome = replace(plan.outcome, extra_operators=extra)
            self._drafts[key] = replace(plan, performance=candidate.performance, outcome=outcome)
        return self._drafts[key]

    def _arena(self, placement: Placement) -> Arena:
        request = self._request
        if request.target.is_raw:
            return raw_arena(placement, request.options)
        # Signatures take no arena, and a damaged one is reported only when a file is written.
        unsigned = replace(request, model=replace(request.model, signatures=()))
        return arena_for(build_for_npu(unsigned, placement).model, request.options)

    def finish(self, candidate: NpuCandidate) -> Plan:
        plan, request = self._sized_draft(candidate), self._request
        placement, solved = self.draft(candidate).placement, candidate.before_lanes
        notes = (
            *model_notes(request, placement),
            *npu_notes(request, self._lowered, placement),
            *request.constraints.notes,
            *search_notes(solved or placement, request.options, gets_lanes=bool(solved)),
        )
        return replace(plan, notes=notes, lanes=candidate.lanes)

    def totals(self, candidate: NpuCandidate) -> Mapping[str, int]:
        return self._sized_draft(candidate).outcome.total

    def least_totals(self, candidate: NpuCandidate) -> Mapping[str, int]:
        """The estimate of the file is corrected by the most alike file that has been built."""
        if id(candidate.placement) in self._sized or not self._budget_holds_file:
            return self.totals(candidate)
        totals, target = self.draft(candidate).outcome.total, self._request.target
        estimate, least = candidate.placement.file_bytes, 0
        built = [
            (self._drafts[key].placement.file_bytes, plan.file_bytes)
            for key, plan in self._sized.items()
        ]
        if built and target.const_area.value in totals:
            estimated, size = min(built, key=lambda pair: abs(pair[0] - estimate))
            step = estimate - estimated
            # An upper bound moves several times as fast as the estimate does.
            is_bound = any(plan.most_file_bytes for plan in self._sized.values())
            doubt = size if is_bound else abs(step) // 2 + size // _SHARE_LOST_IN_SLICES
            least = max(size + step - doubt, 0)
        return {
            area: total - estimate + least if area in target.file_areas else total
            for area, total in totals.items()
        }

    def _sized_draft(self, candidate: NpuCandidate) -> Plan:
        """Return the draft, with the real size of its file if a budget holds that."""
        key, draft = id(candidate.placement), self.draft(candidate)
        if self._budget_holds_file and key not in self._sized:
            self._sized[key] = with_file_size(draft)
        return self._sized.get(key, draft)
