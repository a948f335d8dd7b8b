"""Compiles and verifies a model for the command."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..pipeline.compiling import check_can_compile, compile_model
from ..records.plan import CompiledModel, Plan, Verification
from ..records.shared import SharedPlan
from ..support.progress import Progress
from ..target.description import Target


def _check_can_build(args: argparse.Namespace, target: Target) -> None:
    """A missing extra or an unsuitable target is reported before any planning."""
    check_can_compile(target, args.max_block_dependency)
    if args.verify:
        from ..verify.reference.original import installed_interpreters

        installed_interpreters()


def build_together(
    args: argparse.Namespace, target: Target, planner: Callable[[], SharedPlan], progress: Progress
) -> tuple[SharedPlan, Sequence[tuple[CompiledModel | None, Verification | None]]]:
    """The shared plan has the figures of the written files."""
    _check_can_build(args, target)
    shared, limit = planner(), args.max_block_dependency
    compiled = [
        compile_model(p, max_block_dependency=limit, progress=progress) for p in shared.plans
    ]
    shared = replace(shared, plans=tuple(model.plan for model in compiled))
    if not args.verify:
        return shared, [(model, None) for model in compiled]
    from ..verify.execution.verifying import verify_shared

    found = verify_shared(shared, compiled, progress=progress, **_time_limit(args))
    return shared, list(zip(compiled, found, strict=True))


def build(
    args: argparse.Namespace, target: Target, planner: Callable[[], Plan], progress: Progress
) -> tuple[CompiledModel, Verification | None]:
    _check_can_build(args, target)
    limit = args.max_block_dependency
    compiled = compile_model(planner(), max_block_dependency=limit, progress=progress)
    if not args.verify:
        return compiled, None
    from ..verify.execution.verifying import verify_model

    return compiled, verify_model(compiled, progress=progress, **_time_limit(args))


def _time_limit(args: argparse.Namespace) -> dict[str, Any]:
    return {} if args.verify_time_limit is None else {"time_limit": args.verify_time_limit}
