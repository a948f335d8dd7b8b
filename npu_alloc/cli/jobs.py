"""This module reads the models, and then builds, gates and explains each.

What only some flags need is imported where it is used, so that planning alone starts quickly.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tflite_frontend import Model

from ..constraints.options import Options
from ..gate.budgets import budget_warnings, check_budgets, over_together
from ..pipeline.building import Stages, build
from ..pipeline.loading import load_model, target_for
from ..precompiled.contents import read_contents
from ..records.findings import Verdict
from ..records.plan import CompiledModel, Outcome, Plan, Verification
from ..support.model_names import short_names
from ..support.progress import Progress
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
    """The page shows the front even without --sweep."""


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


def run_jobs(
    jobs: Sequence[Job],
    args: argparse.Namespace,
    options: Options,
    gate: Gate | None,
    progress: Progress,
) -> Run:
    """Build and judge each model by itself or, for a shared arena, all of them together."""
    if args.html is not None and not read_contents(jobs[0].model):
        options = replace(options, sweep=True)
    compiles = bool(jobs[0].outputs)
    stages = Stages(compiles, args.verify, args.max_block_dependency, args.verify_time_limit)
    results, shared = [], None
    for group in [jobs] if args.shared_arena else [[job] for job in jobs]:
        models = [(job.path, job.model) for job in group]
        built, shared = build(models, group[0].target, options, stages, progress)
        for job, one in zip(group, built, strict=True):
            verdict = _judged(job, one.plan, one.verification, args, gate, progress, shared)
            results.append(Result(job, verdict, one.compiled, one.verification, one.plan.front))
    return Run(results, shared)


def _judged(
    job: Job,
    built: Plan,
    verification: Verification | None,
    args: argparse.Namespace,
    gate: Gate | None,
    progress: Progress,
    shared: SharedPlan | None = None,
) -> Verdict:
    """Gate and explain a plan. A shared arena's excess counts against its largest model."""
    plan = built if args.sweep else replace(built, front=())
    comparison = gate.compare(plan) if gate else None
    if shared:
        over = [excess for largest, excess in over_together(shared) if largest is built]
    else:
        over = check_budgets(plan)
    warnings = *plan.warnings, *budget_warnings(plan)
    warnings += comparison.warnings if comparison else ()
    warnings += verification.warnings if verification else ()
    verdict = Verdict(job.name, plan, tuple(over), comparison, warnings=warnings, shared=shared)
    if args.explain or args.html or any(e.is_in_sram for e in verdict.excesses):
        from ..explain import explanation_of

        verdict = replace(verdict, explanation=explanation_of(plan, progress))
    return verdict
