"""Compiles and verifies a model for the command."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..compiling import check_can_compile, compile_model
from ..gate.budgets import check_budgets
from ..options import Options
from ..pipeline import Progress
from ..records.plan import CompiledModel, Plan, Verification
from ..records.shared import SharedPlan
from ..target.description import Target

_SECOND_TRIES = 3


def _check_can_build(args: argparse.Namespace, target: Target) -> None:
    """A missing extra or an unsuitable target is reported before any planning."""
    check_can_compile(target, args.max_block_dependency)
    if args.verify:
        from ..reference.original import installed_interpreters

        installed_interpreters()


def build_together(
    args: argparse.Namespace, target: Target, planner: Callable[[], SharedPlan], tell: Progress
) -> tuple[SharedPlan, Sequence[tuple[CompiledModel | None, Verification | None]]]:
    """The shared plan has the figures of the written files."""
    _check_can_build(args, target)
    shared, limit = planner(), args.max_block_dependency
    compiled = [compile_model(p, max_block_dependency=limit, progress=tell) for p in shared.plans]
    shared = replace(shared, plans=tuple(model.plan for model in compiled))
    if not args.verify:
        return shared, [(model, None) for model in compiled]
    from ..execution.verifying import verify_shared

    return shared, list(zip(compiled, verify_shared(shared, compiled, progress=tell), strict=True))


def build(
    args: argparse.Namespace,
    target: Target,
    options: Options,
    planner: Callable[[Options], Plan],
    tell: Progress,
) -> tuple[CompiledModel, Verification | None]:
    limit = args.max_block_dependency
    _check_can_build(args, target)

    def compiled_for(aims: Options) -> tuple[Plan, CompiledModel]:
        plan = replace(planner(aims), options=options)
        return plan, compile_model(plan, max_block_dependency=limit, progress=tell)

    plan, compiled = compiled_for(options)
    for _ in range(_SECOND_TRIES):
        # A plan is chosen by its estimated flash. If the file proves larger, aim lower.
        lower = {
            excess.area: max(estimate - (excess.used - excess.limit), 0)
            for excess in check_budgets(compiled.plan)
            if (estimate := plan.memory[excess.area].used) < excess.used
        }
        if not lower:
            break
        other, again = compiled_for(replace(options, budgets={**options.budgets, **lower}))
        if len(again.data) >= len(compiled.data):
            break
        plan, compiled = other, again
    if not args.verify:
        return compiled, None
    from ..execution.verifying import verify_model

    return compiled, verify_model(compiled, progress=tell)
