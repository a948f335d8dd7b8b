"""This module plans a model so that its file can take the place of Vela's in a firmware.

Such a firmware has an arena of the size that Vela's file needs, and kernels for the operators that
Vela left on the CPU. Our file must need no more of either, and must not be much slower or larger. A
bound on Vela's arena mostly shows that. Where it does not, Vela is run to see.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tflite_frontend import Model
from tflite_frontend.model.graph import DataType

from ..constraints.options import BALANCED, BALANCED_SLOWDOWN, CPU_STRIPES, PERFORMANCE, Options
from ..pipeline.compiling import with_file_size
from ..pipeline.planning import plan_model
from ..records.figures import with_figures
from ..records.plan import Plan
from ..records.request import Request
from ..support.progress import Progress
from ..support.sizes import least
from ..target.description import Target
from ..target.families.family import Feature
from ..target.memory import Area
from ..target.vela_arena import least_vela_arena

_SRAM = Area.SRAM.value
_SURELY_AS_FAST = {PERFORMANCE: 1.05, BALANCED: BALANCED_SLOWDOWN}
"""This near our own fastest plan, Vela's cannot be much faster."""
_MUCH_SLOWER = {PERFORMANCE: 1.1, BALANCED: BALANCED_SLOWDOWN}
_SURELY_AS_SMALL, _MUCH_LARGER, _SPARE_FILE_BYTES = 1.15, 1.25, 2048
_ORDINARY = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN"),
    *("ADD", "SUB", "MUL", "QUANTIZE", "PAD", "CONCATENATION", "TRANSPOSE", "RESHAPE", "SQUEEZE"),
    *("EXPAND_DIMS", "RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH", "LOGISTIC", "TANH", "SOFTMAX"),
}
"""We lower these much as Vela does. For others, such as a resize, it can be far faster."""


class Loss(NamedTuple):
    """A `Loss` is a way in which our plan would not do for Vela's."""

    text: str
    may_break: bool = False
    """A firmware that was built for Vela's file may then fail to load ours."""


class WithinVela:
    def __init__(
        self, name: str, model: Model, target: Target, options: Options, progress: Progress
    ) -> None:
        self._name, self._model, self._progress = name, model, progress
        self._target, self._options = target, options

    def plan(self, run_vela: Callable[[], Plan | None]) -> tuple[Plan, Loss | None]:
        """Return our plan, and the way in which it would not do for Vela's, if there is one."""
        # We have no useful bound on what Vela keeps in a dedicated cache, chains or makes of TOSA.
        may_chain = Feature.CHAINING in self._target.accelerator.family.features
        is_unknown = self._target.has_dedicated_cache or may_chain or self._model.is_tosa
        bound = None if is_unknown else self._bound()
        plan = None if bound is None else self._within(bound)
        if plan and bound is not None and self._surely_does(plan, bound):
            return plan, None
        self._progress("running Vela, to see what it needs")
        if not (theirs := run_vela()):
            loss = Loss("Vela fails on this model, so nothing was compared")
            return plan or self._within(None), loss
        size = theirs.memory[_SRAM].used
        if plan:  # Vela leaves variables to the runtime, so the totals are what must be compared.
            room = theirs.arena.size.total - plan.runtime_bytes
            size = max(min(size + plan.cpu_variable_bytes, room), 0)
        plan, cycles = self._within(size), None
        if plan.outcome.optimise == BALANCED and _is_much_slower(plan, theirs):
            # Its allowance counts from our fastest plan, which may be a little slower than Vela's.
            cycles = int((theirs.outcome.cycles or 0) * BALANCED_SLOWDOWN)
            plan = self._within(size, cycles)
        plan = with_file_size(plan)
        if over := dict(_excesses(plan, theirs)):
            budgets = {area: max(plan.memory[area].total - over[area], 0) for area in over}
            plan = with_file_size(self._within(size, cycles, **budgets))
        return plan, next(self._losses(plan, theirs), None)

    def _bound(self) -> int:
        """Vela cascades for Size, and for a target that its whole tensors miss. Those can take
        more than our bound on them, so a target must be twice that to rule cascades out."""
        graph, cache = self._model.subgraphs[0], self._target.arena_cache_size
        whole = least_vela_arena(graph, may_cascade=False)
        may_cascade = self._options.optimise == BALANCED or (
            cache is not None and cache < 2 * whole
        )
        return least_vela_arena(graph, may_cascade=True) if may_cascade else whole

    def _within(self, size: int | None, cycles: int | None = None, **budgets: int) -> Plan:
        """Plan under limits of our own, which reports and baselines do not take for the user's."""
        target, options = self._target, self._options
        capped = replace(target, arena_cache_size=least(size, target.arena_cache_size))
        # A firmware that was built for Vela's file may lack the kernels of the CPU's stripes.
        disable = *options.disable, CPU_STRIPES
        limits = replace(options, budgets={**budgets, **options.budgets}, disable=disable)
        limits = replace(limits, max_cycles=least(cycles, options.max_cycles))
        plan = plan_model(self._name, self._model, capped, limits, self._progress)
        banks = plan.constraints.banks if options.stated_constraints else target.banks
        constraints = replace(plan.constraints, banks=banks)
        request = Request(self._name, plan.model, target, options, constraints)
        return with_figures(replace(plan, request=request))

    def _surely_does(self, plan: Plan, bound: int) -> bool:
        target, fastest = self._target, plan.ends[1]
        slowest = (fastest.cycles or 0) * _SURELY_AS_FAST[plan.outcome.optimise]
        is_forced = target.arena_cache_size is not None and target.arena_cache_size <= bound
        plain_file = min(fastest.used[target.const_area.value], len(self._model.file))
        return (
            plan.memory[_SRAM].used <= bound
            and (is_forced or (plan.outcome.cycles or 0) <= slowest)
            and plan.file_bytes <= plain_file * _SURELY_AS_SMALL + _SPARE_FILE_BYTES
            and not target.constants_occupy_sram
            and _is_ordinary(plan)
        )

    def _losses(self, ours: Plan, theirs: Plan) -> Iterator[Loss]:
        kinds = [{op.kind for op in plan.cpu_operators} for plan in (ours, theirs)]
        if new := ", ".join(sorted(kinds[0] - kinds[1])):
            text = f"npu-alloc would leave {new} on the CPU, where the firmware may lack the kernel"
            yield Loss(text, may_break=True)
        if any(_excesses(ours, theirs)):
            arenas = [f"{plan.arena.size.total:,} B" for plan in (ours, theirs)]
            files = [f"{plan.file_bytes:,} B" for plan in (ours, theirs)]
            yield Loss(
                f"npu-alloc would need an arena of {arenas[0]} and a file of {files[0]}, and Vela "
                f"{arenas[1]} and {files[1]}",
                may_break=True,
            )
        slow, fast = (plan.outcome.cycles or 0 for plan in (ours, theirs))
        is_alike = len(ours.cpu_operators) >= len(theirs.cpu_operators)
        cache = self._target.arena_cache_size
        meets_target = cache is None or theirs.memory[_SRAM].used <= cache
        if is_alike and meets_target and _is_much_slower(ours, theirs):
            yield Loss(f"npu-alloc would take about {slow:,} cycles, and Vela {fast:,}")


def _is_much_slower(ours: Plan, theirs: Plan) -> bool:
    slow, fast = (plan.outcome.cycles or 0 for plan in (ours, theirs))
    return 0 < fast * _MUCH_SLOWER[ours.outcome.optimise] < slow


def _excesses(ours: Plan, theirs: Plan) -> Iterator[tuple[str, int]]:
    """Yield each area in which our arena or our file is too large, with the bytes to shed."""
    target, larger = ours.target, ours.arena.size.total - theirs.arena.size.total
    most_file = int(theirs.file_bytes * _MUCH_LARGER) + _SPARE_FILE_BYTES
    in_all = ours.memory[_SRAM].total - theirs.memory[_SRAM].total
    for area, size in (
        (target.const_area.value, ours.file_bytes - most_file),
        (target.arena_area.value, max(larger, in_all) if target.constants_occupy_sram else larger),
    ):
        if size > 0:
            yield area, size


def _is_ordinary(plan: Plan) -> bool:
    """Tell whether all that Vela might put on the NPU is there, and of an ordinary kind."""
    integer = {
        op.label
        for graph in plan.model.subgraphs
        for op in graph.operators
        if DataType.FLOAT32
        not in (graph.tensors[t].dtype for t in (*op.present_inputs, *op.outputs))
    }.difference(plan.options.ignore_ops)
    return integer <= _ORDINARY and not any(op.kind in integer for op in plan.cpu_operators)
