"""Compiles and verifies a model for the command."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from ..compiling import check_can_compile, compile_model
from ..pipeline import Progress
from ..records import CompiledModel, Plan, Verification
from ..target.description import Target


def build(
    args: argparse.Namespace, target: Target, planner: Callable[[], Plan], tell: Progress
) -> tuple[CompiledModel, Verification | None]:
    """A missing extra or an unsuitable target is reported before any planning."""
    limit = args.max_block_dependency
    check_can_compile(target, limit)
    if not args.verify:
        return compile_model(planner(), max_block_dependency=limit, progress=tell), None
    from ..reference.original import installed_interpreters
    from ..verifying import verify_model

    installed_interpreters()
    compiled = compile_model(planner(), max_block_dependency=limit, progress=tell)
    return compiled, verify_model(compiled, progress=tell)
