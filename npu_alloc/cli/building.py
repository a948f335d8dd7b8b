"""Compiles and verifies a model for the command."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..compiling import check_can_compile, compile_model
from ..pipeline import Progress
from ..records.plan import CompiledModel, Plan, Verification
from ..records.shared import SharedPlan
from ..target.description import Target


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

    found = verify_shared(shared, compiled, progress=tell, **_time_limit(args))
    return shared, list(zip(compiled, found, strict=True))


def build(
    args: argparse.Namespace, target: Target, planner: Callable[[], Plan], tell: Progress
) -> tuple[CompiledModel, Verification | None]:
    _check_can_build(args, target)
    limit = args.max_block_dependency
    compiled = compile_model(planner(), max_block_dependency=limit, progress=tell)
    if not args.verify:
        return compiled, None
    from ..execution.verifying import verify_model

    return compiled, verify_model(compiled, progress=tell, **_time_limit(args))


def _time_limit(args: argparse.Namespace) -> dict[str, Any]:
    return {} if args.verify_time_limit is None else {"time_limit": args.verify_time_limit}
