"""This module reads the models, and then builds, gates and explains each.

What only some flags need is imported where it is used, so that planning alone starts quickly.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from tflite_frontend import Model
from tflite_frontend.model.frozen import frozen

from ..constraints.options import Options
from ..gate.budgets import budget_warnings, check_budgets, over_together
from ..pipeline.building import PlanModel, Stages, build
from ..pipeline.loading import load_model, target_for
from ..pipeline.planning import plan_model
from ..precompiled.contents import read_contents
from ..records.findings import Failure, Verdict
from ..records.plan import CompiledModel, Plan, Verification
from ..report.tradeoff import Sweep
from ..report.vela_csv import summary_csv
from ..support.errors import NpuAllocError
from ..support.model_names import short_names
from ..support.progress import Progress
from ..target.description import Target
from .arguments import TARGET_FLAGS
from .outputs import Output, SummaryCsv, model_outputs
from .sweeping import command_for, free_front, has_limits

if TYPE_CHECKING:
    from ..records.shared import SharedPlan
    from .gating import Gate


@frozen
class Job:
    path: str
    name: str
    model: Model
    target: Target
    outputs: Sequence[Output]


@frozen
class Result:
    job: Job
    verdict: Verdict
    compiled: CompiledModel | None
    verification: Verification | None


@frozen
class Run:
    results: Sequence[Result]
    failures: Sequence[Failure]
    shared: SharedPlan | None
    notes: Sequence[str]
    sweep: Sweep | None
    """The page of one model offers these plans, even without --sweep."""

    @property
    def has_failed(self) -> bool:
        return bool(self.failures) or any(result.verdict.excesses for result in self.results)

    def is_withheld(self, result: Result) -> bool:
        """A build tool would take a new file for a success, so a failed model keeps its old one."""
        return self.has_failed if self.shared else bool(result.verdict.excesses)


@frozen
class Habits:
    """`Habits` has all that the stand-in for Vela does otherwise, once its flags are read."""

    plan: PlanModel = plan_model
    summary_csv: SummaryCsv = summary_csv
    summary: Callable[[CompiledModel], str] | None = None
    """This text takes the place of our own summary."""


@contextmanager
def _going_on(args: argparse.Namespace, name: str, failures: list[Failure]) -> Iterator[None]:
    """Keep one model's error for later, if the run has other models that can do without it."""
    try:
        yield
    except NpuAllocError as error:
        if len(args.models) == 1 or args.shared_arena:
            raise
        failures.append(Failure(name, error))


def read_jobs(args: argparse.Namespace, habits: Habits) -> tuple[list[Job], list[Failure]]:
    jobs, failures = [], list[Failure]()
    for path, name in zip(args.models, short_names(args.models), strict=True):
        with _going_on(args, name, failures):
            _, model = load_model(path)
            target = target_of(args, path, model, args.accelerator_config)
            outputs = model_outputs(args, path, target, habits.summary_csv)
            jobs.append(Job(path, name, model, target, outputs))
    return jobs, failures


def target_of(args: argparse.Namespace, path: str, model: Model, accelerator: str | None) -> Target:
    flags = {flag: getattr(args, flag) for flag in TARGET_FLAGS}
    return target_for(path, model, accelerator, **flags)


def run_jobs(
    jobs: Sequence[Job],
    args: argparse.Namespace,
    options: Options,
    gate: Gate | None,
    habits: Habits,
    progress: Progress,
) -> Run:
    """Build and judge each model by itself or, for a shared arena, all of them together."""
    compiles = any(job.outputs for job in jobs)
    stages = Stages(compiles, args.verify, args.max_block_dependency, args.verify_time_limit)
    results, failures, shared = [], list[Failure](), None
    offers_plans, sweep = args.html is not None and not args.shared_arena, None
    for group in [jobs] if args.shared_arena else [[job] for job in jobs]:
        models, target = [(job.path, job.model) for job in group], group[0].target
        with _going_on(args, group[0].name, failures):
            own = gate.options_for(models, target, options) if gate else options
            # Where nothing limits the run, its own search serves the page as well.
            is_free = own is options and habits.plan is plan_model and not has_limits(target, own)
            if offers_plans and is_free and not read_contents(group[0].model):
                own = replace(own, sweep=True)
            built, shared = build(models, target, own, stages, progress, habits.plan)
            for job, one in zip(group, built, strict=True):
                verdict = _judged(job, one.plan, one.verification, args, gate, progress, shared)
                results.append(Result(job, verdict, one.compiled, one.verification))
            if offers_plans:
                plan, model = built[0].plan, group[0].model
                front = plan.front if is_free else free_front(plan, model, options, progress)
                sweep = Sweep(front, command_for(args, plan))
    return Run(results, failures, shared, gate.notes() if gate else (), sweep)


def _judged(
    job: Job,
    built: Plan,
    verification: Verification | None,
    args: argparse.Namespace,
    gate: Gate | None,
    progress: Progress,
    shared: SharedPlan | None,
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
