"""This module gives the page's script what it draws: the plans of one arena, one after another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from tflite_frontend.ir.cascades import CascadedPass
from tflite_frontend.ir.operations import Engine
from tflite_frontend.model.graph import operator_name

from ...records.placement import Region
from ...records.plan import Outcome, Plan
from ...records.shared import SharedPlan
from ...support.text import counted, printable
from ...target.memory import RUNTIME, Area, Bank
from ..entries import own_bytes, peak_step, time_axis
from ..tradeoff import Sweep, flag_for
from .buffers import BufferDescriber, shared_parts

_SRAM = Area.SRAM.value


def drawing_data(subject: Plan | SharedPlan) -> dict[str, Any]:
    return _Timeline(subject).data()


def front_data(plan: Plan, sweep: Sweep) -> dict[str, Any]:
    def point(outcome: Outcome) -> dict[str, Any]:
        return {
            "sram": outcome.used[_SRAM],
            "cost": outcome.extra_macs if outcome.cycles is None else outcome.cycles,
            "stripes": outcome.stripes,
            "others": {area: size for area, size in outcome.used.items() if area != _SRAM},
        }

    front = sweep.front
    return {
        "macs": plan.rewrite and plan.rewrite.macs,
        "plan": point(plan.outcome),
        "front": [
            point(one) | {"command": f"{sweep.command} {flag_for(plan, front, one)}"}
            for one in front
        ],
    }


def memory_name(bank: Bank) -> str:
    return f"{bank.area.value} ({bank.name if bank.origin else bank.label})"


class _Timeline:
    """Passes and steps are counted through all the plans. A step also has its number in its own."""

    def __init__(self, subject: Plan | SharedPlan) -> None:
        self._subject = subject
        self._plans = (subject,) if isinstance(subject, Plan) else subject.plans
        self._names = [] if isinstance(subject, Plan) else list(map(printable, subject.names))
        self._edges: list[list[int]] = []
        for plan in self._plans:
            sizes = (len(step.passes) for step in plan.placement.schedule.steps)
            start = self._edges[-1][-1] if self._edges else 0
            self._edges.append(list(accumulate(sizes, initial=start)))
        self._describers = list(map(BufferDescriber, self._plans, self._edges))

    def data(self) -> dict[str, Any]:
        passes, steps, axis = list[dict[str, Any]](), list[dict[str, Any]](), [0.0]
        for model, (plan, edges) in enumerate(zip(self._plans, self._edges, strict=True)):
            start = axis[-1]
            axis += [_short(start + time) for time in time_axis(plan.placement)[1:]]
            for number, step in enumerate(plan.placement.schedule.steps):
                passes += (one | {"step": len(steps)} for one in _passes(plan, step))
                span = {"start": edges[number], "stop": edges[number + 1]}
                rows = {"rows": step.stripe_height} if step.stripe_height else {}
                steps.append({**span, "number": number, "model": model, **rows})

        charts = [self._chart(_SRAM, [plan.placement.sram for plan in self._plans], self._limit())]
        memories: list[dict[str, Any]] = []
        for regions in zip(*(plan.placement.working for plan in self._plans), strict=True):
            bank, chart = regions[0].ranges.bank, 0
            limit = None if bank.size is None else {"bytes": bank.size, "name": "size"}
            if regions[0] is self._plans[0].placement.sram:
                limit = charts[0]["limit"]
            elif bank.area is not Area.SRAM:
                chart = len(charts)
                charts.append(self._chart(memory_name(bank), regions, limit))
            more = {"limit": limit, "peak": self._peak(regions), "chart": chart}
            memories.append(self._memory(dict(enumerate(regions))) | more)
        memories.sort(key=lambda memory: memory["chart"])
        for model, plan in enumerate(self._plans):
            for region in (region for region in plan.placement.constants if region.offsets):
                memory = self._memory({model: region})
                memory["name"] += f" of {self._names[model]}" if self._names else ""
                memories.append(memory | {"chart": 0, "isConstant": True})
        return {
            **{"models": self._names, "passes": passes, "steps": steps, "axis": axis},
            **{"charts": charts, "memories": memories},
        }

    def _memory(self, regions: dict[int, Region]) -> dict[str, Any]:
        """Describe one bank, from its region in each plan that uses it."""
        buffers, shared = list[dict[str, Any]](), list[dict[str, Any]]()
        for model, region in regions.items():
            problem, edges = region.ranges.problem, self._edges[model]
            shared += shared_parts(problem, region.offsets, edges, len(buffers))
            buffers += self._describers[model].buffers_of(region)
        return {
            "name": printable(memory_name(region.ranges.bank)),
            "size": max(region.size for region in regions.values()),
            "exact": not any(region.ranges.is_estimate for region in regions.values()),
            "buffers": buffers,
            "shared": shared,
        }

    def _chart(
        self, name: str, regions: Sequence[Region], limit: dict[str, Any] | None
    ) -> dict[str, Any]:
        """Give the bytes that are live at each step, and those that each pass uses itself."""
        own = [
            own_bytes(plan, item, region)
            for plan, region in zip(self._plans, regions, strict=True)
            for step in plan.placement.schedule.steps
            for item in step.passes
        ]
        live, peak = [size for one in regions for size in one.live_bytes], self._peak(regions)
        return {"name": printable(name), "live": live, "own": own, "peak": peak, "limit": limit}

    def _peak(self, regions: Sequence[Region]) -> int:
        model = max(range(len(regions)), key=lambda n: max(regions[n].live_bytes))
        before = sum(len(region.live_bytes) for region in regions[:model])
        return before + peak_step(self._plans[model].placement, regions[model])

    def _limit(self) -> dict[str, Any] | None:
        """Return the line that is drawn across SRAM, as the planned bytes that it leaves."""
        plan, use = self._plans[0], self._subject.memory[_SRAM]
        budget = plan.options.budget(_SRAM)
        if (limit := plan.memory[_SRAM].capacity) is None:
            return None
        if budget is not None and (left := budget - (use.total - use.used)) < limit:
            return {"bytes": max(left, 0), "name": "budget for planned bytes"}
        names = {plan.target.arena_cache_size: "arena cache size", budget: "budget"}
        name = names.get(limit, "size")
        if RUNTIME in plan.memory[_SRAM].types:
            left, whole = max(limit - self._subject.runtime_bytes, 0), [limit, name]
            return {"bytes": left, "name": f"{name}, less the runtime's share", "whole": whole}
        return {"bytes": limit, "name": name}


def _short(time: float) -> float:
    return int(time) if time == int(time) else round(time, 5)


def _passes(plan: Plan, step: CascadedPass) -> Iterator[dict[str, Any]]:
    """Describe a step's passes, each with the model's operators whose work it does."""
    for position, item in enumerate(step.passes):
        graph, remark = plan.model.subgraphs[item.subgraph], None
        operators = (operator_name(graph, item.subgraph, at) for at in item.operators)
        if item.operation.receives:
            remark = f"It receives {counted(len(step.bands), 'band')}"
        elif channels := step.slices.get(position):
            remark = f"In slices of {counted(channels, 'channel')}"
        yield {
            "name": printable(item.name),
            "cpu": int(item.operation.engine is Engine.CPU),
            "operators": list(map(printable, operators)),
        } | ({"remark": remark} if remark else {})
