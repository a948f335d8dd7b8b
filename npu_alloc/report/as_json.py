"""This module makes the JSON report. Users store it, so keys are only ever added."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, fields
from hashlib import sha256
from pathlib import Path
from typing import Any

from tflite_frontend.model.graph import operator_number

from ..constraints.statements import Constraints
from ..records.findings import Verdict
from ..records.layer import Layer
from ..records.placement import Region
from ..records.plan import Plan
from ..records.shared import SharedPlan
from ..support.version import VERSION
from .arena import arena_json
from .board import board_json
from .entries import Entry, entries, live_at, own_bytes, peak_step
from .interface import interface_json
from .layers import layers_of
from .performance import reduction
from .shared import shared_json

FORMAT = 1


def json_report(plan: Plan | SharedPlan) -> dict[str, Any]:
    """Return the full report, as plain values that `json.dumps` takes."""
    if isinstance(plan, SharedPlan):
        models = dict(zip(plan.names, map(json_report, plan.plans), strict=True))
        return {"format": FORMAT, **shared_json(plan), "models": models}
    return {
        **gated_report(plan),
        **board_json(plan),
        **arena_json(plan),
        **interface_json(plan),
        "cpu_operators": [asdict(operator) for operator in plan.cpu_operators],
        "alternative": asdict(plan.alternative),
        "fastest": asdict(plan.ends[1]),
        "sweep": [asdict(outcome) for outcome in plan.front],
        "performance": _performance(plan),
        "notes": list(plan.notes),
        "warnings": list(plan.warnings),
        "schedule": _steps(plan),
        "buffers": [
            _buffer(region, entry)
            for region in plan.placement.regions
            for entry in entries(plan.placement, region)
        ],
    }


def gated_report(plan: Plan, layers: Sequence[Layer] | None = None) -> dict[str, Any]:
    sram, target, options = plan.placement.sram, plan.target, plan.options
    peak = peak_step(plan.placement)
    return {
        "format": FORMAT,
        "version": VERSION,
        "model": plan.model_name,
        "target": {
            "accelerator_config": target.accelerator.name,
            "system_config": target.system_config,
            "memory_mode": target.memory_mode,
            "arena_cache_size": target.arena_cache_size,
            "output_format": target.output_format,
            "const_area": target.const_area.value,
            "arena_area": target.arena_area.value,
            "core_clock": target.core_clock_hz,
            "timing": {area.value: asdict(timing) for area, timing in target.timing.items()},
        },
        "options": {
            "optimise": plan.outcome.optimise,
            "tensor_allocator": options.allocator_name,
            "budgets": dict(sorted(options.budgets.items())),
            "max_cycles": options.max_cycles,
            "cpu_tensor_alignment": options.cpu_tensor_alignment,
            "hillclimb_max_iterations": options.hillclimb_max_iterations,
            "exact_max_work": options.exact_max_work,
            "time_limit": options.time_limit,
            "ignore_ops": list(options.ignore_ops),
            "constraints": _digest(options.stated_constraints),
            "preserve_inputs": options.preserve_inputs,
            "optimisation_level": options.optimisation_level,
            "disable": list(options.disable),
            "lanes": options.lanes is not False,
            "spare_sram_for_lanes": bool(options.lanes),
            "kernels": options.kernels_on_cpu if plan.rewrite else None,
            "max_extra_macs": options.max_extra_macs if plan.rewrite else None,
            "keep_graph": options.keep_graph and plan.rewrite is not None,
            "force_symmetric_int_weights": options.force_symmetric_int_weights,
            "integer_io": options.integer_io,
            "stream_input": options.stream_input,
            "shared_arena": plan.constraints.shared_arena_bytes is not None,
        },
        "memory": {area: asdict(use) for area, use in plan.memory.items()},
        "operators": dict(plan.operators),
        "stripes": plan.outcome.stripes,
        "performance": {"cycles": plan.outcome.cycles},
        "smallest": asdict(plan.ends[0]),
        "peak": {
            "step": peak,
            "name": plan.placement.schedule.steps[peak].name,
            "sram_bytes": sram.live_bytes[peak],
            "buffers": [entry.buffer.name for entry in live_at(plan.placement, peak)],
        },
        "layers": [layer.as_json() for layer in layers or layers_of(plan)],
    }


def findings_json(verdict: Verdict) -> dict[str, Any]:
    """Return what the command adds to the report when it gates or explains."""
    report: dict[str, Any] = {}
    if verdict.comparison or verdict.plan.options.budgets or verdict.plan.options.max_cycles:
        changes = verdict.comparison.changes if verdict.comparison else ()
        report["gate"] = {
            "passed": not verdict.excesses,
            "failures": [asdict(excess) for excess in verdict.excesses],
            "changes": [asdict(change) for change in changes],
            "notes": [*verdict.warnings, *verdict.notes],
        }
    if verdict.explanation:
        report["explanation"] = asdict(verdict.explanation)
    return report


def json_schema() -> dict[str, Any]:
    schema: dict[str, Any] = json.loads(Path(__file__).with_name("schema.json").read_bytes())
    return schema


def _digest(constraints: Constraints) -> str | None:
    """Hash what the constraints say, however it is written. A function counts by its name."""
    names = [getattr(f, "__name__", type(f).__name__) for f in constraints.functions]
    stated = [
        {key: v for key, v in _values(item) if v not in (None, ()) and key != "origin"}
        for item in (*constraints.memories, *constraints.rules, *constraints.feeds)
    ]
    text = json.dumps([stated, names], sort_keys=True)
    return sha256(text.encode()).hexdigest()[:12] if constraints else None


def _performance(plan: Plan) -> dict[str, Any]:
    costs = plan.performance.passes if plan.performance else ()
    return {
        "exact": False,
        "cycles": plan.outcome.cycles,
        "npu_calls": plan.npu_calls,
        "cpu_operators_left_out": plan.operators["cpu"],
        "passes": [
            {
                "name": cost.source.name,
                "reduction": reduction(cost),
                "kernels": cost.kernels,
                "macs": cost.macs,
                "operations": cost.operations,
                "cycles": cost.cycles,
                "traffic": [
                    {
                        "area": flow.area.value,
                        "purpose": flow.purpose.value,
                        "direction": "write" if flow.is_write else "read",
                        "pattern": flow.pattern.value,
                        "bytes": flow.moved,
                    }
                    for flow in cost.flows
                ],
            }
            for cost in costs
        ],
    }


def _steps(plan: Plan) -> list[dict[str, Any]]:
    graphs = plan.model.subgraphs
    return [
        {
            "sram_bytes": live,
            "stripe_height": step.stripe_height,
            "upward": step.is_upward,
            "passes": [
                {
                    "name": item.name,
                    "engine": item.operation.engine.value,
                    "subgraph": item.subgraph,
                    "operators": [
                        operator_number(graphs[item.subgraph], n) for n in item.operators
                    ],
                    "own_sram_bytes": own_bytes(plan, item),
                }
                for item in step.passes
            ],
        }
        for step, live in zip(
            plan.placement.schedule.steps, plan.placement.sram.live_bytes, strict=True
        )
    ]


def _buffer(region: Region, entry: Entry) -> dict[str, Any]:
    record: dict[str, Any] = {
        "name": entry.buffer.name,
        "area": region.ranges.area.value,
        "type": region.ranges.memory_type.value,
        "memory": region.ranges.bank.name,
        "purpose": entry.purpose.value,
        "offset": entry.offset,
        "size": entry.buffer.size,
        "lifetime": [[span.start, span.stop] for span in entry.buffer.lifetime],
    }
    if windows := entry.buffer.windows:
        record["windows"] = [
            {"steps": [w.steps.start, w.steps.stop], "bytes": [w.held.start, w.held.stop]}
            for w in windows
        ]
    if not region.ranges.memory_type.is_permanent:
        record["tensors"] = [
            {
                "name": tensor.name,
                "shape": list(tensor.shape),
                "dtype": str(tensor.dtype),
                "offset": entry.offset + slot.offset,
                "layout": slot.layout.value,
                "rolling_rows": slot.whole_part and slot.whole_part.rows,
                "halo_rows": slot.part.halo if slot.part else 0,
                "halo_offset": entry.offset + slot.halo_offset if slot.halo_offset else None,
                "stored_channels": slot.part and slot.part.channels,
            }
            for tensor, slot in entry.tensors
        ]
    return record


def _values(statement: Any) -> list[tuple[str, Any]]:
    return [(one.name, getattr(statement, one.name)) for one in fields(statement)]
