"""This module offers the gates as one assertion, for users' own test suites."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from warnings import warn

from ..constraints.options import Options
from ..explain import explanation_of
from ..pipeline.loading import ModelSource, load_model, target_for
from ..pipeline.planning import plan_model
from ..records.plan import Plan
from ..report.explanation import short_explanation
from ..support.errors import DoesNotFitError, InputError
from ..support.files import PathLike
from ..support.progress import no_progress
from ..support.text import printable
from ..target.description import Target
from .baseline import read_baseline
from .budgets import check_budgets
from .first_release import options_for
from .growth import check_baseline
from .tolerance import ToleranceLike


def assert_fits(
    model: ModelSource,
    target: Target | str | None = None,
    options: Options | None = None,
    *,
    budgets: Mapping[str, int | str] | None = None,
    baseline: PathLike | Mapping[str, Any] | None = None,
    tolerance: ToleranceLike = 0,
) -> Plan:
    """Plan a model. If it is over budget or has grown, raise `AssertionError` with the reasons."""
    __tracebackhide__ = True  # pytest then points at the caller's line.
    own = options = options or Options()
    added = Options(budgets=budgets or {}).budgets
    options = replace(options, budgets={**options.budgets, **added})
    has_limits = options.budgets or options.stated_constraints or options.max_cycles
    if not has_limits and baseline is None:
        raise InputError('there is nothing to assert. Give budgets={"Sram": SIZE}, or a baseline.')
    name, loaded = load_model(model)
    target = target if isinstance(target, Target) else target_for(name, loaded, target)
    if baseline is not None:
        stored = read_baseline(baseline)
        old = stored.snapshot(stored.required_key(name, [name]))
        own, note = options_for(old, [(name, loaded)], target, own)
        options = options if added else own
        if note:
            warn(note, stacklevel=2)
    try:
        result = plan_model(name, loaded, target, options, no_progress)
    except DoesNotFitError as error:
        raise AssertionError(printable(str(error))) from None
    if unused := sorted(options.budgets.keys() - result.memory.keys()):
        raise InputError(
            f"the budget for {unused[0]} could never fail, as this target does not use it. "
            f"Give one for {' or '.join(result.memory)}."
        )
    excesses = check_budgets(result)
    if baseline is not None:  # A budget would choose another plan than the one that was stored.
        compared = plan_model(name, loaded, target, own, no_progress) if added else result
        excesses += check_baseline(compared, baseline, tolerance)
    if not excesses:
        return result
    lines = [line for excess in excesses for line in excess.lines()]
    if any(excess.is_in_sram for excess in excesses):
        lines += ["", *short_explanation(result, explanation_of(result))]
    raise AssertionError(f"{printable(result.model_name)}: " + "\n".join(map(printable, lines)))
