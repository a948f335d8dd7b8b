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

from ..findings import Comparison, Verdict
from ..gate.budgets import budget_warnings, check_budgets, over_together
from ..gate.names import short_names
from ..options import Options
from ..pipeline import Progress, load_model, plan_model, target_for
from ..precompiled.contents import read_contents
from ..records import CompiledModel, Outcome, Plan, Verification
from ..target.description import Target
from .outputs import Output, model_outputs

if TYPE_CHECKING:
    from ..shared_records import SharedPlan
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
    front: tuple[Outcome, ...] = ()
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
    tell: Progress,
) -> Run:
    results = []
    for job in jobs:
        planner = partial(plan_model, job.path, job.model, job.target, tell=tell)
        if args.html is not None and not read_contents(job.model):
            options = replace(options, sweep=True)
        compiled = verification = None
        if job.outputs or args.verify:
            from .building import build

            compiled, verification = build(args, job.target, options, planner, tell)
        plan = compiled.plan if compiled else planner(options)
        results.append(
            _judged(Result(job, Verdict(job.name, plan), compiled, verification), args, gate, tell)
        )
    return Run(results)


def run_together(
    jobs: Sequence[Job],
    args: argparse.Namespace,
    options: Options,
    gate: Gate | None,
    tell: Progress,
) -> Run:
    from ..sharing import plan_together
    from .building import build_together, check_can_build

    target, builds = jobs[0].target, jobs[0].outputs or args.verify
    if builds:
        check_can_build(args, target)
    shared = plan_together([(job.path, job.model) for job in jobs], target, options, tell)
    built = build_together(args, shared, tell) if builds else [(None, None)] * len(jobs)
    plans = (c.plan if c else plan for (c, _), plan in zip(built, shared.plans, strict=True))
    shared = replace(shared, plans=tuple(plans))
    verdicts = [Verdict(job.name, plan) for job, plan in zip(jobs, shared.plans, strict=True)]
    verdicts[-1] = replace(verdicts[-1], over_budget=tuple(over_together(shared)))
    results = (
        Result(job, verdict, *pair)
        for job, verdict, pair in zip(jobs, verdicts, built, strict=True)
    )
    return Run([_judged(result, args, gate, tell) for result in results], shared)


def _judged(result: Result, args: argparse.Namespace, gate: Gate | None, tell: Progress) -> Result:
    swept = result.verdict.plan
    plan = swept if args.sweep else replace(swept, front=())
    comparison = gate.compare(plan) if gate else None
    verdict = replace(
        result.verdict,
        plan=plan,
        over_budget=(*check_budgets(plan), *result.verdict.over_budget),
        comparison=comparison,
        warnings=_warnings(plan, comparison, result.verification),
    )
    if args.explain or args.html or any(e.is_in_sram for e in verdict.excesses):
        from ..explain import explanation_of

        verdict = replace(verdict, explanation=explanation_of(plan, tell))
    return replace(result, verdict=verdict, front=swept.front)


def _warnings(
    plan: Plan, comparison: Comparison | None, verification: Verification | None
) -> tuple[str, ...]:
    return (
        *plan.warnings,
        *budget_warnings(plan),
        *(comparison.warnings if comparison else ()),
        *(verification.warnings if verification else ()),
    )
