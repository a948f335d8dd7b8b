"""Reads the models, and then plans, compiles, gates and explains each.

What only some flags need is imported where it is used, so that planning alone starts quickly.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from tflite_frontend import Model

from ..constraints.options import Options
from ..gate.budgets import budget_warnings, check_budgets, over_together
from ..pipeline.planning import load_model, plan_model, target_for
from ..precompiled.contents import read_contents
from ..records.findings import Comparison, Verdict
from ..records.plan import CompiledModel, Outcome, Plan, Verification
from ..support.errors import InputError
from ..support.model_names import short_names
from ..support.progress import Progress
from ..target.blocks import MAX_BLOCK_DEPENDENCY
from ..target.description import Target
from .outputs import Output, model_outputs

if TYPE_CHECKING:
    from ..records.shared import SharedPlan
    from .gating import Gate


@dataclass(frozen=True, slots=True)
class Job:
    path: str
    name: str
    model: Model
    target: Target
    outputs: Sequence[Output]


@dataclass(frozen=True, slots=True)
class Result:
    job: Job
    verdict: Verdict
    compiled: CompiledModel | None
    verification: Verification | None
    front: tuple[Outcome, ...]
    """For the page, which has it even without --sweep."""


@dataclass(frozen=True, slots=True)
class Run:
    results: Sequence[Result]
    shared: SharedPlan | None = None


def read_jobs(args: argparse.Namespace) -> list[Job]:
    jobs = []
    for path, name in zip(args.models, short_names(args.models), strict=True):
        _, model = load_model(path)
        target = target_of(args, path, model, args.accelerator_config)
        jobs.append(Job(path, name, model, target, model_outputs(args, path, target)))
    return jobs


def target_of(args: argparse.Namespace, path: str, model: Model, accelerator: str | None) -> Target:
    flags = ("config", "system_config", "memory_mode", "arena_cache_size")
    return target_for(path, model, accelerator, **{flag: getattr(args, flag) for flag in flags})


def run_each(
    jobs: Sequence[Job],
    args: argparse.Namespace,
    options: Options,
    gate: Gate | None,
    progress: Progress,
) -> Run:
    results = []
    for job in jobs:
        if args.html is not None and not read_contents(job.model):
            options = replace(options, sweep=True)
        planner = partial(plan_model, job.path, job.model, job.target, options, progress)
        compiled = verification = None
        if job.outputs or args.verify:
            from .building import build

            compiled, verification = build(args, job.target, planner, progress)
        plan = compiled.plan if compiled else _measured(planner(), args, progress)
        verdict = _judged(job, plan, verification, args, gate, progress)
        results.append(Result(job, verdict, compiled, verification, plan.front))
    return Run(results)


def run_together(
    jobs: Sequence[Job],
    args: argparse.Namespace,
    options: Options,
    gate: Gate | None,
    progress: Progress,
) -> Run:
    from ..pipeline.shared_arena.planning import plan_together

    target, models = jobs[0].target, [(job.path, job.model) for job in jobs]
    planner = partial(plan_together, models, target, options, progress)
    if jobs[0].outputs or args.verify:
        from .building import build_together

        shared, built = build_together(args, target, planner, progress)
    else:
        shared, built = planner(), [(None, None)] * len(jobs)
        shared = replace(shared, plans=tuple(_as_flagged(plan, args) for plan in shared.plans))
    results = []
    for job, plan, (compiled, verification) in zip(jobs, shared.plans, built, strict=True):
        verdict = _judged(job, plan, verification, args, gate, progress, shared)
        results.append(Result(job, verdict, compiled, verification, plan.front))
    return Run(results, shared)


def _as_flagged(plan: Plan, args: argparse.Namespace) -> Plan:
    """A file that was built for a budget has the default block dependency, and may be smaller."""
    is_built = plan.memory[plan.target.const_area.value].estimate is not None
    if not is_built or args.max_block_dependency == MAX_BLOCK_DEPENDENCY:
        return plan
    from ..pipeline.compiling import with_file_size

    return with_file_size(plan, args.max_block_dependency)


def _measured(plan: Plan, args: argparse.Namespace, progress: Progress) -> Plan:
    """With no NPU the file is quick to build, and gives its size and the arena that it takes."""
    if plan.target.has_npu:
        return _as_flagged(plan, args)
    from ..pipeline.compiling import compile_model

    try:
        return compile_model(plan, progress=progress).plan
    except InputError:  # No file can carry it, and none is asked for.
        return plan


def _judged(
    job: Job,
    swept: Plan,
    verification: Verification | None,
    args: argparse.Namespace,
    gate: Gate | None,
    progress: Progress,
    shared: SharedPlan | None = None,
) -> Verdict:
    """A budget that a shared arena misses counts against the model that takes most of it."""
    plan = swept if args.sweep else replace(swept, front=())
    comparison = gate.compare(plan) if gate else None
    over = [e for p, e in over_together(shared) if p is swept] if shared else check_budgets(plan)
    verdict = Verdict(
        name=job.name,
        plan=plan,
        over_budget=tuple(over),
        comparison=comparison,
        warnings=_warnings(plan, comparison, verification),
        shared=shared,
    )
    if args.explain or args.html or any(e.is_in_sram for e in verdict.excesses):
        from ..explain import explanation_of

        verdict = replace(verdict, explanation=explanation_of(plan, progress))
    return verdict


def _warnings(
    plan: Plan, comparison: Comparison | None, verification: Verification | None
) -> tuple[str, ...]:
    return (
        *plan.warnings,
        *budget_warnings(plan),
        *(comparison.warnings if comparison else ()),
        *(verification.warnings if verification else ()),
    )
